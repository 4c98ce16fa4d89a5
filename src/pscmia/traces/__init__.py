"""Traces on disk, their alignment, and statistics that read them in blocks."""

from pscmia.traces._align import add_repeats, match_template
from pscmia.traces._landmark import Landmark
from pscmia.traces._level import levels, own_levels, winsorising_limits
from pscmia.traces._moments import Moments, moments
from pscmia.traces._pca import PrincipalComponents, Projection
from pscmia.traces._shift import Waveform, agree, cut, misfits
from pscmia.traces._singles import SingleCaptures
from pscmia.traces._store import MOST_REPEATS, TraceStore
from pscmia.traces._traces import BLOCK_TRACES, Block, Traces

__all__ = [
    "BLOCK_TRACES",
    "MOST_REPEATS",
    "Block",
    "Landmark",
    "Moments",
    "PrincipalComponents",
    "Projection",
    "SingleCaptures",
    "TraceStore",
    "Traces",
    "Waveform",
    "add_repeats",
    "agree",
    "cut",
    "levels",
    "match_template",
    "misfits",
    "moments",
    "own_levels",
    "winsorising_limits",
]
