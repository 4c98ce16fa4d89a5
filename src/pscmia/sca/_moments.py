"""The mean and the variance at each sample, for groups of traces, in one pass."""

from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.traces import Traces


class Moments(NamedTuple):
    """Each group's `size` (groups,), and its `mean` and `variance` (groups, samples)."""

    size: Array
    mean: Array
    variance: Array


def moments(traces: Traces, groups: Array, description: str = "Statistics") -> Moments:
    """Return the moments of the traces of each group 0, 1, ... in `groups` (traces,).

    The variance is the population's, as in scikit-learn's `StandardScaler`. Sums are taken in
    doubles around the first trace, so for ADC codes they are exact.
    """
    if len(groups) != len(traces):
        raise ValueError(f"there are {len(groups)} groups for {len(traces)} traces")
    count = np.bincount(groups)
    origin = traces.blocks[0].read()[0].astype(np.float64)

    def block_sums(block: Array, rows: slice) -> Array:
        sums = np.zeros((len(count), 2, traces.samples))
        for group, result in enumerate(sums):
            _add_rows(block, np.flatnonzero(groups[rows] == group), origin, result[0], result[1])
        return sums

    total = np.zeros((len(count), 2, traces.samples))
    for sums in traces.map(block_sums, description):
        total += sums
    first, second = np.moveaxis(total / count[:, None, None], 1, 0)
    return Moments(count, origin + first, np.maximum(second - first**2, 0))


@kernel
def _add_rows(block: Array, rows: Array, origin: Array, sums: Array, squares: Array) -> None:
    whole = len(rows) - len(rows) % 4
    # Four rows at a time, so that the sums are loaded and stored a quarter as often.
    for at in range(0, whole, 4):
        w, x, y, z = block[rows[at]], block[rows[at + 1]], block[rows[at + 2]], block[rows[at + 3]]
        for sample in range(len(origin)):
            centre = origin[sample]
            a, b = w[sample] - centre, x[sample] - centre
            c, d = y[sample] - centre, z[sample] - centre
            sums[sample] += a + b + c + d
            squares[sample] += a * a + b * b + c * c + d * d
    for row in rows[whole:]:
        for sample in range(len(origin)):
            a = block[row, sample] - origin[sample]
            sums[sample] += a
            squares[sample] += a * a
