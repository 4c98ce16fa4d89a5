"""From one of TFLite's operators to a layer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia.models import int8
from pscmia.models._builder import GraphBuilder, LayerOutput, Sliding, Unsupported, Value

_RELU, _RELU_1, _RELU_6 = 1, 2, 3
_RANGES = {_RELU: (0, math.inf), _RELU_1: (-1, 1), _RELU_6: (0, 6)}
_VALID = 1
# Beyond this, a product could not be scaled in 32 bits.
_STEPS = (1e-20, 1e6)
_MOST_CLASSES = 4095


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

    def result(self, name: str) -> LayerOutput:
        """Return the layer's output, with any fused activation."""
        result, bounds = self.output.scale, int8.UNBOUNDED
        # A converter may drop a ReLU whose work the output's range does.
        if result.zero_point == -128 and hasattr(self.options, "FusedActivationFunction"):
            bounds = _RANGES[_RELU]
        if activation := getattr(self.options, "FusedActivationFunction", int)():
            if activation not in _RANGES:
                raise Unsupported("with an activation other than a ReLU")
            bounds = _RANGES[activation]
        return LayerOutput(name, result, bounds)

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

    def sliding(self, size: tuple[int, int]) -> Sliding:
        """Return how a window of `size` moves."""
        shape, options = self.source.shape, self.options
        if len(shape) != 4 or shape[0] != 1:
            raise Unsupported(f"on the shape {shape}, not (1, height, width, channels)")
        down, across = (getattr(options, f"Dilation{axis}Factor", lambda: 1)() for axis in "HW")
        stride = options.StrideH(), options.StrideW()
        return Sliding(size, stride, options.Padding() != _VALID, (down, across))


def _reshaped(value: Value, *shape: int) -> Value:
    if math.prod(shape) != math.prod(value.shape):
        raise Unsupported(f"on the shape {value.shape}")
    return value._replace(shape=shape)


def _dense(builder: GraphBuilder, operator: Operator, out: LayerOutput, *sources: Value) -> Value:
    _, weights = operator.constant(1, "int8")
    if weights.ndim != 2 or (operator.options and operator.options.WeightsFormat()):
        raise Unsupported("with shuffled weights")
    source = _reshaped(sources[0], operator.source.size // weights.shape[1], weights.shape[1])
    return builder.dense(source, out, **operator.weighing(weights))


def _filter(builder: GraphBuilder, operator: Operator, out: LayerOutput, *sources: Value) -> Value:
    _, weights = operator.constant(1, "int8")
    if operator.kind == "DEPTHWISE_CONV_2D":
        weights = np.ascontiguousarray(weights.transpose(3, 1, 2, 0))
    _, height, width, _ = weights.shape
    sliding = operator.sliding((height, width))
    source = _reshaped(sources[0], *operator.source.shape[1:])
    return builder.convolution(source, out, sliding, **operator.weighing(weights))


def _pool(builder: GraphBuilder, operator: Operator, out: LayerOutput, *sources: Value) -> Value:
    sliding = operator.sliding((operator.options.FilterHeight(), operator.options.FilterWidth()))
    source = _reshaped(sources[0], *operator.source.shape[1:])
    return builder.pool(source, out, sliding, average=operator.kind == "AVERAGE_POOL_2D")


def _mean(builder: GraphBuilder, operator: Operator, out: LayerOutput, *sources: Value) -> Value:
    shape = operator.source.shape
    axes = sorted(set((operator.constant(1, "int32")[1].ravel() % len(shape)).tolist()))
    if any(shape[axis] > 1 for axis in range(axes[0], axes[-1]) if axis not in axes):
        raise Unsupported("over axes that are not neighbours")
    parts = shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]
    outer, along, inner = map(math.prod, parts)
    return builder.add(int8.Mean, [_reshaped(sources[0], outer, along, inner)], out, (outer, inner))


def _add(builder: GraphBuilder, operator: Operator, out: LayerOutput, *sources: Value) -> Value:
    if len(sources) != 2 or len({each and each.shape for each in operator.inputs}) != 1:
        raise Unsupported("of a constant, or of two shapes")
    return builder.add(int8.Add, [_reshaped(e, operator.source.size) for e in sources], out)


def _softmax(builder: GraphBuilder, operator: Operator, out: LayerOutput, *sources: Value) -> Value:
    """Add a softmax or a logistic."""
    classes = operator.source.shape[-1]
    rows = [_reshaped(sources[0], operator.source.size // classes, classes)]
    if out.scale != int8.PROBABILITY:
        raise Unsupported("whose output is not in 256ths")
    if operator.kind == "LOGISTIC":
        return builder.add(int8.Logistic, rows, out)
    beta = operator.options.Beta()
    if classes > _MOST_CLASSES or not beta * operator.source.scale.step > 2**-26:
        raise Unsupported(f"over more than {_MOST_CLASSES} values, or with a vanishing beta")
    return builder.add(int8.Softmax, rows, out, beta=beta)


def _rescale(builder: GraphBuilder, operator: Operator, out: LayerOutput, *sources: Value) -> Value:
    return builder.add(int8.Requantise, [_reshaped(sources[0], operator.source.size)], out)


# Each adds an operator's layer to the builder, given its output and the values that it reads.
OPERATORS: dict[str, Callable[..., Value]] = {
    "FULLY_CONNECTED": _dense,
    "CONV_2D": _filter,
    "DEPTHWISE_CONV_2D": _filter,
    "MAX_POOL_2D": _pool,
    "AVERAGE_POOL_2D": _pool,
    "MEAN": _mean,
    "ADD": _add,
    "SOFTMAX": _softmax,
    "LOGISTIC": _softmax,
    "QUANTIZE": _rescale,
}
