"""Training in TFLite's scheme: in floats, with quantisation afterwards.

Weights of fewer than 8 bits get quantisation-aware training; rounding them later loses too much.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pscmia._arrays import Array
from pscmia.models import int8
from pscmia.models._depthwise import depthwise, depthwise_gradients
from pscmia.models._graph import INPUT, Graph
from pscmia.models._quantise import FloatWeights, quantise
from pscmia.models._recipe import Recipe
from pscmia.models.training._descent import Network, Weights, fit, nearest_levels, on_host
from pscmia.models.training._patches import convolution

# The activations' ranges are calibrated on this many records, a batch at a time.
_CALIBRATION_RECORDS, _CALIBRATION_BATCH = 512, 32


class _LayerSpec(NamedTuple):
    """A layer without its weights, and so hashable. Its weights are multiplied by `gain`."""

    kind: type
    name: str
    sources: tuple[str, ...]
    source_shape: tuple[int, ...]
    shape: tuple[int, ...]
    bounds: tuple[float, float]
    window: int8.Window | None
    average: bool
    beta: float
    bits: int
    gain: float


class _Network(NamedTuple):
    scale: int8.Scale
    layers: tuple[_LayerSpec, ...]
    logits: str


def train_int8(
    graph: Graph,
    scale: int8.Scale,
    inputs: Array,
    labels: Array,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Graph:
    """Return `graph` with new weights, and with scales that suit them. The input's scale stays."""
    examples = inputs[np.resize(rng.permutation(len(inputs)), _CALIBRATION_RECORDS)]
    network, weights = _network(graph, scale, examples), {}
    for layer in graph.layers:
        if isinstance(layer, int8.Weighted):
            bound = math.sqrt((3 if layer.name == network.logits else 6) / layer.weights[0].size)
            values = rng.uniform(-bound, bound, layer.weights.shape)
            weights[layer.name] = jnp.asarray(values, jnp.float32)
            weights[_bias(layer.name)] = jnp.zeros(len(values), jnp.float32)
    weights = fit(Network(network, _fake_quantise, _logits), weights, inputs, labels, recipe, rng)
    blocks = examples.reshape(-1, _CALIBRATION_BATCH, *examples.shape[1:])
    floats, steps, extremes = jax.device_get(_calibrate(network, weights, blocks))
    parameters = {
        each.name: FloatWeights(
            floats[each.name] * each.gain,
            floats[_bias(each.name)],
            steps[each.name].reshape(1) * each.gain if each.name in steps else None,
        )
        for each in network.layers
        if each.name in floats
    }
    return quantise(graph, scale, parameters, {n: (e.min(), e.max()) for n, e in extremes.items()})


def _bias(name: str) -> str:
    return f"{name}.bias"


def _network(graph: Graph, scale: int8.Scale, examples: Array) -> _Network:
    # A converted model has no batch normalisation, so the first weights get a gain that brings the
    # inputs' RMS near 1. It is a power of four, so that all models of a data set have the same.
    rms = np.sqrt(np.mean(scale.values(examples) ** 2)) or 1
    specs, unweighted, logits = [], {INPUT}, graph.scores[0]
    for layer in graph.layers[:-1]:
        assert isinstance(layer, int8.Int8Layer)
        reads_input = layer.sources[0] in unweighted
        if reads_input and not isinstance(layer, int8.Weighted):
            unweighted.add(layer.name)
        defaults = {"window": None, "average": False, "beta": 1.0, "bits": 8}
        specs.append(
            _LayerSpec(
                *(type(layer), layer.name, layer.sources, layer.source_shape, layer.shape),
                bounds=layer.bounds,
                gain=4.0 ** -round(math.log(rms, 4)) if reads_input else 1.0,
                **{name: getattr(layer, name, default) for name, default in defaults.items()},  # type: ignore[arg-type]
            )
        )
    return _Network(scale, tuple(specs), logits)


def _low_bit_weights(network: _Network, weights: Weights) -> dict[str, tuple[jax.Array, jax.Array]]:
    low_bit = (spec for spec in network.layers if spec.bits < 8)
    return {s.name: nearest_levels(weights[s.name], int8.odd_levels(s.bits)) for s in low_bit}


def _fake_quantise(network: _Network, weights: Weights) -> Weights:
    low_bit = _low_bit_weights(network, weights)
    return weights | {name: levels * scale for name, (levels, scale) in low_bit.items()}


