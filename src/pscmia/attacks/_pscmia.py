"""The paper's attack: membership from the power trace and the true label (III-F and III-G)."""

from typing import Self, final

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.attacks._attack import Attack, Candidates, Evidence
from pscmia.attacks._per_class import CLASSIFIERS, PerClass, validation_auc
from pscmia.traces import PrincipalComponents

COMPONENTS = 50
BY_VALIDATION = "auto"


@final
class Pscmia(Attack):
    """One scaler and 50 principal components, then a scaler and a classifier a class."""

    sees = Evidence.POWER

    def fit(self, profiling: Candidates, member: Array) -> Self:
        assert profiling.traces is not None
        seed, classifier = self.means.seed, self.means.classifier
        self._feature_extraction = PrincipalComponents(COMPONENTS, seed=seed)
        features = self._feature_extraction.fit_transform(profiling.traces)
        if classifier == BY_VALIDATION:
            if len(set(profiling.models)) < 2:
                raise InputError("choosing a classifier needs 2 shadows or more; name one")
            aucs = {c: validation_auc(c, features, profiling, member, seed) for c in CLASSIFIERS}
            classifier = max(aucs, key=aucs.__getitem__)
            listed = ", ".join(f"{name} {auc:.3f}" for name, auc in aucs.items())
            self.remark = f"pscmia uses {classifier}, by leave-one-shadow-out AUC: {listed}."
        self._attack_models = PerClass(classifier, seed=seed)
        self._attack_models.fit(features, profiling.labels, member)
        return self

    def score(self, candidates: Candidates) -> Array:
        assert candidates.traces is not None
        features = self._feature_extraction.projection.transform(candidates.traces)
        return self._attack_models.probability(features, candidates.labels)
