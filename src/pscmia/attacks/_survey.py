"""Find where in a whole inference the logits show."""

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia.attacks._attack import Candidates
from pscmia.attacks._difficulty import centred, margins

# The search looks at as many traces as have so many cycles, within these limits.
_CYCLES, _FEWEST_TRACES, _MOST_TRACES = 1.5e9, 200, 2000
_STRONG = 0.1


def order_free_facts(logits: Array, labels: Array) -> Array:
    """Return (n, 4) that no shuffling of the classes hides."""
    ranked, own = np.sort(centred(logits), axis=1), margins(logits)[np.arange(len(labels)), labels]
    lead = ranked[:, -1] - ranked[:, -2]
    return np.column_stack([ranked[:, -1], lead, (logits > 0).mean(axis=1), np.arcsinh(own)])


def by_model(values: Array, models: Array) -> Array:
    """Return `values` (n, k) less their mean for each model, whose weights shift them all."""
    values = np.array(values, np.float32)
    for model in np.unique(models):
        values[models == model] -= values[models == model].mean(axis=0)
    return values


def surprises(facts: Array, expected: Array, models: Array) -> Array:
    """Return orthonormal columns for what `expected` leaves unexplained of `facts`.

    That follows from the input, which shows all through the first layer and is no secret.
    """
    facts, expected = (by_model(each, models).astype(np.float64) for each in (facts, expected))
    basis, sizes, _ = np.linalg.svd(
        facts - expected @ np.linalg.lstsq(expected, facts, rcond=None)[0], False
    )
    return np.asarray(basis[:, sizes >= 1e-4 * sizes[0]], np.float32)


def find_windows(profiling: Candidates, usual: Array, seed: int) -> list[slice]:
    """Return spans whose values or whose squares follow the logits, the densest first.

    `usual` are the references' logits. A branch shifts all that comes after it, and that echo can
    outweigh its source. So the first strong point and the start of the layer are offered too.
    """
    whole, logits = profiling.whole, profiling.logits
    assert whole is not None
    assert logits is not None
    points, length = whole.layers[-1].stop, min(whole.window, whole.layers[-1].stop)
    count = min(max(_CYCLES / whole.cycles, _FEWEST_TRACES), _MOST_TRACES)
    chosen = generator(seed, "surveyed records").permutation(len(logits)) < count

    def facts(values: Array) -> Array:
        # A loop's first turns are enough to find it, and they are the least shifted.
        own = np.column_stack([values[:, :2], values[:, 0] > 0, values.argmax(axis=1) == 0])
        return np.hstack([order_free_facts(values, profiling.labels), own])[chosen]

    basis = surprises(facts(logits), facts(usual), profiling.models[chosen])
    traces = whole.read([slice(0, points)], chosen)
    weights = np.column_stack([basis, 0 * basis[:, 0] + 1])
    centre = traces.blocks[0].read().mean(axis=0)

    def block_sums(block: Array, rows: slice) -> Array:
        sums, values = np.empty((2, weights.shape[1] + 1, points), np.float32), block - centre
        for order in sums:
            np.matmul(weights[rows].T, values, out=order[:-1])
            order[-1] = np.square(values, out=values).sum(axis=0)
        return sums

    total = np.zeros((2, weights.shape[1] + 1, points), np.float32)
    for sums in traces.map(block_sums, "Surveying"):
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
    # Shifted turns correlate less than the first ones, so most of the room goes after the leak.
    middle = np.searchsorted(sums, (sums[start] + sums[start + length]) / 2)
    onset = np.argmax(excess >= _STRONG * excess[start : start + length].max())
    layer = next(each for each in whole.layers if middle < each.stop)
    starts: list[int] = []
    for place in (middle, onset, layer.start):
        start = int(np.clip(place - length // 3, 0, points - length))
        starts += [start] if all(abs(start - other) > length // 8 for other in starts) else []
    return [slice(start, start + length) for start in starts]
