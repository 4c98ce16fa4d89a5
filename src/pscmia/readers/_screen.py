"""Find the traces that cannot be used. No label and no membership goes into this."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from pscmia._arrays import Array

# A rail holds at least this share of a clipped trace's samples, and this many.
_LEAST_CLIPPED_SHARE = 0.002
_LEAST_CLIPPED = 8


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
    problem, mean, swing = np.zeros(len(block), np.uint8), *np.zeros((2, len(block)))
    least = max(_LEAST_CLIPPED, _LEAST_CLIPPED_SHARE * block.shape[1])
    for row, trace in enumerate(block):
        low, high = float(trace.min()), float(trace.max())
        if np.isnan(low):
            problem[row] = Problem.NAN
        elif np.isinf(low) or np.isinf(high):
            problem[row] = Problem.CLIPPED
        elif low == high:
            problem[row] = Problem.FLAT
        else:
            values = trace.astype(np.float32)
            mean[row] = values.mean()
            values -= np.float32(mean[row])
            swing[row] = np.sqrt(np.einsum("i,i", values, values) / len(values))
            if any(_is_rail(trace, end, high - low, least) for end in (low, high)):
                problem[row] = Problem.CLIPPED
    return Screening(problem, mean, swing)


def _is_rail(trace: Array, end: float, span: float, least: float) -> bool:
    """Noise thins out towards an extreme value, and clipping piles samples up on it."""
    piled = np.count_nonzero(trace == trace.dtype.type(end))
    if piled < least:
        return False
    distance = np.abs(trace - np.float64(end))
    distance = distance[distance > 0]
    nearby = np.count_nonzero(distance <= max(0.01 * span, 2.5 * distance.min()))
    return bool(piled >= 2 * nearby + _LEAST_CLIPPED)
