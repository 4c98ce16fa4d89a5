"""The logit regressor's and the calibration's small networks. Importing this loads JAX.

The regressor treats every class alike, so each trace gives as many examples as there are classes.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia._xla import compiled, in_blocks
from pscmia.attacks._logit_regressor import Output

type _Weights = dict[str, tuple[jax.Array, jax.Array]]
# The weights, and Adam's moments.
type _State = tuple[_Weights, optax.OptState]
type _Loss = Callable[..., jax.Array]

_REGRESSOR_WIDTH, _CODE_WIDTH, _CLASSIFIER_WIDTH = 64, 32, 32
_ITERATIONS_A_BATCH = 320
_FEWEST_STEPS, _STEPS_A_RUN = 200, 50
_CLIP, _ADAM, _WEIGHT_DECAY = optax.clip_by_global_norm(1), optax.scale_by_adam(), 0.05
_FEATURE_STEP = 64
# The regressor predicts two values, and the logarithms of their errors.
_VALUES, _LOG_ERRORS = slice(0, 2), slice(2, 4)


class _Schedule(NamedTuple):
    """Training ends after so many `steps` or `epochs`, whichever comes first."""

    steps: int
    epochs: int
    learning_rate: float


_REGRESSOR, _CLASSIFIER = _Schedule(2500, 10, 5e-3), _Schedule(1000, 12, 1e-2)
# The classifier's examples are repeated up to this number, so that few train as long as many.
_CLASSIFIER_EXAMPLES, _CLASSIFIER_BATCH = 65_536, 256


def fit_regressor(iterations: Array, prior: Array, truth: Array, seed: int) -> Callable[..., Array]:
    """Learn `truth` (n, classes, 2), each class's logit and margin, from `iterations` and `prior`.

    `iterations` holds the features of each class's loop iteration, and `prior` rough estimates of
    its logit. The result is a function of the same two arrays, which gives the columns of `Output`.
    """
    width, code, given = _REGRESSOR_WIDTH, _CODE_WIDTH, prior.shape[-1]
    shapes = {
        "trace": (iterations.shape[-1], width),
        "code": (width, code),
        "near": (3 * code + given, width),
        "all": (2 * (code + given), width),
        "own": (width, width),
        "others": (2 * width, width),
        "out": (width, len(Output)),
    }
    batch = min(max(_ITERATIONS_A_BATCH // truth.shape[1], 8), 32)
    data = _widened(iterations, -1), prior, truth
    weights = _train(_regressor_loss, shapes, data, _REGRESSOR, seed, batch)
    return partial(in_blocks, lambda own, rough: _regress(weights, _widened(own, -1), rough))


def _widened(values: Array, axis: int) -> Array:
    """Add zeros for further features. Each seed finds a few more or less, and would recompile."""
    margins = np.zeros((values.ndim, 2), int)
    margins[axis, 1] = -values.shape[axis] % _FEATURE_STEP
    return np.pad(values, margins)


def fit_classifier(features: Array, member: Array, seed: int) -> Callable[..., Array]:
    """Learn membership from `features` (n, k). The result gives the log-odds (n,) of others."""
    width = _CLASSIFIER_WIDTH
    shapes = {"in": (features.shape[1], width), "code": (width, width), "out": (width, 1)}
    rows = np.resize(generator(seed, "examples").permutation(len(member)), _CLASSIFIER_EXAMPLES)
    data = features[rows].astype(np.float32), member[rows].astype(np.float32)
    weights = _train(_classifier_loss, shapes, data, _CLASSIFIER, seed, _CLASSIFIER_BATCH)
    return partial(in_blocks, partial(_classify, weights))


def _dense(weights: _Weights, name: str, values: jax.Array) -> jax.Array:
    return values @ weights[name][0] + weights[name][1]


def _bounded_errors(out: jax.Array) -> jax.Array:
    return out.at[..., _LOG_ERRORS].set(3 * jnp.tanh(out[..., _LOG_ERRORS] / 3))


def _pooled(values: jax.Array) -> jax.Array:
    return jnp.concatenate([values.mean(axis=1), values.max(axis=1)], axis=-1)


def _in_context(code: jax.Array) -> list[jax.Array]:
    """Return each iteration's code, the sum of the later ones, and the next one.

    A logit is the largest if it was the largest so far, and no later one was.
    """
    iterations = code.shape[1]
    later = jnp.triu(jnp.ones((iterations, iterations)), 1) @ code / math.sqrt(iterations)
    return [code, later, jnp.pad(code[:, 1:], ((0, 0), (0, 1), (0, 0)))]


def _regressor(weights: _Weights, iterations: jax.Array, prior: jax.Array) -> jax.Array:
    """Encode each iteration by itself, then add the later iterations, then all the classes."""
    dense, relu = partial(_dense, weights), jax.nn.relu
    code = relu(dense("code", relu(dense("trace", iterations.astype(prior.dtype)))))
    near = dense("near", jnp.concatenate([*_in_context(code), prior], axis=-1))
    hidden = relu(near + dense("all", _pooled(jnp.concatenate([code, prior], axis=-1)))[:, None])
    hidden += relu(dense("own", hidden) + dense("others", _pooled(hidden))[:, None])
    return _bounded_errors(dense("out", hidden))


def _regressor_loss(
    weights: _Weights, iterations: jax.Array, prior: jax.Array, truth: jax.Array
) -> jax.Array:
    out = _regressor(weights, iterations, prior)
    error, winner = jnp.exp(out[..., _LOG_ERRORS]), truth[..., Output.LOGIT].argmax(axis=1)
    gaussian = ((out[..., _VALUES] - truth) / error) ** 2 / 2 + out[..., _LOG_ERRORS]
    # Weighted by the error, so that hard examples are not given up on.
    fit = gaussian * jax.lax.stop_gradient(error)
    top = optax.softmax_cross_entropy_with_integer_labels(out[..., Output.CHANCE_TO_WIN], winner)
    return jnp.asarray(3 * fit.mean() + top.mean() / 2)


@compiled()
def _regress(weights: _Weights, iterations: jax.Array, prior: jax.Array) -> jax.Array:
    out, column = _regressor(weights, iterations, prior), Output.CHANCE_TO_WIN
    return out.at[..., column].set(jax.nn.softmax(out[..., column], axis=1))


def _classifier(weights: _Weights, features: jax.Array) -> jax.Array:
    dense, silu = partial(_dense, weights), jax.nn.silu
    return dense("out", silu(dense("code", silu(dense("in", features)))))[:, 0]


_classify = compiled()(_classifier)


def _classifier_loss(weights: _Weights, features: jax.Array, member: jax.Array) -> jax.Array:
    return jnp.mean(optax.sigmoid_binary_cross_entropy(_classifier(weights, features), member))


def _train(
    loss: _Loss,
    shapes: Mapping[str, tuple[int, int]],
    data: tuple[Array, ...],
    schedule: _Schedule,
    seed: int,
    batch: int,
) -> _Weights:
    """Train dense layers of these `shapes`."""
    records, (steps, epochs, rate) = len(data[0]), schedule
    rng = generator(seed, "network")
    steps = max(min(steps, epochs * records // batch), _FEWEST_STEPS)
    order = [rng.permutation(records) for _ in range(math.ceil(steps * batch / records))]
    weights = {}
    for name, shape in shapes.items():
        scale = (0.1 if name == "out" else 1) / math.sqrt(shape[0])
        drawn = rng.normal(0, scale, shape).astype("f4")
        weights[name] = _widened(drawn, 0) if name == "trace" else drawn, np.zeros(shape[1], "f4")
    batches = np.resize(np.concatenate(order), (steps, batch))
    # The last run of steps is filled up with steps at a rate of 0.
    spare = -steps % _STEPS_A_RUN
    batches, rates = (
        np.pad(batches, ((0, spare), (0, 0))),
        np.pad(_one_cycle(steps, rate), (0, spare)),
    )
    zeros = jax.tree.map(np.zeros_like, weights)
    state = jax.device_put((weights, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)))
    for start in range(0, steps, _STEPS_A_RUN):
        run = slice(start, start + _STEPS_A_RUN)
        given = [each[batches[run]] for each in data], rates[run]
        state = jax.block_until_ready(_descend(loss, state, *given))
    trained: _Weights = state[0]
    return trained


def _one_cycle(steps: int, peak: float) -> Array:
    """Return the learning rates of Smith's one-cycle schedule, which rises for a tenth of it."""
    turn, step = steps // 10, np.arange(steps)
    phase = np.where(step < turn, 1 - step / turn, (step - turn) / (steps - turn))
    low = np.where(step < turn, peak / 25, peak / 250_000)
    return np.asarray(low + (peak - low) * (1 + np.cos(np.pi * phase)) / 2, np.float32)


@compiled(static=1, is_loop=True)
def _descend(loss: _Loss, state: _State, batches: list[jax.Array], rates: jax.Array) -> _State:
    """Take a step of AdamW for each batch. No shape here depends on the number of records."""

    def update(carry: _State, step: tuple[list[jax.Array], jax.Array]) -> tuple[_State, None]:
        (weights, moments), (batch, rate) = carry, step
        gradient, _ = _CLIP.update(jax.grad(loss)(weights, *batch), optax.EmptyState())
        changes, moments = _ADAM.update(gradient, moments)
        moved = jax.tree.map(lambda w, c: w - rate * (c + _WEIGHT_DECAY * w), weights, changes)
        return (moved, moments), None

    return jax.lax.scan(update, state, (batches, rates))[0]
