"""Align traces on a landmark: a short stretch that occurs once in each.

A shift of the whole trace follows its longest loop, and can lock on to the wrong iteration. A
landmark cannot, and one near the end keeps the last layers in place whatever branches came before.
"""

from typing import NamedTuple, Self, final

import numpy as np
from scipy import fft

from pscmia._arrays import Array
from pscmia.readers import despiked
from pscmia.sca._template_matching import match_template
from pscmia.traces import Traces

# The second suits a scope that takes many samples a clock.
_LENGTHS = (256, 1024)
_LONGEST_SEARCH = 1 << 16
_CANDIDATES = 40
_EXAMPLES, _FIRST_EXAMPLES = 48, 8
_LEAST_FIT = 0.8
# The shares of the examples that must show a new landmark, and a pattern that is known already.
_LEAST_SHARE, _LEAST_SHARE_OF_KNOWN = 0.85, 0.35
_MARGIN = 256


@final
class _Search:
    """Correlates patterns of one `length` with the ends of some traces, at every position."""

    def __init__(self, examples: Array, length: int) -> None:
        self.origin = max(examples.shape[1] - _LONGEST_SEARCH, 0)
        spaced = np.unique(np.linspace(0, len(examples) - 1, _EXAMPLES, dtype=int))
        # Mixed, so that the first few stand for all.
        self.values = despiked(
            examples[np.random.default_rng(0).permutation(spaced), self.origin :]
        )
        self.values -= self.values.mean(axis=1, keepdims=True)
        self._size = fft.next_fast_len(self.values.shape[1], real=True)
        self._spectra = fft.rfft(self.values, self._size)
        padded = np.pad(self.values.astype(np.float64), ((0, 0), (1, 0)))
        sums, squares = (
            each[:, length:] - each[:, :-length]
            for each in (padded.cumsum(1), (padded**2).cumsum(1))
        )
        energy = squares - sums**2 / length
        self._norms = np.sqrt(np.maximum(energy, 1e-6 * energy.max() + 1e-36)).astype(np.float32)

    def places(self, pattern: Array, count: int | None = None) -> tuple[Array, Array]:
        """Return where `pattern` fits each example best, and whether it fits nowhere else."""
        centred = (pattern - pattern.mean()).astype(np.float32)
        spectrum = fft.rfft(centred / (np.linalg.norm(centred) or 1), self._size).conj()
        norms = self._norms[:count]
        fits = fft.irfft(self._spectra[:count] * spectrum, self._size)[:, : norms.shape[1]] / norms
        places, best, lobe = fits.argmax(axis=1), fits.max(axis=1), len(pattern) // 16
        for row, place in zip(fits, places, strict=True):
            row[max(place - lobe, 0) : place + lobe + 1] = -1
        is_unique = 1 - fits.max(axis=1) > 2 * (1 - best) + 0.02
        return self.origin + places, (best >= _LEAST_FIT) & is_unique


class Landmark(NamedTuple):
    """A `pattern` that starts between the samples `first` and `last`."""

    pattern: Array
    first: int
    last: int

    @classmethod
    def find(cls, examples: Array) -> Self | None:
        """Return the latest landmark in the last quarter of `examples` (n, samples), if any."""
        for length in _LENGTHS:
            if examples.shape[1] < 4 * length or len(examples) < _FIRST_EXAMPLES:
                break
            search, found = _Search(examples, length), []
            latest = search.values.shape[1] - length
            furthest = min(examples.shape[1] // 4, latest)
            steps = np.geomspace(length, length + furthest, _CANDIDATES).astype(int) - length
            for number, start in enumerate(latest - np.unique(steps)):
                pattern = search.values[number % 2, start : start + length]
                if search.places(pattern, _FIRST_EXAMPLES)[1].mean() < 0.6:
                    continue
                places, is_clear = search.places(pattern)
                rows = zip(search.values[is_clear], places[is_clear] - search.origin, strict=True)
                pattern = np.mean([row[at : at + length] for row, at in rows], axis=0)
                found.append((is_clear.mean(), pattern, places[is_clear]))
                if is_clear.all():
                    break
            if found and (best := max(found, key=lambda each: each[0]))[0] >= _LEAST_SHARE:
                return cls._around(*best[1:], examples.shape[1])
        return None

    @classmethod
    def locate(cls, examples: Array, pattern: Array) -> Self | None:
        """Return a known `pattern`, or its mirror image, if the examples show it clearly."""
        if examples.shape[1] < 2 * len(pattern):
            return None
        search = _Search(examples, len(pattern))
        for signed in (pattern, -pattern):
            places, is_clear = search.places(signed)
            if is_clear.mean() >= _LEAST_SHARE_OF_KNOWN:
                return cls._around(signed, places[is_clear], examples.shape[1])
        return None

    @classmethod
    def _around(cls, pattern: Array, places: Array, samples: int) -> Self:
        margin = max(int(np.ptp(places)), _MARGIN)
        first, last = int(places.min()) - margin, int(places.max()) + margin
        return cls(pattern, max(first, 0), min(last, samples - len(pattern)))

    def match(self, traces: Traces) -> tuple[Array, Array]:
        """Return where the landmark starts in each trace, and its correlation there."""
        found = traces.map(lambda block, _: match_template(block, *self), "Aligning")
        places, fits = map(np.concatenate, zip(*found, strict=True))
        return places, fits
