"""The calibrated attacks: is the model surer of a record than the record's difficulty explains?

1. `_logit_regressor` recovers the model's logits from its trace.
2. `_references` gives the logits of models that never saw the record.
3. `MembershipClassifier` learns from the shadows how the two differ for a member.
"""

from functools import cache, partial
from typing import ClassVar, final

import numpy as np

from pscmia._arrays import Array, aligned_empty
from pscmia._parallel import parallel_map
from pscmia._seeds import derive_seed
from pscmia.attacks._attack import Attack
from pscmia.attacks._evidence import (
    Arrays,
    Evidence,
    OutputEvidence,
    PowerEvidence,
    ProfilingEvidence,
    Sees,
)
from pscmia.attacks._logit_regressor import LoopEstimator, Output, OutputEstimator, exact_outputs
from pscmia.attacks._references import Usual, difficulty

_ENSEMBLE = 4


@final
class MembershipClassifier:
    """An ensemble of small networks, from `outputs` and difficulty to the log-odds of membership.

    It looks at the true class if it `uses_label`, and else at the predicted one.
    """

    def __init__(self, outputs: Array, evidence: Evidence, member: Array, uses_label: bool) -> None:
        from pscmia.attacks._networks import fit_classifier

        self._uses_label = uses_label
        features, focus = self._features(outputs, evidence)
        columns = np.moveaxis(features, -1, 0)
        self._mean, self._spread = np.array([(c.mean(), c.std() + 1e-6) for c in columns], "f4").T
        fit = partial(fit_classifier, self._standardise(features), focus, member)
        first, *others = (derive_seed(evidence.seed, "judge", each) for each in range(_ENSEMBLE))
        # The first compiles for all.
        self._networks = [fit(first), *parallel_map(fit, others)]

    def log_odds(self, outputs: Array, evidence: Evidence) -> Array:
        """Return the ensemble's mean for each record."""
        features, focus = self._features(outputs, evidence)
        self._standardise(features)
        votes = [network(features, focus) for network in self._networks]
        return np.asarray(np.mean(votes, axis=0, dtype=np.float64))

    def _features(self, outputs: Array, evidence: Evidence) -> tuple[Array, Array]:
        """Return features (n, classes, k), and the weight (n, classes) of the class to look at."""
        usual, focus = difficulty(evidence), outputs[..., Output.CHANCE_TO_WIN]
        if self._uses_label:
            focus = np.eye(outputs.shape[1], dtype=np.float32)[evidence.labels]
        logit, margin = outputs[..., Output.LOGIT], outputs[..., Output.MARGIN]
        excess = logit - usual[..., Usual.LOGIT], margin - usual[..., Usual.MARGIN]
        parts = [outputs, usual, *(e[..., None] for e in (*excess, np.arcsinh(margin), focus))]
        features = aligned_empty((*focus.shape, sum(each.shape[-1] for each in parts)), np.float32)
        return np.concatenate(parts, axis=-1, out=features), focus

    def _standardise(self, features: Array) -> Array:
        features -= self._mean
        features /= self._spread
        return np.asarray(np.clip(features, -8, 8, out=features))


class Calibrated(Attack[ProfilingEvidence, PowerEvidence]):
    """Recovers the logits from the trace, and knows each record's input and true label."""

    needs_models = True
    threshold = 0.0
    uses_label: ClassVar[bool] = True
    estimator: ClassVar[type[OutputEstimator]] = LoopEstimator

    def fit(self, profiling: ProfilingEvidence, member: Array) -> None:
        # The estimates need no membership, so the controls and the other variants share them.
        kind = self.estimator
        self._estimator = cache(partial(kind, profiling))
        self._key = kind.__name__, profiling.key, self._samples(profiling)

        def compute() -> Arrays:
            estimator = self._estimator()
            return {"outputs": estimator.fitted, "remark": np.array(estimator.remark)}

        found = profiling.cached("outputs", self._key, compute)
        self.remark = str(found["remark"])
        self._classifier = MembershipClassifier(
            found["outputs"], profiling, member, self.uses_label
        )

    def score(self, target: PowerEvidence) -> Array:
        found = target.cached(
            "outputs", self._key, lambda: {"outputs": self._estimator().predict(target)}
        )
        return self._classifier.log_odds(found["outputs"], target)

    def _samples(self, profiling: PowerEvidence) -> slice:
        """Return the samples that the estimator is given."""
        return profiling.captures.long_window


@final
class CalibratedNoLabel(Calibrated):
    """`Calibrated`, for an attacker who does not know the true label."""

    uses_label = False


@final
class CalibratedLogits(Attack[OutputEvidence, OutputEvidence]):
    """The ceiling of `Calibrated`: it is given the true logits."""

    sees = Sees.SCORES
    threshold = 0.0

    def fit(self, profiling: OutputEvidence, member: Array) -> None:
        outputs = exact_outputs(profiling.logits)
        self._classifier = MembershipClassifier(outputs, profiling, member, uses_label=True)

    def score(self, target: OutputEvidence) -> Array:
        return self._classifier.log_odds(exact_outputs(target.logits), target)
