"""Compile and link C for a chip with the clang and lld of the `ziglang` wheel."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pscmia._cache import content_key
from pscmia._user_cache import UserCache
from pscmia.chips import Chip

SOURCES = Path(__file__).with_name("c")
_CACHE = UserCache("firmware", ("firmware",), ("ziglang",))

# Without debug information the linker strips the symbol table. Full information names host paths.
_FLAGS = (
    "-ffunction-sections",
    "-Wl,--gc-sections",
    "-g",
    "-g1",
    "-nostdlib",
    "-ffreestanding",
    "-fno-sanitize=all",
    "-fno-unwind-tables",
)


def compile_program(
    chip: Chip, files: Mapping[str, bytes], *, flags: Sequence[str] = ("-Os",)
) -> bytes:
    """Return the ELF file of `files` (name to content) and the chip's start-up code.

    The start-up code calls `main`. `files` may be C, assembly, headers or object files.
    """
    key = chip, flags, content_key(*chain.from_iterable(files.items()))
    if stored := _CACHE.load("program", key):
        return stored["elf"].tobytes()
    elf = _built(chip, files, flags)
    _CACHE.store("program", key, {"elf": np.frombuffer(elf, np.uint8)})
    return elf


def _built(chip: Chip, files: Mapping[str, bytes], flags: Sequence[str]) -> bytes:
    flash, ram = chip.flash, chip.ram
    with TemporaryDirectory(prefix="pscmia-") as temporary:
        folder = Path(temporary)
        shutil.copytree(SOURCES / chip.support, folder, dirs_exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        # Oversized regions let a large model link, so the caller can report its size.
        (folder / "link.ld").write_text(
            f"MEMORY {{ FLASH (rx) : ORIGIN = {flash.start}, LENGTH = {2 * flash.size}\n"
            f"         RAM (rw) : ORIGIN = {ram.start}, LENGTH = {2 * ram.size} }}\n"
            f"stack_top = {ram.start + ram.size};\n" + (folder / "sections.ld").read_text()
        )
        command = [
            *(sys.executable, "-m", "ziglang", "cc", "-target", chip.target, f"-mcpu={chip.cpu}"),
            *(*_FLAGS, *flags, "-fdebug-compilation-dir=.", f"-ffile-prefix-map={folder}=."),
            *("-Wl,-T,link.ld", "-o", "program.elf"),
            *sorted(path.name for path in folder.iterdir() if path.suffix in (".c", ".S", ".o")),
        ]
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "zig"))
        done = subprocess.run(
            command, cwd=folder, env=os.environ | caches, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"the cross compiler failed:\n{done.stderr}")
        return (folder / "program.elf").read_bytes()
