"""Random draws that respect classes and keep groups whole. A record alone is a group of one."""

import numpy as np

from pscmia._arrays import Array


def first_equal(inputs: Array) -> Array:
    """Return for each record the first row that equals it."""
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(values.tobytes(), row) for row, values in enumerate(inputs)])


def apportion(room: Array, total: int) -> Array:
    """Share `total` among classes in proportion to their `room`, with one for each first."""
    label = np.repeat(np.arange(len(room)), room)
    turn = (np.arange(len(label)) - np.repeat(np.cumsum(room) - room, room)) / room[label]
    return np.bincount(label[np.argsort(turn, kind="stable")[:total]], minlength=len(room))


def group_ranks(groups: Array, labels: Array, rng: np.random.Generator) -> Array:
    """Return the place of each record's group in a queue that is random within each class.

    A group counts under its main class, and rare classes come first. Dealing the queue out in turn
    gives every hand a like mix.
    """
    group, sizes = np.unique(groups, return_inverse=True)[1], np.bincount(labels)
    pairs, counts = np.unique(np.stack([group, labels]), axis=1, return_counts=True)
    main = np.empty(group.max() + 1, np.int64)
    order = np.argsort(counts / sizes[pairs[1]], kind="stable")
    main[pairs[0, order]] = pairs[1, order]
    queue = np.lexsort((rng.random(len(main)), main, sizes[main]))
    # A class's odd group out goes last, so that the first of every two meets one of its class.
    is_last = np.append(np.diff(main[queue]) != 0, True)
    is_odd = is_last & (np.bincount(main)[main[queue]] % 2 == 1)
    return np.asarray(np.argsort(queue[np.argsort(is_odd, kind="stable")])[group])


def first_of_each_class(rows: Array, labels: Array, counts: Array) -> Array:
    """Return the first `counts[c]` of `rows` in each class c, class by class."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    own = labels[rows]
    return np.asarray(rows[np.arange(len(rows)) - np.searchsorted(own, own) < counts[own]])


def by_group(rows: Array, groups: Array, rng: np.random.Generator) -> Array:
    """Return `rows` in a random order in which each group's lie together."""
    rows = rng.permutation(rows)
    group = np.unique(groups[rows], return_inverse=True)[1]
    return np.asarray(rows[np.argsort(rng.random(len(rows))[group], kind="stable")])


def training_rows(labels: Array, groups: Array, wanted: Array, rng: np.random.Generator) -> Array:
    """Return up to `wanted[c]` rows of each class, from at most two thirds of the groups.

    The rest are needed as records that the model never saw.
    """
    allowed = np.flatnonzero((group_ranks(groups, labels, rng) + rng.integers(3)) % 3)
    return first_of_each_class(by_group(allowed, groups, rng), labels, wanted)
