"""The content of `report.json`."""

from typing import Any, Literal, final

from pydantic import BaseModel, ConfigDict, computed_field

from pscmia.evaluation import Epsilon, Gate, Interval, Metrics, PositiveControl, Verdict
from pscmia.models import Recipe

_WIDEST_GAP = 0.05


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True)


@final
class TraceFigures(_Part):
    """Where the traces came from, and how many there are. `window` of `samples` were used.

    `file` names traces from elsewhere. `left_out` counts those that could not be used, by cause.
    """

    source: Literal["emulated", "measured"]
    chip: str | None
    file: str | None
    profiling: int
    target: int
    left_out: dict[str, int]
    samples: int
    window: int
    repeats: int


@final
class TargetFigures(_Part):
    """The target model. Accuracies are the firmware's, on its members and its non-members."""

    train_accuracy: float
    train_accuracy_ci: Interval
    test_accuracy: float
    test_accuracy_ci: Interval
    members: int
    cycles: float
    flash_bytes: int
    ram_bytes: int


@final
class ShadowFigures(_Part):
    """The shadows of a target that came trained. `gap` is the larger difference in accuracy.

    Each trained on about `members` records: with `recipe`, unless they were `handed_in`.
    """

    train_accuracy: float
    test_accuracy: float
    gap: float
    members: int
    handed_in: bool
    recipe: Recipe

    @computed_field  # type: ignore[prop-decorator]
    @property
    def matched(self) -> bool:
        return self.gap <= _WIDEST_GAP


@final
class LayerSpan(_Part):
    """The samples `start` to `stop` of a typical trace. Those before it are negative."""

    name: str
    start: int
    stop: int


@final
class LocalizationFigures(_Part):
    """Where members differ most. Samples count from the start of a typical stored trace."""

    peak_sample: int
    peak_divergence: float
    peak_layer: str | None
    window_start: int
    layers: tuple[LayerSpan, ...]


@final
class Share(_Part):
    """`calibrated`'s TPR at 1% FPR over `calibrated_logits`', and its 95% interval."""

    value: float
    ci: Interval


@final
class Exposure(_Part):
    """A member. `false_alarms` non-members have as high a `score` from the deciding attack.

    `row` counts the traces from 0. `record` is `None` where it may name a person, unless the user
    asked for names.
    """

    row: int
    record: int | str | None
    label: str
    score: float
    false_alarms: int


class Report(_Part):
    """`evaluated` counts the target's records behind the figures; half of them are members.

    `attacks` is empty where the target's membership is unknown, and `target` is `None` where there
    are no models. `groups` counts the evaluated patients or speakers, if the data name any.
    """

    format: Literal[1] = 1
    version: str
    verdict: Verdict
    reason: str
    deciding_attack: str | None
    next_step: str
    gate: Gate | None
    notes: tuple[str, ...]
    traces: TraceFigures
    cross_validated: bool
    target: TargetFigures | None
    localization: LocalizationFigures
    shadows: ShadowFigures | None
    evaluated: int
    groups: int | None
    attacks: dict[str, Metrics]
    controls: dict[str, Metrics]
    positive_controls: dict[str, PositiveControl]
    share_of_ceiling: Share | None
    epsilon: Epsilon | None
    exposed: tuple[Exposure, ...]
    settings: dict[str, Any]
