"""The gradient of a convolution, and a max pool with its gradient, for training on a CPU.

Each kernel finishes one record while it is in the processor's cache. XLA would pass over the whole
batch for each step.

All arrays of records have a flat record a row. A name that begins with `d_` is a gradient.
"""

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.models._patches import Patches, pad, unpad
from pscmia.models._product import add_product, aligned_zeros


@kernel
def convolve_back(
    patches: Patches,
    bounds: Array,
    reversed_filters: Array,
    planes: Array,
    result: Array,
    d_result: Array,
    d_filters: Array,
    d_bias: Array,
    d_planes: Array,
) -> None:
    """Fill the last three arrays. `d_planes` has no columns if nothing before the layer learns.

    A patch is made of runs of adjacent values. `reversed_filters` (runs, outputs, values) take an
    output pixel back to each run, and have one row a run if the layer is depthwise.
    """
    size, _, origins, offsets, by_channel = patches
    (patch, outputs), runs = d_filters.shape, len(reversed_filters)
    padded, d_padded = aligned_zeros(size, d_bias), aligned_zeros(size, d_bias)
    d_sums, channels = aligned_zeros(len(d_bias), d_bias), np.arange(reversed_filters.shape[1])
    places, rows = np.arange(0, len(d_bias), outputs), np.arange(0, d_filters.size, outputs)
    by_pixel, total = d_sums.reshape(-1, outputs), d_filters.ravel()
    total[:], d_bias[:] = 0, 0
    for record in range(len(planes)):
        if _passes_nothing(d_result[record], d_planes[record]):
            continue
        _activate_back(bounds, result[record], d_result[record], d_sums, d_bias)
        pad(patches, planes[record], padded)
        add_product(padded, offsets, origins, by_pixel, total, rows, by_channel)
        if d_planes.shape[1]:
            d_padded[:] = 0
            for run in range(runs):
                own, shifted = reversed_filters[run], d_padded[offsets[run * patch // runs] :]
                add_product(d_sums, places, channels, own, shifted, origins, by_channel)
            unpad(patches, d_padded, d_planes[record])


@kernel
def max_pool(patches: Patches, planes: Array, result: Array) -> None:
    """Fill `result` with the largest value of each channel in each patch."""
    padded = np.full(patches.size, -np.inf, np.float32)
    channels = np.uint64(result.shape[1] // len(patches.origins))
    for record in range(len(planes)):
        pad(patches, planes[record], padded)
        largest = result[record]
        largest[:] = -np.inf
        for offset in patches.offsets:
            for pixel, origin in enumerate(patches.origins):
                read, written = np.uint64(origin + offset), np.uint64(pixel) * channels
                for at in range(channels):
                    value, best = padded[read + at], largest[written + at]
                    largest[written + at] = value if value > best else best


@kernel
def max_pool_back(
    patches: Patches, planes: Array, result: Array, d_result: Array, d_planes: Array
) -> None:
    """Send each gradient to one of the largest values. Flat backgrounds make many ties."""
    padded = np.full(patches.size, -np.inf, np.float32)
    d_padded, channels = np.empty_like(padded), np.uint64(result.shape[1] // len(patches.origins))
    for record in range(len(planes)):
        if _passes_nothing(d_result[record], d_planes[record]):
            continue
        pad(patches, planes[record], padded)
        largest, unassigned, d_padded[:] = result[record], d_result[record].copy(), 0
        for offset in patches.offsets:
            for pixel, origin in enumerate(patches.origins):
                read, written = np.uint64(origin + offset), np.uint64(pixel) * channels
                for at in range(channels):
                    is_largest = np.float32(padded[read + at] == largest[written + at])
                    taken = unassigned[written + at] * is_largest
                    d_padded[read + at] += taken
                    unassigned[written + at] -= taken
        unpad(patches, d_padded, d_planes[record])


@kernel
def _passes_nothing(d_result: Array, d_plane: Array) -> bool:
    """Return whether a record has no gradient. In that case, clear `d_plane`."""
    for start in range(0, len(d_result), 256):
        nonzero, part = 0, d_result[start : start + 256]
        for at in range(len(part)):
            nonzero += part[at] != 0
        if nonzero:
            return False
    d_plane[:] = 0
    return True


@kernel
def _activate_back(
    bounds: Array, result: Array, d_result: Array, d_sums: Array, d_bias: Array
) -> None:
    low, high = bounds
    for at in range(len(result)):
        slope = d_result[at] * np.float32((result[at] > low) & (result[at] < high))
        d_sums[at] = slope
        d_bias[at] += slope
