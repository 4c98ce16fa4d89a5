"""Attacks on points of interest: the few values of a trace that tell members from others.

Principal components keep what varies most, and lose a leak in a few points. A t-test of each point
finds it wherever it lies.
"""

from statistics import NormalDist
from typing import NamedTuple, Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.attacks._attack import Attack, Candidates, Evidence, Part
from pscmia.traces import Traces

# Each scale averages so many points of the one before.
_POOL = 4
_FEWEST_POINTS = 4
_MOST_POINTS = {"mean": 192, "variance": 32, "class": 96}
# Classes get points of their own as long as their sums have no more values than this.
_MOST_CLASS_VALUES = 1_500_000
_EVERY_CLASS = -1


def selection_threshold(samples: int) -> float:
    """Return the |t| above which a point of a trace of `samples` is kept."""
    return _threshold(2 * int(_edges(samples)[-1]) + 1)


def _threshold(tests: int) -> float:
    """So high that by chance a point passes it in one audit of four."""
    return -NormalDist().inv_cdf(1 / (8 * tests))


def _edges(samples: int) -> Array:
    """Return where each scale's points start, and where the last scale's one point ends."""
    counts = [samples]
    while counts[-1] > 1:
        counts.append(-(-counts[-1] // _POOL))
    return np.cumsum([0, *counts])


class _Points(NamedTuple):
    """The candidate points of a trace, less the mean trace `centre`.

    They are its samples and their means over 4, 16, 64... samples; then each of those less the
    level around it and less the trace's own gain, which removes drift and hum; and last that gain.
    """

    centre: Array
    edges: Array
    direction: Array
    of_direction: Array

    @classmethod
    def of(cls, traces: Traces) -> Self:
        centre, edges = (
            traces.blocks[0].read().mean(axis=0, dtype=np.float32),
            _edges(traces.samples),
        )
        direction, nothing = centre - centre.mean(), np.zeros(2 * edges[-1] + 1, np.float32)
        direction /= np.linalg.norm(direction) or 1
        of_direction = nothing.copy()
        _fill(direction, 0 * centre, edges, direction, nothing, of_direction)
        return cls(centre, edges, direction, of_direction)


class _Terms(NamedTuple):
    """Each has a `point`, a power of 1 or 2, and the one class for which it counts, if not all."""

    point: Array
    is_squared: Array
    label: Array


class LinearDiscriminant(Attack):
    """Select points by Welch's t-test and by their variance, then fit a linear discriminant."""

    sees = Evidence.POWER
    needs_models = False
    threshold = 0.0

    def fit(self, profiling: Candidates, member: Array) -> Self:
        assert profiling.traces is not None
        self._points, labels = _Points.of(profiling.traces), profiling.labels
        self._terms = _select(profiling.traces, self._points, labels, member, _alike(profiling))
        values = self._values(profiling)
        # A class that the profiling rows lack takes the mean of all.
        self._means = {label: values[labels == label].mean(axis=0) for label in np.unique(labels)}
        self._mean, self._origin = values.mean(axis=0), np.zeros(1, np.float32)
        columns = self._columns(values, labels)
        self._origin = columns.mean(axis=0)
        columns -= self._origin
        gram = (columns.T @ columns).astype(np.float64)
        variance = np.where(gram.diagonal() > 0, gram.diagonal() / len(labels), 1)
        ridge = np.diag(len(gram) * variance)
        self._weights = np.linalg.solve(gram + ridge, (member - member.mean()) @ columns)
        return self

    def score(self, candidates: Candidates) -> Array:
        columns = self._columns(self._values(candidates), candidates.labels)
        # Summed row by row, so that equal traces tie exactly.
        return np.asarray(np.einsum("ij,j->i", columns, self._weights))

    def _values(self, candidates: Candidates) -> Array:
        assert candidates.traces is not None
        return candidates.traces.gather(
            lambda block, _: _picked(_single(block), self._terms.point, *self._points),
            "Points of interest",
        )

    def _columns(self, values: Array, labels: Array) -> Array:
        for label in np.unique(labels):
            values[labels == label] -= self._means.get(label, self._mean)
        _, is_squared, own = self._terms
        values[:, is_squared] **= 2
        values *= (own == _EVERY_CLASS) | (own == labels[:, None])
        return np.asarray(values - self._origin, np.float32)


@final
class PointsOfInterest(LinearDiscriminant):
    """It searches every sample of the aligned trace, whatever the window."""

    reads = Part.ALL_SAMPLES


@final
class Timing(LinearDiscriminant):
    """Alignment hides how late a trace was, and a branch that members take more often shows so."""

    reads = Part.SHIFT


def _alike(profiling: Candidates) -> float:
    """Return how many rows a typical row shares its model and its record or group with."""
    keys = [
        np.unique(each, return_inverse=True)[1] for each in (profiling.models, profiling.groups)
    ]
    sizes = np.unique(keys, axis=1, return_counts=True)[1]
    return float((sizes**2).sum() / sizes.sum())


def _select(traces: Traces, points: _Points, labels: Array, member: Array, alike: float) -> _Terms:
    """Return the points whose mean or variance differs by membership, overall or in one class."""
    names, label = np.unique(labels, return_inverse=True)
    width = len(points.of_direction)
    has_both = np.minimum(np.bincount(label, member), np.bincount(label, ~member)) > 1
    if len(names) * width > _MOST_CLASS_VALUES or has_both[label].mean() < 0.5:
        names, label = names[:1], 0 * label
    group = 2 * label + member
    count = np.bincount(group, minlength=2 * len(names)).reshape(-1, 2, 1)
    total = np.zeros((count.size + 2, width))

    def block_sums(block: Array, rows: slice) -> Array:
        return _sums(_single(block), group[rows], count.size, *points)

    for sums in traces.map(block_sums, "Testing each point"):
        total += sums
    mean = total[:-2].reshape(-1, 2, width) / np.maximum(count, 1)
    squares = np.maximum(total[-2:] - (count * mean**2).sum(axis=0), 0)
    freedom = np.maximum(count - 1, 0).sum(axis=0).clip(1)
    variance = squares / freedom + 1e-6 * np.median(squares / freedom) + 1e-30
    # Each class's difference, over its own variance.
    precision = count.prod(axis=1) / (count[:, ::-1] * variance).sum(axis=1)
    difference = mean[:, 1] - mean[:, 0]
    t = (precision * difference).sum(axis=0) / np.sqrt(precision.sum(axis=0))
    # Traces have longer tails than normal noise, which makes variances differ more by chance.
    unequal = np.log(variance[1] / variance[0]) / np.sqrt((4 / freedom).sum())
    # Rows that are alike count as fewer. The t of a typical point, which does not leak, tells.
    spread = np.clip(np.median(np.abs(t)) / NormalDist().inv_cdf(0.75), 1, np.sqrt(alike))
    overall = _strongest(t / spread, _MOST_POINTS["mean"], _FEWEST_POINTS)
    squared = _strongest(unequal / spread, _MOST_POINTS["variance"])
    by_class = (difference * np.sqrt(precision)).ravel() / spread
    own_class, own = np.divmod(
        _strongest(by_class, _MOST_POINTS["class"] * (len(names) > 1)), width
    )
    return _Terms(
        np.concatenate([overall, squared, own]),
        np.repeat([False, True, False], [len(overall), len(squared), len(own)]),
        np.concatenate([np.full(len(overall) + len(squared), _EVERY_CLASS), names[own_class]]),
    )


def _strongest(statistic: Array, most: int, fewest: int = 0) -> Array:
    """Return the places beyond chance. If there are none, return the `fewest` best."""
    size = np.abs(statistic)
    beyond = np.flatnonzero(size > _threshold(len(size)))
    if not len(beyond):
        return np.argsort(-size, kind="stable")[:fewest] if fewest else beyond
    return np.asarray(beyond[np.argsort(-size[beyond], kind="stable")[:most]])


def _single(block: Array) -> Array:
    return np.ascontiguousarray(block, np.float32)


@kernel
def _sums(
    block: Array,
    group: Array,
    groups: int,
    centre: Array,
    edges: Array,
    direction: Array,
    of_direction: Array,
) -> Array:
    """Return each group's sum of each point, then the non-members' and the members' squares."""
    sums, points = (
        np.zeros((groups + 2, len(of_direction)), np.float32),
        np.empty_like(of_direction),
    )
    for row in range(len(block)):
        _fill(block[row], centre, edges, direction, of_direction, points)
        total, squares = sums[group[row]], sums[groups + group[row] % 2]
        for at in range(len(points)):
            total[at] += points[at]
            squares[at] += points[at] * points[at]
    return sums


@kernel
def _picked(
    block: Array, chosen: Array, centre: Array, edges: Array, direction: Array, of_direction: Array
) -> Array:
    values, points = np.empty((len(block), len(chosen)), np.float32), np.empty_like(of_direction)
    for row in range(len(block)):
        _fill(block[row], centre, edges, direction, of_direction, points)
        for at in range(len(chosen)):
            values[row, at] = points[chosen[at]]
    return values


@kernel
def _fill(
    trace: Array, centre: Array, edges: Array, direction: Array, of_direction: Array, points: Array
) -> None:
    """Write one trace's `_Points` into `points`."""
    gain, scales, half = np.float32(0), len(edges) - 1, edges[-1]
    for at in range(len(trace)):
        points[at] = trace[at] - centre[at]
        gain += points[at] * direction[at]
    weight = np.float32(1 / _POOL)
    for scale in range(1, scales):
        fine, coarse = points[edges[scale - 1] : edges[scale]], points[edges[scale] :]
        whole = len(fine) // _POOL
        for at in range(whole):
            first = _POOL * at
            coarse[at] = (
                fine[first] + fine[first + 1] + fine[first + 2] + fine[first + 3]
            ) * weight
        if len(fine) % _POOL:
            coarse[whole] = fine[_POOL * whole :].mean()
    for scale in range(scales):
        start, stop = edges[scale], edges[scale + 1]
        own, level = points[start:stop], points[edges[min(scale + 2, scales - 1)] :]
        out, usual = points[half + start : half + stop], of_direction[half + start : half + stop]
        whole = len(own) // _POOL**2
        for part in range(whole):
            around = level[part]
            for step in range(_POOL**2):
                at = _POOL**2 * part + step
                out[at] = own[at] - around - gain * usual[at]
        for at in range(_POOL**2 * whole, len(own)):
            out[at] = own[at] - level[whole] - gain * usual[at]
    points[-1] = gain
