"""Which rows an analysis learns from and scores, and what the reader must know of that."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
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


@final
@dataclass(frozen=True)
class Case:
    """Records and their traces. `file` names traces from elsewhere.

    `as_prepared` says that `prepare` wrote the records, and so drew their order at random.
    """

    records: Records
    recording: Recording
    seed: int
    as_prepared: bool
    file: str | None = None

    @property
    def key(self) -> str:
        """The key of all of it."""
        (rows, *known), recording = self.records, self.recording
        traces = recording.key, recording.source, recording.repeats
        return content_key(
            *vars(rows).values(), *known, traces, self.seed, self.as_prepared, self.file
        )

    @cached_property
    def scored(self) -> Array:
        """Whether each row is one of the target's that can be scored."""
        scored = self._usable & self._is_target
        if not scored.any():
            raise InputError(
                "no trace of the target is left: each is flat, clipped, NaN or unlike the others; "
                "look at them with `pscmia traces info --plot`"
            )
        return np.asarray(scored)

    @cached_property
    def sides(self) -> Sides:
        """All that can be learned from: the shadows' rows, or else the target's own."""
        return self._sides(self._usable & self._teaching, self.scored)

    @cached_property
    def folds(self) -> list[Sides]:
        """The rounds of a cross-validation, where there are no shadows."""
        if not self._is_target.all():
            return []
        rows, _, membership, _ = self.records
        fold = np.full(len(membership), -1)
        known = (values[self.scored] for values in (rows.group, rows.label, membership))
        fold[self.scored] = folds(*known, seed=self.seed)
        held_out = (fold == number for number in range(FOLDS))
        return [self._sides(self.sides.profiling & ~held, held) for held in held_out if held.any()]

    def order_doubt(self) -> str | None:
        """Return why measured traces cannot be trusted, if their order gives membership away."""
        if self.as_prepared or self.recording.source == "emulated":
            return None
        rows, _, membership, acquired = self.records
        order = np.argsort(acquired, kind="stable")
        for whose, side in (("target's", self._is_target), ("shadows'", ~self._is_target)):
            chosen = order[(side & self._usable & (membership != UNKNOWN))[order]]
            if order_p_value(membership[chosen] == 1, rows.label[chosen]) < _ORDER_LEVEL:
                return (
                    f"The order in which the {whose} traces were acquired predicts membership, so "
                    "a drift of the bench would pose as leakage. Capture in random order; or, if "
                    "the files were sorted afterwards, give the true order in a column `acquired`."
                )
        return None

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
        if not self.as_prepared and self.file is not None and self.records.rows.inputs.size:
            yield (
                "The records are not as `prepare` wrote them. Each row was paired with the trace "
                "at the same place in the file: if you sorted one, sort the other alike."
            )
        if problems := Problem.count(self.recording.problems):
            counts = ", ".join(f"{count:,} {name}" for name, count in problems.items())
            yield f"Traces left out, with their rows: {counts.replace('nan', 'with NaN')}."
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
            whose = "the target's rows" if self._is_target.all() else "the shadows"
            raise InputError(
                f"{whose} lack members or non-members, so there is nothing to learn from; check "
                "the member column"
            )
        return Sides(profiling, scored, member)

    @cached_property
    def _is_target(self) -> Array:
        return np.asarray(self.records.rows.model == TARGET)

    @cached_property
    def _teaching(self) -> Array:
        known = self.records.membership != UNKNOWN
        return np.asarray(known if self._is_target.all() else ~self._is_target)

    @cached_property
    def _usable(self) -> Array:
        return np.asarray(self.recording.problems == Problem.NONE)
