"""Run a chip's machine code, and record its switching activity cycle by cycle."""

from pscmia.emulator._calls import RETURNED as RETURNED
from pscmia.emulator._core import Core as Core
from pscmia.emulator._events import (
    DELAYS as DELAYS,
    EVENTS as EVENTS,
    TOTAL_WEIGHT as TOTAL_WEIGHT,
    USUAL_EVENTS as USUAL_EVENTS,
    Events as Events,
)
from pscmia.emulator._machine import (
    BUDGET as BUDGET,
    Execution as Execution,
    Machine as Machine,
    MmioPolicy as MmioPolicy,
    Peripherals as Peripherals,
    Snapshot as Snapshot,
    Stop as Stop,
)
from pscmia.emulator._memory_map import MemoryMap as MemoryMap, Region as Region
from pscmia.emulator._program import Program as Program, Span as Span, Symbol as Symbol
