"""The paper's architectures (section IV-C), as graphs whose weights are still zero."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.models._graph import INPUT, Argmax, Convolution, Dense, Graph, Layer, MaxPool, Rescale

_CHANNELS = 64


def fully_connected(input_shape: tuple[int, ...], hidden: Sequence[int], classes: int) -> Graph:
    """Return dense layers of 8-bit weights. The paper's has the widths 256-128-64-32-10."""
    widths = [math.prod(input_shape), *hidden, classes]
    return Graph(input_shape, tuple(_dense_layers(INPUT, widths, first_bits=8)))


def convolutional(input_shape: tuple[int, ...], hidden: Sequence[int], classes: int) -> Graph:
    """Return three convolutions of 64 channels, then dense layers, the first of 2-bit weights."""
    if input_shape != (16, 16):
        raise InputError(
            f"the cnn takes images of at least 16 x 16, and these records have the shape "
            f"{input_shape}; give x the shape (records, height, width), or use --arch fc"
        )
    filters = blank_weights(_CHANNELS, 3, 3)
    front: list[Layer] = [
        Convolution("conv1", (INPUT,), filters),
        Convolution("conv2", ("conv1",), filters),
        MaxPool("pool2", ("conv2",)),
        Convolution("conv3", ("pool2",), filters),
        MaxPool("pool3", ("conv3",)),
        Rescale("relu0", ("pool3",)),
    ]
    features = math.prod(Graph(input_shape, tuple(front)).shapes()["relu0"])
    back = _dense_layers("relu0", [features, *hidden, classes], first_bits=2)
    return Graph(input_shape, (*front, *back))


def _dense_layers(source: str, widths: Sequence[int], *, first_bits: int) -> list[Layer]:
    layers: list[Layer] = []
    for number, (inputs, outputs) in enumerate(pairwise(widths), start=1):
        bits = first_bits if number == 1 else 8
        dense = Dense(f"dense{number}", (source,), blank_weights(outputs, inputs), bits=bits)
        source = f"relu{number}"
        layers += [dense, Rescale(source, (dense.name,))]
    layers[-1] = Argmax("argmax", layers[-1].sources)
    return layers


def blank_weights(*shape: int) -> Array:
    """Return zero weights that take no memory, so that a huge model is refused, not allocated."""
    return np.broadcast_to(np.int8(0), shape)


ARCHITECTURES: dict[str, Callable[[tuple[int, ...], Sequence[int], int], Graph]] = {
    "fc": fully_connected,
    "cnn": convolutional,
}
