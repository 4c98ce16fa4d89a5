"""An attack's figures, on the evaluated records and on resamples of them."""

from enum import IntEnum

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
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
    rows = [_figures(np.hstack(sides)[None], *given)]
    for _ in range(_RESAMPLES // _AT_A_TIME):
        drawn = [side[rng.integers(len(side), size=(_AT_A_TIME, len(side)))] for side in sides]
        rows.append(_figures(np.hstack(drawn), *given))
    return np.concatenate(rows)


@kernel
def _figures(
    draws: Array, units: Array, ends: Array, member: Array, labels: Array, called: Array
) -> Array:
    """Records come by falling score, and `ends` closes each run of equal scores.

    A tie counts half in the AUC. A TPR is that of the last ROC point within its FPR: forest votes
    tie heavily, and no threshold gives the points in between.
    """
    classes = labels.max() + 1
    result = np.zeros((len(draws), _POOLED + 2 * classes))
    for row, drawn in zip(result, draws):  # noqa: B905
        weight = np.bincount(drawn, minlength=len(drawn))[units]
        outside = weight[~member].sum()
        # For each class, and last for all: members so far, those of this run, and non-members.
        hits, tied, alarms = np.zeros(classes + 1), np.zeros(classes + 1), np.zeros(classes + 1)
        pairs, right, start = np.zeros(classes + 1), np.zeros(classes + 1), 0
        for end in ends:
            for at in range(start, end):
                for group in (labels[at], classes):
                    tied[group] += weight[at] * member[at]
                    right[group] += weight[at] * (called[at] == member[at])
                row[_RECALL if member[at] else _FPR] += weight[at] * called[at]
            for at in range(start, end):
                for group in (labels[at], classes):
                    if not member[at]:
                        pairs[group] += weight[at] * (hits[group] + tied[group] / 2)
                        alarms[group] += weight[at]
            for at in range(start, end):
                for group in (labels[at], classes):
                    hits[group], tied[group] = hits[group] + tied[group], 0
            for found, false, one_in in ((_TPR_1, _ALARMS_1, 100), (_TPR_01, _ALARMS_01, 1000)):
                if one_in * alarms[classes] <= outside:
                    row[found], row[false] = hits[classes], alarms[classes]
            start = end
        auc, accuracy = pairs / (hits * alarms), right / (hits + alarms)
        row[_AUC], row[_FPR], row[_ACCURACY] = auc[classes], row[_FPR] / outside, accuracy[classes]
        for column in (_TPR_1, _TPR_01, _RECALL):
            row[column] /= hits[classes]
        row[_POOLED : _POOLED + classes], row[_POOLED + classes :] = auc[:-1], accuracy[:-1]
    return result
