"""A model's answers as a classifier."""

from dataclasses import replace

import numpy as np

from pscmia._arrays import Array
from pscmia.models._graph import Argmax, Graph
from pscmia.models._reference import integer_logits


def predicted_labels(graph: Graph, inputs: Array) -> Array:
    """Return the classes (n,) that the firmware answers. A single output means 1 above zero."""
    outputs = integer_logits(graph, inputs)
    return np.asarray(outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0] > 0, int)


def float_logits(graph: Graph, inputs: Array) -> Array:
    """Return the logits (n, classes) on the scale at which they were trained.

    The chip's integers lack that scale, and a softmax of them saturates. A single output is the
    second class's logit, beside a zero.
    """
    name, scale = graph.scores
    if scale is None:
        # JAX takes a second to load, and most stages run without it.
        from pscmia.models._train_bitnet import bitnet_logits

        return bitnet_logits(graph, inputs)
    front = graph.layers[: [layer.name for layer in graph.layers].index(name) + 1]
    codes = integer_logits(replace(graph, layers=(*front, Argmax("", (name,)))), inputs)
    return np.pad(scale.values(codes), ((0, 0), (int(codes.shape[1] == 1), 0)))
