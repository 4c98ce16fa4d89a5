"""The confidence baseline (paper, appendix A): the model is surer of members."""

from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks._evidence import OutputEvidence
from pscmia.attacks.outputs._probabilities import ScoreAttack, log_probabilities


@final
class Confidence(ScoreAttack):
    """The score is the logarithm of the largest probability."""

    def score(self, target: OutputEvidence) -> Array:
        return np.asarray(log_probabilities(target).max(axis=1))
