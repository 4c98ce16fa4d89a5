"""A scaler and a binary classifier for each true class (paper, III-F and IV-E)."""

from typing import Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia._parallel import parallel_map
from pscmia._progress import track
from pscmia._seeds import derive_seed
from pscmia.attacks._classifiers import CLASSIFIERS, classifiers_on_threads
from pscmia.attacks._evidence import Evidence
from pscmia.attacks._roc import auc

# A class needs so many members, and non-members, for a classifier of its own.
FEWEST_EXAMPLES = 10
_POOLED = -1


def own_classifiers(labels: Array, member: Array) -> Array:
    """Return the classes that have enough profiling rows. All others share a pooled classifier."""
    counts = np.minimum(*(np.bincount(labels, side) for side in (member, ~member)))
    # Where even the pool is too small, it has nothing to offer.
    fewest = FEWEST_EXAMPLES if min(member.sum(), (~member).sum()) >= FEWEST_EXAMPLES else 1
    return np.flatnonzero(counts >= fewest)


def validation_auc(classifier: str, features: Array, profiling: Evidence, member: Array) -> float:
    """Return the mean AUC on each shadow of classifiers that were fitted on the other shadows."""
    aucs, seed = [], profiling.seed
    for shadow in np.unique(profiling.models):
        held, labels = profiling.models == shadow, profiling.labels
        fitted = PerClass(classifier, seed=seed).fit(features[~held], labels[~held], member[~held])
        if len(set(member[held])) == len(set(member[~held])) == 2:
            scores = fitted.probability(features[held], labels[held])
            aucs.append(auc(member[held], scores))
    return float(np.mean(aucs or 0.5))


@final
class PerClass:
    """A `classifier` from `CLASSIFIERS` for each class.

    A forest is too large to keep, so each is trained within `probability`, and dropped after it.
    """

    def __init__(self, classifier: str, *, seed: int) -> None:
        self.classifier, self.seed = classifier, seed

    def fit(self, features: Array, labels: Array, member: Array) -> Self:
        """Keep the rows of `features` (n, d) from which each class's classifier will learn."""
        self._features, self._labels, self._member = features, labels, member
        return self

    def probability(self, features: Array, labels: Array) -> Array:
        """Return the probability of membership of each row, by the classifier of its class."""
        scores, has_own = np.empty(len(labels)), own_classifiers(self._labels, self._member)
        labels = np.where(np.isin(labels, has_own), labels, _POOLED)

        def score_class(label: int) -> None:
            own, rows = (self._labels == label) | (label == _POOLED), labels == label
            seed = derive_seed(self.seed, "classifier", label)
            given = self._features[own], self._member[own], features[rows], seed
            scores[rows] = CLASSIFIERS[self.classifier](*given)[:, 1]

        classes = np.unique(labels).tolist()
        with classifiers_on_threads():
            list(track(parallel_map(score_class, classes), "Classifiers", len(classes)))
        return scores
