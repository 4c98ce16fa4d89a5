"""Does the order of acquisition predict membership? The bench could then pose as leakage."""

import numpy as np
import scipy

from pscmia._arrays import Array


def order_p_value(member: Array, labels: Array) -> float:
    """Test the booleans `member`, in acquisition order, against a random order.

    A bench drifts, so members may not come early or late, or in runs: over all records, or within
    each class. It also has rhythms, such as two ADCs that take turns, so they may have no period.
    """
    p_values = [_periodicity(member)]
    for groups in ([member], [member[labels == label] for label in np.unique(labels)]):
        mixed = [group for group in groups if 0 < group.sum() < len(group) and len(group) > 2]
        if mixed:
            trend, shortfall, variance = np.array([_statistics(group) for group in mixed]).T
            p_values.append(scipy.stats.chi2.sf((trend**2).sum(), len(mixed)))
            p_values.append(scipy.stats.norm.sf(shortfall.sum() / np.sqrt(variance.sum())))
    return float(min(min(p_values) * 5, 1))


def _periodicity(member: Array) -> float:
    """Test the periodogram's highest peak. Each of its values is exponential, by chance."""
    if member.all() or not member.any():
        return 1
    power = np.abs(np.fft.rfft(member - member.mean())[1:]) ** 2 / (len(member) * member.var())
    # A period of 2 has no phase, so its value has one degree of freedom and twice the variance.
    power[-1] /= 2 - len(member) % 2
    return float(len(power) * np.exp(-power.max()))


def _statistics(member: Array) -> tuple[float, float, float]:
    """Return Mann and Whitney's z; how many runs are missing, and Wald and Wolfowitz's variance."""
    total, inside = len(member), int(member.sum())
    pairs = inside * (total - inside)
    lateness = np.flatnonzero(member).sum() - inside * (total - 1) / 2
    expected = 1 + 2 * pairs / total
    runs = 1 + np.count_nonzero(member[1:] != member[:-1])
    variance = (expected - 1) * (expected - 2) / (total - 1)
    return lateness / np.sqrt(pairs * (total + 1) / 12), expected - runs, variance
