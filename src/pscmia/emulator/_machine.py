"""A chip with a program in its flash."""

import ctypes
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import EmulationError
from pscmia.emulator._core import Core
from pscmia.emulator._interface import ANY_STOP, PeripheralCallback, Slot, Status
from pscmia.emulator._jit import Translation, translation_of
from pscmia.emulator._lift import likely_targets
from pscmia.emulator._memory import MmioPolicy
from pscmia.emulator._memory_map import MemoryMap
from pscmia.emulator._program import Program
from pscmia.emulator._recorders import (
    ActivityRecorder,
    AddressRecorder,
    CycleRecorder,
    Recorder,
    StepRecorder,
)
from pscmia.emulator._translate import Variant

# The cycles after which a run counts as stuck: seven seconds of a chip at 7.37 MHz.
BUDGET = 50_000_000
_STEP_BUDGET = 2_000_000
_ERASED = 0xFF
_NOWHERE = 2**63


class Peripherals(Protocol):
    """Answers accesses to the peripheral region. The program waits until a method returns."""

    def read(self, address: int, size: int) -> int: ...

    def write(self, address: int, size: int, value: int) -> None: ...


class Snapshot(NamedTuple):
    """All that a program can change."""

    pc: int
    registers: Array
    ram: Array


@final
@dataclass(frozen=True)
class Execution:
    """One run's switching activity, with its instructions and memory accesses as record arrays.

    `activity` is what `Machine.record` gives, and `marks` the cycles at which each stop was passed.
    `instructions` has the fields `cycle`, `address` and with `registers` one for each of
    `Core.visible`, as it was before the instruction.
    `accesses` has `cycle`, `address`, `size`, `is_write` and `value`.
    """

    activity: Array
    marks: dict[str, Array]
    instructions: Array
    accesses: Array


