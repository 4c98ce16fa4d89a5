"""From one of TFLite's operators to a layer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pscmia._arrays import Array
from pscmia.models import int8

_Sources: TypeAlias = tuple[str, ...]

_RELU, _RELU_1, _RELU_6 = 1, 2, 3
_RANGES = {_RELU: (0, math.inf), _RELU_1: (-1, 1), _RELU_6: (0, 6)}
_VALID = 1
# Beyond this, a product could not be scaled in 32 bits.
_STEPS = (1e-20, 1e6)
_MOST_CLASSES = 4095


class Unsupported(Exception):
    """The text completes the operator's name: CONV_2D `with a batch of several`."""


class Tensor(NamedTuple):
    """`data` is `None` unless the tensor is a constant."""

    number: int
    shape: tuple[int, ...]
    dtype: str
    data: Array | None
    steps: Array
    zero_points: Array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def scale(self) -> int8.Scale:
        if len(self.steps) != 1 or not _STEPS[0] < self.steps[0] < _STEPS[1]:
            raise Unsupported("without one sound scale for each of its values")
        if not -128 <= self.zero_points[0] <= 127:
            raise Unsupported("with a zero point beyond int8")
        return int8.Scale(float(self.steps[0]), int(self.zero_points[0]))


class Operator(NamedTuple):
    """`options` is the operator's own table, if it has one."""

    kind: str
    inputs: tuple[Tensor | None, ...]
    output: Tensor
    options: Any

    @property
    def source(self) -> Tensor:
        if not self.inputs or self.inputs[0] is None:
            raise Unsupported("without an input")
        return self.inputs[0]

    def constant(self, index: int, dtype: str) -> tuple[Tensor, Array]:
        tensor = self.inputs[index] if index < len(self.inputs) else None
        if tensor is None or tensor.data is None or tensor.data.dtype != dtype:
            raise Unsupported(f"whose input {index} is no {dtype} constant")
        return tensor, tensor.data

    def basics(self, source_shape: tuple[int, ...], shape: tuple[int, ...]) -> dict[str, Any]:
        """Return the fields that all layers have. `shape` is what the layer itself would give."""
        if (math.prod(source_shape), math.prod(shape)) != (self.source.size, self.output.size):
            raise Unsupported(f"from {self.source.shape} to {self.output.shape}")
        result, bounds = self.output.scale, int8.UNBOUNDED
        # A converter may drop a ReLU whose work the output's range does.
        if result.zero_point == -128 and hasattr(self.options, "FusedActivationFunction"):
            bounds = _RANGES[_RELU]
        if activation := getattr(self.options, "FusedActivationFunction", int)():
            if activation not in _RANGES:
                raise Unsupported("with an activation other than a ReLU")
            bounds = _RANGES[activation]
        given = tuple(each.scale for each in self.inputs if each and each.data is None)
        shapes = {"source_shape": source_shape, "shape": shape}
        return shapes | {"given": given, "result": result, "bounds": bounds}

    def weighing(self, weights: Array) -> dict[str, Any]:
        """Return the fields of a layer with these `weights`, an output first."""
        tensor, _ = self.constant(1, "int8")
        sound = ((tensor.steps >= 0) & (tensor.steps < _STEPS[1])).all()
        if len(tensor.steps) not in (1, len(weights)) or not sound or tensor.zero_points.any():
            raise Unsupported("with weights that are not symmetric, by tensor or by output")
        has_bias = len(self.inputs) > 2 and self.inputs[2] is not None
        bias = self.constant(2, "int32")[1] if has_bias else np.zeros(len(weights), np.int32)
        if self.source.scale.step * tensor.steps.max() / self.output.scale.step >= 2**30:
            raise Unsupported("with scales that overflow 32 bits")
        return {"weights": weights, "steps": tensor.steps, "bias": bias.reshape(len(weights))}

    def window(self, size: tuple[int, int]) -> tuple[int8.Window, tuple[int, ...]]:
        """Return how a window of `size` moves, and the height and the width of the result."""
        if len(self.source.shape) != 4 or self.source.shape[0] != 1:
            raise Unsupported(f"on the shape {self.source.shape}, not (1, height, width, channels)")
        options = self.options
        stride = options.StrideH(), options.StrideW()
        down, across = (getattr(options, f"Dilation{axis}Factor", lambda: 1)() for axis in "HW")
        plane, gaps = self.source.shape[1:3], (down, across)
        for have, taps, step, gap in zip(plane, size, stride, gaps, strict=True):
            if min(taps, step, gap) < 1 or max((taps - 1) * gap + 1, step) > 2 * have + 16:
                raise Unsupported("with a window that does not suit its input")
        window, lengths = int8.Window.over(plane, size, stride, gaps, options.Padding() != _VALID)
        if lengths != self.output.shape[1:3]:
            raise Unsupported(f"from {self.source.shape} to {self.output.shape}")
        return window, lengths


