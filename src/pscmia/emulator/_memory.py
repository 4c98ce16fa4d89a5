"""Guest loads and stores, each checked against the memory map."""

from enum import Enum, auto
from typing import final

from llvmlite import ir

from pscmia.emulator._arithmetic import resize
from pscmia.emulator._frame import Frame
from pscmia.emulator._interface import POINTER, WORD, Slot, Status
from pscmia.emulator._memory_map import MemoryMap, Region

_ADDRESS = ir.IntType(32)
_LIKELY = [1000, 1]


class MmioPolicy(Enum):
    """What an access to a peripheral does. Calls to the host slow the whole program."""

    FAULT = auto()
    DROP_WRITES = auto()
    CALL_HOST = auto()


@final
class Memory:
    """Emits the LLVM IR of loads and stores."""

    def __init__(self, frame: Frame, memory: MemoryMap, mmio: MmioPolicy) -> None:
        self._frame = frame
        self._ram = memory.ram, frame.get(Slot.RAM, POINTER)
        self._flash = memory.flash, frame.get(Slot.FLASH, POINTER)
        self._peripherals = memory.peripherals
        self._mmio = mmio

    def access(
        self, pc: int, space: Region, address: ir.Value, size: int, value: ir.Value | None
    ) -> tuple[ir.Value, ir.Value]:
        """Store `value`, or load if there is none. Return the ELF address and the bus value."""
        frame, builder = self._frame, self._frame.builder
        kind = ir.IntType(8 * size)
        address = builder.add(resize(builder, address, _ADDRESS), _ADDRESS(space.start))
        result, done = frame.variable(kind), frame.block()
        if value is not None:
            frame.store(value, result)
        regions = [self._ram] if value is not None else [self._ram, self._flash]
        regions = [(region, host) for region, host in regions if space.holds(region.start)]
        for region, host in regions:
            last = region is regions[-1][0]
            offset, missed = self._check_bounds(region, address, size, likely=last)
            pointer = frame.at(host, builder.zext(offset, WORD))
            if value is None:
                frame.store(frame.load(pointer, kind), result)
            else:
                frame.store(value, pointer)
            builder.branch(done)
            builder.position_at_end(missed)
        mmio = self._mmio if space.holds(self._peripherals.start) else MmioPolicy.FAULT
        if mmio is MmioPolicy.DROP_WRITES and value is not None:
            _, missed = self._check_bounds(self._peripherals, address, size, likely=True)
            builder.branch(done)
            builder.position_at_end(missed)
        if mmio is MmioPolicy.CALL_HOST:
            _, missed = self._check_bounds(self._peripherals, address, size, likely=True)
            answer = self._call_host(address, size, value)
            if value is None:
                frame.store(resize(builder, answer, kind), result)
            builder.cbranch(builder.icmp_signed("<", answer, WORD(0)), missed, done)
            builder.position_at_end(missed)
        frame.put(Slot.ADDRESS, builder.zext(address, WORD))
        frame.fail(Status.BAD_READ if value is None else Status.BAD_WRITE, pc)
        builder.position_at_end(done)
        return address, frame.load(result, kind)

    def _check_bounds(
        self, region: Region, address: ir.Value, size: int, *, likely: bool
    ) -> tuple[ir.Value, ir.Block]:
        """Emit a bounds check, and continue in its hit block. Return the offset and miss block."""
        builder = self._frame.builder
        offset = builder.sub(address, _ADDRESS(region.start))
        inside = builder.icmp_unsigned("<=", offset, _ADDRESS(region.size - size))
        hit, missed = self._frame.block(), self._frame.block()
        builder.cbranch(inside, hit, missed).set_weights(_LIKELY if likely else [1, 1])
        builder.position_at_end(hit)
        return offset, missed

    def _call_host(self, address: ir.Value, size: int, value: ir.Value | None) -> ir.Value:
        builder = self._frame.builder
        signature = ir.FunctionType(WORD, [WORD] * 4).as_pointer()
        callback = builder.inttoptr(self._frame.get(Slot.PERIPHERALS), signature)
        written = WORD(0) if value is None else resize(builder, value, WORD)
        is_write = WORD(int(value is not None))
        return builder.call(callback, [builder.zext(address, WORD), WORD(size), is_write, written])
