"""Extra Trees with scikit-learn's defaults: Gini, the root of the features a split, pure leaves.

No tree is kept. The rows to be scored go down a tree while it grows, and a branch that none of them
takes is left out. Each node has a seed of its own, so no score depends on the other rows.
"""

import math

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia._parallel import parallel_map
from pscmia._seeds import generator
from pscmia._splitmix import STEP, mix

_PARTS = 4
# Indices are unsigned throughout: that spares the test for negative ones, and the loops vectorise.
_ZERO, _ONE = np.uint64(0), np.uint64(1)


def extra_trees(train: Array, labels: Array, test: Array, trees: int, seed: int) -> Array:
    """Return the mean vote (test, classes) of trees that learn `labels` from `train` (n, d).

    The columns are the distinct values of `labels`, in rising order.
    """
    classes, labels = np.unique(labels, return_inverse=True)
    order = np.argsort(labels, kind="stable")
    train, test = (np.ascontiguousarray(each.T, np.float32) for each in (train[order], test))
    given = train, labels[order].astype(np.uint32), test, max(math.isqrt(len(train)), 1)

    def grow(seeds: Array) -> Array:
        votes = np.zeros((test.shape[1], len(classes)))
        for each in seeds:
            _add_tree(*given, each, votes)
        return votes

    seeds = generator(seed, "trees").integers(2**64, size=trees, dtype=np.uint64)
    return np.asarray(sum(parallel_map(grow, np.array_split(seeds, _PARTS))) / trees)


@kernel
def _add_tree(
    train: Array, labels: Array, test: Array, most_features: int, seed: np.uint64, votes: Array
) -> None:
    """`train` and `test` have a row a feature. `labels` is sorted, and stays so within a node."""
    count, classes = train.shape[1], votes.shape[1]
    rows, test_rows = np.arange(count, dtype=np.uint32), np.arange(len(votes), dtype=np.uint32)
    spare, values = np.empty(max(count, len(votes)), np.uint32), np.empty(count, np.float32)
    features, edges = np.empty(len(train), np.uint32), np.zeros(classes + 1, np.uint64)
    waiting = [(_ZERO, np.uint64(count), _ZERO, np.uint64(len(votes)), seed)]
    while waiting:
        start, stop, first, last, state = waiting.pop()
        # The node's classes lie side by side, and `edges` marks where each begins.
        present, edges[0] = 0, start
        for at in range(start + _ONE, stop):
            edges[present + 1] = at
            present += labels[rows[at]] != labels[rows[at - _ONE]]
        present += 1
        edges[present] = stop

        best, feature, threshold = -1.0, _ZERO, np.float32(0)
        for drawn in range(len(features)):
            features[drawn] = drawn
        for drawn in range(len(features) if present > 1 else 0):
            if drawn >= most_features and best >= 0:
                break
            state += STEP
            bits = mix(state)
            place = np.uint64(drawn) + (
                (bits >> np.uint64(32)) * np.uint64(len(features) - drawn) >> np.uint64(32)
            )
            tried = np.uint64(features[place])
            features[place] = features[drawn]
            low = high = train[tried, rows[start]]
            for at in range(start, stop):
                value = values[at] = train[tried, rows[at]]
                low, high = (value if value < low else low), (value if value > high else high)
            if low < high:
                cut = np.float32(low + (high - low) * (np.uint32(bits) / 2**32))
                cut = cut if cut < high else low
                purity = _purity(values, edges, present, cut)
                if purity > best:
                    best, feature, threshold = purity, tried, cut

        if best < 0:
            for part in range(present):
                share = (edges[part + 1] - edges[part]) / (stop - start)
                for at in range(first, last):
                    votes[test_rows[at], labels[rows[edges[part]]]] += share
            continue
        middle = _partition(train, feature, threshold, rows, start, stop, spare)
        between = _partition(test, feature, threshold, test_rows, first, last, spare)
        if first < between:
            waiting.append((start, middle, first, between, mix(state + STEP)))
        if between < last:
            waiting.append((middle, stop, between, last, mix(state + STEP + STEP)))


@kernel
def _purity(values: Array, edges: Array, present: int, cut: np.float32) -> float:
    """Return a proxy for a split's Gini gain: the two sides' sums of squared class counts."""
    left = right = left_squares = right_squares = 0
    for part in range(present):
        below = np.int32(0)
        for at in range(edges[part], edges[part + 1]):
            below = np.int32(below + (values[at] <= cut))
        above = int(np.int64(edges[part + 1] - edges[part]) - below)
        left, left_squares = left + int(below), left_squares + int(np.int64(below) * below)
        right, right_squares = right + above, right_squares + above * above
    return left_squares / left + right_squares / right


@kernel
def _partition(
    table: Array,
    feature: np.uint64,
    threshold: np.float32,
    rows: Array,
    start: np.uint64,
    stop: np.uint64,
    spare: Array,
) -> np.uint64:
    """Put the rows up to the threshold first, keeping their order. Return where the rest begin."""
    middle, rest = start, _ZERO
    for at in range(start, stop):
        row = rows[middle] = spare[rest] = rows[at]
        is_below = np.uint64(table[feature, row] <= threshold)
        middle, rest = middle + is_below, rest + (_ONE - is_below)
    for at in range(rest):
        rows[middle + at] = spare[at]
    return middle
