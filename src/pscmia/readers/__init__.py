"""Readers for the trace files that labs have. A new format is a module, and a line in `READERS`.

Nothing here unpickles, and nothing loads a compiler.
"""

from pscmia.readers._file import TraceFile as TraceFile
from pscmia.readers._info import TraceInfo as TraceInfo, trace_info as trace_info
from pscmia.readers._open import READERS as READERS, open_traces as open_traces
from pscmia.readers._screen import (
    OVERLOAD as OVERLOAD,
    Problem as Problem,
    Screening as Screening,
    despiked as despiked,
    screen as screen,
)
