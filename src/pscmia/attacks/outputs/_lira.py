"""Offline LiRA: is the model surer of the record than models that never saw it?"""

from typing import final

import numpy as np
from scipy.special import log_ndtr

from pscmia._arrays import Array
from pscmia.attacks._evidence import OutputEvidence
from pscmia.attacks._references import margins, reference_logits
from pscmia.attacks.outputs._probabilities import ScoreAttack

# Fewer references than this give too rough a variance for a single record.
_FOR_OWN_VARIANCE = 64


@final
class Lira(ScoreAttack):
    """The score is log Phi((phi - mean) / spread), with phi = log p - log(1 - p) of the label.

    The logarithm keeps the surest records apart, where the CDF itself would round to 1.
    """

    def fit(self, profiling: OutputEvidence, member: Array) -> None:
        self._pooled_variance = float(_reference_moments(profiling)[1].mean())

    def score(self, target: OutputEvidence) -> Array:
        mean, variance, references = _reference_moments(target)
        spread = np.sqrt(variance if references >= _FOR_OWN_VARIANCE else self._pooled_variance)
        margin = margins(target.logits)[np.arange(len(mean)), target.labels]
        return np.asarray(log_ndtr((margin - mean) / (spread + 1e-9)))


def _reference_moments(evidence: OutputEvidence) -> tuple[Array, Array, int]:
    """Return the mean and the variance of phi over the references, and their number."""
    references = reference_logits(evidence)
    phi, unseen = references.own_margins(evidence.labels).astype(np.float64), references.unseen
    return phi.mean(axis=0, where=unseen), phi.var(axis=0, where=unseen), len(phi)
