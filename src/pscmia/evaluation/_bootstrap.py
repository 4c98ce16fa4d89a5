"""An attack's figures, on the evaluated records and on resamples of them."""

from enum import IntEnum
from itertools import chain

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia._parallel import parallel_map
from pscmia._seeds import generator

_RESAMPLES = 2000
_AT_A_TIME = 50


class Column(IntEnum):
    """The pooled figures. Each class's AUC follows them, and then each class's accuracy."""

    AUC = 0
    TPR_AT_1PCT = 1
    TPR_AT_01PCT = 2
    ALARMS_AT_1PCT = 3
    ALARMS_AT_01PCT = 4
    FPR = 5
    RECALL = 6
    ACCURACY = 7


_POOLED = len(Column)
_AUC, _TPR_1, _TPR_01, _ALARMS_1, _ALARMS_01, _FPR, _RECALL, _ACCURACY = map(int, Column)


def figures(
    scores: Array, threshold: float, member: Array, labels: Array, units: Array, seed: int
) -> Array:
    """Return a row of figures for the records, then one for each resample of their `units`.

    Units count from 0, and each is on one side. The two sides are drawn apart. One seed gives all
    attacks the same resamples.
    """
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])) + 1, len(order))
    called = scores[order] > threshold
    given = units[order], ends, member[order], labels[order].astype(np.int64), called
    rng, sides = generator(seed, "bootstrap"), [np.unique(units[s]) for s in (member, ~member)]

    def resamples() -> Array:
        return np.hstack([s[rng.integers(len(s), size=(_AT_A_TIME, len(s)))] for s in sides])

    draws = (resamples() for _ in range(_RESAMPLES // _AT_A_TIME))
    tables = parallel_map(
        lambda each: _figures(each, *given), chain([np.hstack(sides)[None]], draws)
    )
    return np.concatenate(list(tables), axis=1).T


@kernel
def _figures(
    draws: Array, units: Array, ends: Array, member: Array, labels: Array, called: Array
) -> Array:
    """Return a column a draw. Records come by falling score, and `ends` closes each run of ties.

    A tie counts half in the AUC. A TPR is that of the last ROC point within its FPR: forest votes
    tie heavily, and no threshold gives the points in between.
    """
    count, classes = len(draws), labels.max() + 1
    weights = np.zeros((draws.shape[1], count), np.float32)
    for draw, at in np.ndindex(draws.shape):
        weights[draws[draw, at], draw] += 1
    # For each side, each class and last all of them, and each draw: the records, and the called.
    total, flagged = np.zeros((2, classes + 1, count)), np.zeros((2, classes + 1, count))
    for at in range(len(units)):
        for group in (labels[at], classes):
            side, unit = np.int64(member[at]), units[at]
            for draw in range(count):
                total[side, group, draw] += weights[unit, draw]
                flagged[side, group, draw] += weights[unit, draw] * called[at]

    result = np.zeros((_POOLED + 2 * classes, count))
    hits, pairs = np.zeros((classes + 1, count)), np.zeros((classes + 1, count))
    alarms, start = np.zeros(count), 0
    for end in ends:
        # Non-members count half of the members before the run's own, and half of those after.
        for is_member in (False, True, False):
            for at in range(start, end):
                if member[at] != is_member:
                    continue
                for group in (labels[at], classes):
                    for draw in range(count):
                        if is_member:
                            hits[group, draw] += weights[units[at], draw]
                        else:
                            pairs[group, draw] += weights[units[at], draw] * hits[group, draw] / 2
                for draw in range(0 if is_member else count):
                    alarms[draw] += weights[units[at], draw] / 2
        for found, false, one_in in ((_TPR_1, _ALARMS_1, 100), (_TPR_01, _ALARMS_01, 1000)):
            for draw in range(count):
                if one_in * alarms[draw] <= total[0, classes, draw]:
                    result[found, draw], result[false, draw] = hits[classes, draw], alarms[draw]
        start = end

    auc = pairs / (total[0] * total[1])
    accuracy = (flagged[1] + total[0] - flagged[0]) / (total[0] + total[1])
    for draw in range(count):
        result[_AUC, draw], result[_ACCURACY, draw] = auc[classes, draw], accuracy[classes, draw]
        result[_FPR, draw] = flagged[0, classes, draw] / total[0, classes, draw]
        result[_RECALL, draw] = flagged[1, classes, draw] / total[1, classes, draw]
        for row in (_TPR_1, _TPR_01):
            result[row, draw] /= total[1, classes, draw]
        for label in range(classes):
            result[_POOLED + label, draw] = auc[label, draw]
            result[_POOLED + classes + label, draw] = accuracy[label, draw]
    return result
