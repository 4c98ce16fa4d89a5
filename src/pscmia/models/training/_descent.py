"""The training loop that all quantisation schemes share. Importing this loads JAX."""

import math
import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental.buffer_callback import buffer_callback

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._xla import compiled
from pscmia.models._recipe import TEACHER_FOLDS, Recipe
from pscmia.models.training._privacy import noise_multiplier

type Weights = dict[str, jax.Array]
# The weights, and Adam's moments.
type _State = tuple[Weights, optax.OptState]
# Inputs, and their labels or soft labels.
type _Data = tuple[jax.Array, jax.Array]

_VALIDATION_FRACTION = 0.15
# Soft labels are taken and learnt at this temperature, as Hinton, Vinyals and Dean do.
_TEMPERATURE = 3
# Self-distillation learns at so many times the rate of plain training.
_DISTILLING_RATE = 2
_ADAM = optax.scale_by_adam()


class Network(NamedTuple):
    """A model to train, as the functions `fake_quantise` and `forward`.

    Both take `layers` as their first argument. It is hashable, so that all models of one
    architecture share a compilation.
    """

    layers: Hashable
    fake_quantise: Callable[[Any, Weights], Weights]
    forward: Callable[[Any, Weights, jax.Array], jax.Array]


class _Epoch(NamedTuple):
    """The `rows` of each batch, and the `steps`' numbers. DP-SGD masks rows by `is_sampled`."""

    rows: Array
    steps: Array
    is_sampled: Array | None = None


class _Hyperparameters(NamedTuple):
    """The optimiser's settings. `clip`, the `noise` multiplier and its `key` are DP-SGD's."""

    learning_rate: float
    steps: int
    weight_decay: float | None
    clip: float | None = None
    noise: float = 0
    key: jax.Array | None = None


class TrainingSet(NamedTuple):
    """Records, their `labels`, and a number for the person that each comes from."""

    inputs: Array
    labels: Array
    groups: Array


