"""Convolutions and pools in floats, forwards and backwards, for training.

XLA's CPU code for these gradients is many times slower than these loops. They run one channel at a
time, as the chip does, on a few records that fit the cache. Records are the innermost axis: a plane
has the shape (height, width x records), and every loop is a long run over a row of it.

A chain is given as `is_pool` (layers,), and `filters` (layers, channels, 9) with zeros for a pool.
"""

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel

_GROUP = 32


def chain_forward(is_pool: Array, filters: Array, images: Array) -> Array:
    """Return the features (n, channels, height, width) of `images` (n, height, width)."""
    sizes = _sizes(is_pool, images)
    features = np.empty((-(-len(images) // _GROUP), filters.shape[1], *sizes[-1], _GROUP), "f4")
    _forward(is_pool, np.array(filters), _grouped(images), sizes, features)
    return np.moveaxis(features, -1, 1).reshape(-1, *features.shape[1:-1])[: len(images)]


def chain_backward(is_pool: Array, filters: Array, images: Array, gradient: Array) -> Array:
    """Return the gradient for `filters`, given that for the features."""
    result = np.zeros(filters.shape, np.float32)
    sizes = _sizes(is_pool, images)
    _backward(is_pool, np.array(filters), _grouped(images), sizes, _grouped(gradient), result)
    return result


def _sizes(is_pool: Array, images: Array) -> Array:
    sizes = [np.array(images.shape[1:])]
    for pool in is_pool:
        sizes.append(sizes[-1] // 2 if pool else sizes[-1] - 2)
    return np.array(sizes)


def _grouped(records: Array) -> Array:
    """Return `records` as (groups, ..., `_GROUP`), with the last group padded with zeros."""
    padded = np.zeros((-(-len(records) // _GROUP) * _GROUP, *records.shape[1:]), np.float32)
    padded[: len(records)] = records
    return np.moveaxis(padded.reshape(-1, _GROUP, *records.shape[1:]), 1, -1).copy()


@kernel
def _planes(sizes: Array, margin: int) -> list[Array]:
    return [np.zeros((h + 2 * margin, (w + 2 * margin) * _GROUP), np.float32) for h, w in sizes]


@kernel
def _forward(is_pool: Array, filters: Array, images: Array, sizes: Array, features: Array) -> None:
    planes = _planes(sizes, 0)
    for group in range(len(images)):
        planes[0] = images[group].reshape(planes[0].shape)
        for channel in range(filters.shape[1]):
            planes[-1] = features[group, channel].reshape(planes[-1].shape)
            _run_channel(is_pool, filters, channel, planes)


@kernel
def _backward(
    is_pool: Array, filters: Array, images: Array, sizes: Array, gradient: Array, result: Array
) -> None:
    # The gradients have a margin of zeros, so that going back is a convolution like any other.
    planes, d_planes = _planes(sizes, 0), _planes(sizes, 2)
    for group in range(len(images)):
        planes[0] = images[group].reshape(planes[0].shape)
        for channel in range(filters.shape[1]):
            _run_channel(is_pool, filters, channel, planes)
            d_features = gradient[group, channel].reshape(planes[-1].shape)
            d_planes[-1][2:-2, 2 * _GROUP : -2 * _GROUP] = d_features * (planes[-1] > 0)
            for layer in range(len(is_pool) - 1, -1, -1):
                source, d_output = planes[layer], d_planes[layer + 1]
                if is_pool[layer]:
                    _unpool(source, planes[layer + 1], d_output, d_planes[layer])
                    continue
                _add_filter_gradient(source, d_output, result[layer, channel])
                if layer:
                    _convolve_back(d_output, filters[layer, channel], source, d_planes[layer])


@kernel
def _run_channel(is_pool: Array, filters: Array, channel: int, planes: list[Array]) -> None:
    for layer in range(len(is_pool)):
        if is_pool[layer]:
            _pool(planes[layer], planes[layer + 1])
        else:
            _convolve(planes[layer], filters[layer, channel], planes[layer + 1])


@kernel
def _taps(plane: Array, row: int, at: int) -> tuple[np.float32, ...]:
    a, b, c = at, at + _GROUP, at + 2 * _GROUP
    return (
        *(plane[row, a], plane[row, b], plane[row, c]),
        *(plane[row + 1, a], plane[row + 1, b], plane[row + 1, c]),
        *(plane[row + 2, a], plane[row + 2, b], plane[row + 2, c]),
    )


@kernel
def _dot(t: tuple[np.float32, ...], w: tuple[np.float32, ...]) -> np.float32:
    upper = t[0] * w[0] + t[1] * w[1] + t[2] * w[2] + t[3] * w[3]
    return upper + (t[4] * w[4] + t[5] * w[5] + t[6] * w[6] + t[7] * w[7] + t[8] * w[8])


@kernel
def _convolve(source: Array, w: Array, result: Array) -> None:
    weights = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8]
    for row in range(result.shape[0]):
        for at in range(result.shape[1]):
            total = _dot(_taps(source, row, at), weights)
            result[row, at] = total if total > 0 else np.float32(0)


@kernel
def _convolve_back(d_output: Array, w: Array, source: Array, result: Array) -> None:
    """Fill `result` with the gradient of `source`, through the ReLU that produced `source`."""
    weights = w[8], w[7], w[6], w[5], w[4], w[3], w[2], w[1], w[0]
    for row in range(source.shape[0]):
        for at in range(source.shape[1]):
            total = _dot(_taps(d_output, row, at), weights)
            result[row + 2, at + 2 * _GROUP] = total * np.float32(source[row, at] > 0)


@kernel
def _add_filter_gradient(source: Array, d_output: Array, result: Array) -> None:
    a = b = c = d = e = f = g = h = i = np.float32(0)
    for row in range(source.shape[0] - 2):
        for at in range(source.shape[1] - 2 * _GROUP):
            t, s = _taps(source, row, at), d_output[row + 2, at + 2 * _GROUP]
            a, b, c = a + t[0] * s, b + t[1] * s, c + t[2] * s
            d, e, f = d + t[3] * s, e + t[4] * s, f + t[5] * s
            g, h, i = g + t[6] * s, h + t[7] * s, i + t[8] * s
    for index, total in enumerate((a, b, c, d, e, f, g, h, i)):
        result[index] += total


@kernel
def _pool(source: Array, result: Array) -> None:
    for row in range(result.shape[0]):
        for column in range(result.shape[1] // _GROUP):
            for record in range(_GROUP):
                left = 2 * column * _GROUP + record
                a, b = source[2 * row, left], source[2 * row, left + _GROUP]
                c, d = source[2 * row + 1, left], source[2 * row + 1, left + _GROUP]
                a, c = (a if a > b else b), (c if c > d else d)
                result[row, column * _GROUP + record] = a if a > c else c


@kernel
def _unpool(source: Array, pooled: Array, d_output: Array, result: Array) -> None:
    """Send each gradient to the first of the largest values. Flat backgrounds make many ties."""
    unassigned = np.empty(pooled.shape[1], np.float32)
    for row in range(pooled.shape[0]):
        for at in range(len(unassigned)):
            unassigned[at] = d_output[row + 2, at + 2 * _GROUP]
        for corner in range(4):
            values = source[2 * row + corner // 2, corner % 2 * _GROUP :]
            target = result[2 * row + corner // 2 + 2, (corner % 2 + 2) * _GROUP :]
            for column in range(len(unassigned) // _GROUP):
                for record in range(_GROUP):
                    # Unsigned indices spare the test for negative ones, so that this vectorises.
                    pool = np.uint64(column * _GROUP + record)
                    pixel = np.uint64(2 * column * _GROUP + record)
                    taken = unassigned[pool] * np.float32(values[pixel] == pooled[row, pool])
                    target[pixel] = taken
                    unassigned[pool] -= taken
