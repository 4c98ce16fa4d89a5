"""What the attacker has: aligned traces and outputs, and the truth about the profiling rows."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks import ATTACKS, Candidates, Evidence, Localisation, Means, Predictor, localise
from pscmia.models import ARCHITECTURES, integer_logits
from pscmia.pipeline._cache import code_key, content_key
from pscmia.pipeline._folder import RunFolder, model_file
from pscmia.pipeline._recording import Recording
from pscmia.pipeline._records import Rows
from pscmia.pipeline._references import train_reference
from pscmia.pipeline._settings import Settings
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


@final
class Observations:
    """Runs attacks. The membership of the rows that it scores is never given here."""

    def __init__(
        self, folder: RunFolder, settings: Settings, rows: Rows, recording: Recording, sides: Sides
    ) -> None:
        self._folder, self._settings, self._rows = folder, settings, rows
        self.recording, self.sides = recording, sides

    @cached_property
    def localisation(self) -> Localisation:
        """The KL curve of the aligned profiling traces."""
        profiling, _, member = self.sides

        def compute() -> Mapping[str, Array]:
            return localise(self.recording.aligned(profiling), member)._asdict()

        key = content_key(self.recording.key, profiling, member)
        return Localisation(**self._folder.cache.fetch("localisation", key, compute))

    @cached_property
    def span(self) -> slice:
        """The part of an aligned trace that attacks get: the paper's window, or the KL curve's."""
        if self.recording.ends_with_inference:
            return slice(0, self.recording.length)
        return self.localisation.window(self.sides.member)

    def windows(self, *, target: bool) -> Traces:
        """Return that part of the scored rows' traces, or of the profiling rows'."""
        return self.recording.aligned(self._chosen(target), self.span)

    def scores(self, name: str) -> Scores:
        """Fit an attack on the profiling rows, and return its scores for the others."""
        kind, settings, rows, cache = ATTACKS[name], self._settings, self._rows, self._folder.cache

        def trainer(inputs: Array, labels: Array, seed: int) -> Predictor:
            classes = len(self._folder.prepared.classes)
            blank = ARCHITECTURES[settings.arch](rows.inputs.shape[1:], settings.hidden, classes)
            return train_reference(cache, blank, settings.training, inputs, labels, seed)

        def compute() -> dict[str, Array]:
            attack = kind(Means(settings.seed, settings.classifier, settings.references, trainer))
            attack.fit(self._candidates(kind.sees, target=False), self.sides.member)
            scores = Scores(
                attack.score(self._candidates(kind.sees, target=True)),
                attack.threshold,
                attack.remark,
            )
            return {field: np.asarray(value) for field, value in scores._asdict().items()}

        evidence: tuple[object, ...] = (rows.logits,)
        if kind.sees is Evidence.POWER:
            evidence = self.recording.key, settings.classifier
        elif kind.sees is Evidence.LABELS:
            graphs = (self._folder.read(model_file(m)) for m in self._folder.prepared.models)
            evidence = (
                rows.inputs,
                *graphs,
                settings.training,
                settings.references,
                code_key("models"),
            )
        known = rows.label, rows.model, *self.sides
        key = content_key(*evidence, *known, settings.seed, code_key("attacks"))
        arrays = cache.fetch(name, key, compute)
        return Scores(arrays["values"], float(arrays["threshold"]), str(arrays["remark"]))

    def predicted_labels(self, model: str, inputs: Array) -> Array:
        """Return what a model's firmware answers to `inputs`."""
        return np.asarray(integer_logits(self._folder.graph(model), inputs).argmax(axis=1))

    def _chosen(self, target: bool) -> Array:
        return self.sides.scored if target else self.sides.profiling

    def _candidates(self, evidence: Evidence, *, target: bool) -> Candidates:
        rows, chosen = self._rows, self._chosen(target)
        candidates = partial(Candidates, rows.label[chosen], rows.model[chosen])
        match evidence:
            case Evidence.POWER:
                return candidates(traces=self.windows(target=target))
            case Evidence.SCORES:
                return candidates(logits=rows.logits[chosen])
            case Evidence.LABELS:
                return candidates(inputs=rows.inputs[chosen], query=self.predicted_labels)