def _fully_connected(operator: Operator, name: str, sources: _Sources) -> int8.Int8Layer:
    _, weights = operator.constant(1, "int8")
    if weights.ndim != 2 or (operator.options and operator.options.WeightsFormat()):
        raise Unsupported("with shuffled weights")
    rows = operator.source.size // weights.shape[1]
    basics = operator.basics((rows, weights.shape[1]), (rows, len(weights)))
    return int8.FullyConnected(name, sources, **basics, **operator.weighing(weights))


def _filter(operator: Operator, name: str, sources: _Sources) -> int8.Int8Layer:
    _, weights = operator.constant(1, "int8")
    if operator.kind == "DEPTHWISE_CONV_2D":
        weights = np.ascontiguousarray(weights.transpose(3, 1, 2, 0))
    outputs, height, width, each = weights.shape
    window, lengths = operator.window((height, width))
    channels = operator.source.shape[3]
    if channels % each or outputs % (channels // each):
        raise Unsupported(f"with weights {weights.shape} for {channels} channels")
    basics = operator.basics(operator.source.shape[1:], (*lengths, outputs))
    return int8.Filter(name, sources, **basics, **operator.weighing(weights), window=window)


def _pool(operator: Operator, name: str, sources: _Sources) -> int8.Int8Layer:
    window, lengths = operator.window(
        (operator.options.FilterHeight(), operator.options.FilterWidth())
    )
    shape = operator.source.shape[1:]
    basics = operator.basics(shape, (*lengths, shape[2]))
    return int8.Pool(name, sources, **basics, window=window, average=operator.kind[0] == "A")


def _mean(operator: Operator, name: str, sources: _Sources) -> int8.Int8Layer:
    shape = operator.source.shape
    axes = sorted(set((operator.constant(1, "int32")[1].ravel() % len(shape)).tolist()))
    if any(shape[axis] > 1 for axis in range(axes[0], axes[-1]) if axis not in axes):
        raise Unsupported("over axes that are not neighbours")
    parts = shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]
    outer, along, inner = map(math.prod, parts)
    return int8.Mean(name, sources, **operator.basics((outer, along, inner), (outer, inner)))


def _add(operator: Operator, name: str, sources: _Sources) -> int8.Int8Layer:
    if len(sources) != 2 or len({each and each.shape for each in operator.inputs}) != 1:
        raise Unsupported("of a constant, or of two shapes")
    shape = (operator.source.size,)
    return int8.Add(name, sources, **operator.basics(shape, shape))


def _probabilities(operator: Operator, name: str, sources: _Sources) -> int8.Int8Layer:
    classes = operator.source.shape[-1]
    shape = (operator.source.size // classes, classes)
    basics = operator.basics(shape, shape)
    if basics["result"] != int8.PROBABILITY:
        raise Unsupported("whose output is not in 256ths")
    if operator.kind == "LOGISTIC":
        return int8.Logistic(name, sources, **basics)
    beta = operator.options.Beta()
    if classes > _MOST_CLASSES or not beta * operator.source.scale.step > 2**-26:
        raise Unsupported(f"over more than {_MOST_CLASSES} values, or with a vanishing beta")
    return int8.Softmax(name, sources, **basics, beta=beta)


def _requantise(operator: Operator, name: str, sources: _Sources) -> int8.Int8Layer:
    shape = (operator.source.size,)
    return int8.Requantise(name, sources, **operator.basics(shape, shape))


BUILDERS: dict[str, Callable[[Operator, str, _Sources], int8.Int8Layer]] = {
    "FULLY_CONNECTED": _fully_connected,
    "CONV_2D": _filter,
    "DEPTHWISE_CONV_2D": _filter,
    "MAX_POOL_2D": _pool,
    "AVERAGE_POOL_2D": _pool,
    "MEAN": _mean,
    "ADD": _add,
    "SOFTMAX": _probabilities,
    "LOGISTIC": _probabilities,
    "QUANTIZE": _requantise,
}
