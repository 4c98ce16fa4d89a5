"""Folds for a cross-validation within the target's own records."""

import numpy as np

from pscmia._arrays import Array
from pscmia._seeds import generator

FOLDS = 5


def folds(groups: Array, labels: Array, member: Array, *, seed: int) -> Array:
    """Return each row's fold. Classes and memberships are spread evenly.

    All rows of a group share a fold, or a classifier would recognise the record or the person.
    """
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((generator(seed, "folds").random(len(first)), member[first], labels[first]))
    fold = np.empty(len(first), np.int64)
    fold[order] = np.arange(len(first)) % FOLDS
    return fold[group_of]
