"""Align traces of an unknown program, by shifting each as a whole."""

import math
from typing import NamedTuple, Self, final

import numpy as np
from scipy import fft

from pscmia._arrays import Array
from pscmia._kernel import kernel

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
    """What traces have in common. They may be up to a quarter of its length early or late."""

    def __init__(self, values: Array) -> None:
        self.values, self._reach = values, len(values) // 4
        self._size = fft.next_fast_len(len(values) + self._reach, real=True)
        self._spectrum = fft.rfft(_unit(values), self._size).conj()

    @classmethod
    def find(cls, examples: Array) -> Self | None:
        """Return the common waveform of `examples` (n, samples), or `None` to leave them be.

        Noise can always be shifted to fit something. So half of the examples make each candidate,
        and the others judge it. Noise fits its mirror image just as well, and a waveform does not.
        """
        making, judging = examples[::2], examples[1::2]
        if len(judging) < _GUESSES:
            return None
        candidates = [cls(making.mean(axis=0))]
        for guess in making[:: math.ceil(len(making) / _GUESSES)]:
            first = cls(guess)
            candidates.append(cls(first.align(making, first.match(making).shift).mean(axis=0)))
        matches = [each.match(judging) for each in candidates]
        # The plain mean wins a close race, since it moves nothing that was in place.
        chosen = int(np.argmax([np.median(m.best) + 0.002 * (m is matches[0]) for m in matches]))
        waveform, (shifts, best, worst) = candidates[chosen], matches[chosen]
        surplus = (best > -worst).sum() - len(judging) / 2
        is_real = surplus >= min(1.5 * math.sqrt(len(judging)), len(judging) / 2)
        # Branches make a program's length vary. Traces that were aligned on their end, as in the
        # paper, would lose that to the longer part before it.
        end = slice(-max(len(waveform.values) // 100, _SHORTEST_END), None)
        given, moved = (
            t[:, end].var(axis=0).sum() for t in (judging, waveform.align(judging, shifts))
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

    def align(self, traces: Array, shifts: Array) -> Array:
        """Undo the `shifts`. The waveform stands in for the samples that a trace then lacks."""
        return cut(traces, shifts, self.values, np.ones(len(traces)), np.zeros(len(traces)))


def cut(traces: Array, starts: Array, filling: Array, gain: Array, offset: Array) -> Array:
    """Return `gain` x trace + `offset` from each trace's start, in the length of `filling`.

    That stands in for samples before a trace's beginning and past its end.
    """
    # Kernels take neither half precision nor the other byte order.
    if traces.dtype not in (np.uint16, np.int16):
        traces = traces.astype(np.float32, copy=False)
    result = np.empty((len(traces), len(filling)), np.float32)
    filling, gain, offset = (np.asarray(each, np.float32) for each in (filling, gain, offset))
    _cut(np.ascontiguousarray(traces), starts, filling, gain, offset, result)
    return result


@kernel
def _cut(
    traces: Array, starts: Array, filling: Array, gain: Array, offset: Array, result: Array
) -> None:
    for row in range(len(traces)):
        start, out = starts[row], result[row]
        first = min(max(-start, 0), len(out))
        stop = min(max(traces.shape[1] - start, first), len(out))
        out[:first], out[stop:] = filling[:first], filling[stop:]
        source, own, a, b = traces[row, start + first :], out[first:stop], gain[row], offset[row]
        for at in range(len(own)):
            own[at] = np.float32(source[at]) * a + b


def misfits(correlations: Array, samples: int) -> Array:
    """Return which traces fit less than half as well as is usual, where noise cannot be why."""
    usual = float(np.median(correlations))
    return np.asarray((correlations < usual / 2) & (usual * math.sqrt(samples) > 10))


def _unit(traces: Array) -> Array:
    centred = traces.astype(np.float32)
    centred -= centred.mean(axis=-1, keepdims=True)
    length = np.sqrt(np.einsum("...i,...i", centred, centred))[..., None]
    centred /= np.where(length > 0, length, np.float32(1))
    return centred
