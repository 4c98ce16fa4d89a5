"""What `adaptive` keeps of each inference: one window on the disk, and summaries of the layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.attacks._evidence import FullTrace
from pscmia.attacks._window_search import centred_by_model
from pscmia.readers import TraceFile
from pscmia.traces import Traces

_SUMMARISED_POINTS = 4096
_LAGS = (1, 2, 3, 4, 6, 8, 12, 16)


class WindowCache(NamedTuple):
    """Each trace's `window`, the same `centred` on its model's mean, and `summaries` (n, k)."""

    window: Traces
    centred: Traces
    summaries: Array


@contextmanager
def cache_windows(full: FullTrace, window: slice, models: Array) -> Iterator[WindowCache]:
    """Read every trace once into a temporary file, and normalise each model's windows."""
    tails = [slice(max(e.start, e.stop - _SUMMARISED_POINTS), e.stop) for e in full.layers]
    tails, length = [e for e in tails if e.stop > e.start], window.stop - window.start
    edges = np.cumsum([0, length, *(each.stop - each.start for each in tails)])
    traces = full.read([window, *tails], np.ones(len(models), bool))
    group = np.unique(models, return_inverse=True)[1]
    averaging = (np.eye(group.max() + 1) / np.bincount(group)).astype(np.float32)[group]

    def parts(block: Array, rows: slice) -> tuple[slice, Array, Array, Array]:
        block = np.ascontiguousarray(block, np.float32)
        own = block[:, :length].copy()
        return rows, own, averaging[rows].T @ own, _summaries(block, edges, np.array(_LAGS))

    summaries = np.empty((len(models), (len(edges) - 1) * (4 + len(_LAGS))), np.float32)
    typical = np.zeros((averaging.shape[1], length))
    with TemporaryFile() as file:
        for rows, own, sums, summary in traces.map(parts, "Reading the window"):
            file.write(own.data)
            summaries[rows] = summary
            typical += sums
        file.flush()
        mean, std = np.hsplit(averaging.T @ summaries[:, :2], 2)
        std[std == 0] = 1

        def read(origin: Array, start: int, stop: int) -> Array:
            # A map a block, since mapped pages count as the process's memory.
            block = np.memmap(file, np.float32, "r", 4 * length * start, (stop - start, length))
            return np.asarray((block - origin[group[start:stop]]) / std[group[start:stop]])

        levelled, centred = (
            Traces.from_file(TraceFile(len(models), length, partial(read, origin)))
            for origin in (mean, typical.astype(np.float32))
        )
        summaries = centred_by_model(summaries, models)
        summaries /= summaries.std(axis=0) + 1e-12
        yield WindowCache(levelled, centred, summaries)


@kernel
def _summaries(block: Array, edges: Array, lags: Array) -> Array:
    """Return each part's mean, spread, skew, kurtosis, and correlation with itself at `lags`."""
    result = np.zeros((len(block), len(edges) - 1, 4 + len(lags)), np.float32)
    for row, part in np.ndindex(result.shape[:2]):
        values, out = block[row, edges[part] : edges[part + 1]], result[row, part]
        out[0] = values.sum() / len(values)
        z = values - out[0]
        out[1] = np.sqrt(_mean_product(z, z))
        z /= out[1] + np.float32(1e-20)
        squares = z * z
        out[2], out[3] = _mean_product(squares, z), _mean_product(squares, squares)
        for at, lag in enumerate(lags):
            out[4 + at] = _mean_product(z[lag:], z)
    return result.reshape(len(block), -1)


@kernel
def _mean_product(a: Array, b: Array) -> np.float32:
    total = np.float32(0)
    for at in range(len(a)):
        total += a[at] * b[at]
    return total / np.float32(max(len(a), 1))
