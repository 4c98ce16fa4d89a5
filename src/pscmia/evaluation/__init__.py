"""Metrics, their intervals and the verdict. Only this package is given the target's membership."""

from pscmia.evaluation._balance import balanced_rows
from pscmia.evaluation._folds import FOLDS, folds
from pscmia.evaluation._metrics import Metrics, measure
from pscmia.evaluation._order import order_p_value
from pscmia.evaluation._verdict import Finding, Verdict, judge

__all__ = [
    "FOLDS",
    "Finding",
    "Metrics",
    "Verdict",
    "balanced_rows",
    "folds",
    "judge",
    "measure",
    "order_p_value",
]
