"""A chip with a program in its memory."""

import ctypes
import weakref
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, Protocol, final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import EmulationError
from pscmia.emulator._calls import RETURNED
from pscmia.emulator._code import LOCK, code_of
from pscmia.emulator._core import Core
from pscmia.emulator._interface import (
    ACCESS,
    ALWAYS,
    ANY_STOP,
    DIRECT,
    ON_REQUEST,
    PENDING_AT,
    STEP,
    PeripheralCallback,
    Recording,
    Slot,
    Status,
)
from pscmia.emulator._memory_map import MemoryMap
from pscmia.emulator._program import Program
from pscmia.emulator._state import State
from pscmia.emulator._translation import (
    COMPILE_AFTER,
    LARGEST_UNIT,
    NEVER,
    Translation,
    translation_of,
)
from pscmia.emulator.native import interpreter

# The cycles after which a run counts as stuck: seven seconds of a chip at 7.37 MHz.
BUDGET = 50_000_000

_STEP_BUDGET = 2_000_000
# Compiled code checks the budget only in loops, and no instruction takes 64 cycles.
_OVERRUN = 64 * LARGEST_UNIT
# Each call of Python takes as long as thousands of cycles, so these have a budget of their own.
_MOST_HOST_CALLS = 300_000

# A symbol's name, or an address.
Stop = str | int


class MmioPolicy(Enum):
    """What an access to a peripheral does, where no `Peripherals` serve it."""

    FAULT = auto()
    DROP_WRITES = auto()


class Peripherals(Protocol):
    """Answers accesses to the peripheral region. The program waits until a method returns."""

    def read(self, address: int, size: int) -> int: ...

    def write(self, address: int, size: int, value: int) -> None: ...


class Snapshot(NamedTuple):
    """All that a program can change."""

    pc: int
    registers: Array
    ram: Array
    system: dict[str, int]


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
    marks: dict[Stop, Array]
    instructions: Array
    accesses: Array


