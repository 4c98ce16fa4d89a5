"""The paper's attack: membership from the power trace and the true label (III-F and III-G)."""

from typing import final

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.attacks._attack import Attack
from pscmia.attacks._classifiers import CLASSIFIERS
from pscmia.attacks._evidence import Arrays, PowerEvidence, ProfilingEvidence
from pscmia.attacks._per_class import PerClass, validation_auc
from pscmia.sca import PrincipalComponents, Projection

COMPONENTS = 50
BY_VALIDATION = "auto"


class PaperFeatures:
    """One scaler and 50 principal components, fitted on the profiling traces (III-F).

    `fitted` holds the components of those traces. No trace is kept.
    """

    def __init__(self, profiling: PowerEvidence) -> None:
        def compute() -> Arrays:
            pca = PrincipalComponents(COMPONENTS, seed=profiling.seed)
            return {"fitted": pca.fit_transform(profiling.traces), **pca.projection._asdict()}

        self._key = profiling.key, profiling.captures.window
        found = profiling.cached("pca", self._key, compute)
        self.fitted = found["fitted"]
        self._projection = Projection(*(found[name] for name in Projection._fields))

    def transform(self, target: PowerEvidence) -> Array:
        """Return the components of other traces."""

        def compute() -> Arrays:
            return {"components": self._projection.transform(target.traces)}

        return target.cached("components", self._key, compute)["components"]


@final
class Pscmia(Attack[ProfilingEvidence, PowerEvidence]):
    """The traces' principal components, then a classifier for each class (III-G).

    `classifier` is a name in `CLASSIFIERS`, or `auto` to let the shadows choose.
    """

    threshold = 0.5

    def __init__(self, classifier: str = "extra_trees") -> None:
        self.classifier = classifier

    def fit(self, profiling: ProfilingEvidence, member: Array) -> None:
        self._features = PaperFeatures(profiling)
        features, classifier = self._features.fitted, self.classifier
        if classifier == BY_VALIDATION:
            if len(set(profiling.models)) < 2:
                raise InputError("choosing a classifier needs 2 shadows or more; name one")
            aucs = {c: validation_auc(c, features, profiling, member) for c in CLASSIFIERS}
            classifier = max(aucs, key=aucs.__getitem__)
            listed = ", ".join(f"{name} {auc:.3f}" for name, auc in aucs.items())
            self.remark = f"pscmia uses {classifier}, by leave-one-shadow-out AUC: {listed}."
        self._attack_models = PerClass(classifier, seed=profiling.seed)
        self._attack_models.fit(features, profiling.labels, member)

    def score(self, target: PowerEvidence) -> Array:
        return self._attack_models.probability(self._features.transform(target), target.labels)
