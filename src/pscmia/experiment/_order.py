"""Could the order of acquisition pose as a leak?"""

import numpy as np

from pscmia._arrays import Array
from pscmia.evaluation import order_p_value
from pscmia.experiment._experiment import Experiment
from pscmia.run import UNKNOWN

_ORDER_LEVEL = 0.001


def order_doubt(experiment: Experiment) -> str | None:
    """Return why measured traces cannot be trusted, if their order gives membership away."""
    if experiment.as_prepared or experiment.traces.source == "emulated":
        return None
    rows, membership = experiment.records.rows, experiment.records.membership
    order = np.argsort(experiment.records.acquired, kind="stable")
    for whose, side in (("target's", experiment.is_target), ("shadows'", ~experiment.is_target)):
        chosen = _independent(experiment, order[(side & (membership != UNKNOWN))[order]])
        if len(chosen) < 2:
            continue
        if order_p_value(membership[chosen] == 1, rows.label[chosen]) < _ORDER_LEVEL:
            return (
                f"The order in which the {whose} traces were acquired predicts membership, so "
                "a drift or a periodic disturbance of the bench would pose as leakage. Capture "
                "in random order; or, if the files were sorted afterwards, give the true order "
                "in a column `acquired`."
            )
    return None


def _independent(experiment: Experiment, ordered: Array) -> Array:
    """Return the first capture of each record, or of each group if those come in a row."""
    first = ordered[np.sort(np.unique(experiment.record_numbers[ordered], return_index=True)[1])]
    groups = np.unique(experiment.records.rows.group[first], return_inverse=True)[1]
    share = np.bincount(groups, experiment.records.membership[first]) / np.bincount(groups)
    # In a group that has both sides, each record's membership is its own.
    begins = (np.diff(groups, prepend=-1) != 0) | (share % 1 > 0)[groups]
    is_in_a_row = np.count_nonzero(np.diff(groups)) < 2 * len(share)
    return first[begins] if is_in_a_row else first
