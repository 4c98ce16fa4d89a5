"""Find where in an entire inference the logits show."""

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia.attacks._evidence import FullTrace, ProfilingEvidence
from pscmia.attacks._references import centred, margins

# The search looks at as many traces as have so many cycles, within these limits.
_CYCLES, _FEWEST_TRACES, _MOST_TRACES = 1.5e9, 200, 2000
_STRONG = 0.1


def order_free_statistics(logits: Array, labels: Array) -> Array:
    """Return four statistics of the logits that no shuffling hides.

    They are the largest, its lead over the next, the share of positive ones, and the true margin.
    """
    ranked, own = np.sort(centred(logits), axis=1), margins(logits)[np.arange(len(labels)), labels]
    lead = ranked[:, -1] - ranked[:, -2]
    return np.column_stack([ranked[:, -1], lead, (logits > 0).mean(axis=1), np.arcsinh(own)])


def centred_by_model(values: Array, models: Array) -> Array:
    """Return `values` (n, k) less their mean for each model, whose weights shift them all."""
    values = np.array(values, np.float32)
    for model in np.unique(models):
        values[models == model] -= values[models == model].mean(axis=0)
    return values


def residuals(targets: Array, expected: Array, models: Array) -> Array:
    """Return orthonormal columns for what `expected` leaves unexplained of `targets`.

    What the references expect follows from the input. That leaks too, but is no secret.
    """
    targets, expected = (
        centred_by_model(each, models).astype(np.float64) for each in (targets, expected)
    )
    basis, sizes, _ = np.linalg.svd(
        targets - expected @ np.linalg.lstsq(expected, targets, rcond=None)[0], False
    )
    return np.asarray(basis[:, sizes >= 1e-4 * sizes[0]], np.float32)


def find_windows(profiling: ProfilingEvidence, full: FullTrace, usual: Array) -> list[slice]:
    """Return up to three windows whose points, or their squares, correlate with the logits.

    They lie around the region with the most leakage, the first strong point, and the start of that
    region's layer. A branch shifts all that follows it, so the region alone can lie too late.
    `usual` are the references' mean logits.
    """
    logits, seed = profiling.logits, profiling.seed
    points, length = full.layers[-1].stop, min(full.window, full.layers[-1].stop)
    count = min(max(_CYCLES / full.cycles, _FEWEST_TRACES), _MOST_TRACES)
    chosen = generator(seed, "surveyed records").permutation(len(logits)) < count

    def targets(values: Array) -> Array:
        # A loop's first iterations are enough to find it, and they are the least shifted.
        own = np.column_stack([values[:, :2], values[:, 0] > 0, values.argmax(axis=1) == 0])
        return np.hstack([order_free_statistics(values, profiling.labels), own])[chosen]

    basis = residuals(targets(logits), targets(usual), profiling.models[chosen])
    traces = full.read([slice(0, points)], chosen)
    weights = np.column_stack([basis, 0 * basis[:, 0] + 1])
    centre = traces.blocks[0].read().mean(axis=0)

    def block_sums(block: Array, rows: slice) -> Array:
        sums, values = np.empty((2, weights.shape[1] + 1, points), np.float32), block - centre
        for order in sums:
            np.matmul(weights[rows].T, values, out=order[:-1])
            order[-1] = np.square(values, out=values).sum(axis=0)
        return sums

    total = np.zeros((2, weights.shape[1] + 1, points), np.float32)
    for sums in traces.map(block_sums, "Seeking a window"):
        total += sums
    variance = total[:, -1] / len(basis) - (total[:, -2] / len(basis)) ** 2
    explained = (total[:, :-2] ** 2).sum(axis=1) / np.maximum(
        variance, 1e-4 * variance.mean(axis=1, keepdims=True) + 1e-30
    )
    # Squares have long tails, and so a higher bar.
    bars = scipy.stats.chi2.isf(1e-3 / points, basis.shape[1]) * np.array([[1], [2]])
    excess = np.maximum(explained - bars, 0).max(axis=0).astype(np.float64) ** 2
    if not excess.any():
        return []
    sums = np.concatenate([[0], np.cumsum(excess)])
    start = int(np.argmax(sums[length:] - sums[:-length]))
    # Later iterations are shifted and correlate less, so most of the room goes after the leak.
    middle = np.searchsorted(sums, (sums[start] + sums[start + length]) / 2)
    onset = np.argmax(excess >= _STRONG * excess[start : start + length].max())
    layer = next(each for each in full.layers if middle < each.stop)
    starts: list[int] = []
    for place in (middle, onset, layer.start):
        start = int(np.clip(place - length // 3, 0, points - length))
        starts += [start] if all(abs(start - other) > length // 8 for other in starts) else []
    return [slice(start, start + length) for start in starts]
