"""How hard a record is for reference models that never trained on it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pscmia._arrays import Array
from pscmia._parallel import joined, parallel_map
from pscmia.attacks._attack import Candidates, Means

REFERENCES = 16
# The logits of a block, over all references. So few stay in the processor's cache.
_BLOCK = 2**17


class Opinions(NamedTuple):
    """`logits` (references, n, classes), and whether each reference counts for each record."""

    logits: Array
    unseen: Array

    def own_margins(self, labels: Array) -> Array:
        """Return the margins (references, n) of the true classes."""
        return np.array([margins(each)[np.arange(len(labels)), labels] for each in self.logits])


def centred(logits: Array) -> Array:
    """Take out what all classes share, which no softmax sees."""
    return np.asarray(logits - logits.mean(axis=-1, keepdims=True), np.float32)


def margins(logits: Array) -> Array:
    """Return phi = log p - log(1 - p) for each class, without rounding p to 1."""
    ranked = np.partition(logits.astype(np.float64), -2, axis=-1)
    below = np.exp(ranked[..., :-1] - ranked[..., -2:-1]).sum(axis=-1, keepdims=True)
    best, but_best = ranked[..., -1:], ranked[..., -2:-1] + np.log(below)
    others = 1 + np.exp(but_best - best) - np.exp(logits - best)
    but_own = np.where(logits == best, but_best, best + np.log(np.maximum(others, 1)))
    return np.asarray(logits - but_own, np.float32)


def opinions(candidates: Candidates, means: Means) -> Opinions:
    """Ask the references. A record on which they all trained has no better judges than them."""
    assert candidates.inputs is not None
    references, inputs = means.references(REFERENCES), candidates.inputs
    answers = parallel_map(lambda each: each.logits(inputs)[None], references)
    logits = joined(answers, len(references))
    unseen = np.array([~np.isin(candidates.groups, each.groups) for each in references])
    return Opinions(logits, unseen | ~unseen.any(axis=0))


def difficulty(candidates: Candidates, means: Means) -> Array:
    """Return (n, classes, 6), over the references that never saw the record.

    These are the mean and the spread of each logit, the same of its margin, the logarithm of its
    mean probability, and how often it wins.
    """
    logits, unseen = opinions(candidates, means)

    def block(start: int) -> Array:
        rows = slice(start, start + step)
        own, margin, counts = centred(logits[:, rows]), margins(logits[:, rows]), unseen[:, rows]
        wins = own == own.max(axis=-1, keepdims=True)
        values = own, own**2, margin, margin**2, expit(margin), wins
        total = np.stack([(each * counts[..., None]).sum(axis=0) for each in values], axis=-1)
        mean = np.asarray(total / counts.sum(axis=0)[:, None, None], np.float32)
        mean[..., 1:4:2] = np.sqrt(np.maximum(mean[..., 1:4:2] - mean[..., 0:3:2] ** 2, 0))
        mean[..., 4] = np.log(mean[..., 4] + 1e-9)
        return mean

    records, step = logits.shape[1], max(_BLOCK // logits[:, 0].size, 1)
    return joined(parallel_map(block, range(0, records, step)), records)
