"""An architecture that the user lists layer by layer, as an int8 graph with zero weights."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, final

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictInt, field_validator, model_validator

from pscmia._errors import InputError
from pscmia.models import int8
from pscmia.models._graph import INPUT, Argmax, Graph
from pscmia.models._presets import blank_weights

_Count = Annotated[StrictInt, Field(ge=1, le=1 << 20)]
_Lengths = _Count | Annotated[tuple[_Count, ...], Field(min_length=1, max_length=2)]

# Inputs are standardised to 4 deviations or so. The other scales are set after training.
_SCALE = int8.Scale(1 / 32, 0)
_BOUNDS = {"relu": (0, math.inf), "relu6": (0, 6), "none": int8.UNBOUNDED}
_WINDOW, _WEIGHTS = ("size", "stride", "padding"), ("bits", "activation")
_OPTIONS = {
    "dense": ("outputs", *_WEIGHTS),
    "conv": ("outputs", *_WINDOW, *_WEIGHTS),
    "depthwise": (*_WINDOW, *_WEIGHTS),
    "max_pool": _WINDOW,
    "average_pool": _WINDOW,
    "softmax": (),
}


@final
class LayerSettings(BaseModel):
    """One `[[layers]]` table. `docs/models.md` explains each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["dense", "conv", "depthwise", "max_pool", "average_pool", "softmax"]
    outputs: _Count | None = None
    size: _Lengths | None = None
    stride: _Lengths | None = None
    padding: Literal["valid", "same"] | None = None
    bits: Literal[1, 2, 4, 8] | None = None
    activation: Literal["relu", "relu6", "none"] | None = None

    @field_validator("bits", mode="before")
    @classmethod
    def _no_boolean(cls, value: object) -> object:
        return str(value) if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        given, known = self.model_dump(exclude_none=True), ("kind", *_OPTIONS[self.kind])
        if other := [name for name in given if name not in known]:
            raise InputError(f"a {self.kind} layer has no {other[0]}; it takes {', '.join(known)}")
        if self.kind == "conv" and self.outputs is None:
            raise InputError("a conv layer needs outputs, the number of its filters")
        return self


def custom(input_shape: tuple[int, ...], listed: Sequence[LayerSettings], classes: int) -> Graph:
    """Return the layers. They end in a dense one with an output a class, and any softmax."""
    ending = list(listed[-1:]) if listed[-1].kind == "softmax" else []
    body = list(listed[: len(listed) - len(ending)])
    has_last = bool(body) and body[-1].kind == "dense" and body[-1].outputs in (None, classes)
    last = body.pop() if has_last else LayerSettings(kind="dense")
    body.append(last.model_copy(update={"outputs": classes, "activation": "none"}))
    layers: list[int8.Int8Layer] = []
    for number, each in enumerate((*body, *ending), start=1):
        name = f"{each.kind}{number}"
        if each.kind == "softmax" and number < len(body):
            raise InputError(f"layer {number} is a softmax, which can only come last")
        if each.kind == "dense" and each.outputs is None:
            raise InputError(f"layer {number} needs outputs; only the last dense layer has none")
        source, shape = (layers[-1].name, layers[-1].shape) if layers else (INPUT, input_shape)
        layers.append(_layer(each, name, source, shape))
    return Graph(input_shape, (*layers, Argmax("argmax", (layers[-1].name,))), _SCALE)


def _layer(own: LayerSettings, name: str, source: str, shape: tuple[int, ...]) -> int8.Int8Layer:
    flat, has_weights = (1, math.prod(shape)), "bits" in _OPTIONS[own.kind]
    basics: dict[str, Any] = {"name": name, "sources": (source,), "given": (_SCALE,)}
    basics["bounds"] = _BOUNDS[own.activation or ("relu" if has_weights else "none")]
    if own.kind == "softmax":
        return int8.Softmax(
            source_shape=flat, shape=flat, result=int8.PROBABILITY, beta=1.0, **basics
        )
    basics["result"] = _SCALE

    def weighing(*weights: int) -> dict[str, Any]:
        bits, outputs = own.bits or 8, weights[0]
        steps = np.ones(outputs if bits == 8 else 1, np.float32) / 128
        bias = np.zeros(outputs, np.int32)
        return {"weights": blank_weights(*weights), "steps": steps, "bias": bias, "bits": bits}

    if own.kind == "dense":
        assert own.outputs is not None
        basics |= {"source_shape": flat, "shape": (own.outputs,)}
        return int8.FullyConnected(**basics, **weighing(own.outputs, flat[1]))
    planes, window, lengths = _window(own, name, shape)
    outputs = own.outputs or planes[2]
    basics |= {"source_shape": planes, "shape": (*lengths, outputs), "window": window}
    if not has_weights:
        return int8.Pool(**basics, average=own.kind == "average_pool")
    each = planes[2] if own.kind == "conv" else 1
    return int8.Filter(**basics, **weighing(outputs, *window.size, each))


def _window(
    own: LayerSettings, name: str, shape: tuple[int, ...]
) -> tuple[tuple[int, ...], int8.Window, tuple[int, ...]]:
    """Return the source as (height, width, channels), the window, and the result's plane.

    A signal is a plane that is one value wide.
    """
    if len(shape) > 3:
        raise InputError(f"{name} cannot run on records of the shape {shape}; flatten them")
    is_signal = isinstance(own.size, tuple) and len(own.size) == 1 and len(shape) == 2
    planes = (shape[0], 1, shape[1]) if is_signal else (*shape, 1, 1)[:3]

    def pair(value: int | tuple[int, ...]) -> tuple[int, int]:
        if isinstance(value, int):
            return value, value if planes[1] > 1 else 1
        return value[0], (*value, 1)[1]

    is_pool = own.kind.endswith("pool")
    # An average with no size is over the whole plane.
    whole = (planes[0], planes[1]) if own.kind == "average_pool" else 2 if is_pool else 3
    size = pair(own.size or whole)
    stride = pair(own.stride or (size if is_pool else 1))
    window, lengths = int8.Window.over(planes[:2], size, stride, (1, 1), own.padding == "same")
    if min(lengths) < 1 or any(s > 2 * have + 16 for s, have in zip(size, planes, strict=False)):
        raise InputError(
            f"{name} has a window of {size[0]} x {size[1]}, and is given {planes[0]} x {planes[1]} "
            'values; use a smaller size, or padding = "same"'
        )
    return planes, window, lengths
