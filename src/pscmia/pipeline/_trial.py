"""Run attacks and controls on a case, and measure them."""

from functools import cached_property
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.evaluation import Metrics, Sample, balanced_rows, input_only
from pscmia.pipeline._case import Case
from pscmia.pipeline._folder import RunFolder
from pscmia.pipeline._observations import Observations, Scores
from pscmia.pipeline._references import References
from pscmia.pipeline._settings import Settings


@final
class Trial:
    """`evaluated` has a row for each record that counts: as many members as not, in each class."""

    def __init__(
        self, folder: RunFolder, settings: Settings, case: Case, references: References
    ) -> None:
        self._folder, self._settings, self.case = folder, settings, case
        self._references, (rows, classes, membership, *_) = references, case.records
        self.observed, *self._folds = (
            Observations(folder, settings, rows, case.recording, sides, references)
            for sides in (case.sides, *case.folds)
        )
        # A record that was captured several times counts once.
        scored = np.flatnonzero(case.scored)
        _, first, self._record_of = np.unique(rows.record[scored], True, True)
        self.distinct = scored[np.sort(first)]
        chosen = balanced_rows(rows.label[self.distinct], membership[self.distinct], seed=case.seed)
        self.evaluated, self._places = self.distinct[chosen], np.argsort(first)[chosen]
        member, labels = membership[self.evaluated] == 1, rows.label[self.evaluated]
        groups = rows.group[self.evaluated] if rows.are_grouped else None
        self.sample = Sample(member, labels, classes, case.seed, bool(self._folds), groups)

    def on(self, case: Case) -> "Trial":
        """Return the trial of another case, with the same models and settings."""
        return Trial(self._folder, self._settings, case, self._references)

    def scores(self, name: str) -> Scores:
        """Return an attack's scores for the scored rows. Each fold gives those of its own."""
        rounds, values = self._folds or [self.observed], np.empty(len(self.case.scored))
        results = [each.scores(name) for each in rounds]
        for each, result in zip(rounds, results, strict=True):
            values[each.sides.scored] = result.values
        threshold = float(np.median([result.threshold for result in results]))
        return Scores(values[self.case.scored], threshold, results[0].remark)

    def by_record(self, scores: Scores) -> Array:
        """Return the evaluated records' mean scores."""
        sums = np.bincount(self._record_of, scores.values)
        return np.asarray(sums / np.bincount(self._record_of))[self._places]

    def measure(self, scores: Scores) -> Metrics:
        """Return the figures of the evaluated records."""
        return self.sample.measure(self.by_record(scores), scores.threshold)

    @cached_property
    def controls(self) -> dict[str, Metrics]:
        """The negative controls that this case allows. Neither should be above chance."""
        if not len(self.evaluated):
            return {}
        with_inputs = {"input_only": self._input_only()} if self._folder.manifest.prepared else {}
        return with_inputs | {"shuffled": self._shuffled()}

    def _input_only(self) -> Metrics:
        difficulty = self.observed.difficulty()[np.cumsum(self.case.scored)[self.evaluated] - 1]
        return input_only(self.sample, self.case.records.rows.inputs[self.evaluated], difficulty)

    def _shuffled(self) -> Metrics:
        """Run the first attack again on a made-up membership, which nothing can predict."""
        case = self.case.with_made_up_membership("shuffled")
        # The forests would take as long again, and the check is not of them.
        settings = self._settings.model_copy(update={"classifier": "logistic"})
        trial = Trial(self._folder, settings, case, self._references)
        return trial.measure(trial.scores(settings.attack[0]))
