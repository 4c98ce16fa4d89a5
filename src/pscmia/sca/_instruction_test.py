"""Test each visit of each instruction for a difference between members and non-members.

Branches shift all that follows them, so a sample is no fixed place in the code. A visit is: visits
are counted from the end of the inference, and far from it several share a bin. A feature is the
mean power of one instruction's visits in one bin.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self, final

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.leakage import LeakageModel

_SINGLE_VISITS, _BINS_AN_OCTAVE = 64, 16
_EDGES = np.concatenate(
    [
        np.arange(_SINGLE_VISITS),
        _SINGLE_VISITS * 2 ** (np.arange(26 * _BINS_AN_OCTAVE) / _BINS_AN_OCTAVE),
    ]
).astype(np.int64)
_FALSE_DISCOVERY_RATE = 0.01
_PAGE_BITS = 12
_PAGE_SIZE, _UNKNOWN = 1 << _PAGE_BITS, -1
# The sums that are kept of a feature's values: of 1, membership, the value, its square, its
# product with membership, and its cycles before the end.
_COUNT, _MEMBERS, _VALUE, _SQUARE, _PRODUCT, _DEPTH = range(6)


class Recording(NamedTuple):
    """The `activity` of an inference, of which the last `depth` cycles count.

    `instructions` has the `cycle` and the `address` of each.
    """

    activity: Array
    instructions: Array
    depth: int
    is_member: bool


@final
class Features:
    """Numbers the features of the instructions at `addresses`, which have so many `visits`.

    An instruction that `is_library` does the work of another, such as a multiplication in software,
    and counts for the place that it returns to.
    """

    def __init__(self, addresses: Array, visits: Array, is_library: Array) -> None:
        bins = np.searchsorted(_EDGES, visits)
        self._firsts, self._is_library = np.concatenate([[0], np.cumsum(bins)]), is_library
        self.widths = np.diff(_EDGES)[np.arange(bins.sum()) - np.repeat(self._firsts[:-1], bins)]
        # A table of pages, each with the slots of its instructions. Page 0 stands for all others.
        used, page = np.unique(addresses >> _PAGE_BITS, return_inverse=True)
        self._pages = np.zeros(1 << 32 - _PAGE_BITS, np.uint32)
        self._pages[used] = np.arange(1, len(used) + 1)
        self._slots = np.full((len(used) + 1, _PAGE_SIZE // 2), _UNKNOWN, np.int32)
        self._slots[page + 1, addresses % _PAGE_SIZE // 2] = np.arange(len(addresses))

    def __len__(self) -> int:
        return len(self.widths)

    def sums(self, recordings: Iterable[Recording], leakage: LeakageModel, sites: Array) -> Array:
        """Return the sums of the features, and write the address of each into `sites`."""
        sums, tables = (
            np.zeros((len(self), 6)),
            (self._pages, self._slots, self._firsts, self._is_library),
        )
        for activity, steps, depth, is_member in recordings:
            columns = activity, steps["cycle"], steps["address"]
            _add(
                leakage.data_gain,
                leakage.fetch_gain,
                *columns,
                depth,
                float(is_member),
                *tables,
                _EDGES,
                sums,
                sites,
            )
        return sums


class Statistics(NamedTuple):
    """Cochran-Mantel-Haenszel statistics of each feature, over the strata of one class or of all.

    `score` and `variance` pool the strata. `by_class` sums the chi-squared of so many `classes`,
    since a member may raise a feature in one class and lower it in another.
    """

    score: Array
    variance: Array
    by_class: Array
    classes: Array
    records: Array
    depth: Array
    sites: Array

    @classmethod
    def of_class(
        cls, features: Features, strata: Iterable[Iterable[Recording]], leakage: LeakageModel
    ) -> Self:
        """Return the statistics of one class, which has a stratum for each model."""
        (score, variance, count, depth), sites = (
            np.zeros((4, len(features))),
            np.zeros(len(features), np.int64),
        )
        varies = np.zeros(len(features), bool)
        for stratum in strata:
            n, members, values, squares, products, depths = features.sums(stratum, leakage, sites).T
            mean = values / n.clip(1)
            scatter = squares - values * mean
            varies |= scatter > 1e-9 * squares
            score += products - members * mean
            observed = scatter / (n - 1).clip(1) + leakage.cycle_noise**2 / features.widths
            variance += members * (n - members) / n.clip(1) * observed
            count += n
            depth += depths
        chi_squared = varies * score**2 / variance.clip(1e-12)
        return cls(score, variance, chi_squared, varies.astype(int), count, depth, sites)

    def joined(self, other: Statistics) -> Statistics:
        """Return the statistics of both sets of classes."""
        sums: Sequence[Array] = [a + b for a, b in zip(self[:-1], other[:-1], strict=True)]
        return Statistics(*sums, np.where(self.sites, self.sites, other.sites))  # type: ignore[call-arg]

    def excess(self) -> Array:
        """Return each feature's chi-squared above the bar of Benjamini and Hochberg, or else 0."""
        tested, chi2 = self.classes > 0, scipy.stats.chi2
        pooled = self.score[tested] ** 2 / self.variance[tested].clip(1e-12)
        tests = (pooled, np.ones(len(pooled), int)), (self.by_class[tested], self.classes[tested])
        p_values = np.sort(np.concatenate([chi2.sf(*test) for test in tests]))
        bars = _FALSE_DISCOVERY_RATE * np.arange(1, len(p_values) + 1) / len(p_values)
        excess = np.zeros(len(tested))
        if len(passed := bars[p_values <= bars]):
            critical = chi2.isf(passed[-1], np.arange(self.classes.max() + 1))
            excess[tested] = np.maximum(*(value - critical[freedom] for value, freedom in tests))
        return excess.clip(0)


