"""A user's ELF file, checked, with the core and the memory map that it implies."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, final

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from pscmia._errors import InputError
from pscmia.emulator import Core, MemoryMap, Program, Region, Span
from pscmia.emulator.cores import (
    AVR_XMEGA,
    CORTEX_M0,
    CORTEX_M3,
    CORTEX_M4,
    CORTEX_M7,
    CORTEX_M33,
    RV32,
)

_MAGIC = b"\x7fELF"
_SUFFIXES = (".elf", ".axf", ".hex", ".ihex", ".bin", ".uf2", ".srec")
_LARGEST_FILE = 256 << 20
_LARGEST_MEMORY = 64 << 20
_MOST_HEADERS = 5000
_MOST_PARTS, _MOST_ATTRIBUTES = 8, 100
_MOST_SYMBOLS_BYTES = 16 << 20
# An ELF file does not say how large a memory is. Parts that lie so close share one.
SAME_MEMORY = 1 << 20
_RAM_STEP = 1 << 12
_MOST_MEMORIES = 12
_ADDRESSES = 1 << 32

# By `Tag_CPU_arch`, from Arm's "Addenda to, and Errata in, the ABI for the Arm Architecture".
_CORTEX_M = {10: CORTEX_M3, 11: CORTEX_M0, 12: CORTEX_M0, 13: CORTEX_M4, 17: CORTEX_M33}
_OTHER_ARM = {16: "an Armv8-M Baseline core (M23)", 21: "an Armv8.1-M core (M55 or M85)"}
_FPV5 = (7, 8)
_RISCV_FLOAT_ABI = 6
# The low bits of `e_flags` are binutils' machine number. avrxmega6 and 7 have over 64 KB of flash.
_AVR_MACHINE, _LARGE_XMEGAS = 0x7F, (106, 107)
# An XMEGA's peripherals and EEPROM end here, and all the rest of its data space is RAM.
_XMEGA_RAM = Region(0x80_2000, 0xE000)
_CORES = "Cortex-M0+, M3, M4, M7 or M33, for RV32IMC or for an XMEGA"


class Segment(NamedTuple):
    """`size` bytes at `offset` in the file, which the program finds at `address`."""

    offset: int
    address: int
    size: int


@final
@dataclass(frozen=True, eq=False)
class Image:
    """An executable for one of the emulator's cores.

    Attributes:
        core_name: The core as the file describes it, with any floating-point unit.
        segments: The parts of the file that a programmer writes to the chip.
        variables: The RAM that the linker has laid out.
        sections: The offset and the size in the file of each section, by name.
    """

    elf: bytes
    program: Program
    core: Core
    core_name: str
    segments: tuple[Segment, ...]
    variables: tuple[Region, ...]
    sections: dict[str, Region]

    @property
    def fixed_ram(self) -> Region | None:
        """The RAM, where the architecture says where it lies."""
        return _XMEGA_RAM if self.core.language == AVR_XMEGA.language else None

    def memory(self, more_ram: Iterable[Region] = ()) -> MemoryMap:
        """Return the memories that hold the program, its variables and `more_ram`.

        Every other address counts as a peripheral's.
        """
        fixed = [self.fixed_ram] if self.fixed_ram else []
        ram = [_rounded(each) for each in (*self.variables, *more_ram, *fixed)]
        loaded = [Region(span.address, len(span.content)) for span in self.program.image]
        loaded += [Region(each.address, each.size) for each in self.segments]
        banks: list[tuple[Region, bool]] = []
        for region in sorted({*ram, *loaded}):
            is_ram = region in ram
            if banks and region.start <= banks[-1][0].end + SAME_MEMORY:
                last, was_ram = banks.pop()
                region = Region(last.start, max(last.end, region.end) - last.start)
                is_ram |= was_ram
            banks.append((region, is_ram))
        # A load of a whole word may reach past the last byte of a table.
        banks = [(bank if is_ram else _rounded(bank), is_ram) for bank, is_ram in banks]
        if len(banks) > _MOST_MEMORIES or sum(b.size for b, _ in banks) > _LARGEST_MEMORY:
            raise InputError(
                f"it needs over {_LARGEST_MEMORY >> 20} MB of memory, or over {_MOST_MEMORIES} "
                "separate memories, which is more than the emulator holds"
            )
        flash, ram = ([bank for bank, is_ram in banks if is_ram == kind] for kind in (False, True))
        return MemoryMap(tuple(flash), tuple(ram), Region(0, _ADDRESSES))

    def initial_values(self) -> list[Span]:
        """Return each segment where the program finds it, once start-up code has copied it."""
        return [Span(at, self.elf[offset : offset + size]) for offset, at, size in self.segments]

    def offset_of(self, address: int, size: int) -> int | None:
        """Return where in the file the bytes at `address` are, if it holds them."""
        for segment in self.segments:
            if Region(segment.address, segment.size).holds(address, size):
                return segment.offset + address - segment.address
        return None


def is_firmware(path: Path) -> bool:
    """Return whether a file is firmware and no model, by its name or else by its first bytes."""
    if path.suffix.lower() in _SUFFIXES or not path.is_file():
        return path.suffix.lower() in _SUFFIXES
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_elf(path: Path) -> bytes:
    """Return the file's content, unless it is too large for a microcontroller's."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; check the path")
    if (size := path.stat().st_size) > _LARGEST_FILE:
        raise InputError(f"{path} has {size:,} bytes, and firmware may have {_LARGEST_FILE:,}")
    return path.read_bytes()


