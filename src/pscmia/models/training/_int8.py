"""Training in TFLite's scheme: in floats, with quantisation afterwards.

Weights of fewer than 8 bits are rounded during training: they would not survive it afterwards.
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
from pscmia.models._quantise import Floats, quantised
from pscmia.models._recipe import Recipe
from pscmia.models.training._descent import Network, Weights, descend, nearest_levels, on_host
from pscmia.models.training._patches import convolution

# The ranges of the activations come from so many records, in blocks of so many.
_CALIBRATION_RECORDS, _BLOCK = 512, 32


class _Step(NamedTuple):
    """What training needs of a layer. Weights count `gain` times, and a pool may `average`."""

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
    steps: tuple[_Step, ...]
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
    weights = descend(Network(network, _rounded, _logits), weights, inputs, labels, recipe, rng)
    blocks = examples.reshape(-1, _BLOCK, *examples.shape[1:])
    floats, steps, extremes = jax.device_get(_calibrate(network, weights, blocks))
    parameters = {
        each.name: Floats(
            floats[each.name] * each.gain,
            floats[_bias(each.name)],
            steps[each.name].reshape(1) * each.gain if each.name in steps else None,
        )
        for each in network.steps
        if each.name in floats
    }
    return quantised(graph, scale, parameters, {n: (e.min(), e.max()) for n, e in extremes.items()})


def _bias(name: str) -> str:
    return f"{name}.bias"


def _network(graph: Graph, scale: int8.Scale, examples: Array) -> _Network:
    # No batch normalisation is left in a converted model, so inputs in any unit are brought near 1.
    # A power of four, so that models of one data set agree on it.
    size = np.sqrt(np.mean(scale.values(examples) ** 2)) or 1
    steps, raw, logits = [], {INPUT}, graph.scores[0]
    for layer in graph.layers[:-1]:
        assert isinstance(layer, int8.Int8Layer)
        reads_input = layer.sources[0] in raw
        raw |= {layer.name} if reads_input and not isinstance(layer, int8.Weighted) else set()
        own = {"window": None, "average": False, "beta": 1.0, "bits": 8}
        steps.append(
            _Step(
                *(type(layer), layer.name, layer.sources, layer.source_shape, layer.shape),
                bounds=layer.bounds,
                gain=4.0 ** -round(math.log(size, 4)) if reads_input else 1.0,
                **{name: getattr(layer, name, default) for name, default in own.items()},  # type: ignore[arg-type]
            )
        )
    return _Network(scale, tuple(steps), logits)


def _narrow(network: _Network, weights: Weights) -> dict[str, tuple[jax.Array, jax.Array]]:
    narrow = (step for step in network.steps if step.bits < 8)
    return {s.name: nearest_levels(weights[s.name], int8.odd_levels(s.bits)) for s in narrow}


def _rounded(network: _Network, weights: Weights) -> Weights:
    return weights | {name: a * b for name, (a, b) in _narrow(network, weights).items()}


def _logits(network: _Network, weights: Weights, inputs: jax.Array) -> jax.Array:
    logits = _values(network, weights, inputs)[network.logits].reshape(len(inputs), -1)
    return jnp.pad(logits, ((0, 0), (int(logits.shape[1] == 1), 0)))


@partial(jax.jit, static_argnums=0)
def _calibrate(network: _Network, weights: Weights, blocks: jax.Array) -> tuple[Weights, ...]:
    steps = {name: step for name, (_, step) in _narrow(network, weights).items()}
    weights = _rounded(network, weights)

    def extremes(block: jax.Array) -> Weights:
        values = _values(network, weights, block)
        return {name: jnp.stack([each.min(), each.max()]) for name, each in values.items()}

    return weights, steps, jax.lax.map(extremes, blocks)


def _values(network: _Network, weights: Weights, inputs: jax.Array) -> Weights:
    step, zero_point = network.scale
    values = {INPUT: (inputs.astype(jnp.float32) - zero_point) * step}
    for each in network.steps:
        sources = [values[name].reshape(-1, *each.source_shape) for name in each.sources]
        x, (low, high) = _apply(each, weights, *sources), each.bounds
        x = jnp.where(x > low, x, low) if low > -math.inf else x
        values[each.name] = jnp.where(x < high, x, high) if high < math.inf else x
    return values


def _apply(step: _Step, weights: Weights, x: jax.Array, *more: jax.Array) -> jax.Array:
    match step.kind:
        case int8.FullyConnected:
            sums = x.reshape(-1, x.shape[-1]) @ (weights[step.name] * step.gain).T
            return sums + weights[_bias(step.name)]
        case int8.Filter:
            return _filter(step, weights[step.name] * step.gain, x) + weights[_bias(step.name)]
        case int8.Pool:
            return _pool(step, x)
        case int8.Mean:
            return x.mean(axis=2)
        case int8.Add:
            return x + more[0]
        case int8.Softmax:
            return jax.nn.softmax(step.beta * x)
        case int8.Logistic:
            return jax.nn.sigmoid(x)
    return x


def _filter(step: _Step, filters: jax.Array, x: jax.Array) -> jax.Array:
    """Inside a loop, XLA's own convolution is up to 30 times slower on a CPU."""
    window, (outputs, *_, each) = step.window, filters.shape
    assert window is not None
    groups, planes = x.shape[3] // each, (len(x), *step.shape)
    if jax.default_backend() != "cpu":
        margins, layout = window.margins(x.shape[1:3], step.shape), ("NHWC", "OHWI", "NHWC")
        return jax.lax.conv_general_dilated(
            x, filters, window.stride, margins, None, window.dilation, layout, groups
        )
    if each == 1 < groups:
        spread = jnp.repeat(x, outputs // groups, axis=3)
        return _depthwise(window, planes, jnp.moveaxis(filters[..., 0], 0, 2), spread)
    if groups > 1:
        parts = zip(jnp.split(filters, groups), jnp.split(x, groups, axis=3), strict=True)
        narrow = step._replace(shape=(*step.shape[:2], outputs // groups))
        return jnp.concatenate([_filter(narrow, *part) for part in parts], axis=3)
    return convolution(window, planes, filters, x)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _depthwise(
    window: int8.Window, shape: tuple[int, ...], filters: jax.Array, x: jax.Array
) -> jax.Array:
    return on_host(partial(depthwise, np.array(window)), [shape], filters, x)[0]


def _depthwise_gradients(
    window: int8.Window, _: object, given: tuple[jax.Array, jax.Array], slope: jax.Array
) -> tuple[jax.Array, ...]:
    shapes = [each.shape for each in given]
    return on_host(partial(depthwise_gradients, np.array(window)), shapes, *given, slope)


_depthwise.defvjp(lambda *given: (_depthwise(*given), given[2:]), _depthwise_gradients)


def _pool(step: _Step, x: jax.Array) -> jax.Array:
    window = step.window
    assert window is not None
    if window.size == x.shape[1:3] and step.shape[:2] == (1, 1):
        return x.mean(axis=(1, 2)) if step.average else x.max(axis=(1, 2))
    if not step.average:
        return jnp.asarray(reduce(jnp.maximum, window.taps(x, step.shape, -math.inf, jnp.pad)))
    count = sum(window.taps(np.ones((1, *x.shape[1:3], 1), np.float32), step.shape, 0))
    return jnp.asarray(sum(window.taps(x, step.shape, 0, jnp.pad)) / count)
