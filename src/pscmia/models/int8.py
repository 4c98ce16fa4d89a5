"""Layers with int8 inputs and outputs, which compute what TFLite Micro does, bit for bit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia.models import _fixed_point as fixed

_CODES = np.arange(-128, 128)
# An addition gives its inputs so many further bits before it brings them to one scale.
ADD_BITS = 20


class Scale(NamedTuple):
    """The code q stands for `step` x (q - `zero_point`). `step` is a single-precision number."""

    step: float
    zero_point: int

    def codes(self, values: Array | float) -> Array:
        """Return the nearest codes, with halves away from zero."""
        steps = (np.asarray(values, np.float32) / np.float32(self.step)).astype(np.float64)
        nearest = np.trunc(steps + np.copysign(0.5, steps))
        return np.asarray(np.clip(nearest + self.zero_point, -128, 127), np.int8)


class Window(NamedTuple):
    """How a filter or a pool moves over a plane. Each pair is (down, across)."""

    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int]

    def taps(self, planes: Array, result: tuple[int, ...], fill: int) -> Iterator[Array]:
        """Yield for each place in the window what it meets in `planes` (n, height, width, c)."""
        margins, starts = [(0, 0)], []
        for size, stride, gap, before, length, have in zip(
            *self, result, planes.shape[1:], strict=False
        ):
            reach = (length - 1) * stride + 1
            margins.append((before, max(reach + (size - 1) * gap - before - have, 0)))
            starts.append([slice(at * gap, at * gap + reach, stride) for at in range(size)])
        padded = np.pad(planes, [*margins, (0, 0)], constant_values=fill)
        return (padded[:, down, across] for down in starts[0] for across in starts[1])


@dataclass(frozen=True, eq=False)
class Int8Layer(ABC):
    """It reads its `sources` in the shape `source_shape`, whatever shape they were made in.

    Shapes are one record's, with channels last. `given` has each source's scale, and `result` the
    output's. Outputs are clamped to `limits`, which is how a ReLU is fused.
    """

    name: str
    sources: tuple[str, ...]
    source_shape: tuple[int, ...]
    shape: tuple[int, ...]
    given: tuple[Scale, ...]
    result: Scale
    limits: tuple[int, int]

    def run(self, *sources: Array) -> Array:
        """Return the outputs (n, *shape) of int8 inputs (n, ...)."""
        values = (each.reshape(-1, *self.source_shape).astype(np.int64) for each in sources)
        codes = np.clip(self._codes(*values), *self.limits)
        return np.asarray(codes, np.int8).reshape(-1, *self.shape)

    @abstractmethod
    def _codes(self, values: Array, /, *more: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Weighted(Int8Layer):
    """int8 `weights`, an output first, stand for `steps` x them: one step, or one an output."""

    weights: Array
    steps: Array
    bias: Array

    def multipliers(self) -> Array:
        """Return a multiplier and a shift for each output."""
        factors = np.broadcast_to(self._sum_steps() / self.result.step, len(self.weights))
        return np.array([fixed.as_multiplier(each) for each in factors.tolist()])

    def _sum_steps(self) -> Array:
        return self.given[0].step * self.steps.astype(np.float64)

    def _finish(self, sums: Array) -> Array:
        # Doubles hold these sums exactly, and BLAS has no integer product.
        total = sums.astype(np.int64) + self.bias
        return np.asarray(fixed.scaled(total, *self.multipliers().T) + self.result.zero_point)


@final
@dataclass(frozen=True, eq=False)
class FullyConnected(Weighted):
    """`weights` (outputs, inputs) on each row of (rows, inputs)."""

    def _sum_steps(self) -> Array:
        # With one step for all outputs, TFLite Micro takes the product in single precision.
        steps = super()._sum_steps()
        return steps.astype(np.float32).astype(np.float64) if len(steps) == 1 else steps

    def _codes(self, values: Array, /, *_: Array) -> Array:
        rows = (values - self.given[0].zero_point).reshape(-1, self.weights.shape[1])
        return self._finish(rows.astype(np.float64) @ self.weights.T.astype(np.float64))


@final
@dataclass(frozen=True, eq=False)
class Filter(Weighted):
    """`weights` (outputs, height, width, channels of a group). In a depthwise one, that is 1."""

    window: Window

    def _codes(self, values: Array, /, *_: Array) -> Array:
        outputs, *_size, each = self.weights.shape
        groups, centred = self.source_shape[2] // each, values - self.given[0].zero_point
        filters = self.weights.reshape(groups, outputs // groups, -1, each).astype(np.float64)
        sums = np.zeros((len(values) * math.prod(self.shape[:2]), groups, outputs // groups))
        for place, tap in enumerate(self.window.taps(centred.astype(np.float64), self.shape, 0)):
            met, weights = tap.reshape(len(sums), groups, each), filters[:, :, place]
            if each == 1:
                sums += met * weights[..., 0]
            else:
                sums += (met.swapaxes(0, 1) @ weights.swapaxes(1, 2)).swapaxes(0, 1)
        return self._finish(sums.reshape(-1, outputs))


@final
@dataclass(frozen=True, eq=False)
class Pool(Int8Layer):
    """The largest or the `average` of the values in the window. Padding does not count."""

    window: Window
    average: bool

    def _codes(self, values: Array, /, *_: Array) -> Array:
        if not self.average:
            return np.asarray(reduce(np.maximum, self.window.taps(values, self.shape, -128)))
        ones = np.ones_like(values[:1, ..., :1])
        total, count = (reduce(np.add, self.window.taps(v, self.shape, 0)) for v in (values, ones))
        return np.asarray(np.sign(total) * ((np.abs(total) + count // 2) // count))


@final
@dataclass(frozen=True, eq=False)
class Mean(Int8Layer):
    """The mean along the middle of the source's three axes."""

    def multiplier(self) -> tuple[int, int]:
        """Return the multiplier and the shift of the sum."""
        multiplier, shift = fixed.as_multiplier(self.given[0].step / self.result.step)
        count = self.source_shape[1]
        spare = min(count.bit_length() - 1, 31 + shift)
        return (multiplier << spare) // count, shift - spare

    def _codes(self, values: Array, /, *_: Array) -> Array:
        sums = (values - self.given[0].zero_point).sum(axis=2)
        return np.asarray(fixed.scaled(sums, *self.multiplier()) + self.result.zero_point)


