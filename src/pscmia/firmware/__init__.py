"""C kernels, board support, and the build that turns a graph into an ELF file."""

from pscmia.firmware import symbols
from pscmia.firmware._build import Firmware, build_firmware, intel_hex
from pscmia.firmware._chip import Chip, MemoryMap, Region
from pscmia.firmware._compile import compile_program

__all__ = [
    "Chip",
    "Firmware",
    "MemoryMap",
    "Region",
    "build_firmware",
    "compile_program",
    "intel_hex",
    "symbols",
]
