"""What the compiler and the linker need to know about a chip."""

from dataclasses import dataclass
from typing import NamedTuple, final


class Region(NamedTuple):
    """`size` bytes from the address `start`, as the ELF file counts addresses."""

    start: int
    size: int

    def holds(self, address: int, size: int = 1) -> bool:
        """Return whether `size` bytes from `address` lie inside."""
        return self.start <= address and address + size <= self.start + self.size


class MemoryMap(NamedTuple):
    """All that a program may touch. It may not write to `flash`."""

    flash: Region
    ram: Region
    peripherals: Region


@final
@dataclass(frozen=True)
class Chip:
    """`support` is the folder under `firmware/c` with its start-up code and linker script.

    `driver` is the file there that provides `board.h`.
    `readable_flash` is the bytes of flash that the kernels can read, if that is not all of it.
    """

    name: str
    target: str
    cpu: str
    memory: MemoryMap
    support: str
    driver: str
    readable_flash: int | None = None
