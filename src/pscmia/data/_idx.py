"""A folder of IDX files, as MNIST and Fashion-MNIST are published."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.data._dataset import check_size

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(?!\.)(.*)(images|labels)[-._]idx\d[-._]\w+(\.gz)?")


def has_idx_files(folder: Path) -> bool:
    """Return whether any file in the folder is named like an IDX file."""
    return any(_NAME.fullmatch(path.name) for path in folder.iterdir())


def read_idx_folder(folder: Path) -> tuple[Array, Array]:
    """Return the images and labels of the folder's training pair, or of its only pair."""
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; give the folder that holds the IDX files")
    pairs: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and (match := _NAME.fullmatch(path.name)):
            pairs.setdefault(match[1], {}).setdefault(match[2], path)
    if not pairs:
        raise InputError(
            f"{folder} has no IDX files, and no subfolders of pictures; expected CLASS/FILE.png, "
            "or train-images-idx3-ubyte and train-labels-idx1-ubyte, plain or .gz; for a published "
            "data set in another layout, give its name: NAME=PATH"
        )
    chosen = [prefix for prefix in pairs if "train" in prefix] or list(pairs)
    if len(chosen) > 1:
        raise InputError(f"{folder} holds several data sets ({', '.join(chosen)}); keep one")
    pair = pairs[chosen[0]]
    for part in ("images", "labels"):
        if part not in pair:
            raise InputError(f"{folder} lacks the IDX file {chosen[0]}{part}-*; add it")
    return _read(pair["images"]), _read(pair["labels"])


def _read(path: Path) -> Array:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic = file.read(4)
            if len(magic) < 4 or any(magic[:2]) or magic[2] not in _TYPES:
                raise InputError(
                    f"{path} is not an IDX file; if it is compressed, end its name in .gz"
                )
            shape = [int.from_bytes(file.read(4), "big") for _ in range(magic[3])]
            dtype = np.dtype(_TYPES[magic[2]])
            check_size(path, size := math.prod(shape) * dtype.itemsize)
            content, found = file.read(size + 1), file.tell()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be unpacked ({error}); get the file again") from error
    if found != (expected := 4 + 4 * len(shape) + size):
        over = "over " * (found > expected)
        raise InputError(
            f"{path} has {over}{min(found, expected):,} bytes, expected {expected:,}; "
            "get the file again"
        )
    return np.frombuffer(content, dtype).reshape(shape)
