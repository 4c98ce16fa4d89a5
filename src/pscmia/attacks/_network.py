"""The small networks of `calibrated` and `adaptive`. Importing this loads JAX.

They treat every class alike, so each trace gives as many examples as there are classes.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia._xla import LOOP_OPTIONS

_Weights: TypeAlias = dict[str, tuple[jax.Array, jax.Array]]
_Loss: TypeAlias = Callable[..., jax.Array]

_READER_WIDTH, _CODE_WIDTH, _JUDGE_WIDTH = 64, 32, 24
_READER_STEPS, _READER_TURNS, _READER_EPOCHS = 2500, 320, 30
_JUDGE_STEPS, _JUDGE_RECORDS, _JUDGE_EPOCHS = 1000, 64, 12
_SORTER_WIDTH, _SORTER_STEPS = 96, 4000
_BLOCK = 256


def fit_reader(turns: Array, prior: Array, truth: Array, seed: int) -> Callable[..., Array]:
    """Learn `truth` (n, classes, 2), each class's logit and margin, from `turns` and `prior`.

    The result gives (n, classes, 5): the two, the logarithms of their errors, and the chance that
    the class is the predicted one.
    """
    wide, code, given = _READER_WIDTH, _CODE_WIDTH, prior.shape[-1]
    shapes = {
        "turn": (turns.shape[-1], wide),
        "code": (wide, code),
        "near": (3 * code + given, wide),
        "all": (2 * (code + given), wide),
        "own": (wide, wide),
        "others": (2 * wide, wide),
        "out": (wide, 5),
    }
    batch = min(max(_READER_TURNS // turns.shape[1], 8), 32)
    schedule = _READER_STEPS, batch, _READER_EPOCHS
    weights = _train(_reader_loss, shapes, (turns, prior, truth), schedule, 5e-3, seed)
    return partial(_in_blocks, _read, weights)


def fit_sorter(turns: Array, truth: Array, seed: int) -> Callable[..., Array]:
    """Learn whose turn each of one loop's `turns` is, though no order is known: it shows its index.

    `truth` (n, classes, 2) has each class's logit and its set bits. The result gives (n, classes,
    5): what each class's turn says, and how surely it was found.
    """
    wide, code = _SORTER_WIDTH, _CODE_WIDTH
    shapes = {
        "turn": (turns.shape[-1], wide),
        "code": (wide, code),
        "near": (wide + 3 * code, wide),
        "whose": (wide, truth.shape[1]),
        "out": (wide, 6),
    }
    schedule = _SORTER_STEPS, min(max(_READER_TURNS // turns.shape[1], 8), 32), _READER_EPOCHS
    # From a random start it would learn neither whose turn it is nor what the turn says, as each
    # needs the other. But a sum holds in any order, and gives a line from a turn to its set bits.
    sums, total = (
        each.sum(axis=1) - each.sum(axis=1).mean(axis=0) for each in (turns, truth[..., 1])
    )
    line = np.linalg.lstsq(sums.astype(np.float64), total, rcond=1e-4)[0]
    guess = turns @ line.astype(np.float32)
    guess += truth[..., 1].mean() - guess.mean()
    variance = (total - sums @ line).var() / turns.shape[1] + 1e-3
    lines = np.stack([guess, np.full_like(guess, 0.5 / variance)], axis=-1, dtype=np.float32)
    weights = _train(_sorter_loss, shapes, (turns, truth, lines), schedule, 1e-2, seed)
    return partial(_in_blocks, _sort, weights)


def fit_judge(classes: Array, focus: Array, member: Array, seed: int) -> Callable[..., Array]:
    """Learn membership from features (n, classes, k), and `focus` (n, classes) on one class.

    The result gives the log-odds (n,).
    """
    wide = _JUDGE_WIDTH
    shapes = {
        "class": (classes.shape[-1], wide),
        "code": (wide, wide),
        "all": (3 * wide, wide),
        "out": (wide, 1),
    }
    data = classes, focus, member.astype(np.float32)
    schedule = _JUDGE_STEPS, _JUDGE_RECORDS, _JUDGE_EPOCHS
    return partial(_in_blocks, _judge, _train(_judge_loss, shapes, data, schedule, 1e-2, seed))


def _dense(weights: _Weights, name: str, values: jax.Array) -> jax.Array:
    return values @ weights[name][0] + weights[name][1]


def _pooled(values: jax.Array) -> jax.Array:
    return jnp.concatenate([values.mean(axis=1), values.max(axis=1)], axis=-1)


def _in_context(code: jax.Array) -> list[jax.Array]:
    """A logit is the largest if it was the largest so far, and no later one was."""
    turns = code.shape[1]
    later = jnp.triu(jnp.ones((turns, turns)), 1) @ code / math.sqrt(turns)
    return [code, later, jnp.pad(code[:, 1:], ((0, 0), (0, 1), (0, 0)))]


def _sorter(weights: _Weights, turns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return log P(class | turn), and what each turn says.

    That is its logit and the logit's set bits, the logarithms of their errors, and the log-odds
    that it is positive and that it is the largest.
    """
    dense, relu = partial(_dense, weights), jax.nn.relu
    seen = relu(dense("turn", turns))
    code = relu(dense("code", seen))
    hidden = relu(dense("near", jnp.concatenate([seen, *_in_context(code)], axis=-1)))
    whose = dense("whose", hidden)
    # A turn has one class, and a class has one turn.
    for axis in (2, 1, 2, 1, 2):
        whose = jax.nn.log_softmax(whose, axis=axis)
    out = dense("out", hidden)
    return whose, out.at[..., 2:4].set(3 * jnp.tanh(out[..., 2:4] / 3))


