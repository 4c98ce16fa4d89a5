"""The small networks of `calibrated` and `adaptive`. Importing this loads JAX.

They treat every class alike, so each trace gives as many examples as there are classes.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia._xla import LOOP_OPTIONS
from pscmia.attacks._logit_regressor import Output

_Weights: TypeAlias = dict[str, tuple[jax.Array, jax.Array]]
_Loss: TypeAlias = Callable[..., jax.Array]

_REGRESSOR_WIDTH, _CODE_WIDTH, _CLASSIFIER_WIDTH, _UNSHUFFLER_WIDTH = 64, 32, 24, 96
_ITERATIONS_A_BATCH = 320
_BLOCK = 256
# The regressor and the unshuffler both predict two values, and the logarithms of their errors.
_VALUES, _LOG_ERRORS = slice(0, 2), slice(2, 4)
_IS_POSITIVE, _IS_LARGEST = 4, 5


class _Schedule(NamedTuple):
    """Training ends after so many `steps` or `epochs`, whichever comes first."""

    steps: int
    epochs: int
    learning_rate: float


_REGRESSOR, _UNSHUFFLER = _Schedule(2500, 30, 5e-3), _Schedule(4000, 30, 1e-2)
_CLASSIFIER, _CLASSIFIER_BATCH = _Schedule(1000, 12, 1e-2), 64


def fit_regressor(iterations: Array, prior: Array, truth: Array, seed: int) -> Callable[..., Array]:
    """Learn `truth` (n, classes, 2), each class's logit and margin, from `iterations` and `prior`.

    `iterations` holds the features of each class's loop iteration. The result is a function of the
    same two arrays, which gives the columns of `Output`.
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
    weights = _train(_regressor_loss, shapes, (iterations, prior, truth), _REGRESSOR, seed)
    return partial(_in_blocks, _regress, weights)


def fit_unshuffler(iterations: Array, truth: Array, seed: int) -> Callable[..., Array]:
    """Learn to which class each of a shuffled loop's `iterations` belongs, with no order given.

    That works because an iteration leaks its index. `truth` (n, classes, 2) has each class's logit
    and its Hamming weight. The result gives (n, classes, 5): the predictions from each class's
    iteration, and how surely that iteration was identified.
    """
    width, code = _UNSHUFFLER_WIDTH, _CODE_WIDTH
    shapes = {
        "trace": (iterations.shape[-1], width),
        "code": (width, code),
        "near": (width + 3 * code, width),
        "which_class": (width, truth.shape[1]),
        "out": (width, 6),
    }
    # From a random start it would learn neither an iteration's class nor its value, since each
    # needs the other. But a sum over the loop holds in any order, and gives a linear first guess.
    sums, total = (
        each.sum(axis=1) - each.sum(axis=1).mean(axis=0) for each in (iterations, truth[..., 1])
    )
    slope = np.linalg.lstsq(sums.astype(np.float64), total, rcond=1e-4)[0]
    guess = iterations @ slope.astype(np.float32)
    guess += truth[..., 1].mean() - guess.mean()
    variance = (total - sums @ slope).var() / iterations.shape[1] + 1e-3
    linear = np.stack([guess, np.full_like(guess, 0.5 / variance)], axis=-1, dtype=np.float32)
    weights = _train(_unshuffler_loss, shapes, (iterations, truth, linear), _UNSHUFFLER, seed)
    return partial(_in_blocks, _unshuffle, weights)


def fit_classifier(
    classes: Array, class_weights: Array, member: Array, seed: int
) -> Callable[..., Array]:
    """Learn membership from features (n, classes, k), and `class_weights` (n, classes).

    The weights pick the class that the record is judged by. The result gives the log-odds (n,).
    """
    width = _CLASSIFIER_WIDTH
    shapes = {
        "class": (classes.shape[-1], width),
        "code": (width, width),
        "all": (3 * width, width),
        "out": (width, 1),
    }
    data = classes, class_weights, member.astype(np.float32)
    weights = _train(_classifier_loss, shapes, data, _CLASSIFIER, seed, _CLASSIFIER_BATCH)
    return partial(_in_blocks, _classify, weights)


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


