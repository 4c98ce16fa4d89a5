"""Reference models: trained in software on the attacker's records, and kept in the cache."""

from functools import cached_property
from typing import NamedTuple, Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia._cache import code_key, content_key, npz_arrays
from pscmia._parallel import lock_for
from pscmia._progress import track
from pscmia._seeds import derive_seed, generator
from pscmia.attacks import Reference
from pscmia.data import TARGET, apportion, group_ranks, training_rows
from pscmia.models import Graph
from pscmia.run import POOL, Executor, Rows, RunFolder, Settings
from pscmia.shadows._training import TrainingJob

# Where the target's records far outnumber its members, a reference trains on less than half.
_MOST_PARTS = 4


class Pool(NamedTuple):
    """The attacker's records. A model trains on up to `wanted` of each class."""

    inputs: Array
    label: Array
    group: Array
    wanted: Array

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        """Return the records that were set aside beside a trained target, or else the shadows'."""
        if folder.prepared.shadows:
            return cls(**npz_arrays(folder.read(POOL)))
        rows = Rows.of(folder)
        rows = rows.take(rows.model != TARGET)
        wanted = apportion(np.bincount(rows.label), folder.prepared.target.members)
        return cls(rows.inputs, rows.label, rows.group, wanted)


class _Draw(NamedTuple):
    inputs: Array
    label: Array
    group: Array
    split: int


@final
class References:
    """Trains reference models on demand, each as a shadow is. None uses the target's membership.

    An online reference trains on a random part of the target's records, usually half, and on the
    `Pool` for what that lacks. An offline one draws from the pool alone. Where the data are few,
    the pool holds the target's records too, so an attack must always ask which a reference saw.
    """

    def __init__(self, folder: RunFolder, settings: Settings, executor: Executor) -> None:
        self._folder, self._settings, self._executor = folder, settings, executor
        self._models: dict[bool, list[Reference]] = {False: [], True: []}

    @cached_property
    def key(self) -> str:
        """The key of all that the references depend on."""
        settings = self._settings
        return content_key(
            self._folder.prepared.key,
            settings.references,
            settings.seed,
            code_key("models", "data", "shadows"),
        )

    def __call__(self, usual: int, *, online: bool = False) -> list[Reference]:
        """Return as many as the settings ask for, or else the attack's `usual` number."""
        count, models = self._settings.references or usual, self._models[online]
        if online:
            # Whole splits, and at least two: one stands in for the target, and one calibrates it.
            count = self._parts * max(-(-count // self._parts), 2)
        with lock_for(self):
            if lacking := range(len(models), count):
                # One by one, since each holds its own copy of the records.
                draws = map(self._online_records if online else self._offline_records, lacking)
                jobs = map(self._training, lacking, draws, strict=True)
                models += track(self._executor.map(_train, jobs), "Reference models", len(lacking))
        return models[:count]

    @cached_property
    def _basis(self) -> tuple[Pool, Graph, Rows]:
        rows = Rows.of(self._folder)
        return Pool.of(self._folder), self._folder.graph(TARGET), rows.take(rows.model == TARGET)

    @cached_property
    def _parts(self) -> int:
        """The online references that share one split of the target's records."""
        pool, _, candidates = self._basis
        return int(np.clip(round(len(candidates.label) / pool.wanted.sum()), 2, _MOST_PARTS))

    def _offline_records(self, number: int) -> _Draw:
        pool, rng = self._basis[0], generator(self._settings.seed, "reference records", number)
        rows = training_rows(pool.label, pool.group, pool.wanted, rng)
        return _Draw(pool.inputs[rows], pool.label[rows], pool.group[rows], number)

    def _online_records(self, number: int) -> _Draw:
        """Return one part of a random split, whose other parts go to the neighbouring numbers."""
        (pool, _, candidates), seed = self._basis, self._settings.seed
        split, part = divmod(number, parts := self._parts)
        rng = generator(seed, "online references", split)
        own = candidates.take(group_ranks(candidates.group, candidates.label, rng) % parts == part)
        lacking = pool.wanted - np.bincount(own.label, minlength=len(pool.wanted))
        rows = np.flatnonzero(~np.isin(pool.group, candidates.group))
        if len(rows):
            rng = generator(seed, "reference records", number)
            rows = rows[training_rows(pool.label[rows], pool.group[rows], lacking, rng)]
        return _Draw(
            np.concatenate([own.inputs, pool.inputs[rows]]),
            np.concatenate([own.label, pool.label[rows]]),
            np.concatenate([own.group, pool.group[rows]]),
            split,
        )

    def _training(self, number: int, draw: _Draw) -> tuple[TrainingJob, Array, int]:
        """Return the training job of reference model `number`, its groups and its split."""
        settings, match = self._settings, self._folder.prepared.shadows
        given = (
            self._basis[1],
            draw.inputs,
            draw.label,
            draw.group,
            match.recipe if match else settings.training,
        )
        seed = derive_seed(settings.seed, "reference", number)
        return TrainingJob(self._folder.cache, *given, seed), draw.group, draw.split


def _train(task: tuple[TrainingJob, Array, int]) -> Reference:
    training, groups, split = task
    model = training.run()
    return Reference(groups, model.logits, model.labels, split)
