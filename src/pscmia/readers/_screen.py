"""Find the traces that cannot be used. No label and no membership goes into this."""

import zlib
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from pscmia._arrays import Array

# Scopes write infinity for a sample out of range, or SCPI's 9.9e37, or the largest float. The
# square of anything above this overflows a sum in single precision, and no unit makes it a sample.
OVERLOAD = 1e15
# A clipped trace has at least this fraction of its samples, and this many, at the ADC's limit.
_MIN_CLIPPED_FRACTION = 0.002
_MIN_CLIPPED = 8
# Traces are screened in blocks of this many samples, which fit the processor's cache.
_BLOCK_SAMPLES = 400_000
# A trace's usual range is estimated from this many of its samples.
_RANGE_SAMPLES = 101
# A trace is an outlier if, against its model's median, its standard deviation differs by this
# factor, its mean by this many standard deviations, or its peak is this many times as high.
# Smaller glitches stay in, since a leak can look like one.
_STD_FACTOR, _MEAN_STDS, _PEAK_FACTOR = 3, 5, 10
# An outlier is also this many median absolute deviations away, since a bench may vary widely.
_MIN_MADS = 10


class Problem(IntEnum):
    """Why a trace is left out."""

    NONE = 0
    NAN = 1
    FLAT = 2
    CLIPPED = 3
    UNALIGNABLE = 4
    OUTLIER = 5

    @classmethod
    def rows(cls, problems: Array) -> dict[str, list[int]]:
        """Return the rows that have each problem, by its name in lower case."""
        found = {each.name.lower(): np.flatnonzero(problems == each) for each in cls if each}
        return {name: rows.tolist() for name, rows in found.items() if len(rows)}

    @classmethod
    def count(cls, problems: Array) -> dict[str, int]:
        """Return how often each problem occurs."""
        return {name: len(rows) for name, rows in cls.rows(problems).items()}


class Screening(NamedTuple):
    """Each trace's `Problem`, its extremes, and a checksum of its samples.

    `mean` and `std` are those of the trace without its spikes.
    """

    problem: Array
    mean: Array
    std: Array
    low: Array
    high: Array
    checksum: Array

    @classmethod
    def joined(cls, blocks: Iterable[Self]) -> Self:
        """Return the screenings of `blocks` as one."""
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    def with_outliers(self, models: Array) -> Self:
        """Mark the traces that are far off those of their model, as one in another unit is."""
        problem = self.problem.copy()
        for model in np.unique(models):
            rows = np.flatnonzero((models == model) & (problem == Problem.NONE))
            if len(rows):
                mean, std = self.mean[rows], self.std[rows]
                peak = np.maximum(self.high[rows] - mean, mean - self.low[rows])
                is_far = np.abs(_outlying_distance(np.log(std))) > np.log(_STD_FACTOR)
                is_far |= np.abs(_outlying_distance(mean)) > _MEAN_STDS * _lower_median(std)
                is_far |= _outlying_distance(np.log(peak)) > np.log(_PEAK_FACTOR)
                problem[rows[is_far]] = Problem.OUTLIER
        return self._replace(problem=problem)

    def saturated(self, chosen: Array) -> bool:
        """Return whether most `chosen` traces share their extreme value: the scope's limit.

        That shows a peak that clips for too few samples to be seen in any one trace.
        """
        return any(
            _is_rail(peaks, float(pick(peaks)), 0) and (peaks == pick(peaks)).mean() > 0.5
            for peaks, pick in ((self.low[chosen], np.min), (self.high[chosen], np.max))
        )


def screen(block: Array) -> Screening:
    """Return the `Screening` of traces (n, samples), each checked by itself."""
    step = max(_BLOCK_SAMPLES // block.shape[1], 1)
    return Screening.joined(_screen(block[at : at + step]) for at in range(0, len(block), step))


def despiked(traces: Array) -> Array:
    """Return a copy in single precision, limited to five times each trace's usual range.

    A few wild samples, such as a trigger's glitch, then decide neither a level nor an alignment.
    """
    values = traces.astype(np.float32)
    # Irregular steps, which no clock can be in phase with.
    indices = (np.arange(_RANGE_SAMPLES) * (5**0.5 - 1) / 2 % 1 * values.shape[-1]).astype(int)
    subset = np.sort(values[..., indices], axis=-1)
    tail = _RANGE_SAMPLES // 20
    low, high = subset[..., tail, None], subset[..., -1 - tail, None]
    margin = np.where(high > low, 2 * (high - low), np.float32(np.inf))
    np.minimum(values, high + margin, out=values)
    return np.maximum(values, low - margin, out=values)


def _screen(traces: Array) -> Screening:
    low, high = traces.min(axis=1).astype(np.float64), traces.max(axis=1).astype(np.float64)
    causes = np.isnan(low), np.maximum(-low, high) > OVERLOAD, low == high
    problem = np.select(causes, (Problem.NAN, Problem.CLIPPED, Problem.FLAT)).astype(np.uint8)
    is_usable = problem == Problem.NONE
    values = despiked(traces if is_usable.all() else np.where(is_usable[:, None], traces, 0))
    mean = values.mean(axis=1)
    values -= mean[:, None]
    std = np.sqrt(np.einsum("ij,ij->i", values, values) / values.shape[1])
    problem[is_usable & (std == 0)] = Problem.FLAT
    min_clipped = max(_MIN_CLIPPED, _MIN_CLIPPED_FRACTION * traces.shape[1])
    for extremes in (low, high):
        for row, at_extreme in enumerate(traces == extremes[:, None].astype(traces.dtype)):
            is_repeated = is_usable[row] and np.count_nonzero(at_extreme) >= min_clipped
            if is_repeated and _is_rail(traces[row], extremes[row], 0.01 * (high[row] - low[row])):
                problem[row] = Problem.CLIPPED
    checksums = np.array([zlib.crc32(row.data) for row in np.ascontiguousarray(values)], np.uint32)
    return Screening(problem, mean.astype(float), std.astype(float), low, high, checksums)


def _is_rail(values: Array, extreme: float, reach: float) -> bool:
    """Return whether `values` pile up on their `extreme`, as in clipping. Noise thins out."""
    distance = np.abs(values - np.float64(extreme))
    beside = distance[distance > 0]
    nearby = np.count_nonzero(beside <= max(reach, 2.5 * beside.min(initial=np.inf)))
    return bool(len(values) - len(beside) >= 2 * nearby + _MIN_CLIPPED)


def _lower_median(values: Array) -> float:
    """Return a median that is one of the values, so that it never lies between two units."""
    return float(np.quantile(values, 0.5, method="lower"))


def _outlying_distance(values: Array) -> Array:
    """Return each value's distance from the median, or 0 if that is within `_MIN_MADS`."""
    distance = values - _lower_median(values)
    return np.asarray(distance * (np.abs(distance) > _MIN_MADS * _lower_median(np.abs(distance))))
