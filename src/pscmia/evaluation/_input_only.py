"""The control that sees no trace: do members and non-members differ in themselves?"""

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from pscmia._arrays import Array
from pscmia.evaluation._folds import folds

_COMPONENTS = 32
# How far one standard deviation of a feature is expected to move the log-odds. The few features of
# difficulty must not drown in the inputs' many, and more records overrule both.
_PRIOR_OF_DIFFICULTY, _PRIOR_OF_INPUT = 0.5, 0.08


def input_only_scores(
    inputs: Array, labels: Array, difficulty: Array, member: Array, *, seed: int
) -> Array:
    """Return each record's log-odds of membership, cross-validated on these very records.

    `difficulty` (n,) is the references' margin of the true class. A classifier that was fitted on
    the shadows would miss a flaw that only the target's list has.
    """
    flat = inputs.reshape(len(inputs), -1).astype(np.float32)
    centred = flat - flat.mean(axis=0)
    for label in np.unique(labels):
        centred[labels == label] -= centred[labels == label].mean(axis=0)
    components = randomized_svd(centred, _COMPONENTS, random_state=seed % 2**32)[0]
    overall = flat.mean(axis=1), flat.std(axis=1), centred.std(axis=1)
    rank = rankdata(difficulty) / len(difficulty)
    bends = rank, np.minimum(rank, 0.1), np.minimum(rank, 0.3), np.maximum(rank, 0.8)
    features = np.hstack(
        [
            _PRIOR_OF_DIFFICULTY * _standard(np.column_stack(bends)),
            _PRIOR_OF_INPUT * _standard(np.column_stack([components, *overall])),
        ]
    )
    fold, scores = folds(np.arange(len(member)), labels, member, seed=seed), np.zeros(len(member))
    for held in (fold == number for number in np.unique(fold)):
        if len(set(member[~held])) == 2:
            model = LogisticRegression(fit_intercept=False, max_iter=1000)
            scores[held] = model.fit(features[~held], member[~held]).decision_function(
                features[held]
            )
    return scores


def _standard(values: Array) -> Array:
    return np.asarray((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12), np.float64)
