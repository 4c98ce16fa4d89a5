"""Estimates with their 95% intervals: a share of records, an AUC, and a TPR at a fixed FPR.

A unit is what was drawn independently: a record, or all records of a patient or speaker. Each
interval is Clopper and Pearson's, for the number of independent records that would give the same
variance (Korn and Graubard's effective sample size). Unlike a bootstrap interval, it does not
collapse where no error, or only a few, were observed.
"""

import math
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy
from scipy.special import betaincinv, stdtrit

from pscmia._arrays import Array

Interval: TypeAlias = tuple[float, float]

_TAIL = 0.025
_Z = NormalDist().inv_cdf(1 - _TAIL)
_DRAWS = 4000


class Side(NamedTuple):
    """The `scores` of the members or of the non-members, and each record's unit."""

    scores: Array
    units: Array

    def take(self, chosen: Array) -> "Side":
        """Return the records that booleans or indices choose."""
        return Side(self.scores[chosen], self.units[chosen])


class _Variance(NamedTuple):
    """The variance of a mean, and the number of equally large units that would weigh as much."""

    value: float
    units: float

    @classmethod
    def of_mean(cls, values: Array, units: Array, weights: Array | None = None) -> "_Variance":
        """Return the cluster-robust variance, corrected for each unit's own pull on the mean."""
        weights = np.ones(len(values)) if weights is None else weights
        weights, unit = weights / weights.sum(), np.unique(units, return_inverse=True)[1]
        shares = np.bincount(unit, weights)
        if np.count_nonzero(shares) < 2:
            return cls(math.inf, 1)
        errors = np.bincount(unit, weights * (values - weights @ values))
        return cls(float((errors**2 / (1 - shares)).sum()), float(1 / (shares**2).sum()))

    @property
    def widened(self) -> float:
        """The variance that gives Student's interval when used with the normal quantile."""
        return float(self.value * (stdtrit(max(self.units - 1, 1), 1 - _TAIL) / _Z) ** 2)


def share_interval(fraction: float, count: float) -> Interval:
    """Return Clopper and Pearson's interval for a share of `count` records."""
    if count <= 0:
        return 0, 1
    hits, misses = fraction * count, (1 - fraction) * count
    low = betaincinv(hits, misses + 1, _TAIL) if hits > 1e-9 else 0
    high = betaincinv(hits + 1, misses, 1 - _TAIL) if misses > 1e-9 else 1
    return float(min(low, fraction)), float(max(high, fraction))


def share(
    hits: Array, weights: Array, groups: Array | None, inflation: float = 1
) -> tuple[float, Interval]:
    """Return the weighted mean of the booleans `hits`. `inflation` multiplies its variance."""
    mean = float(np.clip(np.average(hits, weights=weights), 0, 1))
    count = weights.sum() ** 2 / (weights**2).sum()
    if groups is not None:
        variance = _Variance.of_mean(hits, groups, weights)
        if 0 < hits.sum() < len(hits):
            count = min(count, mean * (1 - mean) / max(variance.widened, 1e-30))
        else:
            count = variance.units
    return mean, share_interval(mean, count / inflation)


def auc(members: Side, others: Side, inflation: float = 1) -> tuple[float, Interval]:
    """Return the chance that a member outscores a non-member. A tie counts half.

    The variance is DeLong's, from the share of the other side that each record outscores.
    """
    beaten = _placements(members.scores, others.scores)
    area = float(beaten.mean())
    sides = (
        _Variance.of_mean(beaten, members.units),
        _Variance.of_mean(_placements(others.scores, members.scores), others.units),
    )
    if 0 < area < 1:
        count = area * (1 - area) / max(sum(side.widened for side in sides), 1e-12)
    else:
        count = min(side.units for side in sides)
    low, high = share_interval(area, count / inflation)
    # A kind of record that is too rare to have been drawn could score anywhere.
    unseen = 1 - _TAIL ** (1 / min(len(members.scores), len(others.scores)))
    return area, (min(low, area * (1 - unseen)), max(high, area + (1 - area) * unseen))


def true_positives(members: Array, others: Array, fpr: float) -> tuple[int, int]:
    """Return the members found, and the false alarms, at the last ROC point within `fpr`.

    Forest votes tie heavily, and no threshold gives the points in between.
    """
    threshold = np.sort(others)[::-1][allowed_alarms(len(others), fpr)]
    return int((members > threshold).sum()), int((others > threshold).sum())


def allowed_alarms(non_members: int, fpr: float) -> int:
    """Return how many false alarms stay within `fpr`."""
    return math.floor(non_members * fpr + 1e-9)


def tpr(
    members: Side, others: Side, fpr: float, rng: np.random.Generator, inflation: float = 1
) -> tuple[float, Interval]:
    """Return the TPR at `fpr`, whose true threshold is itself unknown.

    A binomial number of the non-members lies above that threshold, which is therefore between two
    of their scores. If that number can well be 0, the data give the TPR no lower bound.
    """
    inside, outside = (_independent_records(side) / inflation for side in (members, others))
    falling, rising = np.sort(others.scores)[::-1], np.sort(members.scores)
    thresholds = np.concatenate([[np.inf], falling, [-np.inf]])
    above, each = rng.binomial(int(outside), fpr, _DRAWS), len(falling) / max(outside, 1e-9)

    def hits(rank: Array) -> Array:
        threshold = thresholds[np.minimum(np.round(rank * each), len(falling) + 1).astype(int)]
        return np.asarray(inside * (1 - np.searchsorted(rising, threshold, "right") / len(rising)))

    fewest, most = hits(above), hits(above + 1)
    low = np.quantile(rng.beta(fewest + 1e-9, inside - fewest + 1), _TAIL)
    high = np.quantile(rng.beta(most + 1, inside - most + 1e-9), 1 - _TAIL)
    found = true_positives(members.scores, others.scores, fpr)[0] / len(rising)
    return found, (float(min(round(low, 9), found)), float(max(high, found)))


def _placements(scores: Array, others: Array) -> Array:
    ordered = np.sort(others)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return np.asarray(below / (2 * len(ordered)))


def _independent_records(side: Side) -> float:
    """Return the effective number of records, given how alike the scores within a unit are."""
    count = float(len(side.scores))
    if len(np.unique(side.units)) == count:
        return count
    ranks = scipy.stats.rankdata(side.scores) / count
    for values in (ranks, ranks > 0.95):
        if values.min() < values.max():
            variance = _Variance.of_mean(values, side.units).widened
            count = min(count, float(values.var()) / max(variance, 1e-30))
    return count
