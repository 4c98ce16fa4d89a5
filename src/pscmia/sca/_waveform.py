"""Align traces of an unknown program, by shifting each as a whole."""

import math
from typing import NamedTuple, Self, final

import numpy as np
from scipy import fft

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia.readers import despiked

# Of the examples' own waveforms, so many are tried as the first guess.
_GUESSES = 4
_SHORTEST_END = 64
# A transform takes several traces side by side, as long as they fit the cache.
_SAMPLES_AT_A_TIME = 400_000


class Match(NamedTuple):
    """For each trace: how many samples late it is, and correlations with the waveform.

    `best` and `worst` are the extremes over all shifts.
    """

    shift: Array
    best: Array
    worst: Array


@final
class Waveform:
    """The mean waveform of some traces, which may be a quarter of its length early or late."""

    def __init__(self, values: Array) -> None:
        self.values, self._reach = values, len(values) // 4
        self._size = fft.next_fast_len(len(values) + self._reach, real=True)
        self._spectrum = fft.rfft(_unit(values), self._size).conj()

    @classmethod
    def find(cls, examples: Array) -> Self | None:
        """Return the common waveform of `examples` (n, samples), or `None` if none should move.

        Noise can always be shifted to fit something. So half of the examples make each candidate,
        and the others test it. Noise fits its mirror image just as well, and a waveform does not.
        """
        fitting, held_out = examples[::2], examples[1::2]
        if len(held_out) < _GUESSES:
            return None
        candidates = [cls(fitting.mean(axis=0))]
        for guess in fitting[:: math.ceil(len(fitting) / _GUESSES)]:
            first = cls(guess)
            candidates.append(cls(first.align(fitting, first.match(fitting).shift).mean(axis=0)))
        matches = [each.match(held_out) for each in candidates]
        # The plain mean wins a close race, since it moves nothing that was in place.
        chosen = int(np.argmax([np.median(m.best) + 0.002 * (m is matches[0]) for m in matches]))
        waveform, (shifts, best, worst) = candidates[chosen], matches[chosen]
        surplus = (best > -worst).sum() - len(held_out) / 2
        is_real = surplus >= min(1.5 * math.sqrt(len(held_out)), len(held_out) / 2)
        # Branches make a program's length vary. Traces that were aligned on their end, as in the
        # paper, would lose that to the longer part before it.
        end = slice(-max(len(waveform.values) // 100, _SHORTEST_END), None)
        given, moved = (
            t[:, end].var(axis=0).sum() for t in (held_out, waveform.align(held_out, shifts))
        )
        return waveform if is_real and given >= moved / 4 else None

    def match(self, traces: Array) -> Match:
        """Find each trace's shift. It is 0 unless another fits better than chance would explain."""
        samples, reach, found = len(self.values), self._reach, np.empty((4, len(traces)))
        step = max(_SAMPLES_AT_A_TIME // samples, 1)
        for rows in (slice(at, at + step) for at in range(0, len(traces), step)):
            spectra = fft.rfft(_unit(traces[rows]), self._size)
            spectra *= self._spectrum
            circular = fft.irfft(spectra, self._size, overwrite_x=True)
            fits = np.hstack([circular[:, self._size - reach :], circular[:, : reach + 1]])
            extremes = fits.max(axis=1), fits.min(axis=1), np.maximum(fits[:, reach], 0)
            found[:, rows] = fits.argmax(axis=1) - reach, *extremes
        shift, best, worst, unshifted = found
        left = np.maximum(1 - np.array([unshifted, best]) ** 2, 1e-6)
        log_likelihood_ratio = samples / 2 * np.log(left[0] / left[1])
        is_clear = log_likelihood_ratio > math.log(2 * reach + 1) + 4
        return Match(np.where(is_clear, shift, 0).astype(np.int64), best, worst)

    def fit_in_place(self, traces: Array) -> Array:
        """Return each trace's correlation with the waveform, with no shift."""
        return np.asarray(np.einsum("ij,j->i", _unit(traces), _unit(self.values)))

    def align(self, traces: Array, shifts: Array) -> Array:
        """Undo the `shifts`. The waveform stands in for the samples that a trace then lacks."""
        return cut(traces, shifts, self.values, np.ones(len(traces)), np.zeros(len(traces)))


def cut(
    traces: Array,
    starts: Array,
    filling: Array,
    gain: Array,
    offset: Array,
    limits: Array | None = None,
) -> Array:
    """Return `gain` x trace + `offset` from each trace's start, in the length of `filling`.

    That stands in for samples before a trace's beginning and past its end. Each sample is kept
    within its `limits` (2, samples).
    """
    # Kernels take neither half precision nor the other byte order.
    if traces.dtype not in (np.uint16, np.int16):
        traces = traces.astype(np.float32, copy=False)
    result = np.empty((len(traces), len(filling)), np.float32)
    filling, gain, offset = (np.asarray(each, np.float32) for each in (filling, gain, offset))
    limits = np.ascontiguousarray(np.empty((2, 0)) if limits is None else limits, np.float32)
    _cut(np.ascontiguousarray(traces), starts, filling, gain, offset, limits, result)
    return result


@kernel
def _cut(
    traces: Array,
    starts: Array,
    filling: Array,
    gain: Array,
    offset: Array,
    limits: Array,
    result: Array,
) -> None:
    lowest, highest = limits[0], limits[1]
    for row in range(len(traces)):
        start, out = starts[row], result[row]
        first = min(max(-start, 0), len(out))
        stop = min(max(traces.shape[1] - start, first), len(out))
        out[:first], out[stop:] = filling[:first], filling[stop:]
        source, own, a, b = traces[row, start + first :], out[first:stop], gain[row], offset[row]
        for at in range(len(own)):
            own[at] = np.float32(source[at]) * a + b
        for at in range(len(lowest)):
            value = out[at] if out[at] > lowest[at] else lowest[at]
            out[at] = value if value < highest[at] else highest[at]


def misfits(correlations: Array, samples: int) -> Array:
    """Return which traces fit a pattern of `samples` far worse than the good ones do.

    That is half as well; or, where the good ones fit closely, with ten times their residual.
    """
    usual = float(np.quantile(correlations, 0.75))
    least = max(usual / 2, min(usual - 0.15, math.sqrt(max(1 - 10 * (1 - usual**2), 0))))
    # In a short pattern, noise alone spreads the correlations that far.
    return np.asarray((correlations < least) & (usual * math.sqrt(samples) > 10))


def agree(first: Array, second: Array) -> bool:
    """Return whether two captures show one signal, at any shift, and not just noise.

    Slow noise correlates well by chance. So either their changes from sample to sample must
    correlate well, or they themselves beyond what their spectra explain (Bartlett's formula).
    """
    samples = min(len(first), len(second))
    both = np.stack([first[:samples], second[:samples]])
    size = fft.next_fast_len(2 * samples, real=True)
    spectra, changes = (fft.rfft(_unit(each), size) for each in (both, np.diff(both)))
    best, best_of_changes = (fft.irfft(a * b.conj(), size).max() for a, b in (spectra, changes))
    a, b = fft.irfft(np.abs(spectra) ** 2, size)
    chance = math.sqrt(max(a @ b, 1) / samples) * (math.sqrt(2 * math.log(samples)) + 1.5)
    return bool(best > chance or best_of_changes > 0.6)


def _unit(traces: Array) -> Array:
    centred = despiked(traces)
    centred -= centred.mean(axis=-1, keepdims=True)
    length = np.sqrt(np.einsum("...i,...i", centred, centred))[..., None]
    centred /= np.where(length > 0, length, np.float32(1))
    return centred