@lru_cache(maxsize=8)
def image_of(elf: bytes) -> Image:
    """Check an ELF file. The message of an `InputError` calls the file "it"."""
    if not elf.startswith(_MAGIC):
        raise InputError(
            "it is no ELF file. A .hex, .bin or .uf2 file lacks the symbols that name the "
            "functions; give the linker's own output (.elf or .axf), from which it was made"
        )
    try:
        return _checked(elf, ELFFile(io.BytesIO(elf)))
    except InputError:
        raise
    except Exception as error:  # Damage shows wherever it is first read, as an error of any kind.
        raise InputError(f"it is cut short or damaged ({error!r:.150}); link it again") from error


def _checked(content: bytes, elf: ELFFile) -> Image:
    is_known = elf["e_machine"] in ("EM_ARM", "EM_RISCV", "EM_AVR")
    if not is_known or elf.elfclass != 32 or not elf.little_endian:
        kind = f"{elf.elfclass}-bit {elf.get_machine_arch()}"
        raise InputError(f"it is built for {kind}; give firmware for a little-endian {_CORES}")
    if elf["e_type"] != "ET_EXEC":
        raise InputError("it is an object file or a library; give the linked firmware")
    if max(elf.num_sections(), elf.num_segments()) > _MOST_HEADERS:
        raise ValueError(f"it has over {_MOST_HEADERS} sections or segments")
    sections = list(elf.iter_sections())
    stored = [each for each in sections if each["sh_type"] != "SHT_NOBITS"]
    loads = [each for each in elf.iter_segments("PT_LOAD") if each["p_filesz"]]
    parts = [(each["sh_offset"], each["sh_addr"], each["sh_size"]) for each in stored]
    parts += [(e["p_offset"], max(e["p_paddr"], e["p_vaddr"]), e["p_filesz"]) for e in loads]
    if any(at + size > len(content) or address + size > _ADDRESSES for at, address, size in parts):
        raise ValueError("a section lies past the end")
    is_needed = SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_EXECINSTR
    needed = [e for e in stored if e["sh_flags"] & is_needed or "TAB" in str(e["sh_type"])]
    if sum(size for *_, size in parts) > 3 * len(content) or any(e.compressed for e in needed):
        raise ValueError("its sections overlap, or are compressed")
    tables = [each["sh_size"] for each in sections if each["sh_type"] == "SHT_SYMTAB"]
    if max(tables, default=0) > _MOST_SYMBOLS_BYTES:
        raise ValueError("its symbol table is too large")
    if not tables or not (program := Program.from_elf(content)).functions:
        raise InputError(
            "it is stripped: it lacks the symbols that name its functions and variables. Give the "
            "file as it was before `strip`, or link without -s; that does not change the flash"
        )
    if not loads or not program.code:
        raise InputError("it has symbols and no code; give the file that is flashed")
    writable = SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE
    in_ram = (e for e in sections if e["sh_flags"] & writable == writable and e["sh_size"])
    segments = tuple(Segment(e["p_offset"], e["p_vaddr"], e["p_filesz"]) for e in loads)
    # Tables of constructors are marked as writable even where they lie in flash.
    variables = tuple(
        Region(each["sh_addr"], each["sh_size"])
        for each in in_ram
        if each["sh_type"] in ("SHT_PROGBITS", "SHT_NOBITS")
    )
    places = {each.name: Region(each["sh_offset"], each["sh_size"]) for each in stored}
    image = Image(content, program, *_core(elf), segments, variables, places)
    image.memory()
    return image


def _core(elf: ELFFile) -> tuple[Core, str]:
    """Return the core, and its name with the float unit."""
    if elf["e_machine"] == "EM_RISCV":
        if elf["e_flags"] & _RISCV_FLOAT_ABI:
            raise InputError("it uses RISC-V's floating-point unit, which is not emulated")
        return RV32, RV32.name
    if elf["e_machine"] == "EM_AVR":
        if elf["e_flags"] & _AVR_MACHINE not in _LARGE_XMEGAS:
            raise InputError("of the AVRs, only XMEGAs with 128 KB of flash or more are emulated")
        return AVR_XMEGA, AVR_XMEGA.name
    # pyelftools yields a part of the length 0 for ever.
    vendors = (
        vendor
        for section in elf.iter_sections("SHT_ARM_ATTRIBUTES")
        for vendor in islice(section.iter_subsections(), _MOST_PARTS)  # type: ignore[attr-defined]
        if vendor["vendor_name"] == "aeabi"
    )
    tags: dict[str, Any] = {
        attribute.tag: attribute.value
        for vendor in islice(vendors, _MOST_PARTS)
        for part in islice(vendor.iter_subsubsections(), _MOST_PARTS)
        for attribute in islice(part.iter_attributes(), _MOST_ATTRIBUTES)
    }
    architecture, float_unit = tags.get("TAG_CPU_ARCH", 13), tags.get("TAG_FP_ARCH", 0)
    if architecture not in _CORTEX_M or tags.get("TAG_CPU_ARCH_PROFILE", 0) not in (0, ord("M")):
        kind = _OTHER_ARM.get(architecture, "an Arm core that is no Cortex-M")
        raise InputError(f"it is built for {kind}; give firmware for a {_CORES}")
    core = _CORTEX_M[architecture]
    # The M4 and the M7 share an architecture, and only the M7 has version 5 of the float unit.
    if core is CORTEX_M4 and (float_unit in _FPV5 or "m7" in tags.get("TAG_CPU_NAME", "").lower()):
        core = CORTEX_M7
    return core, core.name + "F" * (core is CORTEX_M4 and float_unit > 0)


def _rounded(region: Region) -> Region:
    start = region.start - region.start % _RAM_STEP
    return Region(start, min(region.end + -region.end % _RAM_STEP, _ADDRESSES) - start)
