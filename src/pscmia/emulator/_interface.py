"""The calling convention between `Machine` and the translated function."""

import ctypes
from enum import IntEnum, auto

from llvmlite import ir

BYTE = ir.IntType(8)
WORD = ir.IntType(64)
POINTER = ir.PointerType()

ANY_STOP = 2**62


class Slot(IntEnum):
    """The 64-bit words of the function's one argument."""

    PC = 0  # In: where to start. Out: where it stopped, or the instruction at fault.
    UNTIL = auto()  # The address at which to pause, or `ANY_STOP`.
    BUDGET = auto()  # In cycles.
    CYCLES = auto()  # In and out: the cycles of the run so far.
    JUMP = auto()  # In and out: the encoding of the jump that NEW_TARGET interrupted, or 0.
    ADDRESS = auto()  # Out: the address of a refused access.
    REGISTERS = auto()  # This and the rest are pointers into the host's memory.
    FLASH = auto()
    RAM = auto()
    PERIPHERALS = auto()
    ACTIVITY = auto()
    STEPS = auto()  # STEPS and ACCESSES are advanced past the rows that the run wrote.
    ACCESSES = auto()


class Status(IntEnum):
    """Why the function returned."""

    PAUSED = 0
    NEW_TARGET = auto()  # A computed jump to code that was not translated. It is resumable.
    NOT_PAUSED = auto()  # The last run ended in a fault, so there is nowhere to start.
    OVER_BUDGET = auto()
    BAD_READ = auto()
    BAD_WRITE = auto()
    UNSUPPORTED = auto()
    DEAD_END = auto()


# Address, size, whether it is a write, the value written; gives the value read, or -1 to stop.
PeripheralCallback = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)
