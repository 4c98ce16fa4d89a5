"""Metrics, controls and the verdict. Only this package is given the target's membership."""

from pscmia.evaluation._balance import balanced_rows
from pscmia.evaluation._epsilon import Epsilon, epsilon_bound
from pscmia.evaluation._folds import FOLDS, folds
from pscmia.evaluation._input_only import input_only
from pscmia.evaluation._intervals import Interval, share, share_interval
from pscmia.evaluation._metrics import Metrics, Sample
from pscmia.evaluation._order import order_p_value
from pscmia.evaluation._readability import read_back, standardised
from pscmia.evaluation._verdict import (
    AUC_TO_RULE_OUT,
    CONTROL_LEVEL,
    Finding,
    Gate,
    PositiveControl,
    Verdict,
    allowed_tpr,
    failed,
    gate,
    highest_auc,
    judge,
    level_per_test,
    separation,
)

__all__ = [
    "AUC_TO_RULE_OUT",
    "CONTROL_LEVEL",
    "FOLDS",
    "Epsilon",
    "Finding",
    "Gate",
    "Interval",
    "Metrics",
    "PositiveControl",
    "Sample",
    "Verdict",
    "allowed_tpr",
    "balanced_rows",
    "epsilon_bound",
    "failed",
    "folds",
    "gate",
    "highest_auc",
    "input_only",
    "judge",
    "level_per_test",
    "order_p_value",
    "read_back",
    "separation",
    "share",
    "share_interval",
    "standardised",
]
