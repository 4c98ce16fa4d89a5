"""Traces that stream in blocks, and their store on the disk."""

from pscmia.traces._store import MOST_REPEATS as MOST_REPEATS, TraceStore as TraceStore
from pscmia.traces._traces import BLOCK_TRACES as BLOCK_TRACES, Block as Block, Traces as Traces
