"""Find where a known pattern lies in a trace."""

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel


def match_template(traces: Array, template: Array, first: int, last: int) -> tuple[Array, Array]:
    """Return where `template` fits each trace best, from `first` to `last`, and how well.

    The fit is Pearson's correlation, so a device's gain and offset do not matter.
    """
    if not 0 <= first <= last <= traces.shape[1] - len(template):
        raise ValueError(f"the search leaves traces of {traces.shape[1]} samples")
    searched = traces[:, first : last + len(template)].astype(np.float32)
    starts, fits = _best_starts(searched, template.astype(np.float32))
    return first + starts, fits


@kernel
def add_repeats(repeats: Array, first: int, last: int, total: Array) -> None:
    """Align the captures (repeats, samples) of one input on the first, and sum them in `total`.

    They are matched on the first capture's samples `first` to `last`. `total` is shorter than a
    capture by the largest shift at each end, which not every capture has.
    """
    most_shift = (repeats.shape[1] - len(total)) // 2
    searched = repeats[1:, first - most_shift : last + most_shift].astype(np.float32)
    starts = _best_starts(searched, repeats[0, first:last].astype(np.float32))[0]
    total.fill(0)
    for row in range(len(repeats)):
        aligned = repeats[row, starts[row - 1] if row else most_shift :]
        for at in range(len(total)):
            total[at] += aligned[at]


@kernel
def _best_starts(traces: Array, template: Array) -> tuple[Array, Array]:
    length, centred = len(template), template - np.float32(template.mean())
    size = np.sqrt((centred * centred).sum()) or 1
    starts, fits = np.zeros(len(traces), np.int64), np.zeros(len(traces))
    for row in range(len(traces)):
        trace = traces[row] - traces[row].mean()
        total, squares, best = 0.0, 0.0, -np.inf
        for value in trace[: length - 1]:
            total += value
            squares += np.float64(value) ** 2
        for start in range(len(trace) - length + 1):
            window = trace[start : start + length]
            total += window[-1]
            squares += np.float64(window[-1]) ** 2
            product = np.float32(0)
            for index in range(length):
                product += window[index] * centred[index]
            spread = squares - total * total / length
            if spread > 0 and product / np.sqrt(spread) > best:
                best = product / np.sqrt(spread)
                starts[row], fits[row] = start, best / size
            total -= window[0]
            squares -= np.float64(window[0]) ** 2
    return starts, fits
