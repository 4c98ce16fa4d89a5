"""The window of a convolution or a pool, and the sums under it."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from pscmia._arrays import Array
from pscmia.models._depthwise import depthwise, repeated_taps
from pscmia.models._im2col import convolve_runs


class Window(NamedTuple):
    """The window of a convolution or a pool. Each pair is (height, width)."""

    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int]

    @classmethod
    def over(
        cls,
        plane: tuple[int, ...],
        size: tuple[int, int],
        stride: tuple[int, int],
        dilation: tuple[int, int],
        padded: bool,
    ) -> tuple[Self, tuple[int, ...]]:
        """Return the window over an image of the size `plane`, and the size of the output."""
        lengths, padding = [], []
        for length, kernel, step, rate in zip(plane, size, stride, dilation, strict=True):
            span = (kernel - 1) * rate + 1
            lengths.append(-(-(length if padded else length - span + 1) // step))
            padding.append(max((lengths[-1] - 1) * step + span - length, 0) // 2)
        return cls(size, stride, dilation, (padding[0], padding[1])), tuple(lengths)

    def margins(self, plane: tuple[int, ...], result: tuple[int, ...]) -> list[tuple[int, int]]:
        """Return the padding before and after each axis of the plane."""
        return [
            (before, max((n_out - 1) * stride + (size - 1) * rate + 1 - before - n_in, 0))
            for size, stride, rate, before, n_in, n_out in zip(*self, plane, result, strict=False)
        ]

    def taps(
        self, planes: Any, result: tuple[int, ...], fill: float, pad: Callable[..., Any] = np.pad
    ) -> Iterator[Any]:
        """Yield for each position in the window its inputs from `planes` (n, height, width, c).

        `result` is the output's shape. Pass `jax.numpy.pad` as `pad` for JAX arrays.
        """
        margins = self.margins(planes.shape[1:3], result)
        if any(map(any, margins)):
            planes = pad(planes, [(0, 0), *margins, (0, 0)], constant_values=fill)
        rows, columns = (
            [slice(at * rate, at * rate + (length - 1) * stride + 1, stride) for at in range(size)]
            for size, stride, rate, _, length in zip(*self, result, strict=False)
        )
        return (planes[:, down, across] for down in rows for across in columns)

    def convolve(self, planes: Array, filters: Array, result: tuple[int, ...]) -> Array:
        """Return the sums (n, *result) of float `planes` (n, height, width, c) under `filters`.

        `filters` are (outputs, height, width, group channels), of the planes' type.
        """
        outputs, *size, depth = filters.shape
        groups, shape = planes.shape[3] // depth, (len(planes), *result)
        if (tuple(size), outputs) != (self.size, result[2]) or len(result) != 3:
            raise ValueError(f"filters of the shape {filters.shape} do not fit their layer")
        if depth == 1 and groups == outputs:
            sums, runs = np.empty(shape, filters.dtype), tap_runs(self, planes.shape[1:], result)
            taps = np.ascontiguousarray(repeated_taps(filters.reshape(outputs, -1).T, runs))
            flat = np.ascontiguousarray(planes).reshape(len(planes), -1)
            depthwise(runs, taps, flat, sums.reshape(len(planes), -1))
            return sums
        if groups == 1 and self.size == (1, 1):
            (tap,) = self.taps(planes, result, 0)
            return np.reshape(tap.reshape(-1, depth) @ filters.reshape(outputs, depth).T, shape)
        if groups == 1:
            sums = np.empty((len(planes), result[0] * result[1], outputs), filters.dtype)
            flat = np.require(planes, filters.dtype, ["C", "W"]).reshape(len(planes), -1)
            runs = patch_runs(self, planes.shape[1:], result)
            convolve_runs(runs, filters.reshape(outputs, -1).T.copy(), flat, sums)
            return sums.reshape(shape)
        patches = np.empty((groups, *shape[:3], math.prod(size), depth), filters.dtype)
        for place, tap in enumerate(self.taps(planes, result, 0)):
            patches[..., place, :] = np.moveaxis(tap.reshape(*tap.shape[:3], groups, depth), 3, 0)
        columns = filters.reshape(groups, outputs // groups, -1).swapaxes(1, 2)
        sums = patches.reshape(groups, -1, columns.shape[1]) @ columns
        return sums.swapaxes(0, 1).reshape(shape)


@lru_cache(maxsize=64)
def patch_runs(window: Window, plane: tuple[int, ...], result: tuple[int, ...]) -> Array:
    """Return the runs that im2col copies: (start in the patches, start in the plane, length)."""
    numbers = np.arange(1, np.prod(plane) + 1).reshape(1, *plane)
    indices = np.concatenate(list(window.taps(numbers, result, 0)), axis=3).ravel()
    starts = np.flatnonzero((np.diff(indices, prepend=-1) != 1) | (indices == 1))
    runs = np.stack([starts, indices[starts] - 1, np.diff(starts, append=len(indices))], axis=1)
    # Unsigned indices spare the test for negative ones, so that the loops vectorise.
    return runs[indices[starts] > 0].astype(np.uint32)


@lru_cache(maxsize=64)
def tap_runs(window: Window, plane: tuple[int, ...], result: tuple[int, ...]) -> Array:
    """Return the runs of values that each tap of the window takes from a plane to the result.

    A row is (tap, start in the plane, start in the result, length). It holds whole pixels, and
    stays within a row of the result.
    """
    numbers = np.arange(1, plane[0] * plane[1] + 1).reshape(1, *plane[:2], 1)
    runs = []
    for tap, pixels in enumerate(each.ravel() for each in window.taps(numbers, result, 0)):
        is_first = (np.diff(pixels, prepend=-1) != 1) | (pixels == 1)
        starts = np.flatnonzero(is_first | (np.arange(len(pixels)) % result[1] == 0))
        places = np.stack([pixels[starts] - 1, starts, np.diff(starts, append=len(pixels))], axis=1)
        runs.append(np.insert(places * plane[2], 0, tap, axis=1)[pixels[starts] > 0])
    # In the order of the result, so that few of its rows are in use at a time.
    found = np.concatenate(runs)
    return found[np.argsort(found[:, 2], kind="stable")].astype(np.uint64)
