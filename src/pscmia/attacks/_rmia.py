"""Offline RMIA: the true class's probability, against what it would be for any model."""

from typing import Self, final

import numpy as np
from scipy.special import expit

from pscmia._arrays import Array
from pscmia.attacks._attack import Attack, Candidates, Evidence
from pscmia.attacks._difficulty import opinions
from pscmia.attacks._outputs import log_probabilities
from pscmia.attacks._roc import auc, best_threshold


@final
class Rmia(Attack):
    """The score is the logarithm of p / (((1 + a) mean(p of the references) + 1 - a) / 2).

    `a` stands in for the models that did train on the record, and is chosen on the shadows.
    """

    sees = Evidence.SCORES

    def fit(self, profiling: Candidates, member: Array) -> Self:
        parts = self._parts(profiling)
        self._a = max(np.linspace(0, 1, 11), key=lambda a: auc(member, _ratio(*parts, a)))
        self.threshold = best_threshold(_ratio(*parts, self._a), member)
        return self

    def score(self, candidates: Candidates) -> Array:
        return _ratio(*self._parts(candidates), self._a)

    def _parts(self, candidates: Candidates) -> tuple[Array, Array]:
        asked, labels = opinions(candidates, self.means), candidates.labels
        usual = expit(asked.own_margins(labels).astype(np.float64)).mean(axis=0, where=asked.unseen)
        return log_probabilities(candidates)[np.arange(len(labels)), labels], usual


def _ratio(own: Array, usual: Array, a: float) -> Array:
    return np.asarray(own - np.log(((1 + a) * usual + 1 - a) / 2 + 1e-300))
