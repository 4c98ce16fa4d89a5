"""What the compiler and the linker need to know about a chip."""

from dataclasses import dataclass
from typing import final

from pscmia.emulator import MemoryMap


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
