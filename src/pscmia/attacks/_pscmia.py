"""The paper's attack: membership from the power trace and the true label (III-F and III-G)."""

from typing import Self, final

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.attacks._attack import Attack, Candidates, Evidence, Extracted, Means
from pscmia.attacks._classifiers import CLASSIFIERS
from pscmia.attacks._per_class import PerClass, validation_auc
from pscmia.traces import PrincipalComponents

COMPONENTS = 50
BY_VALIDATION = "auto"


def principal_components(profiling: Candidates, target: Candidates, means: Means) -> Extracted:
    """Fit one scaler and 50 principal components on the profiling traces, and apply them to all."""
    assert profiling.traces is not None
    assert target.traces is not None
    pca = PrincipalComponents(COMPONENTS, seed=means.seed)
    return Extracted(pca.fit_transform(profiling.traces), pca.projection.transform(target.traces))


@final
class Pscmia(Attack):
    """The traces' principal components, then a scaler and a classifier a class."""

    sees = Evidence.POWER
    needs_models = False
    uses_classifier = True
    extract = staticmethod(principal_components)

    def fit(self, profiling: Candidates, member: Array) -> Self:
        assert profiling.features is not None
        features, seed, classifier = profiling.features, self.means.seed, self.means.classifier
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
        assert candidates.features is not None
        return self._attack_models.probability(candidates.features, candidates.labels)
