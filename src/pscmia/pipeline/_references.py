"""Reference models: trained in software on the attacker's records, and kept in the cache."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia._parallel import parallel_map
from pscmia._progress import track
from pscmia._seeds import derive_seed, generator
from pscmia.data import TARGET, apportion, training_rows
from pscmia.models import Graph, float_logits
from pscmia.pipeline._cache import code_key, content_key, npz_arrays
from pscmia.pipeline._folder import POOL, RunFolder
from pscmia.pipeline._records import Rows
from pscmia.pipeline._settings import Settings


class Pool(NamedTuple):
    """The attacker's records. A model trains on up to `wanted` of each class."""

    inputs: Array
    label: Array
    group: Array
    wanted: Array

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        """Those that were set apart from a given target, or else the shadows' own."""
        if folder.prepared.shadows:
            return cls(**npz_arrays(folder.read(POOL)))
        rows = Rows.of(folder)
        rows = rows.take(rows.model != TARGET)
        wanted = apportion(np.bincount(rows.label), folder.prepared.target.members)
        return cls(rows.inputs, rows.label, rows.group, wanted)


@final
class References:
    """Each trains as a shadow does, on records of its own from the `Pool`.

    None ever sees a record of the target's: its non-members would then look like its members.
    """

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._models: list[_Reference] = []

    @cached_property
    def key(self) -> str:
        """The key of all that the references depend on."""
        settings = self._settings
        return content_key(
            self._folder.prepared.key,
            settings.references,
            settings.seed,
            code_key("models", "data"),
        )

    def __call__(self, usual: int) -> list["_Reference"]:
        """Return as many as the settings ask for, or else the attack's `usual` number."""
        count = self._settings.references or usual
        if lacking := range(len(self._models), count):
            _ = self._basis
            self._models += track(
                parallel_map(self._train, lacking), "Reference models", len(lacking)
            )
        return self._models[:count]

    @cached_property
    def _basis(self) -> tuple[Pool, Graph]:
        """Training takes a graph's layers, and none of its weights."""
        return Pool.of(self._folder), self._folder.graph(TARGET)

    def _train(self, number: int) -> "_Reference":
        settings, match, (pool, graph) = self._settings, self._folder.prepared.shadows, self._basis
        rng = generator(settings.seed, "reference records", number)
        rows = training_rows(pool.label, pool.group, pool.wanted, rng)
        given = pool.inputs[rows], pool.label[rows], match.recipe if match else settings.training
        seed = derive_seed(settings.seed, "reference", number)
        key = content_key(*graph.to_arrays().values(), *given, seed, code_key("models"))

        def compute() -> dict[str, Array]:
            # JAX takes a second to load, and a repeated analysis runs without it.
            from pscmia.models.training import train

            return train(graph, *given, seed=seed).to_arrays()

        trained = Graph.from_arrays(self._folder.cache.fetch("reference", key, compute))
        return _Reference(self._folder, trained, key, pool.group[rows])


@final
class _Reference:
    def __init__(self, folder: RunFolder, graph: Graph, key: str, groups: Array) -> None:
        self._cache, self._graph, self._key, self.groups = folder.cache, graph, key, groups

    def logits(self, inputs: Array) -> Array:
        return self._answers("logits", inputs, lambda logits: logits)

    def labels(self, inputs: Array) -> Array:
        kind = np.min_scalar_type(self._graph.classes)
        return self._answers("labels", inputs, lambda logits: logits.argmax(axis=1).astype(kind))

    def _answers(self, name: str, inputs: Array, keep: Callable[[Array], Array]) -> Array:
        def compute() -> dict[str, Array]:
            return {name: keep(float_logits(self._graph, inputs))}

        return self._cache.fetch(name, content_key(self._key, inputs), compute)[name]
