"""The paper's attack models (IV-E). Each is fitted on training rows, and scores test rows.

A forest takes some 50 KB for each row, so none is kept. scikit-learn takes a second to load, and is
imported only where it is used.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia._parallel import lock_for
from pscmia.attacks._extra_trees import extra_trees

_TREES = 500
_MOST_LEAVES = 1_000_000


def _logistic(train: Array, labels: Array, test: Array, _: int) -> Array:
    from sklearn.linear_model import LogisticRegression

    return _scaled_probabilities(LogisticRegression(max_iter=1000), train, labels, test)


def _random_forest(train: Array, labels: Array, test: Array, seed: int) -> Array:
    """Grow the forest in parts, from one random stream, so that its trees are the same."""
    from sklearn.ensemble import RandomForestClassifier

    stream = np.random.RandomState(seed % 2**32)
    parts = np.array_split(range(_TREES), math.ceil(_TREES * len(train) / _MOST_LEAVES))
    forests = (
        RandomForestClassifier(len(part), random_state=stream) for part in parts if len(part)
    )
    votes = sum(f.n_estimators * _scaled_probabilities(f, train, labels, test) for f in forests)
    # Rounded, so that equal votes tie in whatever order they were summed.
    return np.asarray(np.round(votes / _TREES, 12))


def _extra_trees(train: Array, labels: Array, test: Array, seed: int) -> Array:
    """Extra Trees draw thresholds within each feature's range, so they need no scaler."""
    return extra_trees(train, labels, test, _TREES, seed)


def _scaled_probabilities(model: Any, train: Array, labels: Array, test: Array) -> Array:
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(train)
    model.fit(scaler.transform(train), labels)
    return np.asarray(model.predict_proba(scaler.transform(test)))


# From (train, labels, test, seed) to the test rows' probability of each label.
CLASSIFIERS: dict[str, Callable[[Array, Array, Array, int], Array]] = {
    "logistic": _logistic,
    "random_forest": _random_forest,
    "extra_trees": _extra_trees,
}


@contextmanager
def classifiers_on_threads() -> Iterator[None]:
    """Let threads use classifiers side by side, each on one core.

    scikit-learn's forest empties and refills the process's warning filters for every tree. Another
    thread can catch them empty, warn of a misuse that never was, and leave them so for the caller.
    """
    false_alarm = "`sklearn.utils.parallel.delayed` should be used with"
    # Two attacks that both caught the process's warnings would restore each other's filters.
    with lock_for(warnings), threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", false_alarm)
        yield
    for each in caught:
        if not str(each.message).startswith(false_alarm):
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
