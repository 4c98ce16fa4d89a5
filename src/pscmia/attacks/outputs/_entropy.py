"""The entropy baseline (paper, appendix A): members' outputs are less spread."""

from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks._evidence import OutputEvidence
from pscmia.attacks.outputs._probabilities import ScoreAttack, log_probabilities


@final
class Entropy(ScoreAttack):
    """The score is minus the entropy, as a share of the largest possible."""

    def score(self, target: OutputEvidence) -> Array:
        logs = log_probabilities(target)
        return np.asarray((np.exp(logs) * logs).sum(axis=1) / np.log(logs.shape[1]))
