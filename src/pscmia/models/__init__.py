"""The one description of a model, and its integer reference.

`pscmia.models.training` is imported by name, since it loads JAX.
"""

from pscmia.models import int8
from pscmia.models._graph import INPUT, Argmax, Convolution, Dense, Graph, Layer, MaxPool, Rescale
from pscmia.models._presets import ARCHITECTURES, convolutional, fully_connected
from pscmia.models._recipe import Recipe, recipe_for
from pscmia.models._reference import integer_logits

__all__ = [
    "ARCHITECTURES",
    "INPUT",
    "Argmax",
    "Convolution",
    "Dense",
    "Graph",
    "Layer",
    "MaxPool",
    "Recipe",
    "Rescale",
    "convolutional",
    "fully_connected",
    "int8",
    "integer_logits",
    "recipe_for",
]
