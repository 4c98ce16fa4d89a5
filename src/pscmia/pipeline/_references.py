"""Reference models: trained in software on the shadows' records, and kept in the cache."""

from collections.abc import Callable
from functools import cached_property
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._parallel import parallel_map
from pscmia._progress import track
from pscmia._seeds import derive_seed, generator
from pscmia.data import TARGET
from pscmia.models import ARCHITECTURES, Graph
from pscmia.pipeline._cache import code_key, content_key
from pscmia.pipeline._folder import RunFolder
from pscmia.pipeline._records import Rows
from pscmia.pipeline._settings import Settings


@final
class References:
    """Each trains on as many of the shadows' records as a shadow has members, captured or not.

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
            self._folder.prepared.key, settings.references, settings.seed, code_key("models")
        )

    def __call__(self, usual: int) -> list["_Reference"]:
        """Return as many as the settings ask for, or else the attack's `usual` number."""
        count = self._settings.references or usual
        if lacking := range(len(self._models), count):
            _ = self._pool
            self._models += track(
                parallel_map(self._train, lacking), "Reference models", len(lacking)
            )
        return self._models[:count]

    @cached_property
    def _pool(self) -> Rows:
        rows = Rows.of(self._folder)
        return rows.take(rows.model != TARGET)

    def _train(self, number: int) -> "_Reference":
        settings, prepared, pool = self._settings, self._folder.prepared, self._pool
        rng = generator(settings.seed, "reference records", number)
        own = pool.take(rng.choice(len(pool.record), prepared.target.members, replace=False))
        shape = pool.inputs.shape[1:], settings.hidden, len(prepared.classes)
        blank, recipe = ARCHITECTURES[settings.arch](*shape), settings.training
        seed = derive_seed(settings.seed, "reference", number)
        given = *blank.to_arrays().values(), recipe, own.inputs, own.label, seed
        key = content_key(*given, code_key("models"))

        def compute() -> dict[str, Array]:
            # JAX takes a second to load, and a repeated analysis runs without it.
            from pscmia.models.training import train

            return train(blank, own.inputs, own.label, recipe, seed=seed).to_arrays()

        graph = Graph.from_arrays(self._folder.cache.fetch("reference", key, compute))
        return _Reference(self._folder, graph, key, own.record)


@final
class _Reference:
    def __init__(self, folder: RunFolder, graph: Graph, key: str, records: Array) -> None:
        self._cache, self._graph, self._key, self.records = folder.cache, graph, key, records

    def logits(self, inputs: Array) -> Array:
        return self._answers("logits", inputs, lambda logits: logits)

    def labels(self, inputs: Array) -> Array:
        kind = np.min_scalar_type(len(self._graph.weighted[-1].weights))
        return self._answers("labels", inputs, lambda logits: logits.argmax(axis=1).astype(kind))

    def _answers(self, name: str, inputs: Array, keep: Callable[[Array], Array]) -> Array:
        def compute() -> dict[str, Array]:
            from pscmia.models.training import float_logits

            return {name: keep(float_logits(self._graph, inputs))}

        return self._cache.fetch(name, content_key(self._key, inputs), compute)[name]
