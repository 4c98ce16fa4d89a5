"""Inspector trace sets, `.trs`."""

from pathlib import Path

import numpy as np

from pscmia._errors import InputError
from pscmia._extras import optional
from pscmia.readers._file import ReadContext, TraceFile, raw_matrix


def read_trs(path: Path, _: ReadContext) -> TraceFile:
    """Return the samples, unscaled. The library reads the header, and checks the file's length."""
    trsfile = optional("trsfile", "formats")
    with trsfile.open(str(path), "r", ignore_unknown_tags=True) as file:
        header, tag = file.get_headers(), trsfile.Header
    traces, samples = header[tag.NUMBER_TRACES], header[tag.NUMBER_SAMPLES]
    if traces * samples == 0:
        raise InputError("it holds no samples")
    dtype = np.dtype(header[tag.SAMPLE_CODING].format).newbyteorder("<")
    # A trace's title and its parameters come before its samples.
    lead = header.get(tag.TITLE_SPACE, 0) + header.get(tag.LENGTH_DATA, 0)
    length = lead + samples * dtype.itemsize
    whole = raw_matrix(
        path, path.stat().st_size - traces * length, (traces, length), np.dtype("u1")
    )
    return whole.transformed(lambda block: block[:, lead:].view(dtype), samples)
