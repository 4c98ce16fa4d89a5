"""The drivers' registers against the vendors' own definitions, and the models of them."""

import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
from c_programs import tool
from chip_registers import pins_of
from helpers import PHYSICAL, RUN_PACKET, STM32F3, XMEGA, with_random_weights

from pscmia.firmware import build_firmware, symbols
from pscmia.firmware._compile import SOURCES
from pscmia.models import fully_connected


def definitions(board):
    source = (SOURCES / board.chip.driver).read_text()
    found = re.findall(r"^#define (\w+) (\w+)$", source, re.MULTILINE)
    assert len(found) == source.count("#define") - 1 > 20
    return {name: int(value, 0) for name, value in found}


def test_the_stm32f3s_registers_are_those_of_sts_svd_file():
    if not (path := os.environ.get("PSCMIA_TEST_SVD")):
        pytest.skip("PSCMIA_TEST_SVD does not name ST's STM32F303x.svd")
    vendor = {}
    for peripheral in ElementTree.parse(path).iter("peripheral"):
        base = int(peripheral.findtext("baseAddress"), 0)
        for register in peripheral.iter("register"):
            name = f"{peripheral.findtext('name')}_{register.findtext('name')}"
            vendor[name] = base + int(register.findtext("addressOffset"), 0)
            for field in register.iter("field"):
                vendor[f"{name}_{field.findtext('name')}"] = int(field.findtext("bitOffset"))
    ours = definitions(STM32F3)
    assert ours == {name: vendor.get(name) for name in ours}


def test_the_xmegas_registers_are_those_of_atmels_header():
    checks = [
        f'_Static_assert({"" if name[-3:] in ("_bm", "_gc") else "(int)&"}{name} == {value}, "");'
        for name, value in definitions(XMEGA).items()
    ]
    command = [tool("avr-gcc"), "-mmcu=atxmega128d4", "-std=gnu11", "-fsyntax-only", "-xc", "-"]
    source = "\n".join(["#include <avr/io.h>", *checks])
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("board", PHYSICAL.values(), ids=PHYSICAL)
def test_the_model_is_silent_unless_each_set_up_register_is_written(board):
    class Forgetful(pins_of(board)):
        def write(self, address, size, value):
            self.written.append(address)
            if address != self.lost:
                super().write(address, size, value)

    elf = build_firmware(with_random_weights(fully_connected((3,), (), 2)), board).elf

    def works(lost):
        pins = Forgetful()
        pins.written, pins.lost = [], lost
        pins.incoming.extend(RUN_PACKET)
        machine = board.machine(elf, [symbols.WAITING, symbols.layer_start(1)], pins)
        try:
            machine.run(symbols.layer_start(1), budget=20_000)
        except RuntimeError:
            return False, []
        raised = pins.trigger
        machine.run(symbols.WAITING)
        return raised and not pins.trigger and len(pins.outgoing) == 11 + 6, pins.written

    whole, written = works(None)
    assert whole
    names = {value: name for name, value in definitions(board).items()}
    spare = {names[a % 0x80_0000 if board is XMEGA else a] for a in set(written) if works(a)[0]}
    # One keeps its value from reset; the others matter only on a real line.
    assert spare <= {"OSC_XOSCCTRL", "PORTC_OUTSET", "USART1_CR3"}
