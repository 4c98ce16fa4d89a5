"""TFLite's layers, and their int8 arithmetic, which is TFLite Micro's bit for bit.

A float32 graph has the same layers, with every scale `UNSCALED`. `_float_pass` computes those.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import ClassVar, NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia.models import _fixed_point as fixed
from pscmia.models._window import Window as Window

_CODES = np.arange(-128, 128)
_ROWS_AT_ONCE = 16
UNBOUNDED = (-math.inf, math.inf)
# Single precision holds a sum of up to this many products exactly.
_MAX_FLOAT32_TERMS = 2**24 // (255 * 128)
# Every subclass of `Int8Layer`, by the name under which a stored graph has it.
KINDS: dict[str, type[Int8Layer]] = {}


def odd_levels(bits: int) -> tuple[int, ...]:
    """Return the values that a weight of 1, 2 or 4 bits can have."""
    return tuple(range(1 - (1 << bits), 1 << bits, 2))


class Scale(NamedTuple):
    """TFLite's scale and zero point: the int8 code q stands for `step` x (q - `zero_point`).

    `step` is a single-precision number.
    """

    step: float
    zero_point: int

    def codes(self, values: Array | float, dtype: str = "int8") -> Array:
        """Return the nearest codes, with halves away from zero."""
        steps = (np.asarray(values, np.float32) / np.float32(self.step)).astype(np.float64)
        nearest = np.trunc(steps + np.copysign(0.5, steps))
        limits = np.iinfo(dtype)
        return np.asarray(np.clip(nearest + self.zero_point, limits.min, limits.max), dtype)

    def values(self, codes: Array) -> Array:
        """Return what `codes` stand for."""
        return np.asarray((codes.astype(np.float32) - self.zero_point) * np.float32(self.step))


PROBABILITY = Scale(1 / 256, -128)
UNSCALED = Scale(1.0, 0)


@dataclass(frozen=True, eq=False)
class Int8Layer(ABC):
    """A layer that reshapes each of its `sources` to `source_shape`, and computes int8 outputs.

    Shapes are one record's, with channels last. `given` has each source's scale, and `result` the
    output's. Outputs are clamped to the real numbers `bounds`, which is how a ReLU is fused.

    A kind that `keeps_scale` passes codes on unchanged, so its sources and its output must have
    one scale. A kind that `has_fixed_scale` gives its outputs on the same scale in every model.
    """

    keeps_scale: ClassVar[bool] = False
    has_fixed_scale: ClassVar[bool] = False

    name: str
    sources: tuple[str, ...]
    source_shape: tuple[int, ...]
    shape: tuple[int, ...]
    given: tuple[Scale, ...]
    result: Scale
    bounds: tuple[float, float]

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__] = cls

    @property
    def source_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shape in which each source is read."""
        return (self.source_shape,) * len(self.sources)

    @cached_property
    def limits(self) -> tuple[int, int]:
        """`bounds` as int8 codes."""
        low, high = self.result.codes(np.array(self.bounds)).tolist()
        return low, high

    @cached_property
    def pair_table(self) -> Array:
        """The output of an elementwise layer for each pair of operands, by their two bytes."""
        first, second = np.arange(1 << 16, dtype="<u2").view(np.int8).reshape(-1, 2).T
        codes = self._compute(first.astype(np.int32), second.astype(np.int32))
        return np.asarray(np.clip(codes, *self.limits), np.int8)

    def run(self, *sources: Array) -> Array:
        """Return the outputs (n, *shape) of int8 inputs (n, ...)."""
        pairs = zip(sources, self.source_shapes, strict=True)
        values = (each.reshape(-1, *shape).astype(np.int32) for each, shape in pairs)
        codes = np.clip(self._compute(*values), *self.limits)
        return np.asarray(codes, np.int8).reshape(-1, *self.shape)

    @abstractmethod
    def _compute(self, values: Array, /, *more: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Weighted(Int8Layer):
    """A layer with int8 `weights` (outputs, ...) and an int32 `bias`; or both in float32.

    `steps` are the weights' scales: one for the tensor, or one for each output. With fewer `bits`
    than 8, every weight is one of the `odd_levels`.

    Training respects the room in a model's file. Unless the layer `has_bias`, its bias stays zero.
    `weights_of` and `bias_of` name an earlier layer whose array this one shares.
    """

    weights: Array
    steps: Array
    bias: Array
    bits: int = field(default=8, kw_only=True)
    has_bias: bool = field(default=True, kw_only=True)
    weights_of: str | None = field(default=None, kw_only=True)
    bias_of: str | None = field(default=None, kw_only=True)

    @cached_property
    def multipliers(self) -> Array:
        """A multiplier and a shift for each output."""
        factors = np.broadcast_to(self._accumulator_steps() / self.result.step, len(self.weights))
        return np.array([fixed.quantise_multiplier(each) for each in factors.tolist()])

    def run(self, *sources: Array) -> Array:
        return self._compute(sources[0].reshape(-1, *self.source_shape)).reshape(-1, *self.shape)

    def _accumulator_steps(self) -> Array:
        return self.given[0].step * self.steps.astype(np.float64)

    def _float_operands(self, values: Array) -> tuple[Array, Array]:
        """Return centred values and the weights, as floats that keep their sums exact.

        BLAS has no integer product.
        """
        centred = values.astype(self._float_weights.dtype, order="C")
        centred -= self.given[0].zero_point
        return centred, self._float_weights

    @cached_property
    def _float_weights(self) -> Array:
        return self.weights.astype("f4" if self.weights[0].size <= _MAX_FLOAT32_TERMS else "f8")

    def _requantise(self, sums: Array) -> Array:
        # Rows of a few channels would not vectorise, so several are taken as one.
        repeats = math.gcd(sums.size // len(self.bias), _ROWS_AT_ONCE)
        rows = np.ascontiguousarray(sums).reshape(-1, repeats * len(self.bias))
        bias, multipliers, shifts = self._repeated[:, : rows.shape[1]]
        return fixed.sums_to_codes(
            rows, bias, multipliers, shifts, self.result.zero_point, self.limits
        )

    @cached_property
    def _repeated(self) -> Array:
        """The biases, the multipliers and the shifts, each many times over."""
        fields = np.array([self.bias, *self.multipliers.T], np.int32)
        return np.tile(fields, _ROWS_AT_ONCE)


@final
@dataclass(frozen=True, eq=False)
class FullyConnected(Weighted):
    """A dense layer: `weights` (outputs, inputs) applied to each row of (rows, inputs)."""

    def _accumulator_steps(self) -> Array:
        # With one step for all outputs, TFLite Micro takes the product in single precision.
        steps = super()._accumulator_steps()
        return steps.astype(np.float32).astype(np.float64) if len(steps) == 1 else steps

    def _compute(self, values: Array, /, *_: Array) -> Array:
        centred, weights = self._float_operands(values)
        return self._requantise(centred.reshape(-1, weights.shape[1]) @ weights.T)


@final
@dataclass(frozen=True, eq=False)
class Filter(Weighted):
    """A convolution with `weights` (outputs, height, width, group channels; 1 if depthwise).

    If `shape` has a fourth axis in front, the source is so many images of `source_shape`.
    """

    window: Window

    def _compute(self, values: Array, /, *_: Array) -> Array:
        sums = self.window.convolve(*self._float_operands(values), self.shape[-3:])
        return self._requantise(sums)


@final
@dataclass(frozen=True, eq=False)
class Pool(Int8Layer):
    """The largest or the `average` of the values in the window. Padding does not count.

    Like a `Filter`, it may take several images.
    """

    keeps_scale: ClassVar = True
    window: Window
    average: bool

    def _compute(self, values: Array, /, *_: Array) -> Array:
        shape = self.shape[-3:]
        if not self.average:
            return np.asarray(reduce(np.maximum, self.window.taps(values, shape, -128)))
        if self.window.covers(values.shape[1:], shape):
            total, count = values.sum(axis=(1, 2), dtype=np.int32), math.prod(self.window.size)
        else:
            ones = np.ones_like(values[:1, ..., :1])
            total, count = (reduce(np.add, self.window.taps(v, shape, 0)) for v in (values, ones))
        return np.asarray(np.sign(total) * ((np.abs(total) + count // 2) // count))


@final
@dataclass(frozen=True, eq=False)
class Mean(Int8Layer):
    """The mean along the middle of the source's three axes."""

    def multiplier(self) -> tuple[int, int]:
        """Return the multiplier and the shift of the sum."""
        multiplier, shift = fixed.quantise_multiplier(self.given[0].step / self.result.step)
        count = self.source_shape[1]
        spare = min(count.bit_length() - 1, 31 + shift)
        return (multiplier << spare) // count, shift - spare

    def _compute(self, values: Array, /, *_: Array) -> Array:
        sums = (values - self.given[0].zero_point).sum(axis=2)
        return np.asarray(fixed.requantise(sums, *self.multiplier()) + self.result.zero_point)


@final
@dataclass(frozen=True, eq=False)
class Add(Int8Layer):
    """The sum of two sources of one shape."""

    def multipliers(self) -> list[tuple[int, int]]:
        """Return the multiplier and the shift of each source, and of their sum."""
        return fixed.sum_multipliers([each.step for each in self.given], self.result.step)

    def run(self, *sources: Array) -> Array:
        first, second = (np.asarray(e, np.int8).reshape(-1, *self.shape) for e in sources)
        high = np.left_shift(second.view(np.uint8), 8, dtype=np.uint16)
        return self.pair_table.take(high | first.view(np.uint8))

    def _compute(self, *values: Array) -> Array:
        *of_inputs, of_sum = self.multipliers()
        first, second = (
            fixed.requantise(each - scale.zero_point << fixed.ADD_BITS, *multiplier)
            for each, scale, multiplier in zip(values, self.given, of_inputs, strict=True)
        )
        return np.asarray(fixed.requantise(first + second, *of_sum) + self.result.zero_point)


@final
@dataclass(frozen=True, eq=False)
class Softmax(Int8Layer):
    """The softmax of `beta` x each row of (rows, classes), on the scale `PROBABILITY`."""

    has_fixed_scale: ClassVar = True
    beta: float

    def exponentials(self) -> Array:
        """Return exp in Q0 for a code that lies 0 to 255 below the largest."""
        factor = min(self.beta * self.given[0].step * 2**26, fixed.ONE)
        (multiplier, shift), below = fixed.quantise_multiplier(factor), np.arange(256)
        in_range = below <= math.floor(31 * 2.0 ** (26 - shift))
        exponents = fixed.requantise(-below * in_range, multiplier, shift)
        return np.asarray(in_range * fixed.exp_of_negative(exponents, 5))

    def _compute(self, values: Array, /, *_: Array) -> Array:
        powers = self.exponentials()[values.max(axis=-1, keepdims=True) - values]
        return softmax_codes(powers, fixed.rounding_shift(powers, 12).sum(axis=-1, keepdims=True))


def softmax_codes(powers: Array, total: Array) -> Array:
    """Return the codes of exponentials in Q0, divided by their `total` in Q12."""
    bits = np.frexp(total)[1].astype(np.int64)
    inverse = fixed.reciprocal_of_one_plus((total << 32 - bits) - 2**31)
    probabilities = fixed.high_multiply(inverse, powers)
    return np.asarray(fixed.rounding_shift(probabilities, bits + 3) - 128)


class Elementwise(Int8Layer):
    """A layer whose outputs each depend on one input, so that firmware uses a lookup table."""

    def run(self, *sources: Array) -> Array:
        by_byte = self.table.reshape(2, -1)[::-1].ravel()
        return by_byte.take(np.asarray(sources[0], np.int8).view(np.uint8)).reshape(-1, *self.shape)

    @cached_property
    def table(self) -> Array:
        """The outputs for the codes -128 to 127."""
        return np.asarray(np.clip(self._compute(_CODES), *self.limits), np.int8)


@final
class Logistic(Elementwise):
    """1 / (1 + exp(-x)), on the scale `PROBABILITY`."""

    has_fixed_scale: ClassVar = True

    def _compute(self, values: Array, /, *_: Array) -> Array:
        centred = values - self.given[0].zero_point
        x, inside = fixed.in_q4(centred, self.given[0].step)
        upper = fixed.reciprocal_of_one_plus(fixed.exp_of_negative(-np.abs(x), 4))
        sigmoid = np.select([x > 0, x < 0], [upper, fixed.ONE - upper], 1 << 30)
        saturated = np.where(centred > 0, 127, -128)
        return np.where(inside, fixed.rounding_shift(sigmoid, 23) - 128, saturated)


@final
class Requantise(Elementwise):
    """The same values on another scale."""

    def _compute(self, values: Array, /, *_: Array) -> Array:
        multiplier = fixed.quantise_multiplier(self.given[0].step / self.result.step)
        rescaled = fixed.requantise(values - self.given[0].zero_point, *multiplier)
        return np.asarray(rescaled + self.result.zero_point)


@final
class Clamp(Elementwise):
    """A ReLU that is not fused: the same values on the same scale, within `bounds`."""

    def _compute(self, values: Array, /, *_: Array) -> Array:
        return values
