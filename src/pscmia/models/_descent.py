"""The training loop that both quantisation schemes share. Importing this loads JAX."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental.buffer_callback import buffer_callback

from pscmia._arrays import Array
from pscmia.models._recipe import Recipe

Weights: TypeAlias = dict[str, jax.Array]
# Both take a hashable description of the layers, so that all models of a shape compile once.
Rounding: TypeAlias = Callable[[Any, Weights], Weights]
Forward: TypeAlias = Callable[[Any, Weights, jax.Array], jax.Array]

_ADAM = optax.scale_by_adam()


def descend(
    network: tuple[Hashable, Rounding, Forward],
    weights: Weights,
    inputs: Array,
    labels: Array,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Weights:
    """Return the trained weights. Gradients pass straight through the network's rounding."""
    batches = epoch_batches(len(inputs), recipe, rng)
    steps = np.arange(batches[..., 0].size, dtype=np.int32).reshape(batches.shape[:2])
    start = weights, _ADAM.init(weights)
    state, data = jax.device_put((start, (inputs, labels)), next(iter(weights.values())).device)
    # An epoch at a time, so that one compilation serves every length.
    for epoch in zip(batches, steps, strict=True):
        state = _epoch(network, state, data, epoch, recipe.learning_rate, steps.size)
    return dict(state[0])


def epoch_batches(records: int, recipe: Recipe, rng: np.random.Generator) -> Array:
    """Return (epochs, steps, batch) rows. Batches have one size; an epoch has every record."""
    steps = math.ceil(records / recipe.batch_size)
    shape = (steps, math.ceil(records / steps))
    epochs = [np.resize(rng.permutation(records), shape) for _ in range(recipe.epochs)]
    return np.array(epochs, np.int32)


@partial(jax.jit, static_argnums=0)
def _epoch(
    network: tuple[Hashable, Rounding, Forward],
    state: tuple[Weights, optax.OptState],
    data: tuple[jax.Array, jax.Array],
    epoch: tuple[jax.Array, jax.Array],
    first_rate: float,
    steps: int,
) -> tuple[Weights, optax.OptState]:
    (layers, rounding, forward), (inputs, labels) = network, data

    def loss(rounded: Weights, rows: jax.Array) -> jax.Array:
        logits = forward(layers, rounded, inputs[rows])
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]))

    def update(
        carry: tuple[Weights, optax.OptState], step: tuple[jax.Array, jax.Array]
    ) -> tuple[tuple[Weights, optax.OptState], None]:
        (weights, moments), (rows, done) = carry, step
        rate = first_rate * (0.5 * (1 + jnp.cos(jnp.pi * done / steps)))
        changes, moments = _ADAM.update(jax.grad(loss)(rounding(layers, weights), rows), moments)
        return ({name: weights[name] - rate * changes[name] for name in weights}, moments), None

    return jax.lax.scan(update, state, epoch)[0]


def on_host(
    fill: Callable[..., None], shapes: Sequence[tuple[int, ...]], *given: jax.Array
) -> tuple[jax.Array, ...]:
    """Return float arrays of `shapes`, which the kernel `fill(*given, *results)` has filled."""

    def call(_: object, results: Sequence[object], *inputs: object) -> None:
        fill(*map(np.asarray, (*inputs, *results)))

    # Unlike `jax.pure_callback`, this asks nothing of XLA's threads, all of which may be in here.
    types = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return tuple(buffer_callback(call, types, vmap_method="sequential")(*given))


def nearest_levels(weights: jax.Array, levels: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Return the nearest of the rising `levels`, and the value of one.

    The scale is that with the least squared error for normal weights of this mean magnitude.
    """
    values = np.array(levels, np.float32)
    borders, normal = (values[1:] + values[:-1]) / 2, np.linspace(-4, 4, 401)
    scales = np.geomspace(0.2, 8, 200)[:, None] / np.abs(values).max()
    errors = (values[np.searchsorted(borders, normal / scales)] * scales - normal) ** 2
    best = scales[np.argmin(errors @ np.exp(-(normal**2) / 2)), 0]
    scale = jnp.abs(weights).mean() * float(best * math.sqrt(math.pi / 2))
    rises = zip(borders, np.diff(values), strict=True)
    return jnp.asarray(values[0] + sum((weights > b * scale) * rise for b, rise in rises)), scale
