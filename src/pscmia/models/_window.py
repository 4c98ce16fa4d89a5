"""The window of a convolution or a pool, and the sums under it."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from pscmia._arrays import Array, aligned_empty
from pscmia.models._patches import Patches, convolve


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

    def covers(self, plane: tuple[int, ...], result: tuple[int, ...]) -> bool:
        """Return whether the window is the whole plane, as a global pool's is."""
        return self.size == plane[:2] and result[:2] == (1, 1) and not any(self.padding)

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
        if groups == 1 or (depth == 1 and groups == outputs):
            sums, kind = aligned_empty(shape, filters.dtype), filters.dtype
            operands = filters.reshape(outputs, -1).T, planes.reshape(len(planes), -1)
            columns, flat = (np.require(each, kind, ["C", "W"]) for each in operands)
            bounds, bias = np.array([-np.inf, np.inf], kind), np.zeros(math.prod(result), kind)
            places = patches_of(self, planes.shape[1:], result, groups > 1)
            convolve(places, bounds, bias, columns, flat, sums.reshape(len(planes), -1))
            return sums
        patches = np.empty((groups, *shape[:3], math.prod(size), depth), filters.dtype)
        for place, tap in enumerate(self.taps(planes, result, 0)):
            patches[..., place, :] = np.moveaxis(tap.reshape(*tap.shape[:3], groups, depth), 3, 0)
        columns = filters.reshape(groups, outputs // groups, -1).swapaxes(1, 2)
        sums = patches.reshape(groups, -1, columns.shape[1]) @ columns
        return sums.swapaxes(0, 1).reshape(shape)


@lru_cache(maxsize=64)
def patches_of(
    window: Window, plane: tuple[int, ...], result: tuple[int, ...], by_channel: bool
) -> Patches:
    """Return where the `window` reads a `plane` (height, width, channels) for its `result`."""
    (top, bottom), (left, right) = window.margins(plane, result)
    height, pixel = plane[0], plane[2]
    line = (left + plane[1] + right) * pixel

    def grid(counts: tuple[int, ...], steps: tuple[int, int]) -> Array:
        down, across = np.indices(counts, np.int64)
        return np.ravel(down * steps[0] * line + across * steps[1] * pixel)

    channels = np.arange(1 if by_channel else pixel)
    return Patches(
        size=(top + height + bottom) * line,
        rows=np.arange(top, top + height) * line + left * pixel,
        origins=grid(result[:2], window.stride),
        offsets=np.add.outer(grid(window.size, window.dilation), channels).ravel(),
        by_channel=by_channel,
    )
