"""Build the firmware of a graph, and check that it fits the chip."""

import io
from dataclasses import dataclass
from functools import lru_cache
from typing import final

import bincopy
from elftools.elf.elffile import ELFFile

from pscmia._errors import InputError
from pscmia.firmware import symbols
from pscmia.firmware._calls import config, model_code
from pscmia.firmware._chip import Chip
from pscmia.firmware._compile import SOURCES, compile_program
from pscmia.firmware._hardening import PLAIN, Hardening
from pscmia.firmware._storage import (
    buffers,
    packed_weights,
    stored_layers,
    weight_bytes,
    with_levels,
)
from pscmia.models import Graph

# Kept free for the stack. The kernels do not recurse, and a test measures what they use.
STACK_BYTES = 512


@final
@dataclass(frozen=True)
class Firmware:
    """An ELF file and the memory that it needs. `ram_bytes` includes the stack."""

    elf: bytes
    flash_bytes: int
    ram_bytes: int


def build_firmware(graph: Graph, chip: Chip, hardening: Hardening = PLAIN) -> Firmware:
    """Return the firmware of `graph`, or raise `InputError` if it does not fit `chip`.

    All graphs of one shape share one compilation and differ in their weight bytes alone. So the
    emulator translates the code once, and private weights never pass through a compiler's files.
    """
    graph = with_levels(graph) if hardening.mask else graph
    flash = sum(map(weight_bytes, stored_layers(graph).values()))
    ram = sum(each.size for each in set(buffers(graph, masked=hardening.mask).values()))
    ram += STACK_BYTES
    _check_fit(chip, flash, ram, "over ")
    blank = _compile(
        chip, tuple(_generated(graph, hardening).items()), kernel_files(graph, hardening)
    )
    elf = ELFFile(io.BytesIO(blank))
    stored = [s for s in elf.iter_segments("PT_LOAD") if s["p_filesz"]]
    flash = max(s["p_paddr"] + s["p_filesz"] for s in stored) - chip.memory.flash.start
    variables = elf.get_section_by_name(".bss")
    weights = elf.get_section_by_name(".weights")
    assert variables is not None
    assert weights is not None
    ram = variables["sh_addr"] + variables["sh_size"] - chip.memory.ram.start + STACK_BYTES
    _check_fit(chip, flash, ram, "")
    start, end = weights["sh_offset"], weights["sh_offset"] + weights["sh_size"]
    packed = b"".join(map(packed_weights, stored_layers(graph).values()))
    return Firmware(blank[:start] + packed + blank[end:], flash, ram)


def kernel_files(graph: Graph, hardening: Hardening) -> tuple[str, ...]:
    """Return the stems of the files in `c/` that the graph needs. Each needs the earlier."""
    is_int8, is_masked = graph.input_scale is not None, hardening.mask
    needed = {"int8": is_int8, "shares": is_masked, "masked": is_masked}
    needed["masked_int8"] = is_int8 and is_masked
    return ("hardening", "kernels", *(name for name in needed if needed[name]))


def _generated(graph: Graph, hardening: Hardening) -> dict[str, bytes]:
    """`weights.S` reserves the weights' place: on an AVR, no C object may exceed 32,767 bytes."""
    headers = ("board", "model", *kernel_files(graph, hardening))
    model = "".join(f'#include "{name}.h"\n' for name in headers) + model_code(graph, hardening)
    model += f"const size_t model_input_bytes = sizeof {symbols.INPUT};\n"
    weights = '.section .weights, "a"\n' + "".join(
        f".global {name}\n{name}: .space {weight_bytes(layer)}\n"
        for name, layer in stored_layers(graph).items()
    )
    files = {"config.h": config(graph, hardening), "model.c": model, "weights.S": weights}
    return {name: text.encode() for name, text in files.items()}


def intel_hex(elf: bytes) -> bytes:
    """Return what an ELF file puts into flash, as a programmer takes it."""
    image = bincopy.BinFile()
    for segment in ELFFile(io.BytesIO(elf)).iter_segments("PT_LOAD"):
        if segment["p_filesz"]:
            image.add_binary(segment.data(), segment["p_paddr"])
    return str(image.as_ihex()).encode()


@lru_cache(maxsize=8)
def _compile(
    chip: Chip, generated: tuple[tuple[str, bytes], ...], kernels: tuple[str, ...]
) -> bytes:
    paths = [
        *SOURCES.glob("*.h"),
        *(SOURCES / f"{name}.c" for name in ("main", "serial", *kernels)),
    ]
    files = {path.name: path.read_bytes() for path in paths}
    driver = {"board.c": (SOURCES / chip.driver).read_bytes()}
    return compile_program(chip, files | driver | dict(generated))


def _check_fit(chip: Chip, flash: int, ram: int, qualifier: str) -> None:
    reach = " within the kernels' reach" if chip.readable_flash else ""
    for name, needed, available, remark in (
        ("flash", flash, chip.readable_flash or chip.memory.flash.size, reach),
        ("RAM", ram, chip.memory.ram.size, ""),
    ):
        if needed > available:
            raise InputError(
                f"the model needs {qualifier}{needed:,} bytes of {name} and the {chip.name} has "
                f"{available:,}{remark}; use smaller layers or a larger board, up to cortex-m4"
            )
