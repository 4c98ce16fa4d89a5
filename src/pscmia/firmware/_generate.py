"""Write the C that calls the kernels for one graph. No text of the user's goes into it."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from pscmia.firmware import symbols
from pscmia.firmware._int8 import kernel_and_constants, packed_rows
from pscmia.models import INPUT, Argmax, Convolution, Dense, Graph, Layer, MaxPool, Rescale
from pscmia.models.int8 import FullyConnected, Int8Layer, Weighted

_PLANE = "model_plane"
_BEYOND_ANY_FLASH = 1 << 22
_Stored: TypeAlias = Dense | Convolution | Int8Layer


class Buffer(NamedTuple):
    """An array in RAM."""

    name: str
    element_bytes: int
    length: int


def stored_layers(graph: Graph) -> list[_Stored]:
    """Return the layers that keep something in flash."""
    return [layer for layer in graph.layers if isinstance(layer, _Stored)]


def weight_bytes(layer: _Stored) -> int:
    """Return the length of `packed_weights(layer)`. A model that is far too large is not packed."""
    if isinstance(layer, Int8Layer) and not isinstance(layer, Weighted):
        return len(packed_weights(layer))
    weights = len(layer.weights) * math.ceil(int(layer.weights[0].size) * layer.bits / 8)
    if isinstance(layer, Weighted):
        return weights if weights > _BEYOND_ANY_FLASH else len(packed_weights(layer))
    return weights + (2 << layer.bits if isinstance(layer, Dense) and layer.levels else 0)


def packed_weights(layer: _Stored) -> bytes:
    """Return what a layer keeps in flash, as `kernels.h` and `int8.h` describe it."""
    if isinstance(layer, Int8Layer):
        return kernel_and_constants(layer)[1]
    if layer.bits == 8:
        return layer.weights.tobytes()
    table, codes = b"", 2 * (layer.weights < 0) + (np.abs(layer.weights) == 3)
    if isinstance(layer, Dense) and layer.levels:
        table = np.resize(np.array(layer.levels, "<i2"), 1 << layer.bits).tobytes()
        codes = np.searchsorted(layer.levels, layer.weights)
    return table + packed_rows(codes, layer.bits)


def buffers(graph: Graph) -> dict[str, Buffer]:
    """Return where each layer leaves its output.

    Convolutions run a channel at a time, in place in one plane: all channels would not fit in RAM.
    """
    lengths = {name: math.prod(shape) for name, shape in graph.shapes().items()}
    found = {INPUT: Buffer(symbols.INPUT, 1, lengths[INPUT])}
    if graph.input_scale is not None:
        return found | _shared_buffers(graph, lengths)
    for index, layer in enumerate(graph.layers):
        name = symbols.LOGITS if layer.name == graph.logits else f"model_values_{index}"
        length = lengths[graph.logits if isinstance(layer, Argmax) else layer.name]
        found[layer.name] = Buffer(name, 1 if isinstance(layer, Rescale | Argmax) else 4, length)
    return found | {layer.name: Buffer(_PLANE, 4, lengths[INPUT]) for layer in graph.chain[:-1]}


def _shared_buffers(graph: Graph, lengths: dict[str, int]) -> dict[str, Buffer]:
    """An int8 layer takes the first array whose content no layer from there on reads."""
    arrays: list[list[str]] = []
    for index, layer in enumerate(graph.layers[:-1]):
        needed = {source for later in graph.layers[index:] for source in later.sources}
        if layer.name != graph.logits:
            if all(users[-1] in needed for users in arrays):
                arrays.append([])
            next(u for u in arrays if not u or u[-1] not in needed).append(layer.name)
    output = Buffer(symbols.LOGITS, 1, lengths[graph.logits])
    return dict.fromkeys((graph.logits, graph.layers[-1].name), output) | {
        name: Buffer(f"model_values_{number}", 1, max(lengths[user] for user in users))
        for number, users in enumerate(arrays)
        for name in users
    }


def model_sources(graph: Graph) -> dict[str, bytes]:
    """Return `model.c`, and `weights.S`, which reserves the weights' place in flash.

    They are not C arrays, because on an AVR no C object may exceed 32,767 bytes.
    """
    weights = {
        _weights(graph.layers.index(each)): weight_bytes(each) for each in stored_layers(graph)
    }
    places = buffers(graph)
    steps = [
        f"MARK({symbols.layer_start(index)}); {_call(graph, places, index, layer)};"
        for index, layer in enumerate(graph.layers)
    ]
    # The second last dense layer begins before the window, so the pin's own pulse stays out of it.
    dense = [
        at for at, layer in enumerate(graph.layers) if isinstance(layer, Dense | FullyConnected)
    ]
    first = min(dense[-2:], default=0)
    steps[first] = f"board_raise_trigger(); {steps[first]}"
    if chain := graph.chain:
        channels = graph.shapes()[chain[-1].name][0]
        loop = f"for (unsigned channel = 0; channel < {channels}; channel++) {{"
        steps[: len(chain)] = [loop, *(f"    {step}" for step in steps[: len(chain)]), "}"]
    arrays = dict.fromkeys(places.values())
    model = [
        '#include "board.h"',
        '#include "int8.h"',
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


def _call(graph: Graph, arrays: dict[str, Buffer], index: int, layer: Layer) -> str:
    source, _, inputs = arrays[layer.sources[0]]
    result, _, outputs = arrays[layer.name]
    match layer:
        case Dense():
            arguments = f"{source}, {_weights(index)}, {inputs}, {outputs}, {result}"
            if layer.levels:
                return f"dense_levels({arguments}, {layer.bits})"
            return f"dense_{layer.bits}bit({arguments})"
        case Int8Layer():
            sources = ", ".join(arrays[name].name for name in layer.sources)
            return f"{kernel_and_constants(layer)[0]}({sources}, {_weights(index)}, {result})"
        case Argmax() if graph.input_scale is not None:
            return f"return argmax({source}, {inputs})" if inputs > 1 else f"return *{source} > 0"
        case Rescale():
            return f"relu_rescale({source}, {inputs}, {result})"
        case Argmax():
            return f"return relu_rescale({source}, {inputs}, {result})"
    shapes = graph.shapes()
    if result != _PLANE:
        result += f" + channel * {math.prod(shapes[layer.name][1:])}"
    start = f"widen({source}, {inputs}, {_PLANE}); " if source == symbols.INPUT else ""
    plane = "{}, {}, {}".format(_PLANE, *shapes[layer.sources[0]][-2:])
    if isinstance(layer, MaxPool):
        return f"{start}max_pool({plane}, {result})"
    return f"{start}convolve({plane}, {_weights(index)} + channel * 9, {layer.shift}, {result})"
