"""Offline LiRA: is the model surer of the record than models that never saw it?"""

from typing import final

import numpy as np
from scipy.special import log_ndtr

from pscmia._arrays import Array
from pscmia.attacks._attack import Candidates
from pscmia.attacks._difficulty import margins, opinions
from pscmia.attacks._outputs import ScoreThreshold

# Fewer references than this give too rough a variance for a single record.
_FOR_OWN_VARIANCE = 64


@final
class Lira(ScoreThreshold):
    """The score is log Phi((phi - mean) / spread), with phi = log p - log(1 - p) of the label.

    The logarithm keeps the surest records apart, where the CDF itself would round to 1.
    """

    _pooled: float | None = None

    def score(self, candidates: Candidates) -> Array:
        assert candidates.logits is not None
        asked, labels = opinions(candidates, self.means), candidates.labels
        others = asked.own_margins(labels).astype(np.float64)
        variance = others.var(axis=0, where=asked.unseen)
        # `fit` scores the shadows' records first, so the pooled variance is theirs.
        if self._pooled is None:
            self._pooled = float(variance.mean())
        spread = np.sqrt(variance if len(others) >= _FOR_OWN_VARIANCE else self._pooled) + 1e-9
        own = margins(candidates.logits)[np.arange(len(labels)), labels]
        return np.asarray(log_ndtr((own - others.mean(axis=0, where=asked.unseen)) / spread))
