"""Quantisation-aware training in BitNetMCU's scheme.

There are no biases. Each dense layer divides its input by its RMS and rounds it to 8 bits, and
rounds its weights with one scale for the whole tensor. Gradients pass straight through rounding.
Convolutions round their weights alone, since the chip keeps their results in 32 bits.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pscmia._arrays import Array
from pscmia.models._graph import Convolution, Dense, Graph, MaxPool, Rescale
from pscmia.models._recipe import Recipe
from pscmia.models.training._convolution import chain_backward, chain_forward
from pscmia.models.training._descent import Network, Weights, descend, nearest_levels, on_host

# Weights beyond this many mean magnitudes are clipped.
_WEIGHT_RANGE = 4.0
_TINY = 1e-12
_BLOCK = 1024
_POOL = (1, 1, 2, 2)


class _Step(NamedTuple):
    """A layer without its weights: hashable, so that all models of a shape compile once."""

    kind: type
    name: str
    shape: tuple[int, ...]
    bits: int | None
    levels: tuple[int, ...]


def train_bitnet(
    graph: Graph, inputs: Array, labels: Array, recipe: Recipe, rng: np.random.Generator
) -> Graph:
    """Return `graph` with new weights."""
    weights, steps = {}, _steps(graph)
    for layer in _weighted(graph):
        bound = 1 / math.sqrt(layer.weights[0].size)
        weights[layer.name] = rng.uniform(-bound, bound, layer.weights.shape).astype(np.float32)
    network, read = Network(steps, _rounded, _forward), np.asarray(_begin(steps, inputs))
    fitted = _finish(steps, descend(network, jax.device_put(weights), read, labels, recipe, rng))
    trained = {}
    for layer in _weighted(graph):
        levels, scale = jax.device_get(fitted[layer.name])
        levels = levels.astype(layer.weights.dtype)
        trained[layer.name] = replace(layer, weights=levels, scale=float(scale))
    return replace(graph, layers=tuple(trained.get(layer.name, layer) for layer in graph.layers))


def bitnet_logits(graph: Graph, inputs: Array) -> Array:
    """Return the logits (n, classes) of the network as it is trained."""
    weights = {layer.name: layer.weights * np.float32(layer.scale) for layer in _weighted(graph)}
    steps, placed = _steps(graph), jax.device_put(weights)
    blocks = (inputs[start : start + _BLOCK] for start in range(0, len(inputs), _BLOCK))
    return np.concatenate([np.asarray(_predict(steps, placed, block)) for block in blocks])


def _weighted(graph: Graph) -> list[Dense | Convolution]:
    return [layer for layer in graph.layers if isinstance(layer, Dense | Convolution)]


def _steps(graph: Graph) -> tuple[_Step, ...]:
    shapes = graph.shapes()
    return tuple(
        _Step(
            *(type(layer), layer.name, shapes[layer.name]),
            *(getattr(layer, "bits", None), tuple(getattr(layer, "levels", ()))),
        )
        for layer in graph.layers
    )


def _quantise_weights(weights: jax.Array, step: _Step) -> tuple[jax.Array, jax.Array]:
    """Return whole numbers, and the value of one."""
    if step.levels:
        return nearest_levels(weights, step.levels)
    magnitude = jnp.abs(weights).mean()
    if step.bits == 2:
        return 2 * jnp.clip(jnp.floor(weights / magnitude), -2, 1) + 1, magnitude / 2
    scale = magnitude * (_WEIGHT_RANGE / 128)
    return jnp.clip(jnp.round(weights / scale), -128, 127), scale


def _quantised(
    steps: tuple[_Step, ...], weights: Weights
) -> dict[str, tuple[jax.Array, jax.Array]]:
    return {step.name: _quantise_weights(weights[step.name], step) for step in steps if step.bits}


def _rounded(steps: tuple[_Step, ...], weights: Weights) -> Weights:
    return {name: levels * scale for name, (levels, scale) in _quantised(steps, weights).items()}


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _chain(steps: tuple[_Step, ...], filters: jax.Array, images: jax.Array) -> jax.Array:
    shape = (len(images), *steps[-1].shape)
    return on_host(partial(_fill, chain_forward, steps), [shape], filters, images)[0]


def _chain_gradient(
    steps: tuple[_Step, ...], given: tuple[jax.Array, jax.Array], slope: jax.Array
) -> tuple[jax.Array, None]:
    return on_host(partial(_fill, chain_backward, steps), [given[0].shape], *given, slope)[0], None


_chain.defvjp(lambda steps, *arguments: (_chain(steps, *arguments), arguments), _chain_gradient)


def _xla_chain(steps: tuple[_Step, ...], filters: jax.Array, images: jax.Array) -> jax.Array:
    """The same as `_chain`, for a GPU."""
    x = images[:, None]
    for step, own in zip(steps, filters, strict=True):
        if step.kind is MaxPool:
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, _POOL, _POOL, "VALID")
        else:
            sums = jax.lax.conv_general_dilated(
                x, own.reshape(-1, 1, 3, 3), (1, 1), "VALID", feature_group_count=x.shape[1]
            )
            x = jax.nn.relu(sums)
    return x


def _fill(function: Callable[..., Array], steps: tuple[_Step, ...], *arrays: Array) -> None:
    arrays[-1][...] = function(np.array([step.kind is MaxPool for step in steps]), *arrays[:-1])


def _normalise(x: jax.Array) -> jax.Array:
    x = x * jax.lax.rsqrt(jnp.mean(x * x, axis=1, keepdims=True) + _TINY)
    scale = jnp.abs(x).max(axis=1, keepdims=True) / 127 + _TINY
    return x + jax.lax.stop_gradient(jnp.round(x / scale) * scale - x)


def _as_read(steps: tuple[_Step, ...], inputs: jax.Array) -> jax.Array:
    """Return the inputs as the first layer reads them. That is the same in every epoch."""
    x = inputs.astype(jnp.float32)
    return x if steps[0].kind is Convolution else _normalise(x.reshape(len(x), -1))


def _forward(steps: tuple[_Step, ...], weights: Weights, x: jax.Array) -> jax.Array:
    """`x` is `_as_read`."""
    if chain := tuple(step for step in steps if step.kind in (Convolution, MaxPool)):
        zeros = jnp.zeros_like(weights[chain[0].name])
        filters = jnp.stack([weights.get(step.name, zeros).reshape(-1, 9) for step in chain])
        x = (_chain if jax.default_backend() == "cpu" else _xla_chain)(chain, filters, x)
    for step in steps[len(chain) :]:
        if step.kind is Dense:
            x = x if step is steps[0] else _normalise(x.reshape(len(x), -1))
            x = x @ weights[step.name].T
        elif step.kind is Rescale:
            x = jax.nn.relu(x)
    return x


@partial(jax.jit, static_argnums=0)
def _predict(steps: tuple[_Step, ...], weights: Weights, inputs: jax.Array) -> jax.Array:
    return _forward(steps, weights, _as_read(steps, inputs))


_begin = jax.jit(_as_read, static_argnums=0)
_finish = jax.jit(_quantised, static_argnums=0)
