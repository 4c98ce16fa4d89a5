"""LeCroy's `.trc`: one trace, or a sequence of them."""

from pathlib import Path

import numpy as np

from pscmia._errors import InputError
from pscmia._extras import optional
from pscmia.readers._file import ReadContext, TraceFile, raw_matrix

_HEADER_BYTES = 1024
_BEFORE_THE_SAMPLES = ("wave_descriptor", "user_text", "trig_time_array", "ris_time_array")


def read_trc(path: Path, _: ReadContext) -> TraceFile:
    """Return the traces in volts. The library reads just the header: more needs write access."""
    library = optional("lecroyscope.reading.file", "formats")
    with path.open("rb") as file:
        head = file.read(_HEADER_BYTES)
    if b"WAVEDESC" not in head:
        raise InputError("it has no WAVEDESC block, so it is not a LeCroy waveform")
    header = library.read(head, header_only=True)[0]
    offset = head.index(b"WAVEDESC") + sum(header[name] for name in _BEFORE_THE_SAMPLES)
    if offset >= path.stat().st_size:
        raise InputError("it holds a header and no samples; save the waveform again")
    traces = max(header["subarray_count"], 1)
    dtype = np.dtype("><"[header["comm_order"] != 0] + ("i2" if header["comm_type"] else "i1"))
    codes = raw_matrix(path, offset, (traces, header["wave_array_count"] // traces), dtype)
    return codes.transformed(lambda x: x * header["vertical_gain"] - header["vertical_offset"])