def _unshuffler(weights: _Weights, iterations: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return log P(class | iteration), and the predictions from each iteration.

    Those are its logit and Hamming weight, the logarithms of their errors, and the log-odds
    that it is positive and that it is the largest.
    """
    dense, relu = partial(_dense, weights), jax.nn.relu
    seen = relu(dense("trace", iterations))
    code = relu(dense("code", seen))
    hidden = relu(dense("near", jnp.concatenate([seen, *_in_context(code)], axis=-1)))
    which_class = dense("which_class", hidden)
    # An iteration has one class, and a class has one iteration.
    for axis in (2, 1, 2, 1, 2):
        which_class = jax.nn.log_softmax(which_class, axis=axis)
    return which_class, _bounded_errors(dense("out", hidden))


def _unshuffler_loss(
    weights: _Weights, iterations: jax.Array, truth: jax.Array, linear: jax.Array
) -> jax.Array:
    """Return the negative log-likelihood, summed over the classes that an iteration may be of."""
    which_class, out = _unshuffler(weights, iterations)
    predicted, own, logits = out[:, :, None], truth[:, None], truth[..., 0]
    log_error, wins = predicted[..., _LOG_ERRORS], logits == logits.max(axis=1, keepdims=True)
    loss = (((own - predicted[..., _VALUES]) * jnp.exp(-log_error)) ** 2 / 2 + log_error).sum(-1)
    for column, is_true in ((_IS_POSITIVE, logits > 0), (_IS_LARGEST, wins)):
        log_odds = predicted[..., column]
        loss += jax.nn.softplus(jnp.where(is_true[:, None], -log_odds, log_odds))
    guess, precision, hamming_weight = linear[..., :1], linear[..., 1:], own[..., 1]
    likelihood = which_class - loss - (guess - hamming_weight) ** 2 * precision
    return -jax.nn.logsumexp(likelihood, axis=2).mean()


@jax.jit
def _unshuffle(weights: _Weights, iterations: jax.Array) -> jax.Array:
    which_class, out = _unshuffler(weights, iterations)
    chances = jax.nn.sigmoid(out[..., _IS_POSITIVE:])
    predicted = jnp.concatenate([out[..., _VALUES], chances], axis=-1)
    shares = jax.nn.softmax(which_class, axis=1)
    return jnp.concatenate([shares.mT @ predicted, shares.max(axis=1)[..., None]], axis=-1)


def _regressor(weights: _Weights, iterations: jax.Array, prior: jax.Array) -> jax.Array:
    """Encode each iteration by itself, then add the later iterations, then all the classes."""
    dense, relu = partial(_dense, weights), jax.nn.relu
    code = relu(dense("code", relu(dense("trace", iterations))))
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


@jax.jit
def _regress(weights: _Weights, iterations: jax.Array, prior: jax.Array) -> jax.Array:
    out, column = _regressor(weights, iterations, prior), Output.CHANCE_TO_WIN
    return out.at[..., column].set(jax.nn.softmax(out[..., column], axis=1))


@jax.jit
def _classify(weights: _Weights, classes: jax.Array, class_weights: jax.Array) -> jax.Array:
    dense, silu = partial(_dense, weights), jax.nn.silu
    code = silu(dense("code", silu(dense("class", classes))))
    summary = jnp.concatenate(
        [(code * class_weights[..., None]).sum(axis=1), _pooled(code)], axis=-1
    )
    return dense("out", silu(dense("all", summary)))[:, 0]


def _classifier_loss(
    weights: _Weights, classes: jax.Array, class_weights: jax.Array, member: jax.Array
) -> jax.Array:
    return jnp.mean(
        optax.sigmoid_binary_cross_entropy(_classify(weights, classes, class_weights), member)
    )


def _train(
    loss: _Loss,
    shapes: Mapping[str, tuple[int, int]],
    data: tuple[Array, ...],
    schedule: _Schedule,
    seed: int,
    batch: int | None = None,
) -> _Weights:
    """Train dense layers of these `shapes`. By default a batch holds about 320 loop iterations."""
    (records, classes, _), (steps, epochs, rate) = data[0].shape, schedule
    rng = generator(seed, "network")
    batch = batch or min(max(_ITERATIONS_A_BATCH // classes, 8), 32)
    steps = max(min(steps, epochs * records // batch), 20)
    order = [rng.permutation(records) for _ in range(math.ceil(steps * batch / records))]
    weights = {}
    for name, shape in shapes.items():
        scale = (0.1 if name == "out" else 1) / math.sqrt(shape[0])
        weights[name] = rng.normal(0, scale, shape).astype("f4"), np.zeros(shape[1], "f4")
    batches = np.resize(np.concatenate(order), (steps, batch))
    trained: _Weights = jax.block_until_ready(_descend(loss, rate, weights, data, batches))
    return trained


@partial(jax.jit, static_argnums=(0, 1), compiler_options=LOOP_OPTIONS)
def _descend(
    loss: _Loss, rate: float, weights: _Weights, data: tuple[jax.Array, ...], batches: jax.Array
) -> _Weights:
    rates = optax.cosine_onecycle_schedule(len(batches), rate, pct_start=0.1)
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(rates, weight_decay=0.05))

    def update(
        carry: tuple[_Weights, optax.OptState], rows: jax.Array
    ) -> tuple[tuple[_Weights, optax.OptState], None]:
        weights, state = carry
        gradient = jax.grad(loss)(weights, *(each[rows] for each in data))
        changes, state = optimiser.update(gradient, state, weights)
        return (optax.apply_updates(weights, changes), state), None

    return jax.lax.scan(update, (weights, optimiser.init(weights)), batches)[0][0]


def _in_blocks(network: Callable[..., jax.Array], weights: _Weights, *inputs: Array) -> Array:
    """Run `network` on blocks of one size, so that it compiles once and rounds alike for all."""
    results = []
    for start in range(0, len(inputs[0]), _BLOCK):
        parts = (each[start : start + _BLOCK] for each in inputs)
        full = (np.resize(part, (_BLOCK, *part.shape[1:])) for part in parts)
        results.append(np.asarray(network(weights, *full)))
    return np.concatenate(results)[: len(inputs[0])]
