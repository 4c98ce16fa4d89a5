"""Find the loops that handle one logit a turn, from the shadows' traces and logits alone.

Branches shift time, so no fixed sample belongs to a given logit. But a loop over the classes
repeats a pattern once for each of them. Nothing here knows an instruction, a cycle or a chip.
"""

from collections.abc import Iterable
from itertools import chain, product
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia._parallel import parallel_map

_PATTERN = 32
# A longer turn is a layer's own loop, whose trace shows one model's weights more than its logits.
_LONGEST_TURN = 640
_SOURCES = 3
_SHORTLIST = 12
_MOST_LOOPS = 3
_LEAST_PROMISE = 0.05
_LEAST_EXPLAINED = 0.2
_FEW = 12
_ROUNDS = 2
_STEP = 4


class Anchor(NamedTuple):
    """A `pattern` that starts `turns` times, from the sample `first` to `last`.

    Each of its samples has a `weight`, which is small where data or a branch makes it vary.
    `worth`, up to 1, is how much of the logits its surroundings were found to show.
    """

    pattern: Array
    weight: Array
    first: int
    last: int
    turns: int
    worth: float = 0

    def places(self, traces: Array) -> Array:
        """Return where it starts (traces, turns), in order."""
        part = _sharpened(traces[:, self.first : self.last + _PATTERN + 1])
        return np.asarray(self.first + _nearest_places(part, self.pattern, self.weight, self.turns))

    def moved(self, traces: Array, places: Array) -> Self:
        """Return the anchor of what lies at `places`, to be sought only around there."""
        found = _sharpened(snippets(traces, places, 0, _PATTERN + 1)).reshape(-1, _PATTERN)
        variance = found.var(axis=0)
        starts, ends = (np.quantile(places[:, end], (0.1, 0.9)) for end in (0, -1))
        margin = _PATTERN + 2 * (ends[1] - starts[0]) / self.turns
        return self._replace(
            pattern=found.mean(axis=0),
            weight=1 / (variance + np.quantile(variance, 0.25) + np.float32(1e-30)),
            first=max(int(starts[0] - 2 * np.ptp(starts) - margin), 0),
            last=min(int(ends[1] + 2 * np.ptp(ends) + margin), traces.shape[1] - _PATTERN - 1),
        )


class _Trial(NamedTuple):
    explained: float
    anchor: Anchor
    places: Array


def snippets(traces: Array, places: Array, before: int, after: int) -> Array:
    """Return the samples (traces, turns, before + after) around `places`."""
    low, high = places.min() - before, places.max() + after
    part = traces[:, max(low, 0) : high]
    padded = np.pad(part, ((0, 0), (max(-low, 0), max(high - traces.shape[1], 0))), "edge")
    windows = sliding_window_view(padded, before + after, axis=1)
    return np.asarray(windows[np.arange(len(traces))[:, None], places - before - low])


