"""The shadow-model baseline on the probability vector (paper, IV-F1)."""

from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks._evidence import OutputEvidence
from pscmia.attacks._per_class import PerClass
from pscmia.attacks.outputs._probabilities import ScoreAttack, log_probabilities


@final
class Shadow(ScoreAttack):
    """A logistic regression a class, as the paper's Table IV implies."""

    threshold = 0.5

    def fit(self, profiling: OutputEvidence, member: Array) -> None:
        self._attack_models = PerClass("logistic", seed=profiling.seed)
        self._attack_models.fit(_probabilities(profiling), profiling.labels, member)

    def score(self, target: OutputEvidence) -> Array:
        return self._attack_models.probability(_probabilities(target), target.labels)


def _probabilities(target: OutputEvidence) -> Array:
    """Return the probabilities with the true class first, as a pooled classifier needs them."""
    values = np.exp(log_probabilities(target))
    columns = (np.arange(values.shape[1]) + target.labels[:, None]) % values.shape[1]
    return np.take_along_axis(values, columns, axis=1)
