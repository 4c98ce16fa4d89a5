"""A user's application on an emulated chip."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import EmulationError, InputError
from pscmia.emulator import RETURNED, Stop
from pscmia.firmware._device import Device, Steps
from pscmia.firmware._hardening import SEED_BYTES
from pscmia.firmware._names import function_name
from pscmia.firmware.external._boot import new_machine
from pscmia.firmware.external._harness import Harness, Ready, RuntimeKind
from pscmia.firmware.external._image import Image
from pscmia.firmware.external._peripherals import GuessedPeripherals

# Half a minute of a chip at 100 MHz, and a few seconds of the emulator.
_MOST_CYCLES = 3_000_000_000
# How much inferences are expected to differ in length, and how far a run may overshoot its budget.
_VARIATION, _SLACK = 0.02, 40_000
# An inference of up to so many cycles is recorded whole, which is little slower than running it.
_SHORT = 4_000_000


@final
@dataclass(frozen=True)
class Place:
    """An instruction's `visit`, counted from the end, at most `depth` cycles before that end."""

    function: str
    offset: int
    visit: int
    depth: int


@final
class ApplicationDevice(Device):
    """Starts each inference from `ready`, and treats the chip as asleep after it.

    With a `window_end`, a capture ends there and not with the inference.
    """

    def __init__(
        self,
        image: Image,
        harness: Harness,
        ready: Ready,
        skips: Collection[int],
        window_end: Place | None,
    ) -> None:
        self._ready, self._harness, self._window_end = ready, harness, window_end
        self.peripherals = GuessedPeripherals()
        self.machine = new_machine(image, harness.route.more_ram, (), self.peripherals, skips)
        self.is_random, self.random = ready.seed is not None, np.random.PCG64(0)
        self._input = self.machine.memory(ready.input.address or 0, ready.input.size)
        self.marks, self._lengths = [RETURNED], list[int]()

    def load(self, record: Array) -> None:
        """`record` is of the input's own type, or else as the model's graph takes it."""
        port = self._ready.input
        self.machine.restore(self._ready.snapshot)
        self.peripherals.reset()
        if record.dtype != port.dtype:
            record = port.stored(self._harness.input_scale.values(record))
        self._input[:] = record.ravel().view(np.uint8)
        if self._ready.seed is not None:
            seed = self.random.random_raw(SEED_BYTES // 8)
            self.machine.memory(self._ready.seed, SEED_BYTES)[:] = seed.view(np.uint8)

    def start(self, record: Array) -> None:
        self.load(record)

    def run(self, until: Stop | None) -> int:
        with self._explained():
            return self.machine.run(until, budget=_MOST_CYCLES)

    def output_bytes(self, record: Array) -> tuple[Array, int]:
        """Return the output as the model leaves it, and the cycles of the audited code."""
        self.load(record)
        cpu, calls, port = self.machine.cpu, self.machine.core.calls, self._ready.output
        # The user's own code may go on to change the output.
        caller = self.machine.end_at_return()
        cycles = self.run(RETURNED)
        result = calls.result(cpu)
        # The status is an enumeration, which may have one byte.
        if self._harness.runtime is RuntimeKind.TFLITE_MICRO and result & 0xFF:
            raise InputError(f"its Invoke fails with the status {result & 0xFF}; fix the firmware")
        if port.address is None:
            raw = np.array([result], "<u4").view(np.uint8)
        else:
            raw = self.machine.memory(port.address, port.size).copy()
        if caller != RETURNED:
            cpu.pc = caller
            cycles += self.run(RETURNED)
        return raw, cycles

    def activity(self, record: Array, before: int, after: int) -> Array:
        if (place := self._window_end) is None:
            inference = self.last_cycles(record, before, with_steps=False).activity
        else:
            inference, steps = self.last_cycles(record, before + 2 * place.depth, with_steps=True)
            address = self.machine.program.symbols[place.function].address + place.offset
            visits = steps["cycle"][steps["address"] == address]
            # A rare input may take another path, and then the capture ends with the inference.
            if len(visits) >= place.visit:
                inference = inference[: visits[-place.visit]]
        return self._between_sleeps(inference, before, after)

    def last_cycles(self, record: Array, cycles: int, *, with_steps: bool) -> Steps:
        state = self.random.state
        if self._lengths:
            with suppress(EmulationError):
                if found := self._end_of(record, cycles, with_steps):
                    return found
        # This inference is the first, or is much shorter or longer than those before.
        self.random.state = state
        self.load(record)
        self._lengths.append(self.run(RETURNED))
        self.random.state = state
        found = self._end_of(record, cycles, with_steps)
        assert found is not None
        return found

    def _end_of(self, record: Array, cycles: int, with_steps: bool) -> Steps | None:
        """Record the last `cycles`, unless the inference is shorter than `_lengths` suggest."""
        shortest, longest = min(self._lengths), max(self._lengths)
        skipped = int((1 - _VARIATION) * shortest) - cycles - _SLACK
        self.load(record)
        if skips := skipped > 0 and (with_steps or longest > _SHORT):
            self.machine.run(RETURNED, budget=skipped, may_pause=True)
        budget = int((1 + _VARIATION) * longest) - skips * skipped + _SHORT
        found = self._record(RETURNED, budget, with_steps=with_steps)
        return None if skips and len(found.activity) < cycles else found

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except EmulationError as error:
            cpu, program = self.machine.cpu, self.machine.program
            inner = function_name(program, cpu.pc)
            link = self.machine.core.calls.link_register
            caller = program.function_at(cpu[link] & ~1) if link else None
            outer = function_name(program, caller.address) if caller else inner
            called = f", called from {outer}" if outer != inner else ""
            raise InputError(
                f"its inference does not finish: in {inner}{called}, {error}. If that "
                "function waits for hardware or is no part of the model, pass over it with --skip; "
                "and let --entry be a function that returns after one inference"
            ) from error
