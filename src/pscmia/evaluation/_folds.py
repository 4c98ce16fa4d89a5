"""Folds for a cross-validation within the target's own records."""

import numpy as np

from pscmia._arrays import Array
from pscmia._seeds import generator

FOLDS = 5


def folds(records: Array, labels: Array, member: Array, *, seed: int) -> Array:
    """Return each row's fold. Classes and memberships are spread evenly.

    All rows of a record share a fold, or a classifier would recognise the record itself.
    """
    _, first, record_of = np.unique(records, return_index=True, return_inverse=True)
    order = np.lexsort((generator(seed, "folds").random(len(first)), member[first], labels[first]))
    fold = np.empty(len(first), np.int64)
    fold[order] = np.arange(len(first)) % FOLDS
    return fold[record_of]
