"""What fixed points of a window say of the logits: alone, and as centred products of two.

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
_FOLDS = 5


class Terms(NamedTuple):
    """Single `points` (k,), and `pairs` (2, m) of them."""

    points: Array
    pairs: Array

    @classmethod
    def find(cls, centred: Traces, facts: Array) -> Self:
        """Keep those that follow any of the orthonormal `facts` (n, f) beyond chance."""
        chosen = np.arange(len(centred)) % -(-len(centred) // _MOST_TRACES) == 0
        traces, count = centred.take(chosen), int(chosen.sum())
        facts = facts[chosen] * np.float32(np.sqrt(len(centred) / count))

        def block_sums(block: Array, rows: slice) -> Array:
            values = _fresh(block, np.arange(block.shape[1]))
            return np.vstack([facts[rows].T @ values, (values * values).sum(axis=0)])

        sums = np.asarray(sum(traces.map(block_sums, "Seeking points")))
        spread = np.sqrt(sums[-1] / count) + 1e-12
        strength = np.abs(sums[:-1]).max(axis=0) / spread
        varied = np.sort(np.argsort(-spread)[:_PAIRED_POINTS])
        values = traces.gather(lambda b, _: _fresh(b, varied) / spread[varied], "Seeking pairs")
        squares = values * values
        variance = squares.T @ squares / count - (values.T @ values / count) ** 2
        together = np.zeros_like(variance)
        for each in parallel_map(lambda fact: np.abs((values.T * fact) @ values), facts.T):
            np.maximum(together, each, out=together)
        together = np.triu(together / np.sqrt(np.maximum(variance, 1e-6)))
        pairs = np.unravel_index(_strongest(together.ravel(), _MOST_PAIRS, facts), together.shape)
        return cls(_strongest(strength, _MOST_POINTS, facts), varied[np.array(pairs)])

    def values(self, block: Array) -> Array:
        """Return (n, k + m) for a block of centred traces."""
        alone, first, second = (_fresh(block, at) for at in (self.points, *self.pairs))
        return np.hstack([alone, first * second])


def _strongest(strength: Array, most: int, facts: Array) -> Array:
    best = np.argsort(-strength)[:most]
    return np.asarray(
        best[strength[best] > scipy.stats.norm.isf(0.01 / strength.size / facts.shape[1])]
    )


def _fresh(block: Array, points: Array) -> Array:
    """Return the points less the tail of the point before."""
    before = block.take(np.maximum(points - 1, 0), axis=1)
    return np.asarray(block.take(points, axis=1) - _TAIL * before)


def regressed(known: Traces, truth: Array, asked: Traces) -> tuple[Array, Array]:
    """Return a ridge regression's answers. Each known row gets that of a fit on other rows."""
    truth, width = truth - truth.mean(axis=0), known.samples

    def folds(rows: slice) -> list[slice]:
        return [slice((fold - rows.start) % _FOLDS, None, _FOLDS) for fold in range(_FOLDS)]

    def block_sums(block: Array, rows: slice) -> list[Array]:
        both = np.hstack([block, truth[rows], np.ones((len(block), 1), np.float32)])
        return [block[held].T @ both[held] for held in folds(rows)]

    sums = np.zeros((_FOLDS, width, width + truth.shape[1] + 1))
    for parts in known.map(block_sums, "Regressing"):
        for own, part in zip(sums, parts, strict=True):
            own += part
    total = sums.sum(axis=0)
    variance = total.diagonal() / len(known) - (total[:, -1] / len(known)) ** 2
    ridge = np.diag(width * np.where(variance > 0, variance, 1))
    *lines, overall = (
        np.linalg.solve(each[:, :width] + ridge, each[:, width:-1]).astype(np.float32)
        for each in (*(total - sums), total)
    )

    def held_out(block: Array, rows: slice) -> Array:
        answers = np.empty((len(block), truth.shape[1]), np.float32)
        for held, line in zip(folds(rows), lines, strict=True):
            answers[held] = block[held] @ line
        return answers

    return known.gather(held_out, "Regressing"), asked.gather(
        lambda b, _: b @ overall, "Regressing"
    )
