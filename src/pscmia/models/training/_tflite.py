"""Training in TFLite's schemes: in floats, and for int8 with quantisation afterwards.

Weights of fewer than 8 bits get quantisation-aware training; rounding them later loses too much.
With fixed scales all weights do, and activations are clipped to the ranges of their scales.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pscmia._arrays import Array
from pscmia._xla import compiled
from pscmia.models import int8
from pscmia.models._float_pass import LayerSpec, activations, bias_name, numpy_activations
from pscmia.models._graph import INPUT, Graph
from pscmia.models._quantise import FloatWeights, quantise, with_weights
from pscmia.models._recipe import Recipe
from pscmia.models._scheme import FloatScheme, Int8Scheme
from pscmia.models.training._backend import JAX
from pscmia.models.training._descent import Network, TrainingSet, Weights, fit, nearest_levels

# The activations' ranges are calibrated on this many records, a batch at a time.
_CALIBRATION_RECORDS, _CALIBRATION_BATCH = 512, 32
# With fixed scales, the largest code is this many times the largest initial weight.
_HEADROOM = 2
# A record's gradient is left out below this share of the largest in its batch.
_NEGLIGIBLE = 0.01


class _Trained(NamedTuple):
    """How the weighted layer `name` is trained.

    `weights` and `bias` are the keys of its trained arrays, which layers may share. Its real
    weights are the trained ones times `gains`: one for all outputs, or one for each. If the scales
    are fixed, `step` is what one code is worth in the trained weights.
    """

    name: str
    weights: str
    bias: str | None
    bits: int
    gains: tuple[float, ...]
    step: float | None


class _Learned(NamedTuple):
    """The constant operand of the layer `name`. A fixed scale keeps it from `low` to `high`."""

    name: str
    low: float = -math.inf
    high: float = math.inf


class _Network(NamedTuple):
    scale: int8.Scale
    layers: tuple[LayerSpec, ...]
    trained: tuple[_Trained, ...]
    learned: tuple[_Learned, ...]
    logits: str


def train_tflite(
    graph: Graph,
    scale: int8.Scale,
    records: TrainingSet,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Graph:
    """Return `graph` with new weights, and with scales that suit them unless those are fixed."""
    examples = records.inputs[np.resize(rng.permutation(len(records.inputs)), _CALIBRATION_RECORDS)]
    network, initial = _network(graph, scale, examples), {}
    for layer, each in zip(graph.weighted, network.trained, strict=True):
        if each.weights not in initial:
            bound = _initial_bound(graph, layer.name, layer.weights)
            values = rng.uniform(-bound, bound, layer.weights.shape)
            initial[each.weights] = values.astype(np.float32)
        if each.bias:
            initial[each.bias] = np.zeros(len(layer.weights), np.float32)
    for owner, (name, low, high) in zip(graph.learned, network.learned, strict=True):
        value = min(max(owner.initial_value, low), high)
        initial[name] = np.full(np.asarray(owner.constant).shape, value, np.float32)
    start = jax.device_put(initial)
    weights = fit(Network(network, _fake_quantise, _logits), start, records, recipe, rng)
    parameters = _parameters(network, weights)
    constants = {each.name: np.asarray(weights[each.name]) for each in network.learned}
    if isinstance(graph.scheme, FloatScheme) or _has_fixed_scales(graph):
        return with_weights(graph, parameters, constants)
    blocks = examples.reshape(-1, _CALIBRATION_BATCH, *examples.shape[1:])
    extremes = jax.device_get(_extremes(network, weights, blocks))
    ranges = {name: (each.min(), each.max()) for name, each in extremes.items()}
    return quantise(graph, scale, parameters, ranges, constants)


def _has_fixed_scales(graph: Graph) -> bool:
    return isinstance(graph.scheme, Int8Scheme) and graph.scheme.fixed_scales


def _initial_bound(graph: Graph, name: str, weights: Array) -> float:
    """Return the bound of He's uniform initialisation, or of LeCun's for the logits."""
    return math.sqrt((3 if name == graph.scores[0] else 6) / weights[0].size)


def _largest_code(bits: int) -> int:
    return 127 if bits == 8 else int8.odd_levels(bits)[-1]


def _parameters(network: _Network, weights: Weights) -> dict[str, FloatWeights]:
    """Return each layer's real weights."""
    is_rounded = any(each.bits < 8 or each.step for each in network.trained)
    trained, steps = jax.device_get(_rounded(network, weights) if is_rounded else (weights, {}))
    real = _real_weights(network, trained)
    return {
        name: FloatWeights(
            real[name],
            real.get(bias_name(name), np.zeros(len(real[name]), np.float32)),
            steps[key] * np.array(gains, np.float32) if key in steps else None,
        )
        for name, key, _, _, gains, _ in network.trained
    }


def _real_weights(network: _Network, weights: Mapping[str, Any]) -> dict[str, Any]:
    """Return the weights and biases as the float pass takes them, in NumPy or in JAX."""
    real = {each.name: weights[each.name] for each in network.learned}
    for each in network.trained:
        trained = weights[each.weights]
        gains = np.array(each.gains, np.float32).reshape(-1, *[1] * (trained.ndim - 1))
        real[each.name] = trained if each.gains == (1,) else trained * gains
        if each.bias:
            real[bias_name(each.name)] = weights[each.bias]
    return real


