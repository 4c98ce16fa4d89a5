"""An ELF file, as the emulator needs it."""

import io
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self, final

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection


class Span(NamedTuple):
    """Bytes and the address of the first."""

    address: int
    content: bytes


class Symbol(NamedTuple):
    """The address and size of an ELF symbol."""

    address: int
    size: int


@final
@dataclass(frozen=True)
class Program:
    """`image` is what a programmer would flash, and `code` the instructions in it."""

    image: tuple[Span, ...]
    code: tuple[Span, ...]
    symbols: dict[str, Symbol]

    @classmethod
    def from_elf(cls, content: bytes) -> Self:
        """Read an ELF file that has its symbol table."""
        elf = ELFFile(io.BytesIO(content))
        symbols, is_code_from = {}, {}
        for table in elf.iter_sections():
            for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
                # Arm's mapping symbols set literal pools and jump tables apart from instructions.
                if symbol.name[:2] in ("$t", "$d"):
                    is_code_from[symbol["st_shndx"], symbol["st_value"]] = symbol.name[1] == "t"
                # The lowest bit of a function's address only says that it is Thumb code.
                thumb_bit = int(symbol["st_info"]["type"] == "STT_FUNC")
                symbols[symbol.name] = Symbol(symbol["st_value"] & ~thumb_bit, symbol["st_size"])
        code = []
        for index, section in enumerate(elf.iter_sections()):
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
                start, data = section["sh_addr"], section.data()
                cuts = {at for owner, at in is_code_from if owner == index}
                for low, high in pairwise(sorted({start, *cuts, start + len(data)})):
                    if is_code_from.get((index, low), True):
                        code.append(Span(low, data[low - start : high - start]))
        segments = (segment for segment in elf.iter_segments("PT_LOAD") if segment["p_filesz"])
        image = tuple(Span(segment["p_paddr"], segment.data()) for segment in segments)
        return cls(image, tuple(code), symbols)
