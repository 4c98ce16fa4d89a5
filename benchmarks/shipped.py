"""Time the emulation of a Cortex-M4F application with TFLite Micro, beside Unicorn.

Usage: PSCMIA_FIRMWARE=APP.elf python benchmarks/shipped.py [FASHION_MNIST_FOLDER]

With the folder, the application must hold the Keras example, whose whole audit is timed too.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import duration, in_turn, once, process, timed

EXAMPLE = Path(__file__).parents[1] / "examples/keras_fashion"
RECORDS = 100


def opened(path):
    from pscmia.firmware.external import open_application

    found = open_application(Path(path))
    shape = (RECORDS, *found.graph.input_shape)
    return found.application, np.random.default_rng(0).integers(-128, 128, shape, np.int8)


def first_traces(path):
    """Print the seconds from the ELF file to one trace, and to all. This runs in a new process."""
    import pscmia.firmware.external  # noqa: F401
    from pscmia.acquisition import EmulatedSource

    def first():
        application, inputs = opened(path)
        source = EmulatedSource(application, profiling=True)
        source.capture_end(inputs[:1], np.arange(1), 5)
        return source, inputs

    seconds, (source, inputs) = once(first)
    print(seconds, seconds + once(lambda: source.capture_end(inputs, np.arange(RECORDS), 5))[0])


def beside_unicorn(path):
    from peer_unicorn import Unicorn

    from pscmia.emulator import RETURNED

    application, inputs = opened(path)
    device, (source, result) = application.boot(), application.ports
    machine = device.machine
    device.load(inputs[0])
    end = machine.memory_map.flash[0].start
    peer = Unicorn(machine, lr=end | 1)

    def theirs():
        for record in inputs:
            peer.run(source.address, record, end)

    def ours():
        for record in inputs:
            device.load(record)
            machine.record(RETURNED)

    timed(ours)  # The hot code is compiled in several rounds.
    own, peers = (each / RECORDS for each in in_turn(ours, theirs))
    where = result.address, result.size
    assert bytes(peer.core.mem_read(*where)) == machine.memory(*where).tobytes()
    print(
        f"An inference with leakage recorded: {duration(own)}; Unicorn with no hooks "
        f"{duration(peers)}, {peers / own:.1f}x"
    )


def main(path, fashion=None):
    with TemporaryDirectory() as scratch:
        os.environ["PSCMIA_CACHE"] = f"{scratch}/cache"
        for state in ("empty", "filled"):
            done = process(__file__, "--first", path)
            first, all_of_them = (duration(float(each)) for each in done.output.split())
            print(
                f"With the cache {state}: the first trace after {first}, and {RECORDS} more after "
                f"{all_of_them}; with Python's imports {duration(done.seconds)}"
            )
        kinds = {"pscmia's kernels": (), "the ELF file": ("--firmware", path)}
        for number, (kind, flags) in enumerate(kinds.items() if fashion else ()):
            os.environ["PSCMIA_CACHE"] = f"{scratch}/cache{number}"
            words = ("audit", EXAMPLE / "audit.toml", "--data", f"fashion-mnist={fashion}", *flags)
            done = process("-m", "pscmia", *words, "--out", f"{scratch}/run{number}")
            print(f"The audit on {kind}: {duration(done.seconds)}, {done.gigabytes:.2f} GB")
        beside_unicorn(path)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--first"]:
        first_traces(sys.argv[2])
    elif path := os.environ.get("PSCMIA_FIRMWARE"):
        main(path, *sys.argv[1:])
    else:
        print("Skipped: PSCMIA_FIRMWARE does not name an ELF file.")