def _network(graph: Graph, scale: int8.Scale, examples: Array) -> _Network:
    specs = []
    for layer in graph.layers[:-1]:
        assert isinstance(layer, int8.Int8Layer)
        spec = LayerSpec.of(layer)
        if _has_fixed_scales(graph):
            low, high = layer.result.values(np.array(layer.limits)).tolist()
            spec = spec._replace(bounds=(low, high))
        specs.append(spec)
    gains = _input_gains(specs, scale.values(examples))
    sources = {layer.name: layer.sources[0] for layer in graph.layers}
    trained = tuple(
        _trained(graph, layer, gains.get(sources[layer.weights_of or layer.name], 1.0))
        for layer in graph.weighted
        if isinstance(layer, int8.Weighted)
    )
    learned = tuple(
        _Learned(each.name, *each.constant_scale.values(np.array([-128, 127])).tolist())
        if _has_fixed_scales(graph)
        else _Learned(each.name)
        for each in graph.learned
    )
    return _Network(scale, tuple(specs), trained, learned, graph.scores[0])


def _input_gains(specs: list[LayerSpec], examples: Array) -> dict[str, float]:
    """Return a gain for the weights that read the input, or a layer that only preprocesses it.

    A converted model has no batch normalisation, so the gain brings those values' RMS near 1. It is
    a power of four, so that all models of a data set have the same.
    """
    front, names = [], {INPUT}
    for spec in specs:
        if not issubclass(spec.kind, int8.Weighted) and names.issuperset(spec.sources):
            front.append(spec)
            names.add(spec.name)
    return {
        name: 4.0 ** -round(math.log(np.sqrt(np.mean(values**2)) or 1, 4))
        for name, values in numpy_activations(front, {}, examples).items()
    }


def _trained(graph: Graph, layer: int8.Weighted, gain: float) -> _Trained:
    key, gains, step = layer.weights_of or layer.name, [gain], None
    if _has_fixed_scales(graph):
        largest = _HEADROOM * _initial_bound(graph, key, layer.weights)
        step = largest / _largest_code(layer.bits)
        gains = (layer.steps / step).tolist()
    bias = bias_name(layer.bias_of or layer.name) if layer.has_bias else None
    return _Trained(layer.name, key, bias, layer.bits, tuple(gains), step)


def _levels(network: _Network, weights: Weights) -> dict[str, tuple[jax.Array, jax.Array]]:
    """Return the codes and the step of those weights that are rounded during training."""
    found = {}
    for each in network.trained:
        values, top = weights[each.weights], _largest_code(each.bits)
        if each.step:
            codes = values / each.step
            codes = jnp.round(codes) if each.bits == 8 else 2 * jnp.floor(codes / 2) + 1
            found[each.weights] = jnp.clip(codes, -top, top), jnp.asarray(each.step)
        elif each.bits < 8:
            found[each.weights] = nearest_levels(values, int8.odd_levels(each.bits))
    return found


def _fake_quantise(network: _Network, weights: Weights) -> Weights:
    rounded = {key: codes * step for key, (codes, step) in _levels(network, weights).items()}
    clipped = {name: jnp.clip(weights[name], low, high) for name, low, high in network.learned}
    return weights | rounded | clipped


def _logits(network: _Network, weights: Weights, inputs: jax.Array) -> jax.Array:
    logits = _activations(network, weights, inputs)[network.logits].reshape(len(inputs), -1)
    if any(each.kind is int8.Filter for each in network.layers):
        logits = _without_learnt(logits)
    return jnp.pad(logits, ((0, 0), (int(logits.shape[1] == 1), 0)))


@jax.custom_vjp
def _without_learnt(logits: jax.Array) -> jax.Array:
    """Return `logits`. On the way back, a record with a negligible gradient gets none at all.

    Late in training that is most of a batch, and the convolutions then pass over those records.
    """
    return logits


def _significant(_: None, d_logits: jax.Array) -> tuple[jax.Array]:
    size = jnp.abs(d_logits).sum(axis=1, keepdims=True)
    return (jnp.where(size < _NEGLIGIBLE * size.max(), 0, d_logits),)


_without_learnt.defvjp(lambda logits: (logits, None), _significant)


@compiled(static=1)
def _rounded(network: _Network, weights: Weights) -> tuple[Weights, Weights]:
    """Return the weights as the forward pass takes them, and the steps of the rounded ones."""
    steps = {name: step for name, (_, step) in _levels(network, weights).items()}
    return _fake_quantise(network, weights), steps


@compiled(static=1)
def _extremes(network: _Network, weights: Weights, blocks: jax.Array) -> Weights:
    """Return each layer's least and largest output in each block of records."""
    weights = _fake_quantise(network, weights)

    def extremes(block: jax.Array) -> Weights:
        values = _activations(network, weights, block)
        return {name: jnp.stack([each.min(), each.max()]) for name, each in values.items()}

    return dict(jax.lax.map(extremes, blocks))


def _activations(network: _Network, weights: Weights, inputs: jax.Array) -> Weights:
    step, zero_point = network.scale
    values = (inputs.astype(jnp.float32) - zero_point) * step
    return activations(JAX, network.layers, _real_weights(network, weights), values)
