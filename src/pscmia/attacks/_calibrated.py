"""Weigh a model's logits against how hard the record is: from power, and from the true logits."""

from typing import ClassVar, Self, final

import numpy as np

from pscmia._arrays import Array, aligned_empty
from pscmia._parallel import parallel_map
from pscmia._seeds import derive_seed
from pscmia.attacks._attack import Attack, Candidates, Evidence
from pscmia.attacks._difficulty import difficulty
from pscmia.attacks._recovery import exact, recover_logits

_JUDGES = 4


class Calibration(Attack):
    """The score is the log-odds of membership, averaged over a few small networks.

    A member is a record that the model knows better than the references' opinion explains.
    """

    knows_label: ClassVar[bool] = True
    threshold = 0.0

    def fit(self, profiling: Candidates, member: Array) -> Self:
        from pscmia.attacks._network import fit_judge

        features, focus = self._features(profiling)
        columns = np.moveaxis(features, -1, 0)
        self._mean, self._spread = np.array([(c.mean(), c.std() + 1e-6) for c in columns], "f4").T
        self._scale(features)
        seeds = [derive_seed(self.means.seed, "judge", number) for number in range(_JUDGES)]
        # The first compiles for all.
        self._judges = [fit_judge(features, focus, member, seeds[0])]
        self._judges += parallel_map(
            lambda seed: fit_judge(features, focus, member, seed), seeds[1:]
        )
        return self

    def score(self, candidates: Candidates) -> Array:
        features, focus = self._features(candidates)
        self._scale(features)
        votes = [judge(features, focus) for judge in self._judges]
        return np.asarray(np.mean(votes, axis=0, dtype=np.float64))

    def _outputs(self, candidates: Candidates) -> Array:
        assert candidates.features is not None
        return candidates.features

    def _features(self, candidates: Candidates) -> tuple[Array, Array]:
        """Return a row for each class, and the class to look at: the true one, or the winner."""
        own, usual = self._outputs(candidates), difficulty(candidates, self.means)
        focus = own[..., 4]
        if self.knows_label:
            focus = np.eye(own.shape[1], dtype=np.float32)[candidates.labels]
        beyond = own[..., 0] - usual[..., 0], own[..., 1] - usual[..., 2]
        derived = *beyond, np.arcsinh(own[..., 1]), focus
        parts = [own, usual, *(each[..., None] for each in derived)]
        features = aligned_empty((*focus.shape, sum(each.shape[-1] for each in parts)), np.float32)
        return np.concatenate(parts, axis=-1, out=features), focus

    def _scale(self, features: Array) -> None:
        features -= self._mean
        features /= self._spread
        np.clip(features, -8, 8, out=features)


@final
class Calibrated(Calibration):
    """The logits come from the trace. It knows the candidate's input and its true label."""

    sees = Evidence.POWER
    extract = staticmethod(recover_logits)


@final
class CalibratedNoLabel(Calibration):
    """The same, without the label."""

    sees = Evidence.POWER
    extract = staticmethod(recover_logits)
    knows_label = False


@final
class CalibratedLogits(Calibration):
    """The ceiling of `Calibrated`: it is given the true logits."""

    sees = Evidence.SCORES

    def _outputs(self, candidates: Candidates) -> Array:
        assert candidates.logits is not None
        return exact(candidates.logits)
