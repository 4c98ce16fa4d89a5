"""Points of interest: the few values of a trace that differ between two groups of traces."""

from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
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
    """Return the |t| that one of so many `tests` exceeds by chance in one audit of four."""
    return -NormalDist().inv_cdf(1 / (8 * tests))


def _edges(samples: int) -> Array:
    """Return where each scale's points start, and where the last scale's one point ends."""
    counts = [samples]
    while counts[-1] > 1:
        counts.append(-(-counts[-1] // _POOL))
    return np.cumsum([0, *counts])


class CandidatePoints(NamedTuple):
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

    def values(self, traces: Traces, chosen: Array) -> Array:
        """Return the value of each of the `chosen` points in each trace."""
        return traces.gather(lambda b, _: _picked(_single(b), chosen, *self), "Points of interest")


class Selection(NamedTuple):
    """Selected points. One may count squared, or for the class `label` alone."""

    point: Array
    is_squared: Array
    label: Array

    def counts_for(self, labels: Array) -> Array:
        """Return whether each point counts for a record of each of the `labels`."""
        return np.asarray((self.label == _EVERY_CLASS) | (self.label == labels[:, None]))


def select_points(
    traces: Traces, points: CandidatePoints, labels: Array, member: Array, alike: float
) -> Selection:
    """Return the points whose mean or variance differs by membership, overall or in one class.

    `alike` is the number of traces that a typical trace is not independent of, itself included.
    """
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
    return Selection(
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
    """Write one trace's `CandidatePoints` into `points`."""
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
