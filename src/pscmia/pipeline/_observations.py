"""What the attacker has: aligned traces and outputs, and the truth about the profiling rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks import (
    ATTACKS,
    LONGEST_WINDOW,
    Attack,
    Candidates,
    Evidence,
    Extracted,
    Localisation,
    Means,
    Part,
    Whole,
    difficulty,
    localise,
)
from pscmia.data import TARGET
from pscmia.models import integer_scores, predicted_labels
from pscmia.pipeline._cache import code_key, content_key
from pscmia.pipeline._folder import RunFolder
from pscmia.pipeline._recording import Recording
from pscmia.pipeline._records import Rows
from pscmia.pipeline._references import References
from pscmia.pipeline._settings import Settings
from pscmia.pipeline._whole import emulated_whole, measured_whole
from pscmia.traces import Traces


class Scores(NamedTuple):
    """An attack's score for each of the scored rows, and the score above which it says yes."""

    values: Array
    threshold: float
    remark: str = ""


class Sides(NamedTuple):
    """Booleans for the rows to learn from and the rows to score, and the former's membership."""

    profiling: Array
    scored: Array
    member: Array


def _arrays(result: Scores | Extracted) -> dict[str, Array]:
    return {field: np.asarray(value) for field, value in result._asdict().items()}


@final
class Observations:
    """Runs attacks. The membership of the rows that it scores is never given here."""

    def __init__(
        self,
        folder: RunFolder,
        settings: Settings,
        rows: Rows,
        recording: Recording,
        sides: Sides,
        references: References,
    ) -> None:
        self._folder, self._settings, self._rows = folder, settings, rows
        self.recording, self.sides, self._references = recording, sides, references
        is_bitnet = not folder.manifest.prepared or folder.graph(TARGET).input_scale is None
        self._means = Means(settings.seed, settings.classifier, references, full_scale=is_bitnet)

    @cached_property
    def localisation(self) -> Localisation:
        """The KL curve of the aligned profiling traces."""
        profiling, _, member = self.sides

        def compute() -> Mapping[str, Array]:
            return localise(self._aligned(profiling), member)._asdict()

        key = content_key(self.recording.key, profiling, member)
        return Localisation(**self._folder.cache.fetch("localisation", key, compute))

    @cached_property
    def span(self) -> slice:
        """The part of an aligned trace that attacks get: the paper's window, or the KL curve's."""
        if self.recording.ends_with_inference:
            return slice(0, self.recording.length)
        return self.localisation.window(self.excess)

    @cached_property
    def excess(self) -> Array:
        """The KL curve beyond chance."""
        profiling, _, member = self.sides
        return self.localisation.excess(member, self.recording.presence(profiling))

    def windows(self, *, target: bool) -> Traces:
        """Return that part of the scored rows' traces, or of the profiling rows'."""
        return self._aligned(self._chosen(target), self.span)

    def scores(self, name: str) -> Scores:
        """Fit an attack on the profiling rows, and return its scores for the others."""
        kind = ATTACKS[name]

        def compute() -> dict[str, Array]:
            profiling, target, remark = self._extracted(kind)
            attack = kind(self._means).fit(profiling, self.sides.member)
            return _arrays(Scores(attack.score(target), attack.threshold, attack.remark or remark))

        choices = self.sides.member, kind.uses_classifier and self._means.classifier
        arrays = self._folder.cache.fetch(name, content_key(self._key(kind), *choices), compute)
        return Scores(arrays["values"], float(arrays["threshold"]), str(arrays["remark"]))

    def difficulty(self) -> Array:
        """Return the references' mean margin of each scored row's true class."""
        target = self._candidates(None, target=True)
        margins = difficulty(target, self._means)[..., 2]
        return np.asarray(margins[np.arange(len(margins)), target.labels])

    def predicted_labels(self, model: str, inputs: Array) -> Array:
        """Return what a model's firmware answers to `inputs`."""
        return predicted_labels(self._folder.graph(model), inputs)

    def _chosen(self, target: bool) -> Array:
        return self.sides.scored if target else self.sides.profiling

    def _aligned(self, chosen: Array, span: slice = slice(None)) -> Traces:
        """The paper's window is taken as it is. One that we choose must not follow a glitch."""
        recording = self.recording
        return recording.aligned(chosen, span, winsorised=not recording.ends_with_inference)

    def _traces(self, kind: type[Attack], chosen: Array) -> Traces:
        if kind.reads is Part.SHIFT:
            return self.recording.shifts(chosen)
        if kind.reads is Part.ALL_SAMPLES:
            return self.recording.aligned(chosen, winsorised=True)
        if kind.needs_models:
            # Loops are found by their waveform, which a branch moves far outside a sample's range.
            return self.recording.aligned(chosen, self._span(kind), steadied=True)
        return self._aligned(chosen, self._span(kind))

    def _span(self, kind: type[Attack]) -> slice:
        """The KL curve's window may cut into the loops that hold the logits, so they get more."""
        if not kind.needs_models:
            return self.span
        length = min(self.recording.length, LONGEST_WINDOW)
        if length == self.recording.length:
            return slice(0, length)
        start = (self.span.start + self.span.stop - length) // 2
        start = min(max(start, 0), self.recording.length - length)
        return slice(start, start + length)

    def _key(self, kind: type[Attack]) -> str:
        """Return the key of all that an attack is given, but for membership."""
        rows, (profiling, scored, _) = self._rows, self.sides
        parts = [
            rows.label,
            rows.model,
            profiling,
            scored,
            self._settings.seed,
            code_key("attacks"),
        ]
        if kind.sees is Evidence.POWER:
            has_window = kind.reads is Part.WINDOW and not kind.surveys
            parts += self.recording.key, has_window and self._span(kind)
        if kind.needs_models:
            parts += rows.record, rows.group, rows.logits, self._references.key
        return content_key(*parts)

    def _extracted(self, kind: type[Attack]) -> tuple[Candidates, Candidates, str]:
        profiling, target = (self._candidates(kind, target=each) for each in (False, True))
        if (extract := kind.extract) is None:
            return profiling, target, ""

        def compute() -> dict[str, Array]:
            return _arrays(extract(profiling, target, self._means))

        found = self._folder.cache.fetch(extract.__name__, self._key(kind), compute)
        return (
            replace(profiling, features=found["profiling"]),
            replace(target, features=found["target"]),
            str(found["remark"]),
        )

    def _integers(self, rows: Rows) -> Array:
        integers = np.empty(rows.logits.shape, np.int32)
        for model in np.unique(rows.model):
            own = rows.model == model
            integers[own] = integer_scores(self._folder.graph(model), rows.inputs[own])
        return integers

    def _whole(self, rows: Rows, chosen: Array) -> Whole:
        if self.recording.source == "emulated":
            return emulated_whole(self._folder, self._settings, rows)
        return measured_whole(self.recording.aligned(chosen))

    def _candidates(self, kind: type[Attack] | None, *, target: bool) -> Candidates:
        rows, sees = self._rows.take(chosen := self._chosen(target)), kind and kind.sees
        reads = kind if kind and sees is Evidence.POWER and not kind.surveys else None
        return Candidates(
            rows.label,
            rows.model,
            traces=self._traces(reads, chosen) if reads else None,
            logits=rows.logits if sees is Evidence.SCORES or not target else None,
            inputs=rows.inputs,
            query=self.predicted_labels if sees is Evidence.LABELS else None,
            groups=rows.group,
            integers=self._integers(rows) if kind and kind.surveys and not target else None,
            whole=self._whole(rows, chosen) if kind and kind.surveys else None,
        )
