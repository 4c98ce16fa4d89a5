"""Metrics, controls and the verdict. Only this package is given the target's membership."""

from pscmia.evaluation._balance import balanced_rows
from pscmia.evaluation._epsilon import Epsilon, epsilon_bound
from pscmia.evaluation._folds import FOLDS, folds
from pscmia.evaluation._input_only import input_only
from pscmia.evaluation._metrics import Metrics, Sample
from pscmia.evaluation._order import order_p_value
from pscmia.evaluation._share import Interval, share, share_interval
from pscmia.evaluation._verdict import Finding, Gate, Verdict, failed, gate, judge

__all__ = [
    "FOLDS",
    "Epsilon",
    "Finding",
    "Gate",
    "Interval",
    "Metrics",
    "Sample",
    "Verdict",
    "balanced_rows",
    "epsilon_bound",
    "failed",
    "folds",
    "gate",
    "input_only",
    "judge",
    "order_p_value",
    "share",
    "share_interval",
]
