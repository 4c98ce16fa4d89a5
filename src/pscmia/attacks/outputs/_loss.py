"""The loss baseline (paper, appendix A): members have a lower cross-entropy."""

from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks._evidence import OutputEvidence
from pscmia.attacks.outputs._probabilities import ScoreAttack, log_probabilities


@final
class Loss(ScoreAttack):
    """The score is log p(true class)."""

    def score(self, target: OutputEvidence) -> Array:
        rows = np.arange(len(target.labels))
        return np.asarray(log_probabilities(target)[rows, target.labels])
