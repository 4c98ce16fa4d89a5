"""Points of interest of the first and the second order: single points, and centred products.

Each of two shares is random, and their product is not. So products are the second-order attack
on masking.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._parallel import parallel_map
from pscmia.traces import Traces

# Pairs are sought among the points that vary most, as those that hold a share do.
_PAIRED_POINTS = 1024
_MOST_TRACES = 8000
_MOST_POINTS, _MOST_PAIRS = 384, 256
# About so much of a cycle's pulse is left in the next.
_TAIL = 0.4


class LeakingPoints(NamedTuple):
    """Single `points` (k,), and `pairs` (2, m) of them."""

    points: Array
    pairs: Array

    @classmethod
    def find(cls, centred: Traces, targets: Array) -> Self:
        """Select the points and pairs that correlate with any of the orthonormal `targets`."""
        chosen = np.arange(len(centred)) % -(-len(centred) // _MOST_TRACES) == 0
        traces, count = centred.take(chosen), int(chosen.sum())
        targets = targets[chosen] * np.float32(np.sqrt(len(centred) / count))

        def block_sums(block: Array, rows: slice) -> Array:
            values = _deconvolved(block, np.arange(block.shape[1]))
            return np.vstack([targets[rows].T @ values, (values * values).sum(axis=0)])

        sums = np.asarray(sum(traces.map(block_sums, "Seeking points")))
        spread = np.sqrt(sums[-1] / count) + 1e-12
        strength = np.abs(sums[:-1]).max(axis=0) / spread
        varied = np.sort(np.argsort(-spread)[:_PAIRED_POINTS])
        values = traces.gather(
            lambda b, _: _deconvolved(b, varied) / spread[varied], "Seeking pairs"
        )
        squares = values * values
        variance = squares.T @ squares / count - (values.T @ values / count) ** 2
        together = np.zeros_like(variance)
        for each in parallel_map(lambda target: np.abs((values.T * target) @ values), targets.T):
            np.maximum(together, each, out=together)
        together = np.triu(together / np.sqrt(np.maximum(variance, 1e-6)))
        pairs = np.unravel_index(_strongest(together.ravel(), _MOST_PAIRS, targets), together.shape)
        return cls(_strongest(strength, _MOST_POINTS, targets), varied[np.array(pairs)])

    def values(self, block: Array) -> Array:
        """Return (n, k + m) for a block of centred traces."""
        alone, first, second = (_deconvolved(block, at) for at in (self.points, *self.pairs))
        return np.hstack([alone, first * second])


def _strongest(strength: Array, most: int, targets: Array) -> Array:
    best = np.argsort(-strength)[:most]
    return np.asarray(
        best[strength[best] > scipy.stats.norm.isf(0.01 / strength.size / targets.shape[1])]
    )


def _deconvolved(block: Array, points: Array) -> Array:
    """Return the points less the tail of the point before."""
    before = block.take(np.maximum(points - 1, 0), axis=1)
    return np.asarray(block.take(points, axis=1) - _TAIL * before)
