"""A depthwise convolution in floats. XLA's CPU code for it is several times slower.

`planes` and `result` have a flat record a row. `runs` come from `tap_runs`, and `taps` from
`repeated_taps`.
"""

from typing import Any

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel


def repeated_taps(filters: Any, runs: Array, numpy: Any = np) -> Any:
    """Return each tap of `filters` (taps, channels), repeated to the length of the longest run."""
    return numpy.tile(filters, int(runs[:, 3].max(initial=filters.shape[1])) // filters.shape[1])


@kernel
def depthwise(runs: Array, taps: Array, planes: Array, result: Array) -> None:
    """Fill `result` with the filtered planes."""
    for record in range(len(planes)):
        filter_channels(runs, taps, planes[record], result[record])


@kernel
def filter_channels(runs: Array, taps: Array, plane: Array, sums: Array) -> None:
    """Fill `sums` with one filtered plane."""
    sums[:] = 0
    for run in range(len(runs)):
        tap, read, written, length = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        for at in range(length):
            sums[written + at] += plane[read + at] * taps[tap, at]
