"""The attack of someone who holds the device: it learns on the target itself.

1. The attacker runs records of their own, and `sca.LoopReader` reads the last layers' loops.
2. `sca.RepeatFeatures` adds up each record's captures, and combines shares on the way.
3. A ridge regression learns which class those features speak for, and how strongly.
4. `membership_odds` compares the margin that it gives the true class with the references'.
"""

from collections.abc import Callable
from typing import NamedTuple, final

import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia.attacks._attack import Attack, LearnsFrom
from pscmia.attacks._calibration import membership_odds, normal_scores
from pscmia.attacks._evidence import PowerEvidence, Unaveraged
from pscmia.attacks._readings import NO_PROGRAM, flattened, fresh_captures, reading_of
from pscmia.attacks._references import class_targets, own_margins
from pscmia.sca import RepeatFeatures, Ridge, TellingPoints

# How captures of one record differ is learnt from so many records, captured so often if they do.
_EXAMPLE_RECORDS, _EXAMPLE_CAPTURES = 256, 12
# The regression's outputs count as logits with this standard deviation.
_LOGIT_SPREAD = 2
_MOST_EXACT_VALUES = 1024


class _Source(NamedTuple):
    """Some rows' `captures`, and the function that turns a block of them into tables."""

    captures: Unaveraged
    tables: Callable[[Array], dict[int, Array]]


@final
class OnDevice(Attack[PowerEvidence, PowerEvidence]):
    """Needs no shadow, no second board and no output, and so reads hidden layers too."""

    learns_from = LearnsFrom.OWN_RECORDS
    threshold = 0.0

    def fit(self, profiling: PowerEvidence, member: Array) -> None:
        self._own = profiling

    def score(self, target: PowerEvidence) -> Array:
        own, targets = self._own, _targets(self._own, target)
        with threadpool_limits(1):
            if (found := self._sources(target, targets)) is None:
                return np.zeros(len(target.labels))
            examples, *sources = found
            captures = len(own.records) * sources[0].captures.per_row / len(np.unique(own.records))
            repeats = _repeat_features(examples, own.records, captures)
            both = zip(sources, (own.records, target.records), strict=True)
            (firsts, known), (_, unknown) = (_pooled(*each, repeats) for each in both)
        tables = {n: np.concatenate([known[n], unknown[n]]) for n in repeats}
        logits = _regressed(tables, targets[firsts])
        return _odds(logits[np.unique(target.records, return_inverse=True)[1]], target)

    def _sources(self, target: PowerEvidence, targets: Array) -> list[_Source] | None:
        """Return the sources of the examples, of the attacker's records, and of the target's."""
        own, budget = self._own.captures, target.captures.budget
        if first := fresh_captures(own, budget):
            program = own.program()
            differ = budget > 1 or (program and program.is_random)
            examples = fresh_captures(own, _EXAMPLE_CAPTURES) if differ else first
            found = [examples or first, first, fresh_captures(target.captures, budget) or first]
        elif budget:
            self.remark = "on_device found no code that depends on the record."
            return None
        else:
            found = [own.unaveraged(), own.unaveraged(), target.captures.unaveraged()]
        if reading := reading_of(own, found[0]):
            lengths = ", ".join(str(n) for n in reading.reader.layout.tables if n > 1) or "none"
            self.remark = (
                f"on_device learnt from {len(np.unique(self._own.records)):,} records of the "
                f"attacker's own. It followed the program, and read loops of these lengths: "
                f"{lengths}."
            )
            return [_Source(each, reading._replace(per_row=each.per_row).tables) for each in found]
        if budget:
            self.remark = f"on_device {NO_PROGRAM}, and has no score."
            return None
        cause = NO_PROGRAM if own.program() else "had no binary to follow"
        self.remark = f"on_device {cause}, so it read fixed samples, which is weaker."
        points = TellingPoints.find(own.aligned(), targets)
        return [
            _Source(Unaveraged(each.aligned()), lambda block: {1: points.table(block)})
            for each in (own, own, target.captures)
        ]


