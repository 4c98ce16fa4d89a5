"""NumPy's `.npy`, on its own or in a ZIP archive such as an `.npz`."""

import io
import math
import shutil
import struct
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from pscmia._errors import InputError
from pscmia.readers._file import ReadContext, Shape, TraceFile, matrix_shape, raw_matrix

_MAX_HEADER_BYTES = 10_000
# A member's local header, which ends with the lengths of its name and of its extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")


class _Header(NamedTuple):
    shape: Shape
    by_column: bool
    dtype: np.dtype[Any]
    size: int

    def matrix(self, path: Path, offset: int) -> TraceFile:
        start = offset + self.size
        return raw_matrix(path, start, self.shape, self.dtype, by_column=self.by_column)


def read_npy(path: Path, _: ReadContext) -> TraceFile:
    """Return the file's one array."""
    with path.open("rb") as file:
        return _header(file).matrix(path, 0)


def read_npz(path: Path, context: ReadContext) -> TraceFile:
    """Return one of the archive's arrays."""
    with zipfile.ZipFile(path) as archive:
        shapes = {}
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as file:
                header = _header(file)
            if header.dtype.kind in "iuf":
                shapes[name.removesuffix(".npy")] = header.shape
        return read_member(archive, f"{context.choose(shapes)}.npy", context)


def read_member(archive: zipfile.ZipFile, name: str, context: ReadContext) -> TraceFile:
    """Return an `.npy` file in an archive. One that is compressed is unpacked, once."""
    path, member = Path(str(archive.filename)), archive.getinfo(name)
    with archive.open(member) as file:
        header = _header(file)
        traces, samples = matrix_shape(header.shape, header.dtype)
        if header.size + traces * samples * header.dtype.itemsize > member.file_size:
            raise InputError(f"{name} in it is cut short; save it again")
        file.seek(0)
        if member.compress_type == zipfile.ZIP_STORED:
            with path.open("rb") as outer:
                outer.seek(member.header_offset)
                extra = sum(_LOCAL_HEADER.unpack(outer.read(_LOCAL_HEADER.size)))
            return header.matrix(path, member.header_offset + _LOCAL_HEADER.size + extra)
        if context.fits_in_memory(math.prod(header.shape) * header.dtype.itemsize):
            return context.keep(npy.read_array(file, allow_pickle=False))
        with context.scratch_file(member.file_size) as unpacked:
            shutil.copyfileobj(file, unpacked, 1 << 20)
    return header.matrix(Path(unpacked.name), 0)


def _header(file: IO[bytes]) -> _Header:
    major, _ = npy.read_magic(file)
    field = file.read(2 if major == 1 else 4)
    return _parse(field + file.read(min(int.from_bytes(field, "little"), _MAX_HEADER_BYTES)), major)


@lru_cache(maxsize=8)
def _parse(text: bytes, major: int) -> _Header:
    """Parse an `.npy` header. It is cached, since a folder's files mostly share one header."""
    parse = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    return _Header(*parse(io.BytesIO(text)), npy.MAGIC_LEN + len(text))
