"""The shadow-model baseline on the probability vector (paper, IV-F1)."""

from typing import Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks._attack import Attack, Candidates, Evidence
from pscmia.attacks._outputs import log_probabilities
from pscmia.attacks._per_class import PerClass


@final
class Shadow(Attack):
    """A logistic regression a class, as the paper's Table IV implies."""

    sees = Evidence.SCORES

    def fit(self, profiling: Candidates, member: Array) -> Self:
        self._attack_models = PerClass("logistic", seed=self.means.seed)
        self._attack_models.fit(_probabilities(profiling), profiling.labels, member)
        return self

    def score(self, candidates: Candidates) -> Array:
        return self._attack_models.probability(_probabilities(candidates), candidates.labels)


def _probabilities(candidates: Candidates) -> Array:
    """The true class comes first, so that a pooled classifier knows where to look."""
    values = np.exp(log_probabilities(candidates))
    columns = (np.arange(values.shape[1]) + candidates.labels[:, None]) % values.shape[1]
    return np.take_along_axis(values, columns, axis=1)
