"""The training of one model, as a task that any worker can run."""

from collections.abc import Mapping
from typing import NamedTuple

from pscmia._arrays import Array
from pscmia.models import Graph, Recipe
from pscmia.pipeline._cache import Cache, code_key, content_key


class Training(NamedTuple):
    """It takes the layers of `graph`, and none of its weights."""

    cache: Cache
    graph: Graph
    inputs: Array
    labels: Array
    recipe: Recipe
    seed: int

    @property
    def key(self) -> str:
        """The key of all that the model depends on."""
        return content_key(*self.graph.to_arrays().values(), *self[2:], code_key("models"))

    def run(self) -> Graph:
        """Return the model, from the cache if it is there."""

        def compute() -> Mapping[str, Array]:
            # JAX takes a second to load, and a repeated audit runs without it.
            from pscmia.models.training import train

            given = self.graph, self.inputs, self.labels, self.recipe
            return train(*given, seed=self.seed).to_arrays()

        return Graph.from_arrays(self.cache.fetch("model", self.key, compute))
