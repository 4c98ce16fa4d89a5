"""A depthwise convolution in floats, forwards and backwards.

XLA's CPU code for it is several times slower. Planes are (n, height, width, channels), `filters`
(height, width, channels), and `window` is an `int8.Window` as an array (4, 2).
"""

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel


@kernel
def depthwise(window: Array, filters: Array, planes: Array, result: Array) -> None:
    """Fill `result` with the filtered planes."""
    links = _links(window, planes, result)
    taps = filters.reshape(-1, filters.shape[2])
    for record in range(len(planes)):
        source, sums = _places(planes[record]), _places(result[record])
        sums[:] = 0
        for tap, read, written in links:
            for at in range(taps.shape[1]):
                sums[written, at] += source[read, at] * taps[tap, at]


@kernel
def depthwise_gradients(
    window: Array, filters: Array, planes: Array, slope: Array, of_filters: Array, of_planes: Array
) -> None:
    """Fill the last two with the gradients, given `slope`, that of the result."""
    links = _links(window, planes, slope)
    taps, of_taps = filters.reshape(-1, filters.shape[2]), _places(of_filters)
    of_taps[:] = 0
    for record in range(len(planes)):
        source, given = _places(planes[record]), _places(slope[record])
        of_source = _places(of_planes[record])
        of_source[:] = 0
        for tap, read, written in links:
            for at in range(taps.shape[1]):
                of_source[read, at] += given[written, at] * taps[tap, at]
            for at in range(taps.shape[1]):
                of_taps[tap, at] += given[written, at] * source[read, at]


@kernel
def _places(plane: Array) -> Array:
    return plane.reshape(-1, plane.shape[2])


@kernel
def _links(
    window: Array, planes: Array, result: Array
) -> list[tuple[np.uint64, np.uint64, np.uint64]]:
    """Return the tap, the place read and the place written, of every product but the padding's."""
    size, stride, gap, padding = window
    height, width, links = planes.shape[1], planes.shape[2], []
    for row, column, down, across in np.ndindex((*result.shape[1:3], size[0], size[1])):
        y = row * stride[0] + down * gap[0] - padding[0]
        x = column * stride[1] + across * gap[1] - padding[1]
        if 0 <= y < height and 0 <= x < width:
            tap, written = down * size[1] + across, row * result.shape[2] + column
            # Unsigned indices spare the test for negative ones, so that the loops vectorise.
            links.append((np.uint64(tap), np.uint64(y * width + x), np.uint64(written)))
    return links
