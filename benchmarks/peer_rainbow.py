"""Time one inference in donjon-rainbow. It runs in a venv of its own, and prints JSON.

Usage: python peer_rainbow.py FIRMWARE.elf INPUT.bin SYMBOLS.json
"""

import json
import sys
import time
from pathlib import Path

from rainbow import HammingDistance, TraceConfig
from rainbow.generics import rainbow_cortexm

elf, input_file, symbol_file = sys.argv[1:]
symbols = json.loads(Path(symbol_file).read_text())
# Register transitions alone, which is less than we record and its fastest setting that leaks.
# Unicorn prints a warning at each read of `itstate`, which would slow it.
leakage = TraceConfig(register=HammingDistance(), ignored_registers={"itstate"})
device = rainbow_cortexm(trace_config=leakage)
device.load(elf, typ=".elf")
device.setup()
device.map_space(0x4800_0000, 0x4800_03FF)  # The trigger pin's port.
device[symbols["model_input"][0]] = Path(input_file).read_bytes()

started = time.perf_counter()
device.start(symbols["mark_ready"][0], symbols["mark_end"][0])
seconds = time.perf_counter() - started

address, size = symbols["model_logits"]
logits = bytes(device[address : address + size]).hex()
print(json.dumps({"seconds": seconds, "logits": logits}))
