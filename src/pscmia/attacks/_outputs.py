"""What the attacks on a model's outputs share."""

from typing import Self

import numpy as np
from scipy.special import log_softmax

from pscmia._arrays import Array
from pscmia.attacks._attack import Attack, Candidates, Evidence
from pscmia.attacks._roc import best_threshold


class ScoreThreshold(Attack):
    """An attack whose score is a formula of the outputs. The shadows give only its threshold."""

    sees = Evidence.SCORES

    def fit(self, profiling: Candidates, member: Array) -> Self:
        self.threshold = best_threshold(self.score(profiling), member)
        return self


def log_probabilities(candidates: Candidates) -> Array:
    """Return the logarithm of the probability vectors (n, classes).

    In single precision, the probabilities of confident answers would all round to 1.
    """
    assert candidates.logits is not None
    return np.asarray(log_softmax(candidates.logits.astype(np.float64), axis=1))
