"""What the translated code records as it runs: cycles, switching activity, or every step.

An instruction spends one cycle on each memory access, then its own cycles. The last of them
fetches the next instruction.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, final

from llvmlite import ir

from pscmia.emulator._arithmetic import resize
from pscmia.emulator._core import Core
from pscmia.emulator._frame import Cells, Frame
from pscmia.emulator._interface import BYTE, POINTER, WORD, Slot
from pscmia.emulator._pcode import Varnode

_CYCLE = ir.IntType(16)
_FIELD = ir.IntType(32)


class Recorder(ABC):
    """Hooks that the translator calls for each instruction. Each emits the IR that records."""

    @abstractmethod
    def __init__(self, frame: Frame, core: Core, registers: Cells) -> None: ...

    @abstractmethod
    def over_budget(self) -> ir.Value:
        """Return whether the run has used up its cycles."""

    @abstractmethod
    def begin(self, address: int, written: Sequence[Varnode]) -> None:
        """An instruction starts, which may change the general registers `written`."""

    @abstractmethod
    def access(self, address: ir.Value, value: ir.Value, is_write: bool) -> None:
        """A cycle passes with `value` on the data bus."""

    @abstractmethod
    def retire(self, cycles: int, fetched_bits: int) -> None:
        """The instruction ends after `cycles` more. Fetching the next flips `fetched_bits` bits."""

    @abstractmethod
    def fetch(self, bits: ir.Value) -> None:
        """Set the last cycle's `fetched_bits`, once a computed jump's target is known."""

    @abstractmethod
    def save(self) -> None:
        """The run pauses: store its cycle count in `Slot.CYCLES`."""


@final
class CycleRecorder(Recorder):
    """Counts cycles, and nothing else."""

    def __init__(self, frame: Frame, core: Core, registers: Cells) -> None:
        self._frame = frame
        self._budget = frame.get(Slot.BUDGET)
        self._count = frame.variable(WORD)
        frame.store(frame.get(Slot.CYCLES), self._count)

    def count(self) -> ir.Value:
        """Return the cycles so far."""
        return self._frame.load(self._count, WORD)

    def over_budget(self) -> ir.Value:
        return self._frame.builder.icmp_unsigned(">", self.count(), self._budget)

    def begin(self, address: int, written: Sequence[Varnode]) -> None:
        pass

    def access(self, address: ir.Value, value: ir.Value, is_write: bool) -> None:
        self.retire(1, 0)

    def retire(self, cycles: int, fetched_bits: int) -> None:
        self._frame.store(self._frame.builder.add(self.count(), WORD(cycles)), self._count)

    def fetch(self, bits: ir.Value) -> None:
        pass

    def save(self) -> None:
        self._frame.put(Slot.CYCLES, self.count())


class ActivityRecorder(Recorder):
    """Writes two bytes per cycle: the bits that switch in the data path, and those in the fetch.

    The data path counts the Hamming weight of the bus value, and the Hamming distance of every
    general register that changed. The fetch counts the distance between two encodings.
    """

    def __init__(self, frame: Frame, core: Core, registers: Cells) -> None:
        self._frame, self._registers = frame, registers
        self._start = frame.get(Slot.ACTIVITY, POINTER)
        self._limit, first = (
            frame.at(self._start, frame.builder.shl(frame.get(slot), WORD(1)))
            for slot in (Slot.BUDGET, Slot.CYCLES)
        )
        self._cursor = frame.variable(POINTER)
        frame.store(first, self._cursor)
        self._before: dict[Varnode, ir.Value] = {}

    def over_budget(self) -> ir.Value:
        return self._frame.builder.icmp_unsigned(">", self._here(), self._limit)

    def begin(self, address: int, written: Sequence[Varnode]) -> None:
        self._before = {register: self._registers.read(register) for register in written}

    def access(self, address: ir.Value, value: ir.Value, is_write: bool) -> None:
        self._cycle(self._weight(value))

    def retire(self, cycles: int, fetched_bits: int) -> None:
        frame, builder = self._frame, self._frame.builder
        switched = _CYCLE(0)
        if cycles == 0:
            # The instruction ends in the cycle of its last access.
            frame.store(frame.at(self._here(), -2), self._cursor)
            switched, cycles = frame.load(self._here(), _CYCLE), 1
        for register, before in self._before.items():
            change = builder.xor(before, self._registers.read(register))
            switched = builder.add(switched, self._weight(change))
        if len(self._before) > 4:
            # Only a load of many registers can overflow the byte.
            full = builder.icmp_unsigned(">", switched, _CYCLE(255))
            switched = builder.select(full, _CYCLE(255), switched)
        for _ in range(cycles - 1):
            self._cycle(switched)
            switched = _CYCLE(0)
        self._cycle(builder.add(switched, _CYCLE(fetched_bits << 8)))

    def fetch(self, bits: ir.Value) -> None:
        self._frame.store(resize(self._frame.builder, bits, BYTE), self._frame.at(self._here(), -1))

    def save(self) -> None:
        self._frame.put(Slot.CYCLES, self._count())

    def _count(self) -> ir.Value:
        builder = self._frame.builder
        length = builder.sub(*(builder.ptrtoint(end, WORD) for end in (self._here(), self._start)))
        return builder.lshr(length, WORD(1))

    def _here(self) -> ir.Value:
        return self._frame.load(self._cursor, POINTER)

    def _weight(self, value: ir.Value) -> ir.Value:
        return resize(self._frame.builder, self._frame.builder.ctpop(value), _CYCLE)

    def _cycle(self, activity: ir.Value) -> None:
        here = self._here()
        self._frame.store(activity, here)
        self._frame.store(self._frame.at(here, 2), self._cursor)


class StepRecorder(ActivityRecorder):
    """Records the activity, and a row of 32-bit fields for each instruction and memory access.

    A step is the cycle, the address, then `Core.visible`. An access is the cycle, the address,
    the size, whether it is a write, and the value.
    """

    with_registers: ClassVar[bool] = True

    def __init__(self, frame: Frame, core: Core, registers: Cells) -> None:
        super().__init__(frame, core, registers)
        self._visible = [core.varnodes[name] for name in core.visible if self.with_registers]

    def begin(self, address: int, written: Sequence[Varnode]) -> None:
        self._row(Slot.STEPS, [_FIELD(address), *map(self._registers.read, self._visible)])
        super().begin(address, written)

    def access(self, address: ir.Value, value: ir.Value, is_write: bool) -> None:
        size = _FIELD(value.type.width // 8)
        self._row(Slot.ACCESSES, [address, size, _FIELD(int(is_write)), value])
        super().access(address, value, is_write)

    def _row(self, slot: Slot, fields: list[ir.Value]) -> None:
        frame = self._frame
        row = frame.get(slot, POINTER)
        fields = [self._count(), *fields]
        for index, field in enumerate(fields):
            frame.store(resize(frame.builder, field, _FIELD), frame.at(row, 4 * index))
        frame.put(slot, frame.at(row, 4 * len(fields)))


@final
class AddressRecorder(StepRecorder):
    """A `StepRecorder` without the registers, which take most of the time to translate."""

    with_registers = False
