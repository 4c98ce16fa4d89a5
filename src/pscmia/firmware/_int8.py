"""An int8 layer's kernel, and its constants as the structures of `c/int8.c` hold them."""

import math

import numpy as np

from pscmia.models import int8


def kernel_and_constants(layer: int8.Int8Layer) -> tuple[str, bytes]:
    """Return them. Scales are constants too, so all models of one shape share their code."""
    kernel, numbers, tail = _parts(layer)
    ends = layer.given[0].zero_point, layer.result.zero_point, *layer.limits
    words = np.concatenate([np.ravel(each) for each in (ends, *numbers)]).astype("<i4")
    return kernel, words.tobytes() + tail + bytes(-len(tail) % 4)


def _parts(layer: int8.Int8Layer) -> tuple[str, list[np.typing.ArrayLike], bytes]:
    source, shape = layer.source_shape, layer.shape
    match layer:
        case int8.FullyConnected():
            channels = np.column_stack([layer.bias, layer.multipliers()])
            return "fully_connected", [source, shape[1], channels], layer.weights.tobytes()
        case int8.Filter():
            each, channels = (
                layer.weights.shape[3],
                np.column_stack([layer.bias, layer.multipliers()]),
            )
            group = each, shape[2] // (source[2] // each)
            return "filter", [source, shape, layer.window, group, channels], layer.weights.tobytes()
        case int8.Pool():
            return "pool", [source, shape, layer.window, layer.average], b""
        case int8.Mean():
            return "mean", [source, layer.multiplier()], b""
        case int8.Add():
            second = layer.given[1].zero_point
            return "add", [shape, second, 1 << int8.ADD_BITS, layer.multipliers()], b""
        case int8.Softmax():
            return "softmax", [shape, layer.exponentials()], b""
    assert isinstance(layer, int8.Elementwise)
    return "look_up", [math.prod(shape)], layer.table().tobytes()