@final
class ExactValues(Attack[PowerEvidence, PowerEvidence]):
    """What `on_device` would reach if it read some of the target's values with no noise at all.

    `values(inputs)` gives those as (records, positions, channels). That takes the target's weights,
    so this is a bound for a control, and no attack that anyone could run.
    """

    learns_from = LearnsFrom.OWN_RECORDS
    threshold = 0.0

    def __init__(self, values: Callable[[Array], Array]) -> None:
        self._values = values

    @property
    def fingerprint(self) -> None:
        return None

    def fit(self, profiling: PowerEvidence, member: Array) -> None:
        self._own = profiling

    def score(self, target: PowerEvidence) -> Array:
        values = self._values(np.concatenate([self._own.inputs, target.inputs])).astype(np.float32)
        # As a pool would, this averages neighbouring positions where there are too many.
        parts = min(max(_MOST_EXACT_VALUES // values.shape[2], 1), values.shape[1])
        table = np.stack([each.mean(axis=1) for each in np.array_split(values, parts, axis=1)], 1)
        table = (table - table.mean(axis=0)).reshape(len(table), 1, -1) / (table.std() or 1)
        return _odds(_regressed({1: table}, _targets(self._own, target)), target)


def _targets(own: PowerEvidence, target: PowerEvidence) -> Array:
    return class_targets(own, max(own.labels.max(), target.labels.max(), 1) + 1)


def _odds(logits: Array, target: PowerEvidence) -> Array:
    """Return the scores of the target's records, given the regression's outputs for them."""
    margin = own_margins(logits * (_LOGIT_SPREAD / (logits.std() or 1)), target.labels)
    if not target.inputs.size:
        return normal_scores(margin, target.labels)
    return membership_odds(target, margin[:, None])


def _regressed(tables: dict[int, Array], targets: Array) -> Array:
    """Learn `targets` from the tables' first rows, and return the predictions for the others.

    The hidden layer and the loops over the classes are regressed apart, and count by how well each
    predicts. Together, a wide layer's many columns would drown the others.
    """
    (count, classes), total = targets.shape, 0
    of_classes = {n for n in tables if n in (1, classes - 1, classes)}
    for lengths in filter(None, (of_classes, tables.keys() - of_classes)):
        features = flattened([tables[n] for n in sorted(lengths)])
        ridge = Ridge(features[:count], targets)
        explained = 1 - np.var(targets - ridge.held_out) / (np.var(targets - targets.mean(0)) or 1)
        total += ridge.predict(features[count:]) * np.sqrt(max(explained, 1e-6))
    return np.asarray(total)


def _repeat_features(source: _Source, records: Array, captures: float) -> dict[int, RepeatFeatures]:
    """Fit each table's features on the records that were captured most often."""
    record, counts = np.unique(records, return_inverse=True, return_counts=True)[1:]
    firsts = np.unique(record, return_index=True)[1]
    chosen = np.isin(record, np.lexsort((firsts, -counts))[:_EXAMPLE_RECORDS])
    (traces, per_row, _), tables = source
    blocks = list(traces.take(chosen).map(lambda block, _: tables(block), "Adapting"))
    numbers = np.repeat(record[chosen], per_row)
    return {
        n: RepeatFeatures.fit(np.concatenate([each[n] for each in blocks]), numbers, captures)
        for n in blocks[0]
    }


def _pooled(
    source: _Source, records: Array, repeats: dict[int, RepeatFeatures]
) -> tuple[Array, dict[int, Array]]:
    """Return each record's first row, and its mean features over all its captures."""
    _, firsts, record, counts = np.unique(records, True, True, True)
    captures, tables = source

    def means(block: Array, _: slice) -> dict[int, Array]:
        features = {n: repeats[n](table) for n, table in tables(block).items()}
        return {
            n: e.reshape(len(block), -1, *e.shape[1:]).mean(axis=1) for n, e in features.items()
        }

    blocks, pooled = list(captures.traces.map(means, "Reading the device")), {}
    shares = (1 / counts[record]).astype(np.float32)
    averaging = scipy.sparse.csr_array((shares, (record, np.arange(len(record)))))
    for n in repeats:
        rows = np.concatenate([each.pop(n) for each in blocks])
        pooled[n] = (averaging @ rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:])
    return firsts, pooled
