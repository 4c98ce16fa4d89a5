"""Convolutions and max pools for training on a CPU, forwards and backwards.

Each kernel finishes one record while it is in the processor's cache, with the bias and the
activation. XLA would pass over the whole batch for each of those steps.

All arrays of records have a flat record a row. `bias` is repeated to the length of a result, and
`bounds` are the activation's limits. A name that begins with `d_` is a gradient.
"""

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.models._depthwise import filter_channels
from pscmia.models._im2col import multiply, patches_of, rows_at_once

type Bounds = tuple[np.float32, np.float32]


@kernel
def convolve(
    runs: Array, bounds: Bounds, filters: Array, bias: Array, planes: Array, result: Array
) -> None:
    """Fill `result` by im2col, with `filters` (patch, outputs) and the `runs` of `patch_runs`."""
    size, outputs = filters.shape
    room = np.zeros((result.shape[1] // outputs, size), np.float32)
    for record in range(len(planes)):
        sums = result[record]
        multiply(patches_of(runs, planes[record], room), filters, sums.reshape(-1, outputs))
        _activate(bounds, bias, sums)


@kernel
def convolve_back(
    runs: Array,
    bounds: Bounds,
    filters: Array,
    planes: Array,
    result: Array,
    d_result: Array,
    d_filters: Array,
    d_bias: Array,
    d_planes: Array,
) -> None:
    """Fill the last three arrays. `d_planes` has no columns if nothing before the layer learns."""
    size, outputs = filters.shape
    room = np.zeros((result.shape[1] // outputs, size), np.float32)
    d_patches = np.empty_like(room)
    d_sums, part = np.empty((len(room), outputs), np.float32), np.empty_like(d_filters)
    transposed, step = np.ascontiguousarray(filters.T), rows_at_once(filters)
    d_filters[:], d_bias[:] = 0, 0
    for record in range(len(planes)):
        if _passes_nothing(d_result[record], d_planes[record]):
            continue
        _activate_back(bounds, result[record], d_result[record], d_sums.ravel(), d_bias)
        patches = patches_of(runs, planes[record], room)
        for at in range(0, len(patches), step):
            np.dot(patches[at : at + step].T, d_sums[at : at + step], part)
            _add(part.ravel(), d_filters.ravel())
        if d_planes.shape[1]:
            multiply(d_sums, transposed, d_patches)
            _scatter(runs, d_patches.ravel(), d_planes[record])


@kernel
def depthwise(
    runs: Array, bounds: Bounds, taps: Array, bias: Array, planes: Array, result: Array
) -> None:
    """Fill `result`, with the `runs` of `tap_runs` and the `taps` of `repeated_taps`."""
    for record in range(len(planes)):
        filter_channels(runs, taps, planes[record], result[record])
        _activate(bounds, bias, result[record])


@kernel
def depthwise_back(
    runs: Array,
    bounds: Bounds,
    taps: Array,
    planes: Array,
    result: Array,
    d_result: Array,
    d_taps: Array,
    d_bias: Array,
    d_planes: Array,
) -> None:
    """Fill the last three arrays, as `convolve_back` does."""
    d_sums, d_taps[:], d_bias[:] = np.empty(result.shape[1], np.float32), 0, 0
    for record in range(len(planes)):
        if _passes_nothing(d_result[record], d_planes[record]):
            continue
        _activate_back(bounds, result[record], d_result[record], d_sums, d_bias)
        plane, d_plane = planes[record], d_planes[record]
        d_plane[:] = 0
        for run in range(len(runs)):
            tap, read, written, length = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            for at in range(length):
                d_taps[tap, at] += d_sums[written + at] * plane[read + at]
            if len(d_plane):
                for at in range(length):
                    d_plane[read + at] += d_sums[written + at] * taps[tap, at]


@kernel
def max_pool(runs: Array, planes: Array, result: Array) -> None:
    """Fill `result` with the largest values under the `runs` of `tap_runs`."""
    for record in range(len(planes)):
        plane, largest = planes[record], result[record]
        largest[:] = -np.inf
        for run in range(len(runs)):
            read, written = runs[run, 1], runs[run, 2]
            for at in range(runs[run, 3]):
                value, best = plane[read + at], largest[written + at]
                largest[written + at] = value if value > best else best


@kernel
def max_pool_back(
    runs: Array, planes: Array, result: Array, d_result: Array, d_planes: Array
) -> None:
    """Send each gradient to one of the largest values. Flat backgrounds make many ties."""
    for record in range(len(planes)):
        if _passes_nothing(d_result[record], d_planes[record]):
            continue
        plane, largest, d_plane = planes[record], result[record], d_planes[record]
        unassigned, d_plane[:] = d_result[record].copy(), 0
        for run in range(len(runs)):
            read, written = runs[run, 1], runs[run, 2]
            for at in range(runs[run, 3]):
                is_largest = np.float32(plane[read + at] == largest[written + at])
                taken = unassigned[written + at] * is_largest
                d_plane[read + at] += taken
                unassigned[written + at] -= taken


@kernel
def _passes_nothing(d_result: Array, d_plane: Array) -> bool:
    """Return whether a record has no gradient. In that case, clear `d_plane`."""
    nonzero = 0
    for at in range(len(d_result)):
        nonzero += d_result[at] != 0
    if not nonzero:
        d_plane[:] = 0
    return not nonzero


@kernel
def _activate(bounds: Bounds, bias: Array, sums: Array) -> None:
    low, high = bounds
    for at in range(len(sums)):
        value = sums[at] + bias[at]
        value = value if value > low else low
        sums[at] = value if value < high else high


@kernel
def _activate_back(
    bounds: Bounds, result: Array, d_result: Array, d_sums: Array, d_bias: Array
) -> None:
    low, high = bounds
    for at in range(len(result)):
        slope = d_result[at] * np.float32((result[at] > low) & (result[at] < high))
        d_sums[at] = slope
        d_bias[at] += slope


@kernel
def _add(part: Array, total: Array) -> None:
    for at in range(len(part)):
        total[at] += part[at]


@kernel
def _scatter(runs: Array, d_patches: Array, d_plane: Array) -> None:
    d_plane[:] = 0
    for run in range(len(runs)):
        patch, place = np.uint64(runs[run, 0]), np.uint64(runs[run, 1])
        for at in range(np.uint64(runs[run, 2])):
            d_plane[place + at] += d_patches[patch + at]