@final
class Machine:
    """An emulated chip, starting from reset. It is not thread-safe.

    `stops` are breakpoints: the symbols at which a run can pause.
    `peripherals` serves the accesses to the peripheral region, or is the policy for them.
    `dead_ends` are stops that no run goes past; the code behind them is not translated.

    A fault raises `EmulationError`, after which the state is void until `restore`.
    """

    def __init__(
        self,
        program: Program,
        core: Core,
        memory: MemoryMap,
        *,
        stops: Iterable[str],
        peripherals: Peripherals | MmioPolicy = MmioPolicy.FAULT,
        dead_ends: Collection[str] = (),
    ) -> None:
        self._program, self._core, self._memory = program, core, memory
        self._flash = np.full(memory.flash.size, _ERASED, np.uint8)
        self._ram = np.zeros(memory.ram.size, np.uint8)
        for address, content in program.image:
            self.memory(address, len(content))[:] = np.frombuffer(content, np.uint8)
        file_size = max(varnode.offset + varnode.size for varnode in core.varnodes.values())
        self._registers = np.zeros(file_size, np.uint8)
        self._slots = (ctypes.c_uint64 * len(Slot))()
        self._slots[Slot.REGISTERS] = self._registers.ctypes.data
        self._slots[Slot.FLASH] = self._flash.ctypes.data
        self._slots[Slot.RAM] = self._ram.ctypes.data
        self._slots[Slot.PC], registers = core.reset(self._flash.tobytes())
        for name, value in registers.items():
            _, offset, size = core.varnodes[name]
            self._registers[offset : offset + size] = list(value.to_bytes(size, "little"))
        self._peripheral_error: BaseException | None = None
        if not isinstance(peripherals, MmioPolicy):
            self._callback = PeripheralCallback(partial(self._serve, peripherals))
            self._slots[Slot.PERIPHERALS] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self._stops = {name: program.symbols[name].address for name in stops}
        ends = {name: program.symbols[name].address for name in dead_ends}
        # A dead end at the address of a stop is an ordinary stop.
        dead = frozenset(ends.values()) - frozenset(self._stops.values())
        self._stops |= ends
        self._variant = Variant(
            core,
            memory,
            program.code,
            CycleRecorder,
            peripherals if isinstance(peripherals, MmioPolicy) else MmioPolicy.CALL_HOST,
            start=self._slots[Slot.PC],
            stops=frozenset(self._stops.values()),
            dead_ends=dead,
            targets=frozenset(),
        )
        self._translations: dict[type[Recorder], Translation] = {}
        self._activity = np.empty((0, 2), np.uint8)

    @property
    def stop(self) -> str:
        """The name of the stop at which the program has paused."""
        return next(name for name, at in self._stops.items() if at == self._slots[Slot.PC])

    def memory(self, address: int, size: int) -> Array:
        """Return a writable view of bytes in flash or RAM."""
        for region, content in ((self._memory.ram, self._ram), (self._memory.flash, self._flash)):
            if region.holds(address, size):
                return content[address - region.start :][:size]
        raise EmulationError(f"{size} bytes at {address:#x} lie outside flash and RAM")

    def variable(self, name: str) -> Array:
        """Return a writable view of the bytes of a global variable."""
        return self.memory(*self._program.symbols[name])

    def snapshot(self) -> Snapshot:
        """Return a copy of the state."""
        return Snapshot(self._slots[Slot.PC], self._registers.copy(), self._ram.copy())

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a copy of the state."""
        self._slots[Slot.PC], self._registers[:], self._ram[:] = snapshot

    def jump(self, stop: str) -> None:
        """Let the next run begin at `stop`."""
        self._slots[Slot.PC] = self._stops[stop]

    def run(self, until: str | None, *, budget: int = BUDGET) -> int:
        """Run to the next arrival at `until`, or at any stop, and return the cycles taken."""
        return self._call(CycleRecorder, until, budget)

    def record(self, until: str | None, *, budget: int = BUDGET) -> Array:
        """Run, and return the activity (cycles, 2): switching bits of data, and of the fetch.

        The array is valid until the next call.
        """
        return self._record(ActivityRecorder, until, budget)

    def _record(self, recorder: type[Recorder], until: str | None, budget: int) -> Array:
        # The system backs only those pages of the buffer that are written.
        rows = budget + self._translation(recorder).overrun
        if len(self._activity) < rows:
            self._activity = np.empty((rows, 2), np.uint8)
            self._slots[Slot.ACTIVITY] = self._activity.ctypes.data
        return self._activity[: self._call(recorder, until, budget)]

    def trace(
        self, until: str | None, *, budget: int = _STEP_BUDGET, registers: bool = True
    ) -> Execution:
        """Run, and return the activity with every instruction. That is slower than `record`."""
        recorder = StepRecorder if registers else AddressRecorder
        rows = budget + self._translation(recorder).overrun
        fields = {
            Slot.STEPS: ("cycle", "address", *(self._core.visible if registers else ())),
            Slot.ACCESSES: ("cycle", "address", "size", "is_write", "value"),
        }
        streams = {
            slot: np.empty(rows, [(name, np.uint32) for name in names])
            for slot, names in fields.items()
        }
        for slot, stream in streams.items():
            self._slots[slot] = stream.ctypes.data
        activity = self._record(recorder, until, budget).copy()
        steps, accesses = (
            stream[: (self._slots[slot] - stream.ctypes.data) // stream.itemsize].copy()
            for slot, stream in streams.items()
        )
        marks = {name: steps["cycle"][steps["address"] == at] for name, at in self._stops.items()}
        return Execution(activity, marks, steps, accesses)

    def _translation(self, recorder: type[Recorder]) -> Translation:
        if recorder not in self._translations:
            self._translations[recorder] = translation_of(replace(self._variant, recorder=recorder))
        return self._translations[recorder]

    def _call(self, recorder: type[Recorder], until: str | None, budget: int) -> int:
        if budget < 0:
            raise ValueError(f"the budget is {budget}, expected 0 or more cycles")
        slots = self._slots
        slots[Slot.UNTIL] = ANY_STOP if until is None else self._stops[until]
        slots[Slot.BUDGET] = budget
        slots[Slot.CYCLES] = slots[Slot.JUMP] = 0
        while True:
            translation = self._translation(recorder)
            status = translation.function(slots)
            pc: int = slots[Slot.PC]
            if status == Status.PAUSED:
                return int(slots[Slot.CYCLES])
            if status != Status.NEW_TARGET or pc not in translation.instructions:
                slots[Slot.PC] = _NOWHERE
                error, self._peripheral_error = self._peripheral_error, None
                raise error or EmulationError(self._explain(Status(status), pc, translation))
            # Each entry point slows the code, so they are added only to a program that needs them.
            targets = self._variant.targets | likely_targets(translation.instructions) | {pc}
            self._variant = replace(self._variant, targets=targets)
            self._translations.clear()

    def _explain(self, status: Status, pc: int, translation: Translation) -> str:
        instruction = translation.instructions.get(pc)
        if status is Status.NOT_PAUSED:
            return "the last run ended in a fault; restore a snapshot first"
        if instruction is None:
            return f"the program jumped to {pc:#x}, where it has no instruction"
        where = f"{instruction.mnemonic} ({instruction.encoding.hex()}) at {pc:#x}"
        address = self._slots[Slot.ADDRESS]
        return {
            Status.UNSUPPORTED: f"unsupported instruction {where}",
            Status.DEAD_END: f"the run went on past a dead end, to {where}",
            Status.BAD_READ: f"{where} reads {address:#x}, outside flash and RAM",
            Status.BAD_WRITE: f"{where} writes {address:#x}, outside RAM",
            Status.OVER_BUDGET: (
                f"the program used up its instruction budget of {self._slots[Slot.BUDGET]:,} "
                f"cycles, and was stopped at {where}"
            ),
        }[status]

    def _serve(self, mmio: Peripherals, address: int, size: int, is_write: int, value: int) -> int:
        try:
            if is_write:
                mmio.write(address, size, value)
                return 0
            return mmio.read(address, size) % (1 << 8 * size)
        except BaseException as error:  # It cannot pass through machine code; `_call` raises it.
            self._peripheral_error = error
            return -1
