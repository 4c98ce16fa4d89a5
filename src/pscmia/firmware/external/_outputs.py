"""Compare an application's outputs with the reference's, and tell rounding from a mismatch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.firmware.external._harness import Port
from pscmia.models import (
    Graph,
    Int8Scheme,
    int8,
    integer_logits,
    integer_scores,
    predicted_labels,
)
from pscmia.models.int8 import UNSCALED, Scale

# Rounding may move an int8 logit by so many codes, and any other by this share of the largest.
_CODES = 4
_SHARE = {"float32": 0.002, "bitnet": 0.02}


class Checked(NamedTuple):
    """The firmware's `outputs` in their own type, and a sentence on any `rounding`."""

    outputs: Array
    rounding: str | None


class _Expected(NamedTuple):
    """The reference's `codes` on their `scale`, and the real values that rounding may give."""

    codes: Array
    scale: Scale
    lowest: Array
    highest: Array


def check_outputs(port: Port, raw: Array, graph: Graph, inputs: Array) -> Checked:
    """Return the outputs that the bytes `raw` hold for `inputs`, or refuse a mismatch.

    An output of unknown type may be the model's outputs, its logits, or the predicted class.
    """
    scores = integer_scores(graph, inputs)
    scale = graph.scores[1] or UNSCALED
    logits = scale.values(scores).astype(np.float64)
    slack = _slack(graph, logits)
    of_logits = _Expected(scores, scale, logits - slack, logits + slack)
    agreements = [0.0]
    for expected in (_of_outputs(graph, inputs, slack), of_logits):
        for outputs, values in _readings(port, raw, expected):
            fits = ((expected.lowest <= values) & (values <= expected.highest)).all(axis=1)
            if fits.all():
                return Checked(outputs, _rounding(values, expected))
            agreements.append(fits.mean())
    for labels in _labels(port, raw):
        is_same = labels == predicted_labels(graph, inputs)
        # Where two logits are within rounding of each other, either may win.
        both = np.pad(logits, ((0, 0), (int(logits.shape[1] == 1), 0)))
        is_near = both >= both.max(axis=1, keepdims=True) - 2 * slack
        fits = is_same | (is_near & (np.arange(both.shape[1]) == labels[:, None])).any(axis=1)
        if fits.all() and (is_same.mean() > 0.9 or len(labels) < 10):
            note = (
                f"Its class differs from the reference's for {(~is_same).sum()} of {len(labels)} "
                "inputs, each a near tie."
            )
            return Checked(labels[:, None], None if is_same.all() else note)
        agreements.append(is_same.mean())
    raise InputError(
        f"its outputs differ from the model's by more than rounding, and agree for only "
        f"{round(max(agreements) * len(inputs))} of {len(inputs)} inputs"
    )


def within_rounding(outputs: Array, graph: Graph, inputs: Array) -> bool:
    """Return whether a float32 model's `outputs` for `inputs` are the reference's, as rounded."""
    expected = _of_outputs(graph, inputs, _slack(graph, integer_scores(graph, inputs)))
    return bool(((expected.lowest <= outputs) & (outputs <= expected.highest)).all())


def _slack(graph: Graph, logits: Array) -> Array:
    """Return how far rounding may move each record's real `logits`."""
    share = np.abs(logits).max(axis=1, keepdims=True).clip(1) * _SHARE.get(graph.scheme.name, 0)
    step = (graph.scores[1] or UNSCALED).step
    return np.asarray(share + _CODES * step * isinstance(graph.scheme, Int8Scheme))


def _of_outputs(graph: Graph, inputs: Array, slack: Array) -> _Expected:
    layers = {layer.name: layer for layer in graph.layers}
    last, codes = layers[graph.logits], integer_logits(graph, inputs)
    scale = graph.output_scale
    values = scale.values(codes).astype(np.float64)
    while isinstance(last, int8.Requantise) and last.sources[0] in layers:
        last = layers[last.sources[0]]
    step = 2 * scale.step if isinstance(graph.scheme, Int8Scheme) else 1e-6
    if not isinstance(last, int8.Softmax | int8.Logistic):
        return _Expected(codes, scale, values - slack - step, values + slack + step)
    # If each logit moves by the slack, a probability's log-odds move by at most twice that.
    expit, logit = scipy.special.expit, scipy.special.logit
    low, high = (expit(logit((values + s * step).clip(0, 1)) + 2 * s * slack) for s in (-1, 1))
    return _Expected(codes, scale, low - step, high + step)


def _readings(port: Port, raw: Array, expected: _Expected) -> Iterator[tuple[Array, Array]]:
    """Yield each way to read the bytes as `expected`'s outputs: in their type, and as reals."""
    count, own = expected.codes.shape[1], expected.codes.dtype.name
    kinds = [(own, expected.scale), ("float32", UNSCALED), ("int32", expected.scale)]
    for dtype, scale in [(port.dtype, port.scale)] if port.scale else kinds:
        if (size := count * np.dtype(dtype).itemsize) <= raw.shape[1]:
            outputs = raw[:, :size].copy().view(dtype)
            with np.errstate(all="ignore"):
                yield outputs, scale.values(outputs).astype(np.float64)


def _labels(port: Port, raw: Array) -> Iterator[Array]:
    if port.dtype == "uint32" and not port.scale:  # Each bit of a masked label, in three shares.
        bits = np.bitwise_xor.reduce(raw.view(np.uint32).reshape(len(raw), -1, 3), axis=2) & 1
        yield bits.astype(np.int32) @ (1 << np.arange(bits.shape[1], dtype=np.int32))
    elif not port.scale:
        for size in (size for size in (4, 2, 1) if size <= raw.shape[1]):
            start = port.short_at if size < 4 else 0
            yield raw[:, start : start + size].copy().view(f"<u{size}")[:, 0]


def _rounding(values: Array, expected: _Expected) -> str | None:
    difference = np.abs(values - expected.scale.values(expected.codes))
    if expected.codes.dtype.kind == "f":
        size, differs = f"{difference.max():.2g}", difference.max(axis=1) > 0
    else:
        codes = np.rint(difference / expected.scale.step)
        size, differs = f"{codes.max():.0f} code(s)", codes.max(axis=1) > 0
    if not differs.any():
        return None
    return (
        f"Its outputs differ from the reference's in rounding: for {differs.sum()} of "
        f"{len(values)} inputs, by at most {size}."
    )
