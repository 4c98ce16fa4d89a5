"""A depthwise convolution in floats, forwards and backwards.

XLA's CPU code for it is several times slower. Images are (n, height, width, channels), `filters`
(height, width, channels), and `window` is an `int8.Window` as an array (4, 2).
"""

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel


@kernel
def depthwise(window: Array, filters: Array, images: Array, result: Array) -> None:
    """Fill `result` with the convolution of `images` and `filters`."""
    connections = _connections(window, images, result)
    taps = filters.reshape(-1, filters.shape[2])
    for record in range(len(images)):
        source, sums = _pixels(images[record]), _pixels(result[record])
        sums[:] = 0
        for tap, read, written in connections:
            for channel in range(taps.shape[1]):
                sums[written, channel] += source[read, channel] * taps[tap, channel]


@kernel
def depthwise_gradients(
    window: Array, filters: Array, images: Array, d_result: Array, d_filters: Array, d_images: Array
) -> None:
    """Fill `d_filters` and `d_images` with the gradients, given that of the result."""
    connections = _connections(window, images, d_result)
    taps, d_taps = filters.reshape(-1, filters.shape[2]), _pixels(d_filters)
    d_taps[:] = 0
    for record in range(len(images)):
        source, d_sums = _pixels(images[record]), _pixels(d_result[record])
        d_source = _pixels(d_images[record])
        d_source[:] = 0
        for tap, read, written in connections:
            for channel in range(taps.shape[1]):
                d_source[read, channel] += d_sums[written, channel] * taps[tap, channel]
            for channel in range(taps.shape[1]):
                d_taps[tap, channel] += d_sums[written, channel] * source[read, channel]


@kernel
def _pixels(image: Array) -> Array:
    return image.reshape(-1, image.shape[2])


@kernel
def _connections(
    window: Array, images: Array, result: Array
) -> list[tuple[np.uint64, np.uint64, np.uint64]]:
    """Return (filter tap, input pixel, output pixel) for each product outside the padding."""
    size, stride, dilation, padding = window
    height, width, connections = images.shape[1], images.shape[2], []
    for row, column, down, across in np.ndindex((*result.shape[1:3], size[0], size[1])):
        y = row * stride[0] + down * dilation[0] - padding[0]
        x = column * stride[1] + across * dilation[1] - padding[1]
        if 0 <= y < height and 0 <= x < width:
            tap, written = down * size[1] + across, row * result.shape[2] + column
            # Unsigned indices spare the test for negative ones, so that the loops vectorise.
            connections.append((np.uint64(tap), np.uint64(y * width + x), np.uint64(written)))
    return connections
