"""The split into partitions when the user supplies a trained target and its members."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._seeds import generator
from pscmia.data._dataset import Dataset
from pscmia.data._draw import (
    apportion,
    first_equal,
    first_of_each_class,
    group_ranks,
    shuffle_by_group,
    training_rows,
)
from pscmia.data._split import (
    MIN_GROUPS,
    MIN_MEMBERS,
    PAPER_TRAIN_SIZE,
    TARGET,
    Partition,
    pair_up,
    shadow_name,
)

# The attacker's pool is at most this many times the target's training set.
_POOL_FACTOR = 8


class SetAside(NamedTuple):
    """The `partitions` of the shadows and then the target, and the attacker's data.

    Shadows and references train on rows of `pool`, up to `wanted` of each class. `outsiders` are
    the rows that share neither their values nor their group with a member.
    """

    partitions: list[Partition]
    pool: Array
    wanted: Array
    outsiders: Array


def set_aside(
    dataset: Dataset, member: Array, *, shadows: int, captured: int | None, seed: int
) -> SetAside:
    """Choose the target's records, and split the rest among the shadows.

    No other model sees the target's records, their duplicates or their groups. `captured` is the
    number of members, and of non-members, that each model runs on.
    """
    attempt = partial(_set_aside, dataset, first_equal(dataset.x), member, shadows, seed)
    try:
        return attempt(captured)
    except _TooFewRecords as error:
        # The more the target takes, the fewer are left for the shadows, so each size is tried.
        limit = _largest_size(attempt, min(captured or PAPER_TRAIN_SIZE, int(member.sum()) + 1))
        advice = (
            f"use --train-size {limit} or less" if limit else "add records, or use finer groups"
        )
        raise InputError(f"{error}; {advice}") from None


class _TooFewRecords(InputError):
    """The data do not suffice for `captured`, but may for a smaller number."""


def _largest_size(attempt: Callable[[int], SetAside], refused: int) -> int | None:
    """Return the largest size under `refused` that works, by bisection."""

    def fails(size: int) -> bool:
        try:
            attempt(size)
        except InputError:
            return True
        return False

    sizes = range(MIN_MEMBERS, refused)
    # Bisection ends beside a size that it has seen to work, unless none does.
    count = bisect_left(sizes, True, key=fails)
    return sizes[count - 1] if count else None


def _set_aside(
    dataset: Dataset, equal: Array, member: Array, shadows: int, seed: int, captured: int | None
) -> SetAside:
    """Try one size of the split. `equal` has for each record the first row with its values."""
    labels, groups, classes = dataset.labels, dataset.units, len(dataset.classes)
    rng = generator(seed, "set aside")
    is_first = equal == np.arange(len(equal))
    # A record that is both a member and a non-member is dropped from both sides, to bias neither.
    equals_member = np.isin(equal, equal[member])
    usable = is_first & ~(equals_member & np.isin(equal, equal[~member]))
    outsider = ~np.isin(groups, groups[member]) & ~equals_member
    # Each side may take a sixth of the data, or more if that leaves the shadows enough.
    budget = max(is_first.sum() / 6, (is_first.sum() - 1.5 * member.sum()) / 2, captured or 0)
    members = _sample_groups(np.flatnonzero(usable & member), dataset, budget, rng)
    others = _sample_groups(np.flatnonzero(usable & outsider), dataset, budget, rng)
    pairs = _pairs(members, others, labels, classes, captured)
    counts = [len(np.unique(groups[side])) for side in pairs.T]
    if len(pairs) < MIN_MEMBERS or min(counts) < MIN_GROUPS:
        raise InputError(
            f"{len(pairs)} members can be paired with a non-member of their class that shares "
            f"neither its values nor its group with a member, from {min(counts)} group(s); add "
            "records that the model never saw, or leave out --group if it was split by record"
        )
    if captured and len(pairs) < captured:
        raise _TooFewRecords(f"the data do not allow {captured} members beside as many non-members")
    in_target_group = np.isin(groups, groups[pairs.ravel()])
    wanted = np.bincount(labels[member], minlength=classes)
    rest = np.flatnonzero(is_first & ~np.isin(equal, equal[in_target_group]))
    rest = shuffle_by_group(rest, groups, rng)
    pool = np.sort(first_of_each_class(rest, labels, _POOL_FACTOR * wanted))
    partitions = [
        _shadow_partition(shadow_name(index), dataset, pool, wanted, captured, seed)
        for index in range(shadows)
    ]
    target = Partition.of_pairs(TARGET, pairs, seed, np.flatnonzero(member))
    return SetAside([*partitions, target], pool, wanted, np.flatnonzero(outsider))


def _sample_groups(rows: Array, dataset: Dataset, budget: float, rng: np.random.Generator) -> Array:
    """Return whole groups that hold about `budget` of `rows`, shuffled."""
    if len(rows) > budget:
        rank = group_ranks(dataset.units[rows], dataset.labels[rows], rng)
        fraction = max(budget / len(rows), MIN_GROUPS / (rank.max() + 1))
        rows = rows[np.floor(rank * fraction) > np.floor((rank - 1) * fraction)]
    return rng.permutation(rows)


def _pairs(members: Array, others: Array, labels: Array, classes: int, limit: int | None) -> Array:
    pairs = pair_up(members, others, labels, classes)
    counts = apportion(np.array([len(each) for each in pairs]), limit or PAPER_TRAIN_SIZE)
    return np.vstack([each[:count] for each, count in zip(pairs, counts, strict=True)])


def _shadow_partition(
    name: str, dataset: Dataset, pool: Array, wanted: Array, captured: int | None, seed: int
) -> Partition:
    labels, groups, rng = dataset.labels, dataset.units, generator(seed, "records", name)
    training = pool[training_rows(labels[pool], groups[pool], wanted, rng)] if len(pool) else pool
    others = rng.permutation(pool[~np.isin(groups[pool], groups[training])])
    pairs = _pairs(rng.permutation(training), others, labels, len(wanted), captured)
    if len(pairs) < MIN_MEMBERS:
        raise _TooFewRecords(
            f"{len(pool)} records are left for the shadows, too few to give them members and "
            "non-members"
        )
    return Partition.of_pairs(name, pairs, seed, training)
