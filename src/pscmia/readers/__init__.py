"""Readers for the trace files that labs have. A new format is a module, and a line in `READERS`.

Nothing here unpickles, and nothing loads a compiler.
"""

from pscmia.readers._file import TraceFile
from pscmia.readers._info import TraceInfo, trace_info
from pscmia.readers._open import READERS, open_traces
from pscmia.readers._screen import OVERLOAD, Problem, Screening, despiked, screen

__all__ = [
    "OVERLOAD",
    "READERS",
    "Problem",
    "Screening",
    "TraceFile",
    "TraceInfo",
    "despiked",
    "open_traces",
    "screen",
    "trace_info",
]
