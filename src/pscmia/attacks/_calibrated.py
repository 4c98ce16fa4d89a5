"""The calibrated attacks: is the model surer of a record than the record's difficulty explains?

1. `sca.find_loops` finds each class's loop iterations in a trace, and cuts them out as features.
2. `LogitRegressor` learns the logits from those features. `LoopEstimator` runs these two steps.
3. `difficulty` gives statistics of the logits of reference models that never saw the record.
4. `MembershipClassifier` learns from the shadows how 2 and 3 differ for a member.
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
from pscmia.attacks._references import ReferenceStatistic, difficulty

_ENSEMBLE = 4


@final
class MembershipClassifier:
    """An ensemble of small networks, from `outputs` and difficulty to the log-odds of membership.

    It looks at the true class if it `uses_label`, and else at the predicted one.
    """

    def __init__(self, outputs: Array, evidence: Evidence, member: Array, uses_label: bool) -> None:
        from pscmia.attacks._networks import fit_classifier

        self._uses_label = uses_label
        features, class_weights = self._features(outputs, evidence)
        columns = np.moveaxis(features, -1, 0)
        self._mean, self._spread = np.array([(c.mean(), c.std() + 1e-6) for c in columns], "f4").T
        fit = partial(fit_classifier, self._standardise(features), class_weights, member)
        first, *others = (derive_seed(evidence.seed, "judge", each) for each in range(_ENSEMBLE))
        # The first compiles for all.
        self._networks = [fit(first), *parallel_map(fit, others)]

    def log_odds(self, outputs: Array, evidence: Evidence) -> Array:
        """Return the ensemble's mean for each record."""
        features, class_weights = self._features(outputs, evidence)
        self._standardise(features)
        votes = [network(features, class_weights) for network in self._networks]
        return np.asarray(np.mean(votes, axis=0, dtype=np.float64))

    def _features(self, outputs: Array, evidence: Evidence) -> tuple[Array, Array]:
        """Return features (n, classes, k), and the weight (n, classes) of the class to look at."""
        usual, class_weights = difficulty(evidence), outputs[..., Output.CHANCE_TO_WIN]
        if self._uses_label:
            class_weights = np.eye(outputs.shape[1], dtype=np.float32)[evidence.labels]
        logit, margin = outputs[..., Output.LOGIT], outputs[..., Output.MARGIN]
        excess = (
            logit - usual[..., ReferenceStatistic.LOGIT],
            margin - usual[..., ReferenceStatistic.MARGIN],
        )
        parts = [
            outputs,
            usual,
            *(e[..., None] for e in (*excess, np.arcsinh(margin), class_weights)),
        ]
        features = aligned_empty(
            (*class_weights.shape, sum(each.shape[-1] for each in parts)), np.float32
        )
        return np.concatenate(parts, axis=-1, out=features), class_weights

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
        self._estimator = cache(partial(self.estimator, profiling))
        self._key = self.estimator.__name__, profiling.key, self._samples(profiling)
        outputs = self._estimated_outputs(profiling, is_profiling=True)
        self._classifier = MembershipClassifier(outputs, profiling, member, self.uses_label)

    def score(self, target: PowerEvidence) -> Array:
        return self._classifier.log_odds(self._estimated_outputs(target), target)

    def _estimated_outputs(self, evidence: PowerEvidence, is_profiling: bool = False) -> Array:
        """Return the estimator's outputs. They use no membership, so the controls reuse them."""

        def compute() -> Arrays:
            estimator = self._estimator()
            outputs = estimator.fitted if is_profiling else estimator.predict(evidence)
            return {"outputs": outputs, "remark": np.array(estimator.remark)}

        found = evidence.cached("outputs", (self._key, is_profiling), compute)
        self.remark = str(found["remark"])
        return found["outputs"]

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