@final
class Machine:
    """An emulated chip, starting from reset. It is not thread-safe.

    `stops` are breakpoints: the places at which a run can pause.
    `peripherals` serves the accesses to the peripheral region, or is the policy for them.
    The functions at the addresses `skips` are not run, and return 0 at once.
    Hot code is compiled each time that `compile_after` instructions have been interpreted.

    A fault raises `EmulationError`, after which the state is void until `restore`.
    """

    def __init__(
        self,
        program: Program,
        core: Core,
        memory: MemoryMap,
        *,
        stops: Iterable[Stop],
        peripherals: Peripherals | MmioPolicy = MmioPolicy.FAULT,
        skips: Collection[int] = (),
        compile_after: int = COMPILE_AFTER,
    ) -> None:
        self.program, self.core, self.memory_map = program, core, memory
        self.cpu, self.system = State(core, memory), core.system()
        self._peripherals, self._compile_after = peripherals, compile_after
        for address, content in program.image:
            self.memory(address, len(content))[:] = np.frombuffer(content, np.uint8)
        self.system.reset(self.cpu, program)
        self._code = code = code_of(core, program.code)
        self._stops: dict[Stop, int] = {
            each: program.symbols[each].address if isinstance(each, str) else each for each in stops
        }
        self._skips = frozenset(skips)
        # The skipped functions that the program has called.
        self.skipped: set[int] = set()
        self._breakpoints = np.zeros(len(code.instructions), np.uint8)
        self._breakpoints[list(map(code.number, self._stops.values()))] = ON_REQUEST
        self._breakpoints[list(map(code.number, skips))] = ALWAYS
        with LOCK:
            self._interpreter = interpreter()
        # A weak reference, so that the memory is freed with the machine.
        self._callback = PeripheralCallback(partial(Machine._serve, weakref.proxy(self)))
        self._slots = slots = self.cpu.slots
        slots[Slot.ACCESS] = self._interpreter.access
        slots[Slot.PERIPHERALS] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        slots[Slot.PAGES], slots[Slot.OPS] = code.pages.ctypes.data, code.ops.ctypes.data
        slots[Slot.INSTRUCTIONS] = code.instructions.ctypes.data
        slots[Slot.BREAKPOINTS] = self._breakpoints.ctypes.data
        if peripherals is MmioPolicy.DROP_WRITES:
            slots[Slot.IGNORED_START], slots[Slot.IGNORED_SIZE] = memory.peripherals
        self._translations: dict[tuple[Recording, int], Translation] = {}
        self._activity, self._steps = np.empty((0, 2), np.uint8), np.empty(0, STEP)
        self._host_error: BaseException | None = None
        # How often the last run needed Python: for a peripheral, an exception or a skip.
        self.host_calls, self._is_void = 0, False
        self._streams: dict[Slot, Array] = {}

    @property
    def stop(self) -> Stop | None:
        """The stop at which the program has paused, if it is at one."""
        return next((stop for stop, at in self._stops.items() if at == self.cpu.pc), None)

    @property
    def last_access_pc(self) -> int:
        """The address of the instruction that last reached outside the memories."""
        return int(self._slots[Slot.FAULT_PC])

    def memory(self, address: int, size: int) -> Array:
        """Return a writable view of bytes in flash or RAM."""
        return self.cpu.memory(address, size)

    def variable(self, name: str) -> Array:
        """Return a writable view of the bytes of a global variable."""
        symbol = self.program.symbols[name]
        return self.memory(symbol.address, symbol.size)

    def snapshot(self) -> Snapshot:
        """Return a copy of the state."""
        cpu = self.cpu
        return Snapshot(cpu.pc, cpu.registers.copy(), cpu.ram.copy(), dict(self.system.registers))

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a copy of the state."""
        self.cpu.pc, self.cpu.registers[:], self.cpu.ram[:], system = snapshot
        self.system.registers, self._is_void = dict(system), False

    def jump(self, stop: Stop) -> None:
        """Let the next run begin at `stop`."""
        self.cpu.pc = self._stops[stop]

    def call(self, function: int, *arguments: int) -> None:
        """Let the next run begin with a call of `function`, which returns to `RETURNED`."""
        self.core.calls.call(self.cpu, function, *arguments)

    def end_at_return(self) -> int:
        """Let the function that is about to begin return to `RETURNED`. Give its caller's place."""
        caller = self.core.calls.return_address(self.cpu)
        self.core.calls.set_return_address(self.cpu, RETURNED)
        return caller

    def tick(self) -> bool:
        """Let the system timer expire, and return whether an interrupt's handler was entered."""
        before = self.cpu.pc
        self.system.tick()
        self.system.take_interrupt(self.cpu)
        return self.cpu.pc != before

    def run(self, until: Stop | None, *, budget: int = BUDGET, may_pause: bool = False) -> int:
        """Run to the next arrival at `until`, or at any stop, and return the cycles taken.

        With `may_pause`, a run that uses up its budget ends without an error, and can go on.
        """
        return self._execute(Recording.CYCLES, self._compile_after, until, budget, may_pause)

    def record(self, until: Stop | None, *, budget: int = BUDGET, may_pause: bool = False) -> Array:
        """Run, and return the activity (cycles, 2): switching bits of data, and of the fetch.

        The array is valid until the next call.
        """
        cycles = self._execute(Recording.ACTIVITY, self._compile_after, until, budget, may_pause)
        return self._activity[:cycles]

    def record_steps(self, until: Stop | None, *, budget: int = BUDGET) -> tuple[Array, Array]:
        """Run, and return `record`'s activity with each instruction's `cycle` and `address`."""
        cycles = self._execute(Recording.STEPS, self._compile_after, until, budget)
        return self._activity[:cycles], self._written(Slot.STEPS, self._steps)

    def trace(
        self,
        until: Stop | None,
        *,
        budget: int = _STEP_BUDGET,
        registers: bool = True,
        may_pause: bool = False,
    ) -> Execution:
        """Interpret, and return every instruction and access. That is far slower than `record`."""
        slots, (row_start, row) = self._slots, self.cpu.register_row
        streams = {Slot.ACCESSES: np.empty(budget + _OVERRUN, ACCESS)}
        if registers:
            streams[Slot.REGISTER_ROWS] = np.empty(budget + _OVERRUN, row)
            slots[Slot.ROW_START], slots[Slot.ROW_BYTES] = row_start, row.itemsize
        for slot, stream in streams.items():
            slots[slot] = stream.ctypes.data
        try:
            self._execute(Recording.STEPS, NEVER, until, budget, may_pause)
        finally:
            self._streams = {slot: self._written(slot, each) for slot, each in streams.items()}
            slots[Slot.ACCESSES] = slots[Slot.REGISTER_ROWS] = 0
        return self.last_execution()

    def last_execution(self) -> Execution:
        """Return what the `trace` just before has recorded, even if it ended in a fault."""
        accesses, *rows = self._streams.values()
        tables = (self._written(Slot.STEPS, self._steps), *rows)
        columns = {name: table[name] for table in tables for name in table.dtype.names or ()}
        steps = np.empty(len(tables[0]), [(name, np.uint32) for name in columns])
        for name, column in columns.items():
            steps[name] = column
        marks = {stop: steps["cycle"][steps["address"] == at] for stop, at in self._stops.items()}
        return Execution(self._activity[: self._cycles].copy(), marks, steps, accesses.copy())

    @property
    def _cycles(self) -> int:
        return int(self._slots[Slot.CURSOR] - self._slots[Slot.START]) // 2

    def _written(self, slot: Slot, stream: Array) -> Array:
        return stream[: (self._slots[slot] - stream.ctypes.data) // stream.itemsize]

    def _execute(
        self,
        recording: Recording,
        compile_after: int,
        until: Stop | None,
        budget: int,
        may_pause: bool = False,
    ) -> int:
        if budget < 0:
            raise ValueError(f"the budget is {budget}, expected 0 or more cycles")
        if self._is_void:
            raise EmulationError("the last run ended in a fault; restore a snapshot first")
        translation, slots = self._translation(recording, compile_after), self._slots
        # The system backs only those pages of a buffer that are written.
        if recording and len(self._activity) < budget + _OVERRUN:
            self._activity = np.empty((budget + _OVERRUN, 2), np.uint8)
        if recording is Recording.STEPS and len(self._steps) < budget + _OVERRUN:
            self._steps = np.empty(budget + _OVERRUN, STEP)
        slots[Slot.START] = slots[Slot.CURSOR] = start = self._activity.ctypes.data
        slots[Slot.RECORDS], slots[Slot.PROFILE] = recording, translation.profile.ctypes.data
        slots[Slot.STEPS] = self._steps.ctypes.data if recording is Recording.STEPS else 0
        slots[Slot.UNTIL] = ANY_STOP if until is None else self._stops[until]
        slots[Slot.LEFT] = slots[Slot.FAULT] = self.host_calls = 0
        # A run that records nothing may have skipped the events.
        self.cpu.registers[PENDING_AT:] = 0
        self._is_void, limit = True, start + 2 * budget
        while True:
            slots[Slot.LIMIT] = limit
            status = self._interpreter.run(self.cpu.address)
            if slots[Slot.FAULT]:
                error, self._host_error = self._host_error, None
                raise error or self._fault(Status(slots[Slot.FAULT]), slots[Slot.FAULT_PC])
            if status == Status.HOT:
                translation.compile()
            elif status == Status.AT_LIMIT and slots[Slot.CURSOR] > limit:
                if may_pause:
                    break
                raise EmulationError(
                    f"the program used up its instruction budget of {budget:,} cycles, "
                    f"and was stopped at {self._describe(self.cpu.pc)}"
                )
            elif self._has_ended(Status(status)):
                break
        self._is_void = False
        return self._cycles

    def _translation(self, recording: Recording, after: int) -> Translation:
        if (key := (recording, after)) not in self._translations:
            stops = self._skips.union(self._stops.values())
            self._translations[key] = translation_of(self._code, self.memory_map, stops, *key)
        return self._translations[key]

    def _has_ended(self, status: Status) -> bool:
        """Do what the interpreter has asked of the host, and return whether the run is over."""
        cpu, pc = self.cpu, self.cpu.pc
        is_awaited = self._slots[Slot.UNTIL] in (pc, ANY_STOP) and pc in self._stops.values()
        if status is Status.NOT_LIFTED and self._code.lift(pc):
            return False
        if status in (Status.AT_BREAKPOINT, Status.NOT_LIFTED) and is_awaited:
            return True
        self._count_host_call()
        if status is Status.AT_BREAKPOINT:
            self.skipped.add(pc)
            self.core.calls.return_zero(cpu)
        elif status is Status.NOT_LIFTED:
            if not self.system.jump_outside(cpu):
                raise EmulationError(f"the program jumped to {pc:#x}, where it has no instruction")
        elif status is not Status.AT_LIMIT and not (
            status is Status.TRAP and self.system.execute(cpu, self._code.encoding_at(pc))
        ):
            raise EmulationError(f"unsupported instruction {self._describe(pc)}")
        self.system.take_interrupt(cpu)
        if cpu.pc != pc and self._cycles:
            self._slots[Slot.LEFT] = DIRECT << 32 | self._code.encoding_at(pc)
        return False

    def _count_host_call(self) -> None:
        self.host_calls += 1
        if self.host_calls > _MOST_HOST_CALLS:
            raise EmulationError(
                f"the program went to the hardware {_MOST_HOST_CALLS:,} times in one run, "
                f"and was stopped at {self._describe(self.cpu.pc)}"
            )

    def _fault(self, status: Status, pc: int) -> EmulationError:
        self.cpu.pc, address = pc, self._slots[Slot.FAULT_ADDRESS]
        if status is Status.BAD_READ:
            return EmulationError(f"{self._describe(pc)} reads {address:#x}, outside flash and RAM")
        return EmulationError(f"{self._describe(pc)} writes {address:#x}, outside RAM")

    def _describe(self, pc: int) -> str:
        if (instruction := self._code.describe(pc)) is None:
            return f"{pc:#x}"
        return f"{instruction.mnemonic} ({instruction.encoding.hex()}) at {pc:#x}"

    def _serve(self, address: int, size: int, is_write: int, value: int) -> int:
        """Return the value of an access outside the memories, or -1 to refuse it."""
        try:
            self._count_host_call()
            answer = self.system.access(address, size, value if is_write else None)
            if answer is not None:
                # The run pauses after this instruction, in case that an interrupt is now due.
                self._slots[Slot.LIMIT] = 0
                return answer
            mmio = self._peripherals
            if isinstance(mmio, MmioPolicy) or not self.memory_map.peripherals.holds(address, size):
                return -1
            if is_write:
                mmio.write(address, size, value)
                return 0
            return mmio.read(address, size) % (1 << 8 * size)
        except BaseException as error:  # It cannot pass through machine code, and is raised later.
            self._host_error = error
            return -1
