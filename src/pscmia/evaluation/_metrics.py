"""The paper's pooled metrics (IV-G), with bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy.stats import mannwhitneyu, norm

from pscmia._arrays import Array
from pscmia._seeds import generator

_RESAMPLES = 2000


@final
@dataclass(frozen=True)
class Metrics:
    """How well one attack's scores tell members from non-members. Intervals hold 95%.

    `p_value` is the one-sided Mann-Whitney test of an AUC above 0.5. `fpr`, `recall` and
    `accuracy` are at the attack's own threshold.
    """

    auc: float
    auc_ci: tuple[float, float]
    p_value: float
    tpr_at_1pct_fpr: float
    tpr_at_1pct_fpr_ci: tuple[float, float]
    fpr: float
    recall: float
    accuracy: float
    per_class_auc: dict[str, float]
    per_class_accuracy: dict[str, float]


def measure(
    scores: Array,
    threshold: float,
    member: Array,
    labels: Array,
    classes: Sequence[str],
    seed: int,
    *,
    cross_validated: bool = False,
) -> Metrics:
    """Return the metrics of `scores` (n,) against the boolean `member`, pooled over `labels`.

    In a cross-validation, any two records each help to score the other. That can double a figure's
    variance, and the intervals and the test allow for it.
    """
    widening = np.sqrt(2 if cross_validated else 1)
    rank = np.unique(-scores, return_inverse=True)[1]
    inside, outside = rank[member], rank[~member]
    auc, tpr = _auc_and_tpr(inside, outside)
    rng = generator(seed, "bootstrap")
    resampled = [
        _auc_and_tpr(rng.choice(inside, len(inside)), rng.choice(outside, len(outside)))
        for _ in range(_RESAMPLES)
    ]
    offsets = np.quantile(resampled, (0.025, 0.975), axis=0) - (auc, tpr)
    low, high = np.clip((auc, tpr) + widening * offsets, 0, 1).tolist()
    # With all scores tied the test has no variance, and there is no evidence.
    test = mannwhitneyu(outside, inside, alternative="greater") if rank.any() else None
    called = scores > threshold
    return Metrics(
        auc=auc,
        auc_ci=(low[0], high[0]),
        p_value=1.0 if test is None else float(norm.sf(norm.isf(test.pvalue) / widening)),
        tpr_at_1pct_fpr=tpr,
        tpr_at_1pct_fpr_ci=(low[1], high[1]),
        fpr=float(called[~member].mean()),
        recall=float(called[member].mean()),
        accuracy=float((called == member).mean()),
        per_class_auc={
            classes[c]: _auc_and_tpr(inside[labels[member] == c], outside[labels[~member] == c])[0]
            for c in np.unique(labels)
        },
        per_class_accuracy={
            classes[c]: float((called == member)[labels == c].mean()) for c in np.unique(labels)
        },
    )


def _auc_and_tpr(inside: Array, outside: Array) -> tuple[float, float]:
    """Take the ranks of members and of non-members, 0 for the highest score.

    A tie counts half in the AUC. The TPR is that of the last ROC point whose FPR is at most 1%:
    forest votes tie heavily, and no threshold gives the points in between.
    """
    ranks = max(inside.max(), outside.max()) + 1
    hits, alarms = np.bincount(inside, minlength=ranks), np.bincount(outside, minlength=ranks)
    auc = alarms @ (hits.cumsum() - hits / 2) / (len(inside) * len(outside))
    return float(auc), float(hits[100 * alarms.cumsum() <= len(outside)].sum() / len(inside))
