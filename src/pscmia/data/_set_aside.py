"""Partitions around a target that is trained already."""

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
    by_group,
    first_equal,
    first_of_each_class,
    group_ranks,
    training_rows,
)
from pscmia.data._split import (
    FEWEST_GROUPS,
    FEWEST_MEMBERS,
    PAPER_TRAIN_SIZE,
    TARGET,
    Partition,
    pair_up,
    shadow_name,
)

# The attacker's data are at most so many times the target's training set.
_POOL = 8


class SetAside(NamedTuple):
    """The shadows' partitions, then the target's.

    Shadows and references train on rows of `pool`, up to `wanted` of each class. `outsiders` are
    the rows that have nothing to do with a member.
    """

    partitions: list[Partition]
    pool: Array
    wanted: Array
    outsiders: Array


def set_aside(
    dataset: Dataset, member: Array, *, shadows: int, captured: int | None, seed: int
) -> SetAside:
    """Choose the target's records first. No other model sees them, their equals or their groups.

    `captured` is the number of members, and of non-members, that each model runs on.
    """
    attempt = partial(_set_aside, dataset, first_equal(dataset.x), member, shadows, seed)
    try:
        return attempt(captured)
    except _TooMany as error:
        # The more the target takes, the fewer are left for the shadows, so each size is tried.
        most = _largest_size(attempt, min(captured or PAPER_TRAIN_SIZE, int(member.sum()) + 1))
        advice = f"use --train-size {most} or less" if most else "add records, or use finer groups"
        raise InputError(f"{error}; {advice}") from None


class _TooMany(InputError):
    """A smaller `captured` may help."""


def _largest_size(attempt: Callable[[int], SetAside], refused: int) -> int | None:
    """Return the largest size under `refused` that works, by bisection."""

    def fails(size: int) -> bool:
        try:
            attempt(size)
        except InputError:
            return True
        return False

    sizes = range(FEWEST_MEMBERS, refused)
    # Bisection ends beside a size that it has seen to work, unless none does.
    count = bisect_left(sizes, True, key=fails)
    return sizes[count - 1] if count else None


def _set_aside(
    dataset: Dataset, equal: Array, member: Array, shadows: int, seed: int, captured: int | None
) -> SetAside:
    labels, groups, classes = dataset.labels, dataset.units, len(dataset.classes)
    rng = generator(seed, "set aside")
    is_first = equal == np.arange(len(equal))
    # A record on both sides leaves both, so that neither is left with just the common ones.
    clear = is_first & ~(np.isin(equal, equal[member]) & np.isin(equal, equal[~member]))
    outsider = ~np.isin(groups, groups[member]) & ~np.isin(equal, equal[member])
    # Each side may take a sixth of the data, or more if that leaves the shadows enough.
    budget = max(is_first.sum() / 6, (is_first.sum() - 1.5 * member.sum()) / 2, captured or 0)
    sides = [_share(np.flatnonzero(clear & s), dataset, budget, rng) for s in (member, outsider)]
    pairs = _pairs(sides[0], sides[1], labels, classes, captured)
    counts = [len(np.unique(groups[side])) for side in pairs.T]
    if len(pairs) < FEWEST_MEMBERS or min(counts) < FEWEST_GROUPS:
        raise InputError(
            f"{len(pairs)} members can be paired with a non-member of their class that shares "
            f"neither its values nor its group with a member, from {min(counts)} group(s); add "
            "records that the model never saw, or leave out --group if it was split by record"
        )
    if captured and len(pairs) < captured:
        raise _TooMany(f"the data do not allow {captured} members beside as many non-members")
    touched = np.isin(groups, groups[pairs.ravel()])
    wanted = np.bincount(labels[member], minlength=classes)
    rest = by_group(np.flatnonzero(is_first & ~np.isin(equal, equal[touched])), groups, rng)
    pool = np.sort(first_of_each_class(rest, labels, _POOL * wanted))
    partitions = [
        _shadow(shadow_name(index), dataset, pool, wanted, captured, seed)
        for index in range(shadows)
    ]
    target = Partition.of_pairs(TARGET, pairs, seed, np.flatnonzero(member))
    return SetAside([*partitions, target], pool, wanted, np.flatnonzero(outsider))


def _share(rows: Array, dataset: Dataset, budget: float, rng: np.random.Generator) -> Array:
    """Return whole groups that hold about `budget` of `rows`, shuffled."""
    if len(rows) > budget:
        rank = group_ranks(dataset.units[rows], dataset.labels[rows], rng)
        share = max(budget / len(rows), FEWEST_GROUPS / (rank.max() + 1))
        rows = rows[np.floor(rank * share) > np.floor((rank - 1) * share)]
    return rng.permutation(rows)


def _pairs(members: Array, others: Array, labels: Array, classes: int, most: int | None) -> Array:
    pairs = pair_up(members, others, labels, classes)
    counts = apportion(np.array([len(each) for each in pairs]), most or PAPER_TRAIN_SIZE)
    return np.vstack([each[:count] for each, count in zip(pairs, counts, strict=True)])


def _shadow(
    name: str, dataset: Dataset, pool: Array, wanted: Array, captured: int | None, seed: int
) -> Partition:
    labels, groups, rng = dataset.labels, dataset.units, generator(seed, "records", name)
    training = pool[training_rows(labels[pool], groups[pool], wanted, rng)] if len(pool) else pool
    others = rng.permutation(pool[~np.isin(groups[pool], groups[training])])
    pairs = _pairs(rng.permutation(training), others, labels, len(wanted), captured)
    if len(pairs) < FEWEST_MEMBERS:
        raise _TooMany(
            f"{len(pool)} records are left for the shadows, too few to give them members and "
            "non-members"
        )
    return Partition.of_pairs(name, pairs, seed, training)
