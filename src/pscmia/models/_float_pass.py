"""TFLite's layers in floats. The float32 reference runs this on NumPy, and training on JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple, Self, final

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia.models import int8
from pscmia.models._graph import INPUT, Graph
from pscmia.models._operation import Operation, WithConstant


@final
class _ByValue:
    """An operation that equals any other with the same fields, so both share a compilation."""

    def __init__(self, layer: Operation) -> None:
        values = (getattr(layer, each.name) for each in fields(layer))
        self.layer = layer
        self._key = tuple(e.tobytes() if isinstance(e, np.ndarray) else e for e in values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByValue) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class LayerSpec(NamedTuple):
    """A layer without its weights, and so hashable."""

    kind: type
    name: str
    sources: tuple[str, ...]
    source_shapes: tuple[tuple[int, ...], ...]
    shape: tuple[int, ...]
    bounds: tuple[float, float]
    window: int8.Window | None = None
    average: bool = False
    beta: float = 1.0
    operation: _ByValue | None = None

    @classmethod
    def of(cls, layer: int8.Int8Layer) -> Self:
        """Return the spec with those of the fields that `layer` has."""
        spec = cls(type(layer), **{n: getattr(layer, n) for n in cls._fields if hasattr(layer, n)})
        if isinstance(layer, Operation):
            return spec._replace(operation=_ByValue(layer))
        return spec._replace(shape=spec.shape[-3:]) if spec.window else spec


class Backend(NamedTuple):
    """An array library: its `numpy` module, and the functions that this lacks.

    `convolve` takes a layer's spec, its filters and its input. `softmax` is over the last axis.
    `whole_layer` takes a spec, all weights and the input. It gives the result after the bias and
    the activation, or `None` if it has no faster way to that.
    """

    numpy: Any
    convolve: Callable[[LayerSpec, Any, Any], Any]
    softmax: Callable[[Any], Any]
    sigmoid: Callable[[Any], Any]
    whole_layer: Callable[[LayerSpec, Mapping[str, Any], Any], Any] = lambda *_: None


def bias_name(layer: str) -> str:
    """Return the key of a layer's bias among the weights."""
    return f"{layer}.bias"


def activations(
    backend: Backend, layers: Sequence[LayerSpec], weights: Mapping[str, Any], inputs: Any
) -> dict[str, Any]:
    """Return each layer's real outputs, by name.

    A layer's bias may be missing from `weights`, and so may a constant that is not being trained.
    """
    values = {INPUT: inputs}
    for each in layers:
        pairs = zip(each.sources, each.source_shapes, strict=True)
        sources = [values[name].reshape(-1, *shape) for name, shape in pairs]
        if (result := backend.whole_layer(each, weights, sources[0])) is None:
            x, bias = _apply(backend, each, weights, *sources), weights.get(bias_name(each.name))
            if backend.numpy is np and bias is not None:
                result = _biased_and_clamped(x, bias, *each.bounds)
            else:
                result = clamped(backend.numpy, x if bias is None else x + bias, each.bounds)
        values[each.name] = result
    return values


def clamped(numpy: Any, x: Any, bounds: tuple[float, float]) -> Any:
    """Return `x` within `bounds`. A value on a bound has no gradient."""
    low, high = bounds
    x = numpy.where(x > low, x, low) if low > -math.inf else x
    return numpy.where(x < high, x, high) if high < math.inf else x


def _biased_and_clamped(sums: Array, bias: Array, low: float, high: float) -> Array:
    """Finish a weighted layer's new `sums` in place. NumPy is slow on rows of a few channels."""
    repeats = math.gcd(sums.size // len(bias), 64)
    rows = np.ascontiguousarray(sums).reshape(-1, repeats * len(bias))
    rows += bias[None].repeat(repeats, axis=0).ravel()
    if low > -math.inf:
        np.fmax(rows, np.full(rows.shape[1], low, rows.dtype), out=rows)
    if high < math.inf:
        np.fmin(rows, np.full(rows.shape[1], high, rows.dtype), out=rows)
    return rows.reshape(sums.shape)


def numpy_activations(
    layers: Sequence[LayerSpec], weights: Mapping[str, Array], inputs: Array
) -> dict[str, Array]:
    """Return the `activations` in NumPy. As on a chip, overflow is silent."""
    backend = Backend(np, _convolve, partial(scipy.special.softmax, axis=-1), _sigmoid)
    with np.errstate(over="ignore", invalid="ignore"):
        return activations(backend, layers, weights, np.asarray(inputs, np.float32))


def float_outputs(graph: Graph, inputs: Array) -> Array:
    """Return what the argmax of a float32 graph reads."""
    return np.asarray(
        numpy_activations(*_specs_and_weights(graph), inputs)[graph.logits], np.float32
    )


@lru_cache(maxsize=4)
def _specs_and_weights(graph: Graph) -> tuple[list[LayerSpec], dict[str, Array]]:
    layers = [each for each in graph.layers if isinstance(each, int8.Int8Layer)]
    weights: dict[str, Array] = {}
    for layer in layers:
        if isinstance(layer, int8.Weighted):
            weights |= {layer.name: layer.weights, bias_name(layer.name): layer.bias}
    return [LayerSpec.of(each) for each in layers], weights


def _apply(backend: Backend, spec: LayerSpec, weights: Mapping[str, Any], *sources: Any) -> Any:
    x = sources[0]
    if spec.operation:
        layer = spec.operation.layer
        if isinstance(layer, WithConstant) and layer.constant is not None:
            sources = (*sources, weights.get(spec.name, layer.real_constant))
        return layer.forward(backend.numpy, *sources)
    match spec.kind:
        case int8.FullyConnected:
            return x.reshape(-1, x.shape[-1]) @ weights[spec.name].T
        case int8.Filter:
            return backend.convolve(spec, weights[spec.name], x)
        case int8.Pool:
            return _pool(backend.numpy, spec, x)
        case int8.Mean:
            return x.mean(axis=2)
        case int8.Add:
            return x + sources[1]
        case int8.Softmax:
            return backend.softmax(spec.beta * x)
        case int8.Logistic:
            return backend.sigmoid(x)
    return x


def _convolve(spec: LayerSpec, filters: Array, x: Array) -> Array:
    assert spec.window is not None
    return spec.window.convolve(x, filters, spec.shape)


def _sigmoid(x: Array) -> Array:
    """Return SciPy's `expit`, which does not vectorise."""
    return np.asarray(1 / (1 + np.exp(-x)))


def _pool(numpy: Any, spec: LayerSpec, x: Any) -> Any:
    window = spec.window
    assert window is not None
    if window.covers(x.shape[1:], spec.shape):
        return x.mean(axis=(1, 2)) if spec.average else x.max(axis=(1, 2))
    if not spec.average and window.size == (1, x.shape[2]) and spec.shape[:2] == (x.shape[1], 1):
        return x.max(axis=2)
    if not spec.average:
        return reduce(numpy.maximum, window.taps(x, spec.shape, -math.inf, numpy.pad))
    count = sum(window.taps(np.ones((1, *x.shape[1:3], 1), np.float32), spec.shape, 0))
    return sum(window.taps(x, spec.shape, 0, numpy.pad)) / count
