"""How an application is driven: which run-time it has, and where its input and output lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol, final

import numpy as np

from pscmia._arrays import Array
from pscmia.emulator import Snapshot, Symbol
from pscmia.firmware.external._boot import Boot, Route
from pscmia.models import Graph
from pscmia.models.int8 import UNSCALED, Scale

# The `--output` that stands for the entry's result.
RETURN_VALUE = "return"

# Bytes, and their offset in the ELF file.
type Patch = tuple[int, bytes]


class RuntimeKind(StrEnum):
    """The kinds of code that can run a model, as a report names them."""

    TFLITE_MICRO = "TFLite Micro"
    EXPORT = "pscmia's export"
    OTHER = "a run-time of the user's"


class ModelFile(NamedTuple):
    """A model's file, or what it would hold."""

    content: bytes
    suffix: str


@final
@dataclass(frozen=True)
class Harness:
    """All that must be known, beside an ELF file, to run inferences on it. Shadows share it.

    `entry`, `input`, `output` and `skip` are the user's flags. `model_number` counts the
    models in the file. Records have `input_size` values of `input_type`, on the `input_scale`.
    """

    runtime: RuntimeKind
    entry: str | None = None
    input: str | None = None
    output: str | None = None
    skip: tuple[str, ...] = ()
    model_number: int = 0
    input_size: int = 0
    input_type: str = "int8"
    input_scale: Scale = UNSCALED
    route: Route = field(default_factory=Route)


class Port(NamedTuple):
    """An array in the chip's memory. Without an `address`, it is the function's result.

    Without a `scale`, its bytes are of a type that is still to be found. A result of one or
    two bytes begins at `short_at`.
    """

    address: int | None
    dtype: str
    shape: tuple[int, ...]
    scale: Scale | None = None
    short_at: int = 0

    @property
    def size(self) -> int:
        """The number of bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def stored(self, values: Array) -> Array:
        """Return real values as the array holds them."""
        if self.scale is None or np.dtype(self.dtype).kind == "f":
            return values.astype(self.dtype)
        return self.scale.codes(values, self.dtype)


class Ready(NamedTuple):
    """The moment at which the input is written. A function that runs the model is about to begin.

    The audited code ends at `RETURNED`. `seed` is where hardened code takes its random bytes from.
    """

    snapshot: Snapshot
    input: Port
    output: Port
    seed: int | None = None


class Runtime(Protocol):
    """What differs between run-times. Each is made from an `Image` and a `Harness`."""

    @property
    def goals(self) -> Sequence[Symbol]:
        """The functions that `start` may run to."""

    @property
    def entry(self) -> Symbol:
        """The function whose return ends the audited code."""

    def start(self, boot: Boot) -> Ready:
        """Take the chip from reset to the moment before an inference."""

    def patches(self, target: ModelFile, shadow: Graph) -> list[Patch] | None:
        """Return what turns the target into a shadow, or `None` if its weights cannot be found."""
