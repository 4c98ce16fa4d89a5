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
from pscmia._xla import compiled, in_blocks
from pscmia.models._graph import Convolution, Dense, Graph, MaxPool, Rescale
from pscmia.models._recipe import Recipe
from pscmia.models.training._convolution import chain_backward, chain_forward
from pscmia.models.training._descent import (
    Network,
    TrainingSet,
    Weights,
    fit,
    nearest_levels,
    on_host,
)

# Weights beyond this many mean magnitudes are clipped.
_WEIGHT_RANGE = 4.0
_TINY = 1e-12
_POOL = (1, 1, 2, 2)


class _LayerSpec(NamedTuple):
    """A layer without its weights: hashable, so that all models of a shape compile once."""

    kind: type
    name: str
    shape: tuple[int, ...]
    bits: int | None
    levels: tuple[int, ...]


def train_bitnet(
    graph: Graph, records: TrainingSet, recipe: Recipe, rng: np.random.Generator
) -> Graph:
    """Return `graph` with new weights."""
    weights, specs = {}, _layer_specs(graph)
    for layer in _weighted(graph):
        bound = 1 / math.sqrt(layer.weights[0].size)
        weights[layer.name] = rng.uniform(-bound, bound, layer.weights.shape).astype(np.float32)
    network = Network(specs, _fake_quantise, _forward)
    records = records._replace(inputs=np.asarray(_preprocess_jit(specs, records.inputs)))
    fitted = _quantised_jit(specs, fit(network, jax.device_put(weights), records, recipe, rng))
    trained = {}
    for layer in _weighted(graph):
        levels, scale = jax.device_get(fitted[layer.name])
        levels = levels.astype(layer.weights.dtype)
        trained[layer.name] = replace(layer, weights=levels, scale=float(scale))
    return replace(graph, layers=tuple(trained.get(layer.name, layer) for layer in graph.layers))


def bitnet_logits(graph: Graph, inputs: Array) -> Array:
    """Return the logits (n, classes) of the network as it is trained."""
    weights = {layer.name: layer.weights * np.float32(layer.scale) for layer in _weighted(graph)}
    specs, placed = _layer_specs(graph), jax.device_put(weights)
    return in_blocks(partial(_predict, specs, placed), inputs)


def _weighted(graph: Graph) -> list[Dense | Convolution]:
    return [layer for layer in graph.layers if isinstance(layer, Dense | Convolution)]


def _layer_specs(graph: Graph) -> tuple[_LayerSpec, ...]:
    shapes = graph.shapes()
    return tuple(
        _LayerSpec(
            *(type(layer), layer.name, shapes[layer.name]),
            *(getattr(layer, "bits", None), tuple(getattr(layer, "levels", ()))),
        )
        for layer in graph.layers
    )


def _quantise_weights(weights: jax.Array, spec: _LayerSpec) -> tuple[jax.Array, jax.Array]:
    """Return the weights as integers, and their scale."""
    if spec.levels:
        return nearest_levels(weights, spec.levels)
    magnitude = jnp.abs(weights).mean()
    if spec.bits == 2:
        return 2 * jnp.clip(jnp.floor(weights / magnitude), -2, 1) + 1, magnitude / 2
    scale = magnitude * (_WEIGHT_RANGE / 128)
    return jnp.clip(jnp.round(weights / scale), -128, 127), scale


def _quantised(
    specs: tuple[_LayerSpec, ...], weights: Weights
) -> dict[str, tuple[jax.Array, jax.Array]]:
    return {spec.name: _quantise_weights(weights[spec.name], spec) for spec in specs if spec.bits}


def _fake_quantise(specs: tuple[_LayerSpec, ...], weights: Weights) -> Weights:
    return {name: levels * scale for name, (levels, scale) in _quantised(specs, weights).items()}


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _chain(specs: tuple[_LayerSpec, ...], filters: jax.Array, images: jax.Array) -> jax.Array:
    """Run the convolutions and pools in this package's CPU kernels."""
    shape = (len(images), *specs[-1].shape)
    return on_host(partial(_fill, chain_forward, specs), [shape], filters, images)[0]


def _chain_gradient(
    specs: tuple[_LayerSpec, ...], residuals: tuple[jax.Array, jax.Array], d_features: jax.Array
) -> tuple[jax.Array, None]:
    backward, (filters, images) = partial(_fill, chain_backward, specs), residuals
    return on_host(backward, [filters.shape], filters, images, d_features)[0], None


_chain.defvjp(lambda specs, *arguments: (_chain(specs, *arguments), arguments), _chain_gradient)


def _xla_chain(specs: tuple[_LayerSpec, ...], filters: jax.Array, images: jax.Array) -> jax.Array:
    """Run the convolutions and pools in XLA, which is the faster way on a GPU."""
    x = images[:, None]
    for spec, kernel in zip(specs, filters, strict=True):
        if spec.kind is MaxPool:
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, _POOL, _POOL, "VALID")
        else:
            sums = jax.lax.conv_general_dilated(
                x, kernel.reshape(-1, 1, 3, 3), (1, 1), "VALID", feature_group_count=x.shape[1]
            )
            x = jax.nn.relu(sums)
    return x


def _fill(function: Callable[..., Array], specs: tuple[_LayerSpec, ...], *arrays: Array) -> None:
    arrays[-1][...] = function(np.array([spec.kind is MaxPool for spec in specs]), *arrays[:-1])


def _normalise(x: jax.Array) -> jax.Array:
    x = x * jax.lax.rsqrt(jnp.mean(x * x, axis=1, keepdims=True) + _TINY)
    scale = jnp.abs(x).max(axis=1, keepdims=True) / 127 + _TINY
    return x + jax.lax.stop_gradient(jnp.round(x / scale) * scale - x)


def _preprocess(specs: tuple[_LayerSpec, ...], inputs: jax.Array) -> jax.Array:
    """Return the inputs as the first layer reads them, which need not be redone each epoch."""
    x = inputs.astype(jnp.float32)
    return x if specs[0].kind is Convolution else _normalise(x.reshape(len(x), -1))


def _forward(specs: tuple[_LayerSpec, ...], weights: Weights, x: jax.Array) -> jax.Array:
    """Return the logits for inputs `x` from `_preprocess`."""
    if chain := tuple(spec for spec in specs if spec.kind in (Convolution, MaxPool)):
        zeros = jnp.zeros_like(weights[chain[0].name])
        filters = jnp.stack([weights.get(spec.name, zeros).reshape(-1, 9) for spec in chain])
        x = (_chain if jax.default_backend() == "cpu" else _xla_chain)(chain, filters, x)
    for spec in specs[len(chain) :]:
        if spec.kind is Dense:
            x = x if spec is specs[0] else _normalise(x.reshape(len(x), -1))
            x = x @ weights[spec.name].T
        elif spec.kind is Rescale:
            x = jax.nn.relu(x)
    return x


@compiled(static=1)
def _predict(specs: tuple[_LayerSpec, ...], weights: Weights, inputs: jax.Array) -> jax.Array:
    return _forward(specs, weights, _preprocess(specs, inputs))


_preprocess_jit = compiled(static=1)(_preprocess)
_quantised_jit = compiled(static=1)(_quantised)
