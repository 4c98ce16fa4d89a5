"""Batched inference in NumPy: the reference that firmware must match, in integers bit for bit."""

import math

import numpy as np

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.models._float_pass import float_outputs
from pscmia.models._graph import INPUT, Convolution, Dense, Graph, MaxPool, Rescale
from pscmia.models._scheme import FloatScheme
from pscmia.models.int8 import Int8Layer

_BLOCK = {"bitnet": 64, "int8": 1024, "float32": 1024}
# TFLite's layers pass over their values several times, so these should stay in the cache.
_BLOCK_VALUES = {"bitnet": 2_000_000, "int8": 800_000, "float32": 1_500_000}


def integer_logits(graph: Graph, inputs: Array) -> Array:
    """Return what the argmax reads (n, classes), for `inputs` (n, *graph.input_shape).

    They are of the scheme's `input_type`, and the result is of its `output_type`.
    """
    run = float_outputs if isinstance(graph.scheme, FloatScheme) else _integer_outputs
    max_values = _BLOCK_VALUES[graph.scheme.name]
    rows = min(
        max(max_values // sum(map(math.prod, graph.shapes().values())), 1),
        _BLOCK[graph.scheme.name],
    )
    blocks = (inputs[start : start + rows] for start in range(0, len(inputs), rows))
    return np.concatenate([run(graph, block).reshape(len(block), -1) for block in blocks])


def _integer_outputs(graph: Graph, inputs: Array) -> Array:
    values = {INPUT: inputs}
    for layer in graph.layers:
        x = values[layer.sources[0]]
        match layer:
            case Dense():
                # Doubles hold these sums exactly, and BLAS has no integer product.
                sums = x.reshape(len(x), -1).astype(np.float64) @ layer.weights.T.astype(np.float64)
                values[layer.name] = sums.astype(np.int32)
            case Convolution():
                values[layer.name] = _convolve(x.reshape(len(x), -1, *x.shape[-2:]), layer)
            case MaxPool():
                rows = np.maximum(x[:, :, :-1:2], x[:, :, 1::2])
                values[layer.name] = np.maximum(rows[..., :-1:2], rows[..., 1::2])
            case Rescale():
                values[layer.name] = _rescale(x)
            case Int8Layer():
                values[layer.name] = layer.run(*(values[name] for name in layer.sources))
    return values[graph.logits]


def _convolve(planes: Array, layer: Convolution) -> Array:
    planes = np.ascontiguousarray(np.moveaxis(planes, 0, -1), np.int32)
    channels, height, width, records = planes.shape
    result = np.empty((len(layer.weights), height - 2, (width - 2) * records), np.int32)
    _filter(planes.reshape(channels, height, -1), layer.weights, layer.shift, result)
    return np.moveaxis(result.reshape(*result.shape[:2], -1, records), -1, 0)


@kernel
def _filter(planes: Array, weights: Array, shift: int, result: Array) -> None:
    """Fill `result` with the convolution. Records are the innermost axis, for long loops."""
    column_step = (planes.shape[2] - result.shape[2]) // 2
    for channel, row in np.ndindex(result.shape[:2]):
        sums = result[channel, row]
        sums[:] = 0
        for down, right in np.ndindex(3, 3):
            values = planes[channel % len(planes), row + down, right * column_step :]
            weight = np.int32(weights[channel, down, right])
            for at in range(len(sums)):
                sums[at] += weight * values[at]
        for at in range(len(sums)):
            sums[at] = max(sums[at], 0) >> shift


def _rescale(sums: Array) -> Array:
    positive = np.maximum(sums, 0).astype(np.int64)
    largest = positive.max(axis=tuple(range(1, sums.ndim)), keepdims=True)
    _, shift = np.frexp(largest >> 7)  # The binary exponent is the bit length.
    half = (1 << shift) >> 1
    return np.asarray(np.minimum((positive + half) >> shift, 127), np.int8)
