"""C kernels, board support, and the build that turns a graph into an ELF file."""

from pscmia.firmware import symbols
from pscmia.firmware._build import Firmware, build_firmware, intel_hex
from pscmia.firmware._chip import Chip, MemoryMap, Region
from pscmia.firmware._compile import compile_program
from pscmia.firmware._export import exported_files
from pscmia.firmware._hardening import HARDENINGS, SEED_BYTES, Hardening

__all__ = [
    "HARDENINGS",
    "SEED_BYTES",
    "Chip",
    "Firmware",
    "Hardening",
    "MemoryMap",
    "Region",
    "build_firmware",
    "compile_program",
    "exported_files",
    "intel_hex",
    "symbols",
]
