"""HDF5 files, including `.ets` and MATLAB's version 7.3."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from pscmia._arrays import Array
from pscmia._extras import optional
from pscmia.readers._file import ReadContext, Shape, TraceFile, matrix_shape, raw_matrix

_SMALL_BYTES = 16 << 20


def read_hdf5(path: Path, context: ReadContext, *, transposed: bool = False) -> TraceFile:
    """Return one of the file's data sets."""
    h5py = optional("h5py", "formats")
    order = slice(None, None, -1 if transposed else 1)
    shapes: dict[str, Shape] = {}

    def note(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "iuf":
            shapes[name] = (item.shape or ())[order]

    with ExitStack() as stack:
        file = stack.enter_context(h5py.File(path, "r"))
        file.visititems(note)
        name = context.choose(shapes)
        data, shape = file[name], shapes[name]
        # h5py reads on one thread at a time, so a contiguous data set is read without it.
        if (offset := data.id.get_offset()) is not None and data.id.get_storage_size():
            return raw_matrix(path, offset, shape, data.dtype, by_column=transposed)
        traces, samples = matrix_shape(shape, data.dtype)
        # A folder may have too many small files to keep them open.
        if shape[0] != traces or data.nbytes < _SMALL_BYTES:
            return context.keep(data[()].T if transposed else data[()])
        context.closing(stack.pop_all())

    def read(start: int, stop: int) -> Array:
        # Indexing would first fill the block with zeros.
        block = np.empty((stop - start, *shape[1:])[order], data.dtype)
        data.read_direct(block, np.s_[..., start:stop] if transposed else np.s_[start:stop])
        return (block.T if transposed else block).reshape(-1, samples)

    return TraceFile(traces, samples, read, data.chunks[order][0] if data.chunks else 1)
