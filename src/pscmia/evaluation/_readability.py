"""How well a trace shows a known fact of its own record. It cannot, if it is another record's."""

import numpy as np
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia.traces import Traces

_FOLDS = 3
_POINTS = 12


def standardised(values: Array, strata: Array) -> Array:
    """Return `values` (n, k) less each stratum's mean, with a variance of 1 if they have any."""
    stratum = np.unique(strata, return_inverse=True)[1]
    sums = np.zeros((stratum.max() + 1, values.shape[1]))
    np.add.at(sums, stratum, values)
    centred = values - (sums / np.bincount(stratum)[:, None])[stratum]
    return np.asarray(centred / (centred.std(axis=0) + 1e-9), np.float32)


def read_back(traces: Traces, facts: Array, units: Array) -> Array:
    """Return what each trace says of the standardised `facts` (n, k), standardised too.

    Each fact is regressed on the few samples that follow it best. Both the samples and their
    weights come from the traces of other `units`, so chance gives no correlation with the truth.
    """
    fold = np.unique(units, return_inverse=True)[1] % _FOLDS
    weights = np.column_stack([facts, np.ones(len(facts), np.float32)])
    centre = traces.blocks[0].read().mean(axis=0)

    def block_sums(block: Array, rows: slice) -> Array:
        sums = np.empty((_FOLDS, weights.shape[1] + 1, traces.samples), np.float32)
        for number, own in enumerate(sums):
            values = block[fold[rows] == number] - centre
            own[:-1] = weights[rows][fold[rows] == number].T @ values
            own[-1] = np.einsum("ij,ij->j", values, values)
        return sums

    by_fold = np.zeros((_FOLDS, weights.shape[1] + 1, traces.samples), np.float32)
    with threadpool_limits(1):
        for sums in traces.map(block_sums, "Checking the rows"):
            by_fold += sums
    total = by_fold.sum(axis=0)
    chosen = [_best_samples(total - own, facts[fold != n]) for n, own in enumerate(by_fold)]
    samples, column = np.unique(chosen, return_inverse=True)
    values = traces.gather(lambda block, _: block[:, samples], "Checking the rows")
    said = np.zeros_like(facts)
    for number, columns in enumerate(column.reshape(np.shape(chosen))):
        held = fold == number
        for fact, own in enumerate(columns if 0 < held.sum() < len(held) else ()):
            x = values[:, own].astype(np.float64)
            x = (x - x[~held].mean(axis=0)) / (x[~held].std(axis=0) + 1e-30)
            gram = x[~held].T @ x[~held] + np.eye(len(own))
            said[held, fact] = x[held] @ np.linalg.solve(gram, x[~held].T @ facts[~held, fact])
    return standardised(said, fold)


def _best_samples(sums: Array, facts: Array) -> Array:
    """Return (k, points), from each sample's products with the facts, its sum and its squares."""
    count = max(len(facts), 1)
    covariance = sums[:-2] - np.outer(facts.sum(axis=0) / count, sums[-2])
    spread = np.sqrt(np.maximum(sums[-1] - sums[-2] ** 2 / count, 0))
    strength = np.abs(covariance) / (spread + 1e-3 * spread.mean() + 1e-30)
    points = min(_POINTS, sums.shape[1])
    return np.argpartition(strength, -points, axis=1)[:, -points:]
