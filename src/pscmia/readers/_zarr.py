"""Zarr, as a folder or zipped. Newer ChipWhisperer projects are Zarr groups."""

from pathlib import Path
from typing import Any

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.readers._file import ReadContext, TraceFile, matrix_shape

MARKERS = ("zarr.json", ".zgroup", ".zarray")


def read_zarr(path: Path, context: ReadContext) -> TraceFile:
    """Return the array, or one of the group's."""
    import zarr

    store = path if path.is_dir() else context.closing(zarr.storage.ZipStore(path, mode="r"))
    root = zarr.open(store, mode="r")
    array: Any = root
    if isinstance(root, zarr.Group):
        members = root.members(max_depth=None)
        arrays = {n: a for n, a in members if isinstance(a, zarr.Array) and a.dtype.kind in "iuf"}
        array = arrays[context.choose({name: each.shape for name, each in arrays.items()})]
    if "pickle" in repr([*array.filters, *array.compressors]).lower():
        raise InputError("it is pickled, and reading it could run code; save plain numbers")
    shape = array.shape
    # ChipWhisperer allocates more rows than it fills.
    if isinstance(filled := root.attrs.get("len"), int) and len(shape) == 2:
        shape = (min(filled, shape[0]), shape[1])
    traces, samples = matrix_shape(shape, array.dtype)
    if shape[0] != traces:
        return context.keep(np.asarray(array[: shape[0]]))

    def read(start: int, stop: int) -> Array:
        return np.asarray(array[start:stop]).reshape(-1, samples)

    return TraceFile(traces, samples, read, stride=array.chunks[0])
