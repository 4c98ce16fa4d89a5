"""An ELF file, as the emulator needs it."""

import io
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, final

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from pscmia._arrays import Array

_SYMBOL = np.dtype(
    [
        *((field, "<u4") for field in ("name", "value", "size")),
        *(("info", "u1"), ("other", "u1"), ("section", "<u2")),
    ]
)
_NO_TYPE, _OBJECT, _FUNCTION = 0, 1, 2
# Mapping symbols set instructions (Thumb's and RISC-V's) apart from literal pools and jump tables.
_BEGINS_CODE = {"$t": True, "$x": True, "$d": False, "$a": False}
_LONGEST_NAME = 4096


class Span(NamedTuple):
    """Bytes and the address of the first."""

    address: int
    content: bytes

    @property
    def end(self) -> int:
        """The first address past the bytes."""
        return self.address + len(self.content)


class Symbol(NamedTuple):
    """An entry of the symbol table. A C++ name is mangled."""

    name: str
    address: int
    size: int
    is_function: bool


@final
@dataclass(frozen=True, eq=False)
class Program:
    """`image` is what a programmer would flash, and `code` the instructions where they run.

    `symbol_table` has local symbols first, several of which may share a name.
    """

    image: tuple[Span, ...]
    code: tuple[Span, ...]
    symbol_table: tuple[Symbol, ...]
    entry: int

    @staticmethod
    @lru_cache(maxsize=16)
    def from_elf(content: bytes) -> Program:
        """Read a sound 32-bit ELF file that has its symbol table."""
        elf = ELFFile(io.BytesIO(content))
        table = next(elf.iter_sections("SHT_SYMTAB"))
        rows, strings = np.frombuffer(table.data(), _SYMBOL), table.stringtable.data()  # type: ignore[attr-defined]
        rows = rows[(rows["section"] != 0) & (rows["info"] % 16 <= _FUNCTION)]
        names = [
            strings[at : at + _LONGEST_NAME].partition(b"\0")[0].decode(errors="replace")
            for at in rows["name"].tolist()
        ]
        # The routines of AVR's libgcc have a size, and no type.
        is_routine = (rows["info"] % 16 == _NO_TYPE) & (rows["size"] > 0)
        is_routine &= elf["e_machine"] == "EM_AVR"
        is_routine &= np.array([name.startswith("__") for name in names], bool)
        is_function = is_routine | (rows["info"] % 16 == _FUNCTION)
        # The lowest bit of a function's address only says that it is Thumb code.
        addresses = rows["value"] & ~is_function.astype(np.uint32)
        symbols = map(
            Symbol,
            names,
            addresses.tolist(),
            rows["size"].tolist(),
            is_function.tolist(),
            strict=False,
        )
        code = (
            span
            for index, section in enumerate(elf.iter_sections())
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and section["sh_type"] != "SHT_NOBITS"
            for span in _instructions(
                section, rows, names, np.flatnonzero(rows["section"] == index)
            )
        )
        segments = (segment for segment in elf.iter_segments("PT_LOAD") if segment["p_filesz"])
        return Program(
            tuple(Span(segment["p_paddr"], segment.data()) for segment in segments),
            tuple(code),
            tuple(each for each in symbols if each.name and each.name[:2] not in _BEGINS_CODE),
            elf["e_entry"] & ~1,
        )

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        """The symbols by name. A global symbol hides a local one."""
        return {each.name: each for each in self.symbol_table}

    @cached_property
    def functions(self) -> list[Symbol]:
        """The functions, in the order of their addresses."""
        functions = (each for each in self.symbol_table if each.is_function)
        return sorted(functions, key=lambda each: (each.address, each.size))

    def function_at(self, address: int) -> Symbol | None:
        """Return the function that holds `address`. One without a size lasts until the next."""
        at = bisect_right(self.functions, address, key=lambda each: each.address) - 1
        if at < 0 or not self.has_code_at(address):
            return None
        found = self.functions[at]
        return found if not found.size or address < found.address + found.size else None

    def has_code_at(self, address: int) -> bool:
        """Return whether an instruction may begin at `address`."""
        return any(span.address <= address < span.end for span in self.code)


def _instructions(section: Any, rows: Array, names: list[str], own: Array) -> list[Span]:
    """Return the parts of a section that are not data. `own` are the rows of its symbols."""
    start, content = section["sh_addr"], section.data()
    offsets = np.clip(rows["value"].astype(np.int64) - start, 0, len(content))
    marks = {0: True}
    marks |= {offsets[n]: _BEGINS_CODE[names[n][:2]] for n in own if names[n][:2] in _BEGINS_CODE}
    cuts = sorted(marks)
    is_code = np.repeat([marks[at] for at in cuts], np.diff([*cuts, len(content)]))
    for row in own[rows["info"][own] % 16 == _OBJECT]:
        is_code[offsets[row] : offsets[row] + rows["size"][row]] = False
    edges = np.flatnonzero(np.diff(is_code, prepend=False, append=False)).reshape(-1, 2)
    return [Span(start + low, content[low:high]) for low, high in edges.tolist()]
