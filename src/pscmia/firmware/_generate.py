"""Write the C that calls the kernels for one graph. No text of the user's goes into it."""

import math
from typing import NamedTuple

import numpy as np

from pscmia.firmware import symbols
from pscmia.models import INPUT, Argmax, Convolution, Dense, Graph, Layer, MaxPool, Rescale

_PLANE = "model_plane"


class Buffer(NamedTuple):
    """An array in RAM."""

    name: str
    element_bytes: int
    length: int


def weight_bytes(layer: Dense | Convolution) -> int:
    """Return the length of `packed_weights(layer)`, without packing."""
    return len(layer.weights) * math.ceil(int(layer.weights[0].size) * layer.bits / 8)


def packed_weights(layer: Dense | Convolution) -> bytes:
    """Return a layer's weights as they lie in flash, an output after another.

    Four 2-bit weights share a byte, the first on top: a sign bit, then m for a magnitude of 2m + 1.
    """
    if layer.bits == 8:
        return layer.weights.tobytes()
    bits = np.stack([layer.weights < 0, np.abs(layer.weights) == 3], axis=-1)
    return np.packbits(bits.reshape(len(bits), -1), axis=1).tobytes()


def buffers(graph: Graph) -> dict[str, Buffer]:
    """Return where each layer leaves its output.

    Convolutions run a channel at a time, in place in one plane: all channels would not fit in RAM.
    """
    lengths = {name: math.prod(shape) for name, shape in graph.shapes().items()}
    found = {INPUT: Buffer(symbols.INPUT, 1, lengths[INPUT])}
    for index, layer in enumerate(graph.layers):
        name = symbols.LOGITS if layer.name == graph.logits else f"model_values_{index}"
        length = lengths[graph.logits if isinstance(layer, Argmax) else layer.name]
        found[layer.name] = Buffer(name, 1 if isinstance(layer, Rescale | Argmax) else 4, length)
    return found | {layer.name: Buffer(_PLANE, 4, lengths[INPUT]) for layer in graph.chain[:-1]}


def model_sources(graph: Graph) -> dict[str, bytes]:
    """Return `model.c`, and `weights.S`, which reserves the weights' place in flash.

    They are not C arrays, because on an AVR no C object may exceed 32,767 bytes.
    """
    weights = {_weights(graph.layers.index(each)): weight_bytes(each) for each in graph.weighted}
    steps = [
        f"MARK({symbols.layer_start(index)}); {_call(graph, index, layer)};"
        for index, layer in enumerate(graph.layers)
    ]
    # The second last dense layer begins before the window, so the pin's own pulse stays out of it.
    dense = [index for index, layer in enumerate(graph.layers) if isinstance(layer, Dense)]
    steps[dense[-2:][0]] = f"board_raise_trigger(); {steps[dense[-2:][0]]}"
    if chain := graph.chain:
        channels = graph.shapes()[chain[-1].name][0]
        loop = f"for (unsigned channel = 0; channel < {channels}; channel++) {{"
        steps[: len(chain)] = [loop, *(f"    {step}" for step in steps[: len(chain)]), "}"]
    arrays = dict.fromkeys(buffers(graph).values())
    model = [
        '#include "board.h"',
        '#include "kernels.h"',
        '#include "model.h"',
        *(f"extern const FLASH int8_t {name}[];" for name in weights),
        *(f"int{8 * size}_t {name}[{length}];" for name, size, length in arrays),
        f"const size_t model_input_bytes = sizeof {symbols.INPUT};",
        "unsigned model_infer(void) {",
        *(f"    {step}" for step in steps),
        "}\n",
    ]
    reservation = [
        '.section .weights, "a"',
        *(f".global {name}\n{name}: .space {size}\n" for name, size in weights.items()),
    ]
    return {"model.c": "\n".join(model).encode(), "weights.S": "\n".join(reservation).encode()}


def _weights(index: int) -> str:
    return f"model_weights_{index}"


def _call(graph: Graph, index: int, layer: Layer) -> str:
    arrays, shapes = buffers(graph), graph.shapes()
    source, _, inputs = arrays[layer.sources[0]]
    result, _, outputs = arrays[layer.name]
    match layer:
        case Dense():
            arguments = f"{source}, {_weights(index)}, {inputs}, {outputs}, {result}"
            return f"dense_{layer.bits}bit({arguments})"
        case Rescale():
            return f"relu_rescale({source}, {inputs}, {result})"
        case Argmax():
            return f"return relu_rescale({source}, {inputs}, {result})"
    if result != _PLANE:
        result += f" + channel * {math.prod(shapes[layer.name][1:])}"
    start = f"widen({source}, {inputs}, {_PLANE}); " if source == symbols.INPUT else ""
    plane = "{}, {}, {}".format(_PLANE, *shapes[layer.sources[0]][-2:])
    if isinstance(layer, MaxPool):
        return f"{start}max_pool({plane}, {result})"
    return f"{start}convolve({plane}, {_weights(index)} + channel * 9, {layer.shift}, {result})"
