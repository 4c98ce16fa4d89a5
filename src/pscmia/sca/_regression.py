"""Ridge regressions from traces to known values."""

import numpy as np
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia.traces import Traces

_FOLDS, _DENSE_FOLDS = 3, 5
_POINTS = 12


def ridge_weights(gram: Array, cross: Array, penalty: Array | float) -> Array:
    """Return (X'X + diag(penalty))^-1 X'Y, given `gram` = X'X and `cross` = X'Y."""
    return np.linalg.solve(gram + np.diag(np.broadcast_to(penalty, len(gram))), cross)


def standardised(values: Array, strata: Array) -> Array:
    """Return `values` (n, k) less each stratum's mean, with a variance of 1 if they have any."""
    stratum = np.unique(strata, return_inverse=True)[1]
    sums = np.zeros((stratum.max() + 1, values.shape[1]))
    np.add.at(sums, stratum, values)
    centred = values - (sums / np.bincount(stratum)[:, None])[stratum]
    return np.asarray(centred / (centred.std(axis=0) + 1e-9), np.float32)


def predict_from_best_samples(traces: Traces, targets: Array, units: Array) -> Array:
    """Return held-out predictions of the standardised `targets` (n, k), standardised too.

    Each target is regressed on the few samples that follow it best. Both the samples and their
    weights come from the traces of other `units`, so chance gives no correlation with the truth.
    """
    fold = np.unique(units, return_inverse=True)[1] % _FOLDS
    weights = np.column_stack([targets, np.ones(len(targets), np.float32)])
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
    chosen = [_best_samples(total - own, targets[fold != n]) for n, own in enumerate(by_fold)]
    samples, column = np.unique(chosen, return_inverse=True)
    values = traces.gather(lambda block, _: block[:, samples], "Checking the rows")
    predicted = np.zeros_like(targets)
    for number, columns in enumerate(column.reshape(np.shape(chosen))):
        held = fold == number
        for target, own in enumerate(columns if 0 < held.sum() < len(held) else ()):
            x = values[:, own].astype(np.float64)
            x = (x - x[~held].mean(axis=0)) / (x[~held].std(axis=0) + 1e-30)
            gram, cross = x[~held].T @ x[~held], x[~held].T @ targets[~held, target]
            predicted[held, target] = x[held] @ ridge_weights(gram, cross, 1.0)
    return standardised(predicted, fold)


def _best_samples(sums: Array, targets: Array) -> Array:
    """Return the samples (k, points) that correlate best with each of the k `targets`."""
    count = max(len(targets), 1)
    covariance = sums[:-2] - np.outer(targets.sum(axis=0) / count, sums[-2])
    spread = np.sqrt(np.maximum(sums[-1] - sums[-2] ** 2 / count, 0))
    strength = np.abs(covariance) / (spread + 1e-3 * spread.mean() + 1e-30)
    points = min(_POINTS, sums.shape[1])
    return np.argpartition(strength, -points, axis=1)[:, -points:]


def fit_ridge(known: Traces, truth: Array) -> tuple[Array, Array]:
    """Regress `truth` on all samples. Return the weights, and each row's held-out prediction."""
    truth, width = truth - truth.mean(axis=0), known.samples

    def folds(rows: slice) -> list[slice]:
        return [
            slice((fold - rows.start) % _DENSE_FOLDS, None, _DENSE_FOLDS)
            for fold in range(_DENSE_FOLDS)
        ]

    def block_sums(block: Array, rows: slice) -> list[Array]:
        both = np.hstack([block, truth[rows], np.ones((len(block), 1), np.float32)])
        return [block[held].T @ both[held] for held in folds(rows)]

    sums = np.zeros((_DENSE_FOLDS, width, width + truth.shape[1] + 1))
    for parts in known.map(block_sums, "Regressing"):
        for own, part in zip(sums, parts, strict=True):
            own += part
    total = sums.sum(axis=0)
    variance = total.diagonal() / len(known) - (total[:, -1] / len(known)) ** 2
    penalty = width * np.where(variance > 0, variance, 1)
    *lines, overall = (
        ridge_weights(each[:, :width], each[:, width:-1], penalty).astype(np.float32)
        for each in (*(total - sums), total)
    )

    def held_out(block: Array, rows: slice) -> Array:
        answers = np.empty((len(block), truth.shape[1]), np.float32)
        for held, line in zip(folds(rows), lines, strict=True):
            answers[held] = block[held] @ line
        return answers

    return overall, known.gather(held_out, "Regressing")
