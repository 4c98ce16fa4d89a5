"""Does the order of acquisition predict membership? A bench's drift would then pose as leakage."""

import numpy as np
import scipy

from pscmia._arrays import Array


def order_p_value(member: Array, labels: Array) -> float:
    """Test the booleans `member`, in acquisition order, against a random order.

    Members may come early or late, or in runs; over all records, or within each class. Taking the
    two groups in turn gives many short runs, which is harmless.
    """
    p_values = []
    for groups in ([member], [member[labels == label] for label in np.unique(labels)]):
        mixed = [group for group in groups if 0 < group.sum() < len(group) and len(group) > 2]
        if mixed:
            trend, shortfall, variance = np.array([_statistics(group) for group in mixed]).T
            p_values.append(scipy.stats.chi2.sf((trend**2).sum(), len(mixed)))
            p_values.append(scipy.stats.norm.sf(shortfall.sum() / np.sqrt(variance.sum())))
    return float(min(min(p_values, default=1) * 4, 1))


def _statistics(member: Array) -> tuple[float, float, float]:
    """Return Mann and Whitney's z; how many runs are missing, and Wald and Wolfowitz's variance."""
    total, inside = len(member), int(member.sum())
    pairs = inside * (total - inside)
    lateness = np.flatnonzero(member).sum() - inside * (total - 1) / 2
    expected = 1 + 2 * pairs / total
    runs = 1 + np.count_nonzero(member[1:] != member[:-1])
    variance = (expected - 1) * (expected - 2) / (total - 1)
    return lateness / np.sqrt(pairs * (total + 1) / 12), expected - runs, variance
