"""Run a chip's machine code, and record its switching activity cycle by cycle."""

from pscmia.emulator._core import Core as Core
from pscmia.emulator._machine import (
    BUDGET as BUDGET,
    Machine as Machine,
    Peripherals as Peripherals,
)
from pscmia.emulator._memory import MmioPolicy as MmioPolicy
from pscmia.emulator._memory_map import MemoryMap as MemoryMap, Region as Region
from pscmia.emulator._program import Program as Program
