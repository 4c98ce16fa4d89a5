"""One audit's records and traces, on which attacks are run and measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import final

import numpy as np
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._parallel import two_at_a_time
from pscmia._seeds import generator
from pscmia.attacks import AnyAttack, LearnsFrom
from pscmia.data import TARGET
from pscmia.evaluation import FOLDS, PER_GROUP, ByGroup, Metrics, Sample, comparable_rows, folds
from pscmia.experiment._attacker import Attacker, OwnRecords, Scores, Split
from pscmia.experiment._captures import UNCHANGED, Laboratory, View
from pscmia.experiment._trace_set import TraceSet
from pscmia.readers import Problem
from pscmia.run import OWN, UNKNOWN, Executor, LocalExecutor, Records, RunFolder
from pscmia.shadows import References, attacker_rows

_FEWEST_OWN = 20
# With more rows, two attacks at a time would take too much memory.
_MOST_ROWS_FOR_TWO = 50_000


@final
@dataclass(frozen=True)
class Experiment:
    """Runs an attack on a view of the traces. It alone holds the target's membership.

    It splits the rows, hands an `Attacker` the membership of the profiling rows alone, and compares
    the scores that come back with the truth. Audits, controls and studies all go through it, and
    make variants with `dataclasses.replace`.

    Attributes:
        captures: How many fresh captures of a record an attack may take in emulation.
        executor: Where the emulation of those, and that for the attribution, runs.
        as_prepared: Whether `prepare` wrote the records, and so drew their order at random.
        file: The name of the traces, if they come from elsewhere.
        within_target: Whether to pass over any shadows, and cross-validate the target's rows.
        included: Which rows take part, if not all do.
    """

    folder: RunFolder
    records: Records
    traces: TraceSet
    references: References
    seed: int
    as_prepared: bool = True
    file: str | None = None
    within_target: bool = False
    included: Array | bool = True
    view: View = UNCHANGED
    captures: int = 1
    executor: Executor = field(default_factory=LocalExecutor)

    def run(self, attack: AnyAttack) -> Metrics:
        """Return the figures of `attack`."""
        return self.measure(self.scores(attack))

    def scores(self, attack: AnyAttack) -> Scores:
        """Return an attack's scores for the `scored` rows. Each fold gives those of its own."""
        attackers = self._fold_attackers if self.cross_validates(attack) else [self.attacker]
        values = np.empty(len(self.scored))
        results = [each.scores(attack) for each in attackers]
        for attacker, result in zip(attackers, results, strict=True):
            values[attacker.split.scored] = result.values
        threshold = float(np.median([result.threshold for result in results]))
        return Scores(values[self.scored], threshold, results[0].remark)

    def all_scores(self, attacks: Mapping[str, AnyAttack]) -> dict[str, Scores]:
        """Return each attack's `scores`. A user's attack need not be thread-safe: it runs alone."""
        # Two threads that import parts of SciPy at once can see them half loaded.
        import scipy.stats  # noqa: F401

        ours = [name for name, each in attacks.items() if each.is_built_in]
        # Both threads must find the one laboratory, and BLAS's limit is the whole process's.
        _ = self.attacker, self._fold_attackers
        tasks = [partial(self.scores, attacks[name]) for name in ours]
        with threadpool_limits(1):
            is_large = len(self.scored) > _MOST_ROWS_FOR_TWO
            results = [each() for each in tasks] if is_large else two_at_a_time(tasks)
        found = dict(zip(ours, results, strict=True))
        return {name: found.get(name) or self.scores(each) for name, each in attacks.items()}

    def cross_validates(self, attack: AnyAttack) -> bool:
        """Return whether `attack` is fitted on the target's own membership, for lack of shadows."""
        return bool(self.folds) and attack.learns_from is LearnsFrom.SHADOWS

    def obstacle(self, attack: AnyAttack) -> str | None:
        """Return why `attack` cannot run on these traces, and what to do about it."""
        if attack.learns_from is LearnsFrom.SHADOWS:
            return self.folder.manifest.awaited if self.folds and self.has_models else None
        if attack.learns_from is LearnsFrom.REFERENCES or self.traces.source == "emulated":
            return None
        if (count := len(np.unique(self.record_numbers[self._usable_own]))) >= _FEWEST_OWN:
            return None
        remedy = "`prepare` with this attack, and `capture` again"
        if self.file:
            remedy = f"run such records on the target, and write {OWN} in their member column"
        return (
            f"it needs the target's traces of at least {_FEWEST_OWN} records of the attacker's "
            f"own, and has {count}; {remedy}"
        )

    def measure(self, scores: Scores) -> Metrics:
        """Return the figures of the evaluated records."""
        return self.sample.measure(self.by_record(scores), scores.threshold)

    def measure_both(self, name: str, scores: Scores) -> dict[str, Metrics]:
        """Return the figures of the records under `name`, and those of any groups `PER_GROUP`."""
        figures = {name: self.measure(scores)}
        if self.by_group:
            values = self.by_record(scores)
            figures[name + PER_GROUP] = self.by_group.measure(values, scores.threshold)
        return figures

    def by_record(self, scores: Scores) -> Array:
        """Return each evaluated record's mean score over its repeats."""
        return self.mean_of_repeats(scores.values, self.evaluated)

    def mean_of_repeats(self, values: Array, rows: Array) -> Array:
        """Return the mean of the scored rows' `values` for the record in each of `rows`."""
        numbers, wanted = self.record_numbers[self.scored], self.record_numbers[rows]
        return np.asarray(np.bincount(numbers, values)[wanted] / np.bincount(numbers)[wanted])

    @cached_property
    def attacker(self) -> Attacker:
        """The attacker who learns from all profiling rows."""
        return self._attacker(self.split)

    @cached_property
    def distinct(self) -> Array:
        """The first row of each scored record."""
        scored = np.flatnonzero(self.scored)
        return np.asarray(scored[np.sort(np.unique(self.record_numbers[scored], True)[1])])

    @cached_property
    def evaluated(self) -> Array:
        """The rows behind the figures: the first of each record, in the classes with both sides."""
        labels, membership = self.records.rows.label, self.records.membership
        chosen = comparable_rows(labels[self.distinct], membership[self.distinct])
        return np.asarray(self.distinct[chosen])

    @cached_property
    def sample(self) -> Sample:
        """The membership, the classes and the groups of the evaluated rows."""
        (rows, classes, membership, *_), at = self.records, self.evaluated
        groups = rows.group[at] if rows.are_grouped else None
        return Sample(
            membership[at] == 1, rows.label[at], classes, self.seed, bool(self.folds), groups
        )

    @cached_property
    def by_group(self) -> ByGroup | None:
        """The evaluated groups, if there are some on each side."""
        found = None if self.sample.groups is None else ByGroup(self.sample)
        return found if found and len(found.numbers) else None

    @cached_property
    def _fold_attackers(self) -> list[Attacker]:
        return [self._attacker(fold) for fold in self.folds]

    def _attacker(self, split: Split) -> Attacker:
        given = self.records.rows, split, self._own_records, self.references, self.view
        return Attacker(self._laboratory, *given)

    @cached_property
    def _laboratory(self) -> Laboratory:
        budget = self.captures if self.traces.source == "emulated" else 0
        return Laboratory(self.folder, self.seed, self.traces, budget, self.executor)

    def _own_records(self) -> OwnRecords:
        stored = self._usable_own
        if self.traces.source == "emulated" and stored.sum() < _FEWEST_OWN:
            return OwnRecords(attacker_rows(self.folder), np.zeros_like(stored))
        return OwnRecords(self.records.rows.take(stored), stored)

    @property
    def _usable_own(self) -> Array:
        return np.asarray((self.traces.problems == Problem.NONE) & self.records.is_own)

    @property
    def has_models(self) -> bool:
        """Whether the rows are those of a prepared run."""
        return bool(self.records.rows.inputs.size)

    @cached_property
    def scored(self) -> Array:
        """Whether each row is one of the target's that can be scored."""
        scored = self.usable & self.is_target
        if not scored.any():
            raise InputError(
                "no trace of the target is left: each is flat, clipped, NaN or unlike the others; "
                "look at them with `pscmia traces info --plot`"
            )
        return np.asarray(scored)

    @cached_property
    def split(self) -> Split:
        """The rows to learn from, which are the shadows' or else the target's own, and to score."""
        return self._split(self.usable & self._may_profile, self.scored)

    @cached_property
    def folds(self) -> list[Split]:
        """The rounds of a cross-validation, where there are no shadows."""
        if not self._cross_validates:
            return []
        rows, membership = self.records.rows, self.records.membership
        fold = np.full(len(membership), -1)
        known = (values[self.scored] for values in (rows.group, rows.label, membership))
        fold[self.scored] = folds(*known, seed=self.seed)
        held_out = (fold == number for number in range(FOLDS))
        return [self._split(self.split.profiling & ~held, held) for held in held_out if held.any()]

    @cached_property
    def record_numbers(self) -> Array:
        """A number a row, from 0, which only the repeats of one record on one model share."""
        return self.records.rows.record_numbers

    def with_permuted_membership(self, purpose: str) -> Experiment:
        """Return the experiment with membership permuted within each model and class."""
        rows, membership = self.records.rows, self.records.membership.copy()
        used = np.flatnonzero(self.scored | self.split.profiling)
        _, first, record_of = np.unique(self.record_numbers[used], True, True)
        strata = rows.label[used[first]], rows.model[used[first]]
        chance = generator(self.seed, purpose).random(len(first))
        traded = np.empty(len(first), np.int8)
        traded[np.lexsort(strata)] = membership[used[first]][np.lexsort((chance, *strata))]
        membership[used] = traded[record_of]
        return replace(self, records=self.records._replace(membership=membership))

    def _split(self, profiling: Array, scored: Array) -> Split:
        member = self.records.membership[profiling] == 1
        if member.all() or not member.any():
            whose = "the target's rows" if self._cross_validates else "the shadows"
            if lost := Problem.count(self.traces.problems[self._may_profile]):
                counts = ", ".join(f"{count:,} {name}" for name, count in lost.items())
                raise InputError(
                    f"{whose} lack members or non-members with a usable trace ({counts}); look at "
                    "them with `pscmia traces info --plot`"
                )
            raise InputError(
                f"{whose} lack members or non-members, so there is nothing to learn from; check "
                "the member column"
            )
        return Split(profiling, scored, member)

    @cached_property
    def is_target(self) -> Array:
        """Whether each row is the target's."""
        return np.asarray(self.records.rows.model == TARGET)

    @cached_property
    def _may_profile(self) -> Array:
        known = self.records.membership != UNKNOWN
        return np.asarray(known & self.is_target if self._cross_validates else ~self.is_target)

    @property
    def _cross_validates(self) -> bool:
        return self.within_target or bool(self.is_target.all())

    @cached_property
    def usable(self) -> Array:
        """Whether each row's trace takes part, is free of problems, and is not the attacker's."""
        return np.asarray(
            (self.traces.problems == Problem.NONE) & self.included & ~self.records.is_own
        )
