"""Trace sources: the emulator, and scopes on physical boards."""

from pscmia.acquisition._chipwhisperer import Task as Task, connect as connect
from pscmia.acquisition._emulated import (
    EmulatedSource as EmulatedSource,
    stored_samples as stored_samples,
)
from pscmia.acquisition._link import SerialLink as SerialLink
from pscmia.acquisition._point_layout import PointLayout as PointLayout
from pscmia.acquisition._singles import SingleCaptures as SingleCaptures
from pscmia.acquisition._source import (
    MARGIN as MARGIN,
    MOST_TRIES as MOST_TRIES,
    Shot as Shot,
    TraceSource as TraceSource,
    retried as retried,
)
