"""The correctness baseline (paper, appendix A): a member is whatever the model gets right."""

from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks._attack import Attack
from pscmia.attacks._evidence import LabelEvidence, Sees


@final
class Correctness(Attack[LabelEvidence, LabelEvidence]):
    """The score is 1 or 0. There is nothing to learn."""

    sees = Sees.LABELS
    threshold = 0.5

    def score(self, target: LabelEvidence) -> Array:
        predicted = target.predicted_labels(np.arange(len(target.labels)), target.inputs[:, None])
        return np.asarray(predicted[:, 0] == target.labels, np.float64)
