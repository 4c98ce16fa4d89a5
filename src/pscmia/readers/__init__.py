"""Readers for the trace files that labs have. A new format is a module, and a line in `READERS`.

Nothing here unpickles, and nothing loads a compiler.
"""

from pscmia.readers._file import TraceFile
from pscmia.readers._info import TraceInfo, trace_info
from pscmia.readers._open import READERS, open_traces
from pscmia.readers._screen import Problem, Screening, screen

__all__ = [
    "READERS",
    "Problem",
    "Screening",
    "TraceFile",
    "TraceInfo",
    "open_traces",
    "screen",
    "trace_info",
]
