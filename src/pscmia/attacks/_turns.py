"""Cut a trace into what it shows of each class."""

from typing import NamedTuple, Protocol, Self, final

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia.attacks._anchors import Anchor, find_anchors, snippets
from pscmia.attacks._localise import LONGEST_WINDOW
from pscmia.traces import PrincipalComponents, Traces

EXAMPLES = 250
_MOST_DIRECTIONS = 128
# The anchors' lengths suit about 4 samples a clock. A scope may take more or fewer.
_RATES, _RATES_BY_CYCLE = (1, 1 / 4, 4), (4, 1)
# The worth of two loops that were found cleanly. No other rate need then be tried.
_CLEAR = 1.5
# A board of the same make may differ by so much in gain, and twice that in its pulses' tails.
_BOARD_SPREAD = 0.03
_COMPONENTS = 100


class Turns(Protocol):
    """Gives features (traces, classes, k) of a block. With `rng`, as if from other boards."""

    def __call__(self, block: Array, rng: np.random.Generator | None = None) -> Array: ...


def find_loops(
    traces: Traces, logits: Array, *, any_order: bool = False, by_cycle: bool = False
) -> "LoopTurns | None":
    """Return any loops over the classes. Traces that are `by_cycle` have one sample a cycle."""
    examples = traces.take(np.arange(len(traces)) < EXAMPLES).read()
    found, worth = {}, {}
    for rate in _RATES_BY_CYCLE if by_cycle else _RATES:
        found[rate] = find_anchors(_resampled(examples, rate), logits[:EXAMPLES], any_order)
        worth[rate] = sum(anchor.worth for anchor in found[rate])
        if worth[rate] > _CLEAR:
            break
    rate = max(worth, key=worth.__getitem__)
    if not found[rate]:
        return None
    return LoopTurns(found[rate], rate, _resampled(examples, rate), by_cycle and rate == 1)


def no_turns(classes: int) -> Turns:
    """Return a view that shows nothing."""

    def nothing(block: Array, rng: np.random.Generator | None = None) -> Array:
        return np.empty((len(block), classes, 0), np.float32)

    return nothing


def _resampled(block: Array, rate: float) -> Array:
    if rate == 1:
        return block
    if rate > 1:
        return np.repeat(block[:, -int(LONGEST_WINDOW / rate) :], int(rate), axis=1)
    step = round(1 / rate)
    length, spare = divmod(block.shape[1], step)
    return np.asarray(block[:, spare:].reshape(len(block), length, step).mean(axis=2))


class _Scale(NamedTuple):
    mean: Array
    basis: Array

    @classmethod
    def whitening(cls, values: Array, keep_all: bool) -> Self:
        """A cycle has one height, so a third of the directions hold all but noise.

        Where a sample is a whole cycle, `keep_all`.
        """
        rows = values.reshape(-1, values.shape[-1])
        variances, vectors = np.linalg.eigh(np.cov(rows.T))
        kept = min(rows.shape[1] // (1 if keep_all else 3), _MOST_DIRECTIONS)
        floor = max(variances[-kept], 1e-6 * variances[-1])
        basis = vectors[:, -kept:] / np.sqrt(np.abs(variances[-kept:]) + floor)
        return cls(rows.mean(axis=0), basis.astype(np.float32))

    def apply(self, values: Array) -> Array:
        rows = (values - self.mean).reshape(-1, values.shape[-1])
        return np.asarray((rows @ self.basis).reshape(*values.shape[:-1], -1))


@final
class LoopTurns:
    """The samples around each class's turn of each loop, and the times between the turns."""

    def __init__(self, anchors: list[Anchor], rate: float, examples: Array, keep_all: bool) -> None:
        self.anchors, self._rate = anchors, rate
        places = [anchor.places(examples) for anchor in anchors]
        self._reaches = [int(np.quantile(np.diff(each), 0.9)) for each in places]
        self._scales = [_Scale.whitening(each, keep_all) for each in self._around(examples, places)]
        times = _times(places)
        self._time_mean, self._time_spread = times.mean(axis=(0, 1)), times.std(axis=(0, 1)) + 1

    def __call__(self, block: Array, rng: np.random.Generator | None = None) -> Array:
        block = _resampled(block, self._rate)
        places, parts = [anchor.places(block) for anchor in self.anchors], []
        if rng is not None:
            gain, tail = _BOARD_SPREAD * rng.standard_normal((2, len(block), 1, 1), np.float32)
        for around, scale in zip(self._around(block, places), self._scales, strict=True):
            if rng is not None:
                swing = around - scale.mean.mean()
                tails = scipy.signal.lfilter(
                    np.array([0.2], np.float32), np.array([1, -0.8], np.float32), swing
                )
                around = around + gain * swing + 2 * tail * tails
            parts.append(scale.apply(around))
        times = np.clip((_times(places) - self._time_mean) / self._time_spread, -5, 5)
        return np.concatenate([*parts, times], axis=-1, dtype=np.float32)

    def by_loop(self, block: Array) -> list[Array]:
        """Return each loop's own part of the features, and the times."""
        ends = np.cumsum([scale.basis.shape[1] for scale in self._scales])
        *parts, times = np.split(self(block), ends, axis=-1)
        return [np.concatenate([part, times], axis=-1) for part in parts]

    def _around(self, block: Array, places: list[Array]) -> list[Array]:
        return [snippets(block, p, r, r) for p, r in zip(places, self._reaches, strict=True)]


def _times(places: list[Array]) -> Array:
    """Return the time to each turn's neighbours, and when the loops begin and end."""
    at = np.stack(places, axis=-1).astype(np.float32)
    gaps, first, last = np.diff(at, axis=1), at[:, :1], at[:, -1:]
    between = (first[..., None] - last[:, :, None]).reshape(len(at), 1, -1)
    overall = np.concatenate([first, last, between], axis=-1).repeat(at.shape[1], axis=1)
    sides = [np.pad(gaps, ((0, 0), ends, (0, 0))) for ends in ((0, 1), (1, 0))]
    return np.concatenate([*sides, overall], axis=-1)


@final
class WholeTrace:
    """Each class's logit, its sign and whether it wins, as lines through the trace's components."""

    def __init__(self, traces: Traces, logits: Array, seed: int) -> None:
        pca = PrincipalComponents(_COMPONENTS, seed=seed)
        components, self._projection = pca.fit_transform(traces), pca.projection
        wins = logits == logits.max(axis=1, keepdims=True)
        facts = np.stack([logits / (logits.std() or 1), logits > 0, wins], axis=-1)
        facts = (facts - facts.mean(axis=0)).reshape(len(facts), -1)
        energy = (components**2).sum(axis=0)
        self._lines = components.T @ facts / (energy + 1e-6 * energy.max() + 1e-30)[:, None]

    def __call__(self, block: Array, rng: np.random.Generator | None = None) -> Array:
        components = self._projection.scaled(block) @ self._projection.basis
        return np.asarray((components @ self._lines).reshape(len(block), -1, 3), np.float32)