def _sorter_loss(
    weights: _Weights, turns: jax.Array, truth: jax.Array, lines: jax.Array
) -> jax.Array:
    """No turn is labelled. It is some class's, whose `truth` it must then explain."""
    whose, out = _sorter(weights, turns)
    said, own, logits = out[:, :, None], truth[:, None], truth[..., 0]
    misfit = (((own - said[..., :2]) * jnp.exp(-said[..., 2:4])) ** 2 / 2 + said[..., 2:4]).sum(-1)
    guess, sureness = lines[..., :1], lines[..., 1:]
    for at, fact in ((4, logits > 0), (5, logits == logits.max(axis=1, keepdims=True))):
        misfit += jax.nn.softplus(jnp.where(fact[:, None], -said[..., at], said[..., at]))
    return -jax.nn.logsumexp(whose - misfit - (guess - own[..., 1]) ** 2 * sureness, axis=2).mean()


@jax.jit
def _sort(weights: _Weights, turns: jax.Array) -> jax.Array:
    whose, out = _sorter(weights, turns)
    said = jnp.concatenate([out[..., :2], jax.nn.sigmoid(out[..., 4:])], axis=-1)
    shares = jax.nn.softmax(whose, axis=1)
    return jnp.concatenate([shares.mT @ said, shares.max(axis=1)[..., None]], axis=-1)


def _reader(weights: _Weights, turns: jax.Array, prior: jax.Array) -> jax.Array:
    dense, relu = partial(_dense, weights), jax.nn.relu
    code = relu(dense("code", relu(dense("turn", turns))))
    near = dense("near", jnp.concatenate([*_in_context(code), prior], axis=-1))
    hidden = relu(near + dense("all", _pooled(jnp.concatenate([code, prior], axis=-1)))[:, None])
    hidden += relu(dense("own", hidden) + dense("others", _pooled(hidden))[:, None])
    out = dense("out", hidden)
    return out.at[..., 2:4].set(3 * jnp.tanh(out[..., 2:4] / 3))


def _reader_loss(
    weights: _Weights, turns: jax.Array, prior: jax.Array, truth: jax.Array
) -> jax.Array:
    out = _reader(weights, turns, prior)
    error = jnp.exp(out[..., 2:4])
    # The Gaussian likelihood, weighed by the error so that hard examples are not given up on.
    fit = (((out[..., :2] - truth) / error) ** 2 / 2 + out[..., 2:4]) * jax.lax.stop_gradient(error)
    top = optax.softmax_cross_entropy_with_integer_labels(out[..., 4], truth[..., 0].argmax(axis=1))
    return jnp.asarray(3 * fit.mean() + top.mean() / 2)


@jax.jit
def _read(weights: _Weights, turns: jax.Array, prior: jax.Array) -> jax.Array:
    out = _reader(weights, turns, prior)
    return out.at[..., 4].set(jax.nn.softmax(out[..., 4], axis=1))


@jax.jit
def _judge(weights: _Weights, classes: jax.Array, focus: jax.Array) -> jax.Array:
    dense, silu = partial(_dense, weights), jax.nn.silu
    code = silu(dense("code", silu(dense("class", classes))))
    summary = jnp.concatenate([(code * focus[..., None]).sum(axis=1), _pooled(code)], axis=-1)
    return dense("out", silu(dense("all", summary)))[:, 0]


def _judge_loss(
    weights: _Weights, classes: jax.Array, focus: jax.Array, member: jax.Array
) -> jax.Array:
    return jnp.mean(optax.sigmoid_binary_cross_entropy(_judge(weights, classes, focus), member))


def _train(
    loss: _Loss,
    shapes: Mapping[str, tuple[int, int]],
    data: tuple[Array, ...],
    schedule: tuple[int, int, int],
    rate: float,
    seed: int,
) -> _Weights:
    """`schedule` is the most steps, the size of a batch, and the most epochs."""
    rng, records, (steps, batch, epochs) = generator(seed, "network"), len(data[0]), schedule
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
    """Blocks of one size compile once, and give a record the same result in any company."""
    results = []
    for start in range(0, len(inputs[0]), _BLOCK):
        parts = (each[start : start + _BLOCK] for each in inputs)
        full = (np.resize(part, (_BLOCK, *part.shape[1:])) for part in parts)
        results.append(np.asarray(network(weights, *full)))
    return np.concatenate(results)[: len(inputs[0])]
