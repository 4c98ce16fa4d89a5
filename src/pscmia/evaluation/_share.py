"""A share of records, such as an accuracy, with its interval."""

import math
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
import scipy

from pscmia._arrays import Array

Interval: TypeAlias = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)


def few_groups_widening(*sides: Array) -> float:
    """Return by how much an interval from resampled groups is too narrow, given each side's groups.

    It has Bessel's correction and Student's quantile, for the number of equal groups that would
    weigh as much.
    """
    sizes = [np.unique(groups, return_counts=True)[1] for groups in sides]
    if min(map(len, sizes)) < 2:
        return math.inf
    counts = [max(each.sum() ** 2 / (each**2).sum(), 2) for each in sizes]
    quantile = scipy.stats.t.ppf(0.975, sum(counts) - len(counts))
    return float(quantile / _Z * math.sqrt(min(counts) / (min(counts) - 1)))


def share(hits: Array, weights: Array, groups: Array | None) -> tuple[float, Interval]:
    """Return the weighted mean of the booleans `hits`, and Wilson's 95% interval.

    That counts the independent records that would give the same variance.
    """
    weights = weights / weights.sum()
    mean, count = float(np.clip(weights @ hits, 0, 1)), 1 / (weights**2).sum()
    if groups is not None:
        errors = np.bincount(np.unique(groups, return_inverse=True)[1], weights * (hits - mean))
        if len(errors) > 1 and 0 < hits.sum() < len(hits):
            variance = (errors**2).sum() * few_groups_widening(groups) ** 2
            count = min(count, mean * (1 - mean) / max(variance, 1e-30))
        else:
            count = len(errors)
    return mean, share_interval(mean, count)


def share_interval(fraction: float, count: float) -> Interval:
    """Return Wilson's 95% interval for a share of `count` records."""
    pull = _Z**2 / count
    centre = (fraction + pull / 2) / (1 + pull)
    half = math.sqrt(pull * fraction * (1 - fraction) + pull**2 / 4) / (1 + pull)
    return float(max(min(centre - half, fraction), 0)), float(min(max(centre + half, fraction), 1))