@final
@dataclass(frozen=True, eq=False)
class Add(Int8Layer):
    """The sum of two sources of one shape."""

    def multipliers(self) -> list[tuple[int, int]]:
        """Return the multiplier and the shift of each source, and of their sum."""
        common = 2 * max(each.step for each in self.given)
        factors = (
            *(each.step / common for each in self.given),
            common / 2**ADD_BITS / self.result.step,
        )
        return [fixed.as_multiplier(factor) for factor in factors]

    def _codes(self, *values: Array) -> Array:
        *own, overall = self.multipliers()
        first, second = (
            fixed.scaled(each - scale.zero_point << ADD_BITS, *multiplier)
            for each, scale, multiplier in zip(values, self.given, own, strict=True)
        )
        return np.asarray(fixed.scaled(first + second, *overall) + self.result.zero_point)


@final
@dataclass(frozen=True, eq=False)
class Softmax(Int8Layer):
    """The softmax of `beta` x each row of (rows, classes), in 256ths less 128."""

    beta: float

    def exponentials(self) -> Array:
        """Return exp in Q0 for a code that lies 0 to 255 below the largest."""
        multiplier, shift = fixed.as_multiplier(
            min(self.beta * self.given[0].step * 2**26, fixed.ONE)
        )
        below = np.arange(256)
        counts = below <= math.floor(31 * 2.0 ** (26 - shift))
        return np.asarray(
            counts * fixed.exp_of_negative(fixed.scaled(-below * counts, multiplier, shift), 5)
        )

    def _codes(self, values: Array, /, *_: Array) -> Array:
        powers = self.exponentials()[values.max(axis=-1, keepdims=True) - values]
        total = fixed.halved(powers, 12).sum(axis=-1, keepdims=True)
        bits = np.frexp(total)[1].astype(np.int64)
        share = fixed.reciprocal_of_one_plus((total << 32 - bits) - 2**31)
        return np.asarray(fixed.halved(fixed.product(share, powers), bits + 3) - 128)


class Elementwise(Int8Layer):
    """Each output follows from one input, so the chip looks it up."""

    def table(self) -> Array:
        """Return the outputs for the codes -128 to 127."""
        return np.asarray(np.clip(self._codes(_CODES), *self.limits), np.int8)


@final
class Logistic(Elementwise):
    """1 / (1 + exp(-x)), in 256ths less 128."""

    def _codes(self, values: Array, /, *_: Array) -> Array:
        multiplier, shift = fixed.as_multiplier(self.given[0].step * 2**27)
        centred, radius = values - self.given[0].zero_point, math.floor(15 * 2.0 ** (27 - shift))
        inside = np.abs(centred) < radius
        x = fixed.scaled(centred * inside, multiplier, shift)
        upper = fixed.reciprocal_of_one_plus(fixed.exp_of_negative(-np.abs(x), 4))
        chance = np.select([x > 0, x < 0], [upper, fixed.ONE - upper], 1 << 30)
        return np.where(inside, fixed.halved(chance, 23) - 128, np.where(centred > 0, 127, -128))


@final
class Requantise(Elementwise):
    """The same values on another scale."""

    def _codes(self, values: Array, /, *_: Array) -> Array:
        multiplier = fixed.as_multiplier(self.given[0].step / self.result.step)
        rescaled = fixed.scaled(values - self.given[0].zero_point, *multiplier)
        return np.asarray(rescaled + self.result.zero_point)
