"""Everything that is particular to one board."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import final

from pscmia.chips._chip import Chip
from pscmia.emulator import Core, Machine, MmioPolicy, Peripherals, Program
from pscmia.leakage import LeakageModel


@final
@dataclass(frozen=True)
class Board:
    """`window` is the number of samples before the end of inference that the paper keeps.

    `programmer` and `reset_pin` are the ChipWhisperer library's names for what the board needs.
    A board that exists only in emulation has no programmer.
    """

    chip: Chip
    core: Core
    leakage: LeakageModel
    window: int
    programmer: str | None
    reset_pin: str

    def machine(
        self,
        elf: bytes,
        stops: Iterable[str],
        peripherals: Peripherals | MmioPolicy = MmioPolicy.FAULT,
    ) -> Machine:
        """Return the emulated chip, just reset, with `elf` in its flash."""
        program = Program.from_elf(elf)
        return Machine(program, self.core, self.chip.memory, stops=stops, peripherals=peripherals)
