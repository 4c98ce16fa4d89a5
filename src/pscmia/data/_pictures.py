"""A folder of pictures, with a subfolder a class."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._parallel import parallel_map
from pscmia.data._dataset import Dataset, check_size

# Maps a picture's height and width to those that it is resized to.
Sizing: TypeAlias = Callable[[tuple[int, int]], tuple[int, int]]

BY_FOLDER = "folder"
_FORMATS = {".png": "PNG", ".bmp": "BMP", ".gif": "GIF", ".webp": "WEBP", ".tif": "TIFF"}
_FORMATS |= {".tiff": "TIFF", ".jpg": "JPEG", ".jpeg": "JPEG", ".pgm": "PPM", ".ppm": "PPM"}
_MAX_FILES = 1_000_000
_MAX_PIXELS = 64_000_000
_BATCH_SIZE = 64


def picture_names(folder: Path) -> list[str]:
    """Return the pictures in the subfolders, as sorted paths within `folder`."""
    names = list(islice(_walk(folder), _MAX_FILES + 1))
    if len(names) > _MAX_FILES:
        raise InputError(f"{folder} has over {_MAX_FILES:,} pictures; audit a part of them")
    return sorted(names, key=lambda name: unicodedata.normalize("NFC", name).split("/"))


def _walk(folder: Path) -> Iterator[str]:
    def is_hidden(name: str) -> bool:
        return name.startswith(".") or name == "__MACOSX"

    for top in (path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name)):
        for parent, folders, files in os.walk(top):
            folders[:] = (name for name in folders if not is_hidden(name))
            within = Path(parent).relative_to(folder).as_posix()
            for name in files:
                if not is_hidden(name) and Path(name).suffix.lower() in _FORMATS:
                    yield f"{within}/{name}"


def read_pictures(folder: Path, names: list[str], group: str | None, sizing: Sizing) -> Dataset:
    """Return records (n, height, width), or (n, height, width, 3) if any picture has colour."""
    normalised = tuple(unicodedata.normalize("NFC", name) for name in names)
    parts = [name.split("/") for name in normalised]
    if group not in (None, BY_FOLDER):
        raise InputError(f"pictures have no column {group!r}; use --group {BY_FOLDER}")
    if group and (ungrouped := next((each for each in parts if len(each) < 3), None)):
        raise InputError(f"{'/'.join(ungrouped)} is in no group; lay them out as CLASS/GROUP/FILE")
    if {each[0].lower() for each in parts} <= {"train", "test", "val", "valid", "validation"}:
        raise InputError(
            f"the subfolders of {folder} are parts of a split, not classes; give one of them, or "
            "put all pictures of a class into one subfolder"
        )

    def read(start: int) -> list[Array]:
        return [_read(folder / name, sizing) for name in names[start : start + _BATCH_SIZE]]

    pictures: list[Array] = []
    for batch in parallel_map(read, range(0, len(names), _BATCH_SIZE)):
        for picture in batch:
            pictures.append(picture)
            if picture.shape[:2] != pictures[0].shape[:2]:
                raise InputError(
                    f"{names[len(pictures) - 1]} has the size {picture.shape[:2]}, and {names[0]} "
                    f"{pictures[0].shape[:2]}; set input_shape, to which all are then resized"
                )
        check_size(folder, max(each.nbytes for each in batch) * len(names))
    shape = max(each.shape for each in pictures)
    x = np.array([np.broadcast_to(each, shape) for each in pictures])
    y, groups = (np.array([each[at] for each in parts]) for at in (0, 1))
    dataset = Dataset.from_arrays(x if shape[2] > 1 else x[..., 0], y, groups if group else None)
    return replace(dataset, names=normalised)


def _read(path: Path, sizing: Sizing) -> Array:
    """Return a picture as (height, width, 1 or 3), with values from 0 to 255."""
    try:
        with Image.open(path, formats=sorted(set(_FORMATS.values()))) as opened:
            if opened.width * opened.height > _MAX_PIXELS:
                raise OSError(f"it has over {_MAX_PIXELS:,} pixels")
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I"):
                bands = [picture.convert("F").point(lambda value: value / 257)]
            elif picture.mode in ("1", "L", "LA", "F"):
                bands = [picture if picture.mode == "F" else picture.convert("L")]
            else:
                bands = list(picture.convert("RGBA").split()[:3])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read ({error}); fix it or remove it") from error
    size = sizing((picture.height, picture.width))[::-1]
    if size != picture.size:
        bands = [band.convert("F").resize(size, Image.Resampling.BILINEAR) for band in bands]
    return np.stack([np.asarray(band) for band in bands], axis=-1)
