"""Find where a known pattern lies in a trace."""

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel


def match_template(traces: Array, template: Array, first: int, last: int) -> tuple[Array, Array]:
    """Return for each trace the start, from `first` to `last`, of `template`'s best fit, and that.

    The fit is Pearson's correlation, so a device's gain and offset do not matter.
    """
    if not 0 <= first <= last <= traces.shape[1] - len(template):
        raise ValueError(f"the search leaves traces of {traces.shape[1]} samples")
    searched = traces[:, first : last + len(template)].astype(np.float32)
    centred = (template - template.mean()).astype(np.float32)
    starts, fits = _best_starts(searched, centred)
    return first + starts, fits / (np.linalg.norm(centred) or 1)


def average_repeats(repeats: Array, *, most_shift: int, anchor: slice) -> Array:
    """Align the captures (repeats, samples) of one input on the first, and return their sum.

    They are matched on the first capture's samples `anchor`. The result lacks `most_shift`
    samples at each end, which not every capture has.
    """
    first, last = anchor.start - most_shift, anchor.start + most_shift
    starts = match_template(repeats[1:], repeats[0, anchor], first, last)[0] - first
    samples = repeats.shape[1] - 2 * most_shift
    total = repeats[0, most_shift : most_shift + samples].copy()
    for repeat, start in zip(repeats[1:], starts, strict=True):
        total += repeat[start : start + samples]
    return total


@kernel
def _best_starts(traces: Array, centred: Array) -> tuple[Array, Array]:
    length = len(centred)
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
                starts[row], fits[row] = start, best
            total -= window[0]
            squares -= np.float64(window[0]) ** 2
    return starts, fits