def find_anchors(traces: Array, logits: Array, any_order: bool = False) -> list[Anchor]:
    """Return the best anchor of each loop, given some traces (n, samples) and their logits.

    With `any_order`, a loop counts too if only the mean of its turns follows the logits.
    """
    turns, samples = logits.shape[1], traces.shape[1]
    if samples < 2 * _PATTERN * (turns + 1) or len(traces) < 2 * _SOURCES:
        return []
    # A hidden layer may run the same code, so ever shorter ends of the trace are searched.
    tails = [samples]
    while tails[-1] >= 4 * _PATTERN * (turns + 1):
        tails.append(tails[-1] // 2)
    sharp = _sharpened(traces[: 2 * _SOURCES])

    def candidates(task: tuple[int, int]) -> list[Anchor]:
        pair, first = task[0], samples - task[1]
        patterns = _shortlist(sharp[2 * pair, first:], sharp[2 * pair + 1, first:], turns)
        return [
            Anchor(each, np.ones_like(each), first, samples - _PATTERN - 1, turns)
            for each in patterns
        ]

    found = chain.from_iterable(parallel_map(candidates, product(range(_SOURCES), tails)))
    # What a turn shows most plainly: the logit's sign, and whether it is the largest so far.
    facts = np.stack([logits > 0, logits == np.maximum.accumulate(logits, axis=1)], axis=-1)

    overall = np.stack([logits > 0, logits / (logits.std() or 1)], axis=-1).mean(
        axis=1, keepdims=True
    )

    def tried(anchor: Anchor) -> _Trial:
        places = anchor.places(traces)
        if np.quantile(np.diff(places), 0.8) > _LONGEST_TURN:
            return _Trial(0, anchor, places)
        around = snippets(traces, places, _PATTERN, _PATTERN)
        # Of two that tell as much, the one with steadier turns has fewer false matches.
        disorder = scipy.stats.entropy(np.bincount(np.diff(places).ravel()))
        explained = _explained(around, facts)
        if any_order:
            explained = max(explained, _explained(around.mean(axis=1, keepdims=True), overall))
        return _Trial(explained * (1 - 0.05 * disorder), anchor, places)

    def first_trial(anchor: Anchor) -> _Trial | None:
        places = anchor.places(traces[:_FEW])
        if np.quantile(np.diff(places), 0.8) > _LONGEST_TURN:
            return None
        return tried(anchor.moved(traces[:_FEW], places))

    def improved(best: _Trial) -> _Trial:
        """Another part of the turn may stand out more, and the matches may be a turn off."""
        for _ in range(_ROUNDS):
            turn = max(int(np.median(np.diff(best.places))), 1)
            offsets = np.arange(-turn, turn + 1, _STEP * -(-turn // (16 * _STEP)))
            others = [best.anchor.moved(traces, best.places + offset) for offset in offsets]
            best = max(best, *parallel_map(tried, others), key=lambda trial: trial.explained)
        return best

    trials = filter(None, parallel_map(first_trial, list(found)))
    loops = _distinct(map(improved, _distinct(trials, _LEAST_PROMISE)), _LEAST_EXPLAINED)
    return [loop.anchor._replace(worth=loop.explained) for loop in loops]


def _distinct(trials: Iterable[_Trial], least: float) -> list[_Trial]:
    """Return the best trial of each loop."""
    chosen: list[_Trial] = []
    for trial in sorted(trials, key=lambda trial: -trial.explained):
        is_new = all(_overlap(trial.places, other.places) < 0.5 for other in chosen)
        if is_new and trial.explained > least:
            chosen.append(trial)
    return chosen[:_MOST_LOOPS]


def _sharpened(traces: Array) -> Array:
    """Take out most of the tails of earlier pulses, which differ from turn to turn."""
    return np.asarray(traces[..., 1:] - np.float32(0.75) * traces[..., :-1], np.float32)


def _shortlist(source: Array, other: Array, turns: int) -> list[Array]:
    """Return the pieces of `source` that fit `other` well `turns` times, and then no more."""
    pieces, windows = (sliding_window_view(each, _PATTERN) for each in (source, other))
    pieces = pieces[:: _PATTERN // 4]
    windows = np.ascontiguousarray(windows.T) - other.mean()
    half_energy, gaps = (windows**2).sum(axis=0) / 2, np.empty(len(pieces))
    for at in range(0, len(pieces), 64):
        some = pieces[at : at + 64] - other.mean()
        nearest = _least(half_energy - some @ windows, turns + 1)
        distances = nearest + (some**2).sum(axis=1, keepdims=True) / 2
        gaps[at : at + 64] = distances[:, -1] / np.maximum(distances[:, -2], 1e-30)
    # The best of each stretch, so that one clear loop does not crowd out the others.
    best: list[int] = []
    for index in np.argsort(-gaps).tolist():
        if sum(abs(index - other) * _PATTERN // 4 < _LONGEST_TURN // 2 for other in best) < 3:
            best.append(index)
        if len(best) == _SHORTLIST:
            break
    return [pieces[index].copy() for index in best]


def _explained(around: Array, facts: Array) -> float:
    """Return the largest share of a fact's variance that a line through the samples explains."""
    # The turn's number alone tells much of whether its logit is the largest so far.
    x, y = ((each - each.mean(axis=0)).reshape(-1, each.shape[-1]) for each in (around, facts))
    half = len(x) // 2
    gram = x[:half].T.astype(np.float64) @ x[:half]
    ridge = (1e-4 * np.trace(gram) / len(gram) + 1e-30) * np.eye(len(gram))
    residual = y[half:] - x[half:] @ np.linalg.solve(gram + ridge, x[:half].T @ y[:half])
    return float((1 - (residual.var(axis=0) + 1e-9) / (y[half:].var(axis=0) + 1e-9)).max())


def _overlap(a: Array, b: Array) -> float:
    """Return the typical share of the shorter loop's span that the other covers."""
    shared = np.minimum(a[:, -1], b[:, -1]) - np.maximum(a[:, 0], b[:, 0])
    return float(np.median(shared / np.maximum(np.minimum(np.ptp(a, 1), np.ptp(b, 1)), 1)))


@kernel
def _nearest_places(traces: Array, pattern: Array, weight: Array, turns: int) -> Array:
    places = np.empty((len(traces), turns), np.int64)
    distance = np.empty(traces.shape[1] - _PATTERN + 1, np.float32)
    for row in range(len(traces)):
        distance[:] = 0
        for index in range(_PATTERN):
            shifted, value, share = traces[row, index:], pattern[index], weight[index]
            for at in range(len(distance)):
                distance[at] += share * (shifted[at] - value) * (shifted[at] - value)
        places[row] = np.sort(_take_least(distance, turns)[0])
    return places


@kernel
def _least(distances: Array, count: int) -> Array:
    least = np.empty((len(distances), count), np.float32)
    for row in range(len(distances)):
        least[row] = _take_least(distances[row], count)[1]
    return least


@kernel
def _take_least(distance: Array, count: int) -> tuple[Array, Array]:
    """Return the places and the values of the least distances that are apart. It spoils them."""
    places, values = np.empty(count, np.int64), np.empty(count, np.float32)
    lows = np.empty(-(-len(distance) // _PATTERN), np.float32)
    stale = range(len(lows))
    for turn in range(count):
        for group in stale:
            low = np.float32(np.inf)
            for value in distance[group * _PATTERN : (group + 1) * _PATTERN]:
                low = value if value < low else low
            lows[group] = low
        group = int(np.argmin(lows))
        at = group * _PATTERN + np.argmin(distance[group * _PATTERN : (group + 1) * _PATTERN])
        places[turn], values[turn] = at, distance[at]
        distance[max(at - _PATTERN * 3 // 4, 0) : at + _PATTERN * 3 // 4] = np.inf
        stale = range(max(group - 1, 0), min(group + 2, len(lows)))
    return places, values
