"""A convolution in floats, by im2col on one record at a time, whose patches stay in the cache.

`planes` has a flat record a row, `filters` is (patch, outputs), and a result is (n, places,
outputs).
"""

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel


@kernel
def convolve_runs(runs: Array, filters: Array, planes: Array, result: Array) -> None:
    """Fill `result` with the filtered planes."""
    room = np.zeros((result.shape[1], len(filters)), filters.dtype)
    for record in range(len(planes)):
        multiply(patches_of(runs, planes[record], room), filters, result[record])


@kernel
def rows_at_once(filters: Array) -> int:
    """Return the rows a product. Up to a million multiplications, OpenBLAS copies nothing."""
    return max(1_000_000 // filters.size // 16 * 16, 16)


@kernel
def multiply(rows: Array, filters: Array, result: Array) -> None:
    """Fill `result` with `rows @ filters`."""
    step = rows_at_once(filters)
    for at in range(0, len(rows), step):
        np.dot(rows[at : at + step], filters, result[at : at + step])


@kernel
def patches_of(runs: Array, plane: Array, room: Array) -> Array:
    """Return `room` (places, patch), with each run of `plane` copied to its place in it."""
    patches = room.ravel()
    for run in range(len(runs)):
        patch, place = np.uint64(runs[run, 0]), np.uint64(runs[run, 1])
        for at in range(np.uint64(runs[run, 2])):
            patches[patch + at] = plane[place + at]
    return room
