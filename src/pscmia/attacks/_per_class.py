"""A scaler and a binary classifier for each true class (paper, III-F and IV-E)."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self, final

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia._parallel import parallel_map
from pscmia._progress import track
from pscmia._seeds import derive_seed
from pscmia.attacks._attack import Candidates

_TREES = 500
_MOST_LEAVES = 1_000_000
# A class needs so many members, and non-members, for a classifier of its own.
FEWEST_EXAMPLES = 10
_POOLED = -1

# The paper's attack models (IV-E), each made from a seed.
CLASSIFIERS: dict[str, Callable[[int], BaseEstimator]] = {
    "logistic": lambda _: LogisticRegression(max_iter=1000),
    "random_forest": lambda seed: RandomForestClassifier(_TREES, random_state=seed),
    "extra_trees": lambda seed: ExtraTreesClassifier(_TREES, random_state=seed),
}


@contextmanager
def sklearn_on_threads() -> Iterator[None]:
    """Let threads fit and use classifiers side by side, each on one core.

    A forest empties and refills the process's warning filters for every tree. Another thread can
    catch them empty, warn of a misuse that never was, and leave them empty for the caller.
    """
    false_alarm = "`sklearn.utils.parallel.delayed` should be used with"
    with threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", false_alarm)
        yield
    for each in caught:
        if not str(each.message).startswith(false_alarm):
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def scaled_classifier(name: str, seed: int) -> Pipeline:
    """Return a scaler and one of `CLASSIFIERS`, unfitted."""
    return make_pipeline(StandardScaler(), CLASSIFIERS[name](seed % 2**32))


def own_classifiers(labels: Array, member: Array) -> Array:
    """Return the classes that have enough profiling rows. All others share a pooled classifier."""
    counts = np.minimum(*(np.bincount(labels, side) for side in (member, ~member)))
    # Where even the pool is too small, it has nothing to offer.
    fewest = FEWEST_EXAMPLES if min(member.sum(), (~member).sum()) >= FEWEST_EXAMPLES else 1
    return np.flatnonzero(counts >= fewest)


def validation_auc(
    classifier: str, features: Array, profiling: Candidates, member: Array, seed: int
) -> float:
    """Return the mean AUC on each shadow of classifiers that were fitted on the other shadows."""
    aucs = []
    for shadow in np.unique(profiling.models):
        held, labels = profiling.models == shadow, profiling.labels
        fitted = PerClass(classifier, seed=seed).fit(features[~held], labels[~held], member[~held])
        if len(set(member[held])) == len(set(member[~held])) == 2:
            scores = fitted.probability(features[held], labels[held])
            aucs.append(roc_auc_score(member[held], scores))
    return float(np.mean(aucs or 0.5))


@final
class PerClass:
    """`classifier` is a name in `CLASSIFIERS`.

    A forest takes some 50 KB for each row. So none is kept: `probability` grows, asks and drops it.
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
            model = scaled_classifier(self.classifier, derive_seed(self.seed, "classifier", label))
            scores[rows] = _votes(model, self._features[own], self._member[own], features[rows])

        classes = np.unique(labels).tolist()
        with sklearn_on_threads():
            list(track(parallel_map(score_class, classes), "Classifiers", len(classes)))
        return scores


def _votes(model: Pipeline, known: Array, member: Array, asked: Array) -> Array:
    """Grow a forest in parts. They draw from one stream, so they have the whole forest's trees."""
    forest, parts = model[-1], [1]
    if is_forest := hasattr(forest, "n_estimators"):
        count = math.ceil(forest.n_estimators * len(known) / _MOST_LEAVES)
        parts = [len(part) for part in np.array_split(range(forest.n_estimators), count)]
        forest.random_state = np.random.RandomState(forest.random_state)
    votes = np.zeros(len(asked))
    for trees in filter(None, parts):
        if is_forest:
            forest.n_estimators = trees
        votes += trees * model.fit(known, member).predict_proba(asked)[:, 1]
    # Rounded, so that equal votes tie in whatever order they were summed.
    return np.asarray(np.round(votes / sum(parts), 12))
