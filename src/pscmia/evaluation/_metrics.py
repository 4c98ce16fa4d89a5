"""The paper's pooled metrics (IV-G) and the rates at few false alarms, each with its interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, final

import numpy as np
from scipy.stats import binomtest, mannwhitneyu, norm

from pscmia._arrays import Array
from pscmia.evaluation._bootstrap import Column, figures

Interval: TypeAlias = tuple[float, float]

_POOLED = {
    "auc": Column.AUC,
    "tpr_at_1pct_fpr": Column.TPR_AT_1PCT,
    "tpr_at_0_1pct_fpr": Column.TPR_AT_01PCT,
    "fpr": Column.FPR,
    "recall": Column.RECALL,
    "accuracy": Column.ACCURACY,
}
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

    `p_value` is the one-sided Mann-Whitney test of an AUC above 0.5. `fpr`, `recall` and
    `accuracy` are at the attack's own threshold.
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
    """

    member: Array
    labels: Array
    classes: Sequence[str]
    seed: int
    cross_validated: bool = False

    def measure(self, scores: Array, threshold: float) -> Metrics:
        """Return the metrics of `scores` (n,), pooled over the classes."""
        present, labels = np.unique(self.labels, return_inverse=True)
        table, member = figures(scores, threshold, self.member, labels, self.seed), self.member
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
        p_value = 1.0
        if np.ptp(scores):
            test = mannwhitneyu(scores[member], scores[~member], alternative="greater")
            p_value = float(norm.sf(norm.isf(test.pvalue) / self._widening))
        return Metrics(p_value=p_value, **fields)

    def share_of_tpr(self, scores: Array, ceiling: Array) -> tuple[float, Interval] | None:
        """Return the TPR at 1% FPR of `scores` over that of `ceiling`, if that is clearly not 0."""
        one_class = np.zeros_like(self.labels)
        ours, theirs = (
            figures(each, 0, self.member, one_class, self.seed)[:, Column.TPR_AT_1PCT]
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
        low, high = np.clip(table[0] + self._widening * offsets, 0, most).tolist()
        return list(zip(low, high, strict=True))


def share_interval(fraction: float, count: int) -> Interval:
    """Return Wilson's 95% interval for a share of `count` records."""
    interval = binomtest(round(fraction * count), count).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)
