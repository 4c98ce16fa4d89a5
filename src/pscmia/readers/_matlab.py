"""MATLAB's `.mat`. PicoScope writes version 4, with a variable a channel."""

from pathlib import Path

import numpy as np

from pscmia.readers._file import ReadContext, TraceFile
from pscmia.readers._hdf5 import read_hdf5

_HDF5_VERSION = 2


def read_mat(path: Path, context: ReadContext) -> TraceFile:
    """Return one of the file's variables. Before version 7.3, it is read whole."""
    from scipy.io import matlab

    with path.open("rb") as file:
        if matlab.matfile_version(file)[0] == _HDF5_VERSION:
            return read_hdf5(path, context, transposed=True)
        variables = matlab.loadmat(file)
    arrays = {n: a for n, a in variables.items() if type(a) is np.ndarray and a.dtype.kind in "iuf"}
    return context.keep(arrays[context.choose({name: a.shape for name, a in arrays.items()})])
