"""The wires between an emulated chip and the bench."""

from abc import ABC, abstractmethod
from collections import deque
from typing import ClassVar

from pscmia._errors import EmulationError

# 7.37 MHz over 230,400 baud.
CYCLES_A_BIT = 32


class Pins(ABC):
    """A chip's clock, serial and GPIO registers, as far as the firmware uses them.

    `incoming` are the bytes on their way to the chip, and `outgoing` those that it sent. Bytes pass
    and the trigger moves only once the clock, the pins and the baud rate are set up as on silicon.
    """

    after_reset: ClassVar[dict[int, int]]

    def __init__(self) -> None:
        self.incoming: deque[int] = deque()
        self.outgoing = bytearray()
        self.registers = dict(self.after_reset)

    @property
    @abstractmethod
    def trigger(self) -> bool:
        """Whether the chip drives its trigger pin high."""

    def read(self, address: int, size: int) -> int:
        """Return a register that holds what was written to it."""
        if address not in self.registers:
            raise EmulationError(f"the register at {address:#x} is not modelled")
        return self.registers[address]

    def write(self, address: int, size: int, value: int) -> None:
        """Set such a register."""
        Pins.read(self, address, size)
        self.registers[address] = value
