"""Ridge regressions from traces to known values."""

from collections.abc import Iterator
from typing import final

import numpy as np
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia.traces import Traces

_FOLDS = 3
_POINTS = 12
# In units of the mean eigenvalue of X'X.
_PENALTIES = np.geomspace(0.003, 100, 10)
_RIDGE_ROWS = 4096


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


@final
class Ridge:
    """A ridge regression from `values` (n, k) to `targets` (n, m).

    `held_out` are the leave-one-out predictions, and the penalty is the one that makes them best.
    """

    def __init__(self, values: Array, targets: Array) -> None:
        self._mean = values.mean(axis=0, dtype=np.float64).astype(np.float32)
        self._level = targets.mean(axis=0)
        targets, gram, cross = targets - self._level, np.zeros((values.shape[1],) * 2), 0
        for rows, block in self._centred(values):
            gram += block.T @ block
            cross += block.T @ targets[rows]
        sizes, basis = np.linalg.eigh(gram)
        shares = (1 / (sizes.clip(0) + _PENALTIES[:, None] * (sizes.mean() or 1))).astype("f4")
        basis = basis.astype(np.float32)
        lines = (basis.T @ cross) * shares[..., None]
        freedom, losses = np.empty((len(shares), len(values), 1), np.float32), 0
        for rows, block in self._centred(values):
            rotated = block @ basis
            leverage = shares @ (rotated * rotated).T + 1 / len(values)
            freedom[:, rows, 0] = np.maximum(1 - leverage, 1e-4)
            losses += (((targets[rows] - rotated @ lines) / freedom[:, rows]) ** 2).sum(axis=(1, 2))
        best = np.argmin(losses)
        self._weights = (basis @ lines[best]).astype(np.float32)
        errors = (targets + self._level - self.predict(values)) / freedom[best]
        self.held_out = (targets - errors + self._level).astype(np.float32)

    def predict(self, values: Array) -> Array:
        """Return the predictions (n, m) for other rows."""
        predicted = np.empty((len(values), self._weights.shape[1]), np.float32)
        for rows, block in self._centred(values):
            predicted[rows] = block @ self._weights + self._level
        return predicted

    def _centred(self, values: Array) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of rows, since `values` may be too large to copy, and in half precision."""
        for start in range(0, len(values), _RIDGE_ROWS):
            yield (rows := slice(start, start + _RIDGE_ROWS)), values[rows] - self._mean
