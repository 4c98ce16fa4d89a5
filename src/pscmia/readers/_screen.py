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
# A rail holds at least this share of a clipped trace's samples, and this many.
_LEAST_CLIPPED_SHARE = 0.002
_LEAST_CLIPPED = 8
# So many stay in the cache.
_SAMPLES_AT_A_TIME = 400_000
# A trace's usual range is estimated from so many of its samples.
_PROBES = 101
# An outlier has so many times its model's usual swing, or so small a part of it; a mean so many
# swings away; or so many times the usual peak. Lesser glitches stay in, since a leak can be one.
_SWING_FACTOR, _MEAN_SWINGS, _PEAK_FACTOR = 3, 5, 10
# It is also so many median absolute deviations away, since a bench may vary widely.
_DEVIATIONS = 10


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

    `mean` and `swing`, the standard deviation, are those of the trace without its spikes.
    """

    problem: Array
    mean: Array
    swing: Array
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
                mean, swing = self.mean[rows], self.swing[rows]
                peak = np.maximum(self.high[rows] - mean, mean - self.low[rows])
                is_far = np.abs(_excess(np.log(swing))) > np.log(_SWING_FACTOR)
                is_far |= np.abs(_excess(mean)) > _MEAN_SWINGS * _middle(swing)
                is_far |= _excess(np.log(peak)) > np.log(_PEAK_FACTOR)
                problem[rows[is_far]] = Problem.OUTLIER
        return self._replace(problem=problem)

    def saturated(self, chosen: Array) -> bool:
        """Return whether most `chosen` traces share their extreme value: the scope's limit.

        That shows a peak that clips for too few samples to be seen in any one trace.
        """
        return any(
            _is_rail(ends, float(pick(ends)), 0) and (ends == pick(ends)).mean() > 0.5
            for ends, pick in ((self.low[chosen], np.min), (self.high[chosen], np.max))
        )


def screen(block: Array) -> Screening:
    """Judge traces (n, samples), each by itself."""
    step = max(_SAMPLES_AT_A_TIME // block.shape[1], 1)
    return Screening.joined(_screen(block[at : at + step]) for at in range(0, len(block), step))


def despiked(traces: Array) -> Array:
    """Return a copy in single precision, limited to five times each trace's usual range.

    A few wild samples, such as a trigger's glitch, then decide neither a level nor an alignment.
    """
    values = traces.astype(np.float32)
    # Irregular steps, which no clock can be in phase with.
    places = (np.arange(_PROBES) * (5**0.5 - 1) / 2 % 1 * values.shape[-1]).astype(int)
    probes = np.sort(values[..., places], axis=-1)
    low, high = probes[..., _PROBES // 20, None], probes[..., -1 - _PROBES // 20, None]
    margin = np.where(high > low, 2 * (high - low), np.float32(np.inf))
    np.minimum(values, high + margin, out=values)
    return np.maximum(values, low - margin, out=values)


def _screen(traces: Array) -> Screening:
    low, high = traces.min(axis=1).astype(np.float64), traces.max(axis=1).astype(np.float64)
    causes = np.isnan(low), np.maximum(-low, high) > OVERLOAD, low == high
    problem = np.select(causes, (Problem.NAN, Problem.CLIPPED, Problem.FLAT)).astype(np.uint8)
    sound = problem == Problem.NONE
    values = despiked(traces if sound.all() else np.where(sound[:, None], traces, 0))
    mean = values.mean(axis=1)
    values -= mean[:, None]
    swing = np.sqrt(np.einsum("ij,ij->i", values, values) / values.shape[1])
    problem[sound & (swing == 0)] = Problem.FLAT
    least = max(_LEAST_CLIPPED, _LEAST_CLIPPED_SHARE * traces.shape[1])
    for ends in (low, high):
        for row, is_end in enumerate(traces == ends[:, None].astype(traces.dtype)):
            is_piled = sound[row] and np.count_nonzero(is_end) >= least
            if is_piled and _is_rail(traces[row], ends[row], 0.01 * (high[row] - low[row])):
                problem[row] = Problem.CLIPPED
    checksums = np.array([zlib.crc32(row.data) for row in np.ascontiguousarray(values)], np.uint32)
    return Screening(problem, mean.astype(float), swing.astype(float), low, high, checksums)


def _is_rail(values: Array, end: float, reach: float) -> bool:
    """Noise thins out towards an extreme value, and clipping piles values up on it."""
    distance = np.abs(values - np.float64(end))
    beside = distance[distance > 0]
    nearby = np.count_nonzero(beside <= max(reach, 2.5 * beside.min(initial=np.inf)))
    return bool(len(values) - len(beside) >= 2 * nearby + _LEAST_CLIPPED)


def _middle(values: Array) -> float:
    """Return a median that is one of the values, so that it never lies between two units."""
    return float(np.quantile(values, 0.5, method="lower"))


def _excess(values: Array) -> Array:
    """Return the distance from the median, or 0 where the values' own spread explains it."""
    distance = values - _middle(values)
    return np.asarray(distance * (np.abs(distance) > _DEVIATIONS * _middle(np.abs(distance))))
