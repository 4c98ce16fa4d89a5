"""The paper's pooled metrics (IV-G) and the rates at few false alarms, each with its interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia.evaluation._bootstrap import Column, figures
from pscmia.evaluation._share import Interval, few_groups_widening

_POOLED = {
    "auc": Column.AUC,
    "tpr_at_1pct_fpr": Column.TPR_AT_1PCT,
    "tpr_at_0_1pct_fpr": Column.TPR_AT_01PCT,
    "fpr": Column.FPR,
    "recall": Column.RECALL,
    "accuracy": Column.ACCURACY,
}
_PERMUTATIONS, _AT_A_TIME = 10_000, 100
_ALARMS = {"tpr_at_1pct_fpr": Column.ALARMS_AT_1PCT, "tpr_at_0_1pct_fpr": Column.ALARMS_AT_01PCT}


@final
@dataclass(frozen=True)
class Counts:
    """What a TPR rests on: `found` of the `members`, for `false_alarms` among the `non_members`."""

    found: int
    members: int
    false_alarms: int
    non_members: int


@final
@dataclass(frozen=True)
class Metrics:
    """How well one attack's scores tell members from non-members. Intervals hold 95%.

    `p_value` is the one-sided Mann-Whitney test of an AUC above 0.5, or with groups a permutation
    test. `fpr`, `recall` and `accuracy` are at the attack's own threshold.
    """

    auc: float
    auc_ci: Interval
    p_value: float
    tpr_at_1pct_fpr: float
    tpr_at_1pct_fpr_ci: Interval
    tpr_at_1pct_fpr_counts: Counts
    tpr_at_0_1pct_fpr: float
    tpr_at_0_1pct_fpr_ci: Interval
    tpr_at_0_1pct_fpr_counts: Counts
    fpr: float
    fpr_ci: Interval
    recall: float
    recall_ci: Interval
    accuracy: float
    accuracy_ci: Interval
    per_class_auc: dict[str, float]
    per_class_auc_ci: dict[str, Interval]
    per_class_accuracy: dict[str, float]
    per_class_accuracy_ci: dict[str, Interval]


class Sample(NamedTuple):
    """The evaluated records: the boolean `member`, and `labels` into `classes`.

    In a cross-validation, any two records each help to score the other. That can double a figure's
    variance, and the intervals and the test then allow for it.

    Records of one of the `groups` are alike, so whole groups are resampled and permuted.
    """

    member: Array
    labels: Array
    classes: Sequence[str]
    seed: int
    cross_validated: bool = False
    groups: Array | None = None

    @property
    def units(self) -> Array:
        """Each record's independent unit, from 0. A group that has both sides makes two."""
        if self.groups is None:
            return np.arange(len(self.member))
        return np.asarray(np.unique(2 * self.groups + self.member, return_inverse=True)[1])

    def relabelled(self, rng: np.random.Generator) -> Array:
        """Return some memberships (n, k) that are as likely as the true one, if nothing leaks."""
        if self.groups is not None:
            sides = np.bincount(self.units, self.member) > 0
            return rng.permuted(np.repeat(sides[:, None], _AT_A_TIME, axis=1), axis=0)[self.units]
        shuffled = np.repeat(self.member[:, None], _AT_A_TIME, axis=1)
        for label in np.unique(self.labels):
            shuffled[self.labels == label] = rng.permuted(shuffled[self.labels == label], axis=0)
        return shuffled

    def permutation_p_value(self, statistic: Callable[[Array], Array], count: int) -> float:
        """Return how rarely `statistic`, of memberships (n, k), is as large by chance."""
        rng, found = generator(self.seed, "permutations"), statistic(self.member[:, None])[0]
        draws = (statistic(self.relabelled(rng)) for _ in range(count // _AT_A_TIME))
        return (1 + sum(int((each >= found - 1e-9).sum()) for each in draws)) / (1 + count)

    def measure(self, scores: Array, threshold: float) -> Metrics:
        """Return the metrics of `scores` (n,), pooled over the classes."""
        present, labels = np.unique(self.labels, return_inverse=True)
        member = self.member
        table = figures(scores, threshold, member, labels, self.units, self.seed)
        value, interval = table[0].tolist(), self._intervals(table)
        inside, outside = int(member.sum()), int((~member).sum())
        fields: dict[str, Any] = {}
        for name, column in _POOLED.items():
            fields |= {name: value[column], f"{name}_ci": interval[column]}
        for name, alarms in _ALARMS.items():
            found = round(fields[name] * inside)
            fields[f"{name}_counts"] = Counts(found, inside, int(value[alarms]), outside)
        for index, name in enumerate(("per_class_auc", "per_class_accuracy")):
            first = len(Column) + index * len(present)
            columns = {self.classes[label]: first + at for at, label in enumerate(present)}
            fields[name] = {label: value[column] for label, column in columns.items()}
            fields[f"{name}_ci"] = {label: interval[column] for label, column in columns.items()}
        # With all scores tied the test has no variance, and there is no evidence.
        normal = scipy.stats.norm
        p_value = (
            normal.sf(normal.isf(self._p_value(scores)) / self._widening) if np.ptp(scores) else 1
        )
        return Metrics(p_value=float(p_value), **fields)

    def _p_value(self, scores: Array) -> float:
        if self.groups is None:
            inside, outside = scores[self.member], scores[~self.member]
            return float(scipy.stats.mannwhitneyu(inside, outside, alternative="greater").pvalue)
        ranks = scipy.stats.rankdata(scores) / len(scores)
        centred = ranks - ranks.mean()
        return self.permutation_p_value(lambda member: centred @ member, _PERMUTATIONS)

    def share_of_tpr(self, scores: Array, ceiling: Array) -> tuple[float, Interval] | None:
        """Return the TPR at 1% FPR of `scores` over that of `ceiling`, if that is clearly not 0."""
        one_class = np.zeros_like(self.labels)
        ours, theirs = (
            figures(each, 0, self.member, one_class, self.units, self.seed)[:, Column.TPR_AT_1PCT]
            for each in (scores, ceiling)
        )
        if np.quantile(theirs, 0.025) <= 0.01 or not theirs[0]:
            return None
        shares = ours / np.maximum(theirs, 1e-9)
        return float(shares[0]), self._intervals(shares[:, None], most=np.inf)[0]

    @property
    def _widening(self) -> float:
        return float(np.sqrt(2 if self.cross_validated else 1))

    def _intervals(self, table: Array, most: float = 1) -> list[Interval]:
        offsets = np.nanquantile(table[1:], (0.025, 0.975), axis=0) - table[0]
        if self.groups is not None:
            sides = (self.units[self.member], self.units[~self.member])
            if np.isinf(widening := few_groups_widening(*sides)):
                return [(0, min(most, 1e9))] * table.shape[1]
            offsets *= widening
        low, high = np.clip(table[0] + self._widening * offsets, 0, most).tolist()
        return list(zip(low, high, strict=True))