def _logits(network: _Network, weights: Weights, inputs: jax.Array) -> jax.Array:
    logits = _activations(network, weights, inputs)[network.logits].reshape(len(inputs), -1)
    return jnp.pad(logits, ((0, 0), (int(logits.shape[1] == 1), 0)))


@partial(jax.jit, static_argnums=0)
def _calibrate(network: _Network, weights: Weights, blocks: jax.Array) -> tuple[Weights, ...]:
    steps = {name: step for name, (_, step) in _low_bit_weights(network, weights).items()}
    weights = _fake_quantise(network, weights)

    def extremes(block: jax.Array) -> Weights:
        values = _activations(network, weights, block)
        return {name: jnp.stack([each.min(), each.max()]) for name, each in values.items()}

    return weights, steps, jax.lax.map(extremes, blocks)


def _activations(network: _Network, weights: Weights, inputs: jax.Array) -> Weights:
    step, zero_point = network.scale
    values = {INPUT: (inputs.astype(jnp.float32) - zero_point) * step}
    for each in network.layers:
        sources = [values[name].reshape(-1, *each.source_shape) for name in each.sources]
        x, (low, high) = _apply(each, weights, *sources), each.bounds
        x = jnp.where(x > low, x, low) if low > -math.inf else x
        values[each.name] = jnp.where(x < high, x, high) if high < math.inf else x
    return values


def _apply(spec: _LayerSpec, weights: Weights, x: jax.Array, *more: jax.Array) -> jax.Array:
    match spec.kind:
        case int8.FullyConnected:
            sums = x.reshape(-1, x.shape[-1]) @ (weights[spec.name] * spec.gain).T
            return sums + weights[_bias(spec.name)]
        case int8.Filter:
            return _convolve(spec, weights[spec.name] * spec.gain, x) + weights[_bias(spec.name)]
        case int8.Pool:
            return _pool(spec, x)
        case int8.Mean:
            return x.mean(axis=2)
        case int8.Add:
            return x + more[0]
        case int8.Softmax:
            return jax.nn.softmax(spec.beta * x)
        case int8.Logistic:
            return jax.nn.sigmoid(x)
    return x


def _convolve(spec: _LayerSpec, filters: jax.Array, x: jax.Array) -> jax.Array:
    """Return the convolution. On a CPU, XLA's own is up to 30 times slower inside a loop."""
    window, (outputs, *_, depth) = spec.window, filters.shape
    assert window is not None
    groups, planes = x.shape[3] // depth, (len(x), *spec.shape)
    if jax.default_backend() != "cpu":
        margins, layout = window.margins(x.shape[1:3], spec.shape), ("NHWC", "OHWI", "NHWC")
        return jax.lax.conv_general_dilated(
            x, filters, window.stride, margins, None, window.dilation, layout, groups
        )
    if depth == 1 < groups:
        repeated = jnp.repeat(x, outputs // groups, axis=3)
        return _depthwise(window, planes, jnp.moveaxis(filters[..., 0], 0, 2), repeated)
    if groups > 1:
        parts = zip(jnp.split(filters, groups), jnp.split(x, groups, axis=3), strict=True)
        one_group = spec._replace(shape=(*spec.shape[:2], outputs // groups))
        return jnp.concatenate([_convolve(one_group, *part) for part in parts], axis=3)
    return convolution(window, planes, filters, x)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _depthwise(
    window: int8.Window, shape: tuple[int, ...], filters: jax.Array, x: jax.Array
) -> jax.Array:
    return on_host(partial(depthwise, np.array(window)), [shape], filters, x)[0]


def _depthwise_gradients(
    window: int8.Window, _: object, operands: tuple[jax.Array, jax.Array], d_result: jax.Array
) -> tuple[jax.Array, ...]:
    shapes = [each.shape for each in operands]
    return on_host(partial(depthwise_gradients, np.array(window)), shapes, *operands, d_result)


_depthwise.defvjp(lambda *operands: (_depthwise(*operands), operands[2:]), _depthwise_gradients)


def _pool(spec: _LayerSpec, x: jax.Array) -> jax.Array:
    window = spec.window
    assert window is not None
    if window.size == x.shape[1:3] and spec.shape[:2] == (1, 1):
        return x.mean(axis=(1, 2)) if spec.average else x.max(axis=(1, 2))
    if not spec.average:
        return jnp.asarray(reduce(jnp.maximum, window.taps(x, spec.shape, -math.inf, jnp.pad)))
    count = sum(window.taps(np.ones((1, *x.shape[1:3], 1), np.float32), spec.shape, 0))
    return jnp.asarray(sum(window.taps(x, spec.shape, 0, jnp.pad)) / count)
