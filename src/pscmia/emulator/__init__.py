"""Run real machine code, and model the power that it draws."""

from pscmia.emulator._bench import SAMPLES_A_CYCLE, Bench
from pscmia.emulator._core import Core
from pscmia.emulator._machine import BUDGET, Machine, Peripherals, Snapshot, Steps
from pscmia.emulator._memory import Wiring
from pscmia.emulator._program import Program

__all__ = [
    "BUDGET",
    "SAMPLES_A_CYCLE",
    "Bench",
    "Core",
    "Machine",
    "Peripherals",
    "Program",
    "Snapshot",
    "Steps",
    "Wiring",
]
