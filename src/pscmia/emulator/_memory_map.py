"""The address ranges of a chip."""

from typing import NamedTuple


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
