"""Training, in the quantisation scheme of the graph that is given. Importing this loads JAX."""

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia.models._graph import Graph
from pscmia.models._recipe import Recipe
from pscmia.models._train_bitnet import train_bitnet
from pscmia.models._train_int8 import train_int8


def train(graph: Graph, inputs: Array, labels: Array, recipe: Recipe, *, seed: int) -> Graph:
    """Return `graph` with weights trained afresh on int8 `inputs` (n, ...) and `labels` (n,)."""
    scheme = train_bitnet if graph.input_scale is None else train_int8
    return scheme(graph, inputs, labels, recipe, generator(seed, "training"))
