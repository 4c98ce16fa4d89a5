"""Sources of traces: the emulated bench, and scopes on physical boards."""

from pscmia.sources._chipwhisperer import Task, connect
from pscmia.sources._device import inference_profile
from pscmia.sources._emulated import EmulatedScope
from pscmia.sources._link import SerialLink
from pscmia.sources._scan import Scan
from pscmia.sources._source import MARGIN, MOST_TRIES, Shot, TraceSource, retried
from pscmia.sources._sweep import Sweep

__all__ = [
    "MARGIN",
    "MOST_TRIES",
    "EmulatedScope",
    "Scan",
    "SerialLink",
    "Shot",
    "Sweep",
    "Task",
    "TraceSource",
    "connect",
    "inference_profile",
    "retried",
]
