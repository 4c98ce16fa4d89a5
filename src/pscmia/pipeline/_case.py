"""Which rows an analysis learns from and scores, and what the reader must know of that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._seeds import generator
from pscmia.attacks import FEWEST_EXAMPLES, own_classifiers
from pscmia.data import TARGET
from pscmia.evaluation import FOLDS, folds, order_p_value
from pscmia.pipeline._cache import content_key
from pscmia.pipeline._observations import Sides
from pscmia.pipeline._recording import Recording
from pscmia.pipeline._records import Records
from pscmia.pipeline._table import UNKNOWN
from pscmia.readers import Problem

_ORDER_LEVEL = 0.001
_NAMED_ROWS = 10


@final
@dataclass(frozen=True)
class Case:
    """Records and their traces. `file` names traces from elsewhere.

    `as_prepared` says that `prepare` wrote the records, and so drew their order at random. With
    `within_target`, any shadows are passed over, and the target's rows are cross-validated.
    """

    records: Records
    recording: Recording
    seed: int
    as_prepared: bool
    file: str | None = None
    within_target: bool = False

    @property
    def key(self) -> str:
        """The key of all of it."""
        (rows, *known), recording = self.records, self.recording
        traces = recording.key, recording.source, recording.repeats
        return content_key(
            *vars(rows).values(), *known, traces, self.seed, self.as_prepared, self.file
        )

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
    def sides(self) -> Sides:
        """All that can be learned from: the shadows' rows, or else the target's own."""
        return self._sides(self.usable & self._teaching, self.scored)

    @cached_property
    def folds(self) -> list[Sides]:
        """The rounds of a cross-validation, where there are no shadows."""
        if not self._cross_validates:
            return []
        rows, membership = self.records.rows, self.records.membership
        fold = np.full(len(membership), -1)
        known = (values[self.scored] for values in (rows.group, rows.label, membership))
        fold[self.scored] = folds(*known, seed=self.seed)
        held_out = (fold == number for number in range(FOLDS))
        return [self._sides(self.sides.profiling & ~held, held) for held in held_out if held.any()]

    def order_doubt(self) -> str | None:
        """Return why measured traces cannot be trusted, if their order gives membership away."""
        if self.as_prepared or self.recording.source == "emulated":
            return None
        rows, membership = self.records.rows, self.records.membership
        order = np.argsort(self.records.acquired, kind="stable")
        for whose, side in (("target's", self.is_target), ("shadows'", ~self.is_target)):
            chosen = self._independent(order[(side & (membership != UNKNOWN))[order]])
            if len(chosen) < 2:
                continue
            if order_p_value(membership[chosen] == 1, rows.label[chosen]) < _ORDER_LEVEL:
                return (
                    f"The order in which the {whose} traces were acquired predicts membership, so "
                    "a drift or a periodic disturbance of the bench would pose as leakage. Capture "
                    "in random order; or, if the files were sorted afterwards, give the true order "
                    "in a column `acquired`."
                )
        return None

    def _independent(self, ordered: Array) -> Array:
        """Return the first capture of each record, or of each group if those come in a row."""
        first = ordered[np.sort(np.unique(self.record_numbers[ordered], return_index=True)[1])]
        groups = np.unique(self.records.rows.group[first], return_inverse=True)[1]
        units = 2 * groups + self.records.membership[first]
        begins = np.diff(units, prepend=-1) != 0
        return first[begins] if begins.sum() <= 2 * len(np.unique(units)) else first

    @cached_property
    def record_numbers(self) -> Array:
        """A number a row, from 0, which only the repeats of one record on one model share."""
        rows = self.records.rows
        model, record = (np.unique(e, return_inverse=True)[1] for e in (rows.model, rows.record))
        return np.asarray(np.unique(model * len(record) + record, return_inverse=True)[1])

    def with_made_up_membership(self, purpose: str) -> "Case":
        """Return the case after records have traded memberships within their model and class."""
        rows, membership = self.records.rows, self.records.membership.copy()
        used = np.flatnonzero(self.scored | self.sides.profiling)
        _, first, record_of = np.unique(self.record_numbers[used], True, True)
        strata = rows.label[used[first]], rows.model[used[first]]
        chance = generator(self.seed, purpose).random(len(first))
        traded = np.empty(len(first), np.int8)
        traded[np.lexsort(strata)] = membership[used[first]][np.lexsort((chance, *strata))]
        membership[used] = traded[record_of]
        return replace(self, records=self.records._replace(membership=membership))

    def notes(self) -> Iterator[str]:
        """Yield what a reader of the figures should know."""
        if self.folds:
            yield (
                "There are no shadow models, so the attack was cross-validated within the target's "
                "own records. This is not the paper's threat model: it uses membership that an "
                "attacker lacks. A difference between the inputs themselves cannot be ruled out."
            )
        if not self.as_prepared and self.file is None:
            yield "records.csv was edited, and the attacks' figures follow its member column."
        if not self.as_prepared and self.file is not None and self.has_models:
            yield (
                "The records are not as `prepare` wrote them. Each row was paired with the trace "
                "at the same place in the file: if you sorted one, sort the other alike."
            )
        if column := self.records.group_column:
            yield f"The column {column!r} of the records was taken to name the groups."
        if problems := Problem.rows(self.recording.problems):
            counts = ", ".join(f"{len(rows):,} {name}" for name, rows in problems.items())
            named = "; ".join(
                f"{name} {', '.join(map(str, rows[:_NAMED_ROWS]))}"
                + (", ..." if len(rows) > _NAMED_ROWS else "")
                for name, rows in problems.items()
            )
            yield (
                f"Traces left out, with their rows: {counts.replace('nan', 'with NaN')}. Counting "
                f"from 0, they are: {named}."
            )
        labels, (profiling, scored, member) = self.records.rows.label, self.sides
        if len(pooled := np.setdiff1d(labels[scored], own_classifiers(labels[profiling], member))):
            yield (
                f"Classes with fewer than {FEWEST_EXAMPLES} members or non-members to learn from "
                "have no classifier of their own, and share a pooled one: "
                f"{', '.join(self.records.classes[label] for label in pooled)}."
            )

    def _sides(self, profiling: Array, scored: Array) -> Sides:
        member = self.records.membership[profiling] == 1
        if member.all() or not member.any():
            whose = "the target's rows" if self._cross_validates else "the shadows"
            if lost := Problem.count(self.recording.problems[self._teaching]):
                counts = ", ".join(f"{count:,} {name}" for name, count in lost.items())
                raise InputError(
                    f"{whose} lack members or non-members with a usable trace ({counts}); look at "
                    "them with `pscmia traces info --plot`"
                )
            raise InputError(
                f"{whose} lack members or non-members, so there is nothing to learn from; check "
                "the member column"
            )
        return Sides(profiling, scored, member)

    @cached_property
    def is_target(self) -> Array:
        """Whether each row is the target's."""
        return np.asarray(self.records.rows.model == TARGET)

    @cached_property
    def _teaching(self) -> Array:
        known = self.records.membership != UNKNOWN
        return np.asarray(known & self.is_target if self._cross_validates else ~self.is_target)

    @property
    def _cross_validates(self) -> bool:
        return self.within_target or bool(self.is_target.all())

    @cached_property
    def usable(self) -> Array:
        """Whether each row's trace is free of problems."""
        return np.asarray(self.recording.problems == Problem.NONE)
