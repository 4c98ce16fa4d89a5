"""What fixed points of a window say of the logits: alone, and as centred products of two.

Each of two shares is random, and their product is not. So products are the second-order attack
on masking.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._parallel import parallel_map
from pscmia.attacks._survey import by_model

# Pairs are sought among the points that vary most, as those that hold a share do.
_PAIRED_POINTS = 1024
_MOST_TRACES = 8000
_MOST_POINTS, _MOST_PAIRS = 384, 256
# About so much of a cycle's pulse is left in the next.
_TAIL = 0.4
_FOLDS = 5
_BLOCK = 1000


class Terms(NamedTuple):
    """Single `points` (k,), and `pairs` (2, m) of them."""

    points: Array
    pairs: Array

    @classmethod
    def find(cls, window: Array, facts: Array, models: Array) -> Self:
        """Keep those that follow any of the orthonormal `facts` (n, f) beyond chance."""
        rows = np.arange(len(window))[:: -(-len(window) // _MOST_TRACES)]
        facts = facts[rows] * np.float32(np.sqrt(len(window) / len(rows)))
        span = np.arange(window.shape[1])
        spread, strength = np.zeros((2, len(span)), np.float32)
        for part in np.array_split(span, len(span) // _BLOCK + 1):
            values = _centred(window, rows, part, models)
            spread[part] = values.std(axis=0)
            strength[part] = np.abs(facts.T @ values).max(axis=0) / (spread[part] + 1e-12)
        varied = np.sort(np.argsort(-spread)[:_PAIRED_POINTS])
        values = _centred(window, rows, varied, models) / (spread[varied] + 1e-12)
        squares = values * values
        variance = squares.T @ squares / len(rows) - (values.T @ values / len(rows)) ** 2
        together = np.zeros_like(variance)
        for each in parallel_map(lambda fact: np.abs((values.T * fact) @ values), facts.T):
            np.maximum(together, each, out=together)
        together = np.triu(together / np.sqrt(np.maximum(variance, 1e-6)))
        pairs = np.unravel_index(_strongest(together.ravel(), _MOST_PAIRS, facts), together.shape)
        return cls(_strongest(strength, _MOST_POINTS, facts), varied[np.array(pairs)])

    def values(self, window: Array, models: Array) -> Array:
        """Return (n, k + m)."""
        rows = np.arange(len(window))
        alone, first, second = (
            _centred(window, rows, at, models) for at in (self.points, *self.pairs)
        )
        return np.hstack([alone, first * second])


def _strongest(strength: Array, most: int, facts: Array) -> Array:
    best = np.argsort(-strength)[:most]
    return np.asarray(
        best[strength[best] > scipy.stats.norm.isf(0.01 / strength.size / facts.shape[1])]
    )


def _centred(window: Array, rows: Array, points: Array, models: Array) -> Array:
    """Return the points less their mean for each model, and less the tail of the point before."""
    values, before = np.empty((len(rows), len(points)), np.float32), np.maximum(points - 1, 0)
    for at in range(0, len(rows), _BLOCK):
        block = window[rows[at : at + _BLOCK]]
        values[at : at + _BLOCK] = block[:, points] - _TAIL * block[:, before]
    return by_model(values, models[rows])


def regressed(known: Array, truth: Array, asked: Array) -> tuple[Array, Array]:
    """Return a ridge regression's answers. Each known row gets that of a fit on other rows."""
    spread = known.std(axis=0) + 1e-12
    known, asked, truth = known / spread, asked / spread, truth - truth.mean(axis=0)
    gram = (known.T @ known).astype(np.float64) + known.shape[1] * np.eye(known.shape[1])
    moments, answers = known.T @ truth, np.empty(truth.shape, np.float32)
    for held in (slice(fold, None, _FOLDS) for fold in range(_FOLDS)):
        own = known[held]
        answers[held] = own @ np.linalg.solve(gram - own.T @ own, moments - own.T @ truth[held])
    return answers, np.asarray(asked @ np.linalg.solve(gram, moments), np.float32)
