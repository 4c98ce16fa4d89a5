"""What every attack is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import ClassVar, NamedTuple, Protocol, Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia.traces import Traces


class Evidence(StrEnum):
    """What an attack sees of the model, beside each record's true label."""

    POWER = "power traces"
    SCORES = "output scores"
    LABELS = "predicted labels"


class Part(Enum):
    """Which part of the captures a power attack is given as its `traces`."""

    WINDOW = "the window in which the profiling traces leak"
    ALL_SAMPLES = "every aligned sample, winsorised"
    SHIFT = "one value a trace: the shift that its alignment removed"


class Whole(NamedTuple):
    """All that a device shows of its inferences, as points from 0 to the end of the last layer.

    `layers` are spans with `names`. `read(spans, chosen)` gives those points, side by side, of the
    rows at which `chosen` is true. A read of everything takes as long as `cycles` do, and a
    `window` of so many points is as long as the paper's.
    """

    layers: Sequence[slice]
    names: Sequence[str]
    read: Callable[[Sequence[slice], Array], Traces]
    cycles: int
    window: int


@final
@dataclass(frozen=True)
class Candidates:
    """Records that a model has run on. Their membership is no part of this type.

    `labels` (n,) are class indices, `models` (n,) name the model that ran on each, and `groups`
    number the int8 `inputs`, or the people that they come from. An attack is given only the
    evidence that it declares: aligned `traces`, `logits` (n, classes), or `query(model, inputs)`,
    which gives that model's predicted labels. The attacker's own shadows show their logits to any
    attack, and to one that surveys also the `integers` that stand for them on the chip. `features`
    are what the attack's `extract` made of these records.
    """

    labels: Array
    models: Array
    traces: Traces | None = None
    logits: Array | None = None
    inputs: Array | None = None
    query: Callable[[str, Array], Array] | None = None
    groups: Array = field(default_factory=lambda: np.empty(0))
    features: Array | None = None
    whole: Whole | None = None
    integers: Array | None = None

    def predicted_labels(self, rows: Array, queries: Array) -> Array:
        """Return the labels (rows, k) that each row's model gives its `queries` (rows, k, ...)."""
        assert self.query is not None
        labels = np.empty(queries.shape[:2], np.int64)
        for model in np.unique(self.models[rows]):
            own = self.models[rows] == model
            answers = self.query(model, queries[own].reshape(-1, *queries.shape[2:]))
            labels[own] = answers.reshape(-1, queries.shape[1])
        return labels


class Reference(NamedTuple):
    """A model of the target's architecture that the attacker trained in software, on `groups`."""

    groups: Array
    logits: Callable[[Array], Array]
    labels: Callable[[Array], Array]


@final
@dataclass(frozen=True)
class Means:
    """What the attacker brings, beside the shadows.

    `references(count)` gives that many reference models, unless the user asked for another number.
    With `full_scale`, the device takes only inputs whose largest magnitude is 127.
    """

    seed: int = 0
    classifier: str = "extra_trees"
    references: Callable[[int], Sequence[Reference]] = lambda _: ()
    full_scale: bool = True


class Extracted(NamedTuple):
    """A row of features for each profiling record and each target record."""

    profiling: Array
    target: Array
    remark: str = ""


class Extractor(Protocol):
    """Turns the profiling records and the target's into features."""

    __name__: str

    def __call__(self, profiling: Candidates, target: Candidates, means: Means) -> Extracted: ...


class Attack(ABC):
    """Learns from the shadows, and then scores the target's records.

    A score above `threshold` is the attack's call of "member". `remark` tells the report's
    reader of a choice that `fit` made. With `needs_models`, traces and labels alone are not enough.
    One that `surveys` is given the `whole` inference in place of a window. One that
    `uses_classifier` depends on that field of its `Means`.

    `extract` is the part that uses no membership. It runs first, and its result can be kept.
    """

    sees: ClassVar[Evidence]
    reads: ClassVar[Part] = Part.WINDOW
    needs_models: ClassVar[bool] = True
    surveys: ClassVar[bool] = False
    uses_classifier: ClassVar[bool] = False
    extract: ClassVar[Extractor | None] = None
    threshold: float = 0.5
    remark: str = ""

    def __init__(self, means: Means) -> None:
        self.means = means

    @abstractmethod
    def fit(self, profiling: Candidates, member: Array) -> Self:
        """Learn from the shadows' records, and which of them are members."""

    @abstractmethod
    def score(self, candidates: Candidates) -> Array:
        """Return a score a record. Higher means more likely a member."""