@kernel
def _add(
    data_gain: float,
    fetch_gain: float,
    activity: Array,
    cycles: Array,
    addresses: Array,
    depth: int,
    member: float,
    pages: Array,
    slots: Array,
    firsts: Array,
    is_library: Array,
    edges: Array,
    sums: Array,
    sites: Array,
) -> None:
    """Walk one recording from its end, and add each bin to the `sums` once it is full."""
    count = len(is_library)
    # For each instruction: the bins begun, and the open one's visits left, power and depth.
    bins, left = np.zeros(count, np.int64), np.zeros(count, np.int64)
    totals, depths = np.zeros(count), np.zeros(count)

    def close(number: int, visits: int) -> None:
        own, value = firsts[number] + bins[number] - 1, totals[number] / visits
        sums[own, _COUNT] += 1
        sums[own, _MEMBERS] += member
        sums[own, _VALUE] += value
        sums[own, _SQUARE] += value * value
        sums[own, _PRODUCT] += value * member
        sums[own, _DEPTH] += depths[number]

    # Unsigned indices spare the test for negative ones, in a loop that runs for each instruction.
    end, caller, one = np.uint64(len(activity)), np.int64(0), np.uint64(1)
    for step in range(len(addresses) - 1, -1, -1):
        start, address = np.uint64(cycles[np.uint64(step)]), np.int64(addresses[np.uint64(step)])
        if np.int64(start) < len(activity) - depth:
            break
        data, fetch = 0, 0
        while end > start:
            end -= one
            data, fetch = data + activity[end, 0], fetch + activity[end, 1]
        page = pages[np.uint64(address >> _PAGE_BITS)]
        known = slots[page, np.uint64((address & _PAGE_SIZE - 1) >> 1)]
        if known == _UNKNOWN:
            continue
        slot = np.uint64(known)
        if not is_library[slot]:
            # The byte before a return address belongs to the call.
            caller = address - 1
        if not left[slot]:
            feature = firsts[slot] + bins[slot]
            if feature == firsts[slot + one]:
                continue
            sites[feature] = caller if is_library[slot] and caller else address
            totals[slot], depths[slot] = 0, len(activity) - np.int64(start)
            left[slot] = edges[bins[slot] + 1] - edges[bins[slot]]
            bins[slot] += 1
        totals[slot] += data_gain * data + fetch_gain * fetch
        left[slot] -= 1
        if not left[slot]:
            close(known, edges[bins[slot]] - edges[bins[slot] - 1])
    # Where a recording is cut, the data's timing decides what its last bins hold.
    for each in range(count if len(activity) <= depth else 0):
        if left[each]:
            close(each, edges[bins[each]] - edges[bins[each] - 1] - left[each])
