"""Atomic writes, file permissions that keep other users out, and reading a user's array."""

import os
import stat
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError

# The glob pattern of a temporary file that is still being written, by us or by Zarr.
UNFINISHED = f"*.{'[0-9a-f]' * 32}.partial"
OWNER_ALONE = 0o700


def write_atomically(
    path: Path, content: bytes, *, private: bool = False, durable: bool = True
) -> None:
    """Leave `path` with its old content or with all of the new, whatever happens meanwhile.

    A `private` file, and a folder that is made for it, are for their owner alone. A file that is
    not `durable` is written sooner, and a power failure may leave it damaged.
    """
    path.parent.mkdir(OWNER_ALONE if private else 0o777, parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        temporary.touch(0o600 if private else 0o666, exist_ok=False)
        with temporary.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def make_private(paths: Iterable[Path]) -> None:
    """Remove the permissions of group and others from `paths`, where we are allowed to."""
    for path in paths:
        # A file may be a colleague's, and some file systems have no such rights.
        with suppress(OSError):
            mode = path.lstat().st_mode
            if mode & 0o077 and not stat.S_ISLNK(mode):
                path.chmod(stat.S_IMODE(mode) & ~0o077)


def read_npy(path: Path) -> Array:
    """Return the array in an `.npy` file, mapped and never unpickled."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # NumPy raises errors of many kinds for a damaged header.
        raise InputError(f"{path} cannot be read ({error}); save it with numpy.save") from error
