"""Where a window's patches lie in a padded plane, and the convolution that reads them there.

`planes` and `result` have a flat record a row, with the channels innermost.
"""

from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.models._product import add_product, aligned_zeros


class Patches(NamedTuple):
    """Offsets into a plane of `size` values with its padding.

    The plane's own rows begin at `rows`. Each output pixel's patch begins at its entry of
    `origins`, and has its values at `offsets` from there. If the window works `by_channel`, as a
    depthwise convolution and a pool do, these are the offsets of the first channel alone.
    """

    size: int
    rows: Array
    origins: Array
    offsets: Array
    by_channel: bool


@kernel
def convolve(
    patches: Patches, bounds: Array, bias: Array, filters: Array, planes: Array, result: Array
) -> None:
    """Fill `result` with the `planes` under `filters` (patch, outputs), one record at a time.

    The sums start from `bias`, which is as long as a result, and are kept within the two `bounds`.
    """
    padded, (low, high) = aligned_zeros(patches.size, filters), bounds
    origins, offsets, by_channel = patches.origins, patches.offsets, patches.by_channel
    places = np.arange(0, result.shape[1], filters.shape[1])
    for record in range(len(planes)):
        sums = result[record]
        pad(patches, planes[record], padded)
        for at in range(len(sums)):
            sums[at] = bias[at]
        add_product(padded, origins, offsets, filters, sums, places, by_channel)
        for at in range(len(sums) if low > -np.inf or high < np.inf else 0):
            value = sums[at] if sums[at] > low else low
            sums[at] = value if value < high else high


@kernel
def pad(patches: Patches, plane: Array, padded: Array) -> None:
    """Copy a plane into `padded`, and leave the padding as it is."""
    # Unsigned indices spare the test for negative ones, so that the loops vectorise.
    length = np.uint64(len(plane) // len(patches.rows))
    for row in range(len(patches.rows)):
        start, first = np.uint64(patches.rows[row]), np.uint64(row) * length
        for at in range(length):
            padded[start + at] = plane[first + at]


@kernel
def unpad(patches: Patches, padded: Array, plane: Array) -> None:
    """Undo `pad`."""
    length = np.uint64(len(plane) // len(patches.rows))
    for row in range(len(patches.rows)):
        start, first = np.uint64(patches.rows[row]), np.uint64(row) * length
        for at in range(length):
            plane[first + at] = padded[start + at]
