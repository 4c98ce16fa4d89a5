"""What the attacks on a model's outputs share."""

import numpy as np
from scipy.special import log_softmax

from pscmia._arrays import Array
from pscmia.attacks._attack import Attack
from pscmia.attacks._evidence import OutputEvidence, Sees


class ScoreAttack(Attack[OutputEvidence, OutputEvidence]):
    """An attack that sees the model's output scores."""

    sees = Sees.SCORES


def log_probabilities(evidence: OutputEvidence) -> Array:
    """Return the logarithm of the probability vectors (n, classes).

    In single precision, the probabilities of confident answers would all round to 1.
    """
    return np.asarray(log_softmax(evidence.logits.astype(np.float64), axis=1))
