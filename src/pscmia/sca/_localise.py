"""Leakage localisation with the symmetric KL divergence (paper, III-E)."""

from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia.sca._moments import Moments, moments
from pscmia.traces import Traces

# As a share of the mean variance, so that the unit of the traces does not matter.
_VARIANCE_FLOOR = 1e-6
LONGEST_WINDOW = 20_000
_MARGIN = 16
_MOST_EXCESS = 3


class Localisation(NamedTuple):
    """The divergence and the mean of the traces at each sample."""

    divergence: Array
    mean_trace: Array

    def excess(self, member: Array, presence: Array) -> Array:
        """Return each sample's divergence beyond chance. `presence` is the share that has it.

        Between equal groups of n0 and n1 traces, D is exponential with the mean 1/n0 + 1/n1. Where
        alignment filled in for some traces, the groups' variances differ more by chance.
        """
        chance = (1 / member.sum() + 1 / (~member).sum()) * np.log(20 * len(self.divergence))
        chance = chance * (3 / np.maximum(presence, 1e-3) - 1) / 2
        # Capped, since a few outliers in one group make a spike that would outweigh any leak.
        return np.asarray(np.clip(self.divergence - chance, 0, _MOST_EXCESS * chance))

    def window(self, excess: Array) -> slice:
        """Return the samples that hold the `excess`, for traces of any program."""
        samples = len(self.divergence)
        length = min(LONGEST_WINDOW, samples)
        sums = np.cumsum(np.concatenate([[0], excess if excess.any() else self.divergence]))
        start = int(np.argmax(sums[length:] - sums[:-length]))
        stop = start + length
        if excess.any():
            held = (sums[start + 1 : stop + 1] - sums[start]) / (sums[stop] - sums[start])
            first, last = start + np.searchsorted(held, (0.005, 0.995))
            start, stop = max(first - _MARGIN, start), min(last + 1 + _MARGIN, stop)
        return slice(int(start), int(stop))


def localise(profiling: Traces, member: Array) -> Localisation:
    """Return the KL divergence between members and non-members at each sample."""
    groups = moments(profiling, member.astype(np.int64), "Localising")
    return Localisation(symmetric_kl(groups), groups.size @ groups.mean / groups.size.sum())


def symmetric_kl(groups: Moments) -> Array:
    """Return the divergence at each sample j between two groups, taken as Gaussians p0 and p1.

    D_j = (KL(p1 || p0) + KL(p0 || p1)) / 2
        = ((v1 + d^2) / v0 + (v0 + d^2) / v1 - 2) / 4,  with d = mean1 - mean0.
    """
    v0, v1 = np.maximum(groups.variance, _VARIANCE_FLOOR * (groups.variance.mean() or 1))
    gap = (groups.mean[1] - groups.mean[0]) ** 2
    return np.asarray(((v1 + gap) / v0 + (v0 + gap) / v1 - 2) / 4)
