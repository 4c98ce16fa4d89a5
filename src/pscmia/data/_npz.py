"""NumPy's `.npz`, with `x`, `y`, and groups if there are any."""

import zipfile
from pathlib import Path

import numpy as np

from pscmia._errors import InputError
from pscmia.data._dataset import Dataset, check_size

_REMEDY = "save it with numpy.savez(path, x=records, y=labels)"


def read_npz(path: Path, label: str | None, group: str | None) -> Dataset:
    """Return the data set. `label` and `group` name its arrays, if not `y` and `group(s)`."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file, or is cut short; {_REMEDY}")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            group = group or next((each for each in ("group", "groups") if each in archive), None)
            names = ["x", label or "y", *([group] if group else [])]
            if not set(names) <= set(archive.files):
                held = ", ".join(archive.files[:8]) or "nothing"
                raise InputError(f"{path} holds {held}, expected {' and '.join(names)}; {_REMEDY}")
            members = (
                m for m in archive.zip.infolist() if m.filename.removesuffix(".npy") in names
            )
            check_size(path, sum(member.file_size for member in members))
            arrays = [np.asarray(archive[name]) for name in names]
    except InputError:
        raise
    # A damaged archive or header raises errors of many kinds, and one may claim all memory.
    except Exception as error:
        raise InputError(
            f"{path} cannot be read ({error}); {_REMEDY}, with numbers or str, not objects"
        ) from error
    return Dataset.from_arrays(*arrays)
