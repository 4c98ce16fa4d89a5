"""The one description of a model, and its integer reference.

`pscmia.models.training` is imported by name, since it loads JAX.
"""

from pscmia.models import int8
from pscmia.models._custom import LayerSettings, custom
from pscmia.models._graph import INPUT, Argmax, Convolution, Dense, Graph, Layer, MaxPool, Rescale
from pscmia.models._outputs import float_logits, integer_scores, masked_labels, predicted_labels
from pscmia.models._presets import ARCHITECTURES, convolutional, fully_connected
from pscmia.models._quantise import with_input_scale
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
    "LayerSettings",
    "MaxPool",
    "Recipe",
    "Rescale",
    "convolutional",
    "custom",
    "float_logits",
    "fully_connected",
    "int8",
    "integer_logits",
    "integer_scores",
    "masked_labels",
    "predicted_labels",
    "recipe_for",
    "with_input_scale",
]