def fit(
    network: Network,
    weights: Weights,
    records: TrainingSet,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Weights:
    """Return the trained weights. Gradients pass straight through the network's rounding."""
    inputs, labels, _ = records
    if recipe.teachers:
        # A teacher need not memorise. The student must: the closer it keeps to a member's own soft
        # label, the less it takes from neighbours' labels, which that member has shaped.
        labels = _soft_labels(network, weights, records, _stretched(recipe, 0.5), rng)
        recipe = _stretched(recipe, 2)
    run, epochs = partial(_run, network, weights, recipe=recipe, rng=rng), None
    if recipe.patience:
        # A trial run with a validation set finds the number of epochs. The model itself then
        # trains on all records, so that each record that counts as a member is one.
        is_validation = rng.permutation(len(inputs)) < max(len(inputs) * _VALIDATION_FRACTION, 1)
        validation, losses = (inputs[is_validation], labels[is_validation]), []
        for trial in run(inputs[~is_validation], labels[~is_validation]):
            losses.append(float(_validation_loss(network, trial, *validation)))
            if len(losses) - 1 - np.argmin(losses) == recipe.patience:
                break
        epochs = int(np.argmin(losses)) + 1
    (trained,) = deque(islice(run(inputs, labels), epochs), 1)
    return trained


def _stretched(recipe: Recipe, factor: float) -> Recipe:
    """Return `recipe` with `factor` times the epochs, at self-distillation's learning rate."""
    rate = _DISTILLING_RATE * recipe.learning_rate
    return recipe.model_copy(
        update={"epochs": math.ceil(factor * recipe.epochs), "learning_rate": rate}
    )


def _soft_labels(
    network: Network,
    weights: Weights,
    records: TrainingSet,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Array:
    """Return each record's mean probabilities from the teachers that never saw its group."""
    assert recipe.teachers
    _, group = np.unique(records.groups, return_inverse=True)
    if not group.any():
        raise InputError("self-distillation needs training records from two groups or more")
    own_recipe, total = recipe.model_copy(update={"teachers": None}), 0
    for _ in range(rounds := recipe.teachers // TEACHER_FOLDS):
        fold = (rng.permutation(group.max() + 1) % TEACHER_FOLDS)[group]
        for number in np.unique(fold):
            # Initial weights are independent draws, so a permutation of them is a fresh start.
            start = {n: jnp.asarray(rng.permuted(np.asarray(e))) for n, e in weights.items()}
            seen = TrainingSet(*(each[fold != number] for each in records))
            teacher = fit(network, start, seen, own_recipe, rng)
            chances = np.asarray(_probabilities(network, teacher, records.inputs))
            total += chances * (fold == number)[:, None]
    return np.asarray(total / rounds, np.float32)


def _run(
    network: Network,
    weights: Weights,
    inputs: Array,
    labels: Array,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Iterator[Weights]:
    """Yield the weights after each epoch. One compiled epoch serves any number of epochs."""
    count = math.ceil(len(inputs) / recipe.batch_size)
    steps = np.arange(recipe.epochs * count, dtype=np.int32).reshape(-1, count)
    hyper = _Hyperparameters(recipe.learning_rate, steps.size, recipe.weight_decay or None)
    if recipe.dp_epsilon:
        noise = noise_multiplier(1 / count, steps.size, recipe.dp_epsilon, recipe.dp_delta)
        # Whoever knows the noise or the batches can take them out again. So they come from the
        # system's entropy, which is stored nowhere, and not from the seed that a report prints.
        secret = np.random.default_rng()
        bits = jnp.asarray(secret.integers(2**32, size=4, dtype=np.uint32))
        key = jax.random.wrap_key_data(bits, impl="rbg")
        hyper = hyper._replace(clip=recipe.dp_clip, noise=noise, key=key)
        epochs = (_poisson_epoch(len(inputs), each, secret) for each in steps)
    else:
        batches = epoch_batches(len(inputs), recipe, rng)
        epochs = (_Epoch(*each) for each in zip(batches, steps, strict=True))
    # Outside a compiled function, JAX would compile a program for each array of zeros.
    zeros = {name: np.zeros(each.shape, np.float32) for name, each in weights.items()}
    moments = optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)
    state, data = jax.device_put(((weights, moments), (inputs, labels)))
    for epoch in epochs:
        state = _epoch(network, state, data, epoch, hyper)
        yield state[0]


def _poisson_epoch(records: int, steps: Array, rng: np.random.Generator) -> _Epoch:
    """Return batches that include each record independently, as the accountant assumes."""
    sizes, mean = rng.binomial(records, 1 / len(steps), len(steps)), records / len(steps)
    # Batches are padded to a width that rarely changes, since each width is compiled anew.
    width = max(min(math.ceil(mean + 5 * math.sqrt(mean)), records), int(sizes.max()))
    rows = np.array([rng.choice(records, width, replace=False) for _ in steps], np.int32)
    return _Epoch(rows, steps, np.arange(width) < sizes[:, None])


def epoch_batches(records: int, recipe: Recipe, rng: np.random.Generator) -> Array:
    """Return the rows (epochs, steps, batch) of equal batches that cover every record."""
    steps = math.ceil(records / recipe.batch_size)
    shape = (steps, math.ceil(records / steps))
    epochs = [np.resize(rng.permutation(records), shape) for _ in range(recipe.epochs)]
    return np.array(epochs, np.int32)


def _loss(network: Network, weights: Weights, inputs: jax.Array, labels: jax.Array) -> jax.Array:
    logits = network.forward(network.layers, weights, inputs)
    if labels.ndim > 1:
        return jnp.mean(optax.softmax_cross_entropy(logits / _TEMPERATURE, labels))
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels))


@compiled(static=1)
def _probabilities(network: Network, weights: Weights, inputs: jax.Array) -> jax.Array:
    quantised = network.fake_quantise(network.layers, weights)
    return jax.nn.softmax(network.forward(network.layers, quantised, inputs) / _TEMPERATURE)


@compiled(static=1)
def _validation_loss(network: Network, weights: Weights, *data: jax.Array) -> jax.Array:
    return _loss(network, network.fake_quantise(network.layers, weights), *data)


@compiled(static=1, is_loop=True)
def _epoch(
    network: Network, state: _State, data: _Data, epoch: _Epoch, hyper: _Hyperparameters
) -> _State:
    loss_gradient = jax.grad(partial(_loss, network))

    def update(carry: _State, step: _Epoch) -> tuple[_State, None]:
        (weights, moments), batch = carry, [each[step.rows] for each in data]
        quantised = network.fake_quantise(network.layers, weights)
        if hyper.clip is None:
            gradient = loss_gradient(quantised, *batch)
        else:
            batches_of_one = (each[:, None] for each in batch)
            per_record = jax.vmap(loss_gradient, (None, 0, 0))(quantised, *batches_of_one)
            gradient = _clipped_noisy_sum(per_record, step, hyper)
        updates, moments = _ADAM.update(gradient, moments)
        if hyper.weight_decay is not None:
            updates = {name: updates[name] + hyper.weight_decay * weights[name] for name in weights}
        rate = hyper.learning_rate * (0.5 * (1 + jnp.cos(jnp.pi * step.steps / hyper.steps)))
        return ({name: weights[name] - rate * updates[name] for name in weights}, moments), None

    return jax.lax.scan(update, state, epoch)[0]


def _clipped_noisy_sum(gradients: Weights, step: _Epoch, hyper: _Hyperparameters) -> Weights:
    """Return the noisy sum of the records' clipped gradients. Adam ignores its scale."""
    assert hyper.key is not None
    assert hyper.clip is not None
    norms = jnp.sqrt(
        sum((each**2).reshape(len(each), -1).sum(axis=1) for each in gradients.values())
    )
    scale = jnp.where(jnp.asarray(step.is_sampled), hyper.clip / jnp.maximum(norms, hyper.clip), 0)
    keys = jax.random.split(jax.random.fold_in(hyper.key, step.steps), len(gradients))
    return {
        name: jnp.tensordot(scale, each, 1)
        + hyper.noise * hyper.clip * jax.random.normal(key, each.shape[1:])
        for (name, each), key in zip(gradients.items(), keys, strict=True)
    }


def on_host(
    fill: Callable[..., None], shapes: Sequence[tuple[int, ...]], *operands: jax.Array
) -> tuple[jax.Array, ...]:
    """Return float arrays of `shapes`, which the kernel `fill(*operands, *results)` has filled."""

    def call(_: object, results: Sequence[object], *inputs: object) -> None:
        arrays = list(map(np.asarray, (*inputs, *results)))
        # `vmap` puts axes in front, of length 1 where it does not map the array.
        for at in product(*map(range, arrays[-1].shape[: -len(shapes[-1])])):
            fill(*(each[tuple(map(operator.mod, at, each.shape, strict=False))] for each in arrays))

    # Unlike `jax.pure_callback`, this asks nothing of XLA's threads, all of which may be in here.
    types = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return tuple(buffer_callback(call, types, vmap_method="expand_dims")(*operands))


def nearest_levels(weights: jax.Array, levels: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Return `weights` rounded to the rising `levels`, and the scale of those levels.

    The scale minimises the squared error for normally distributed weights of this mean magnitude.
    """
    values = np.array(levels, np.float32)
    borders, normal = (values[1:] + values[:-1]) / 2, np.linspace(-4, 4, 401)
    scales = np.geomspace(0.2, 8, 200)[:, None] / np.abs(values).max()
    errors = (values[np.searchsorted(borders, normal / scales)] * scales - normal) ** 2
    best = scales[np.argmin(errors @ np.exp(-(normal**2) / 2)), 0]
    scale = jnp.abs(weights).mean() * float(best * math.sqrt(math.pi / 2))
    rises = zip(borders, np.diff(values), strict=True)
    return jnp.asarray(values[0] + sum((weights > b * scale) * rise for b, rise in rises)), scale
