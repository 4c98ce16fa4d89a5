"""Find the traces that cannot be used. No label and no membership goes into this."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from pscmia._arrays import Array

# A rail holds at least this share of a clipped trace's samples, and this many.
_LEAST_CLIPPED_SHARE = 0.002
_LEAST_CLIPPED = 8
# So many stay in the cache.
_SAMPLES_AT_A_TIME = 400_000


class Problem(IntEnum):
    """Why a trace is left out."""

    NONE = 0
    NAN = 1
    FLAT = 2
    CLIPPED = 3
    UNALIGNABLE = 4

    @classmethod
    def count(cls, problems: Array) -> dict[str, int]:
        """Return how often each problem occurs, by its name in lower case."""
        counts = np.bincount(problems, minlength=len(cls))
        return {each.name.lower(): int(counts[each]) for each in cls if each and counts[each]}


class Screening(NamedTuple):
    """Each trace's `Problem`, its mean, and its standard deviation."""

    problem: Array
    mean: Array
    swing: Array

    @classmethod
    def joined(cls, blocks: Iterable[Self]) -> Self:
        """Return the screenings of `blocks` as one."""
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


def screen(block: Array) -> Screening:
    """Judge traces (n, samples). Scopes write infinity for a sample that is out of range."""
    step = max(_SAMPLES_AT_A_TIME // block.shape[1], 1)
    return Screening.joined(_screen(block[at : at + step]) for at in range(0, len(block), step))


def _screen(traces: Array) -> Screening:
    low, high = traces.min(axis=1), traces.max(axis=1)
    causes = np.isnan(low), np.isinf(low) | np.isinf(high), low == high
    problem = np.select(causes, (Problem.NAN, Problem.CLIPPED, Problem.FLAT)).astype(np.uint8)
    values, sound = traces.astype(np.float32), problem == Problem.NONE
    values[~sound] = 0
    mean = values.mean(axis=1)
    values -= mean[:, None]
    swing = np.sqrt(np.einsum("ij,ij->i", values, values) / values.shape[1])
    least = max(_LEAST_CLIPPED, _LEAST_CLIPPED_SHARE * traces.shape[1])
    for ends in (low, high):
        for row, is_end in enumerate(traces == ends[:, None]):
            if (piled := int(np.count_nonzero(is_end))) >= least and sound[row]:
                span = float(high[row]) - float(low[row])
                if _is_rail(traces[row], float(ends[row]), span, piled):
                    problem[row] = Problem.CLIPPED
    return Screening(problem, mean.astype(np.float64), swing.astype(np.float64))


def _is_rail(trace: Array, end: float, span: float, piled: int) -> bool:
    """Noise thins out towards an extreme value, and clipping piles samples up on it."""
    distance = np.abs(trace - np.float64(end))
    distance = distance[distance > 0]
    nearby = np.count_nonzero(distance <= max(0.01 * span, 2.5 * distance.min()))
    return bool(piled >= 2 * nearby + _LEAST_CLIPPED)
