"""The emulated bench: firmware in the emulator, under a modelled scope."""

from functools import cached_property
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia.boards import Board
from pscmia.emulator import SAMPLES_A_CYCLE
from pscmia.sources._device import Device
from pscmia.traces import add_repeats

# In samples. A capture starts up to `_JITTER` late; a stored trace goes on for at least `_TAIL`
# after the inference, and begins at least `_LEAD` before the paper's window.
_JITTER = 128
_TAIL = 256
_LEAD = 64
# The AC coupling settles on these cycles before a capture begins.
_SETTLING_CYCLES = 256


class Captured(NamedTuple):
    """`codes` (inputs, samples) are sums over the aligned repeats.

    `ends` (inputs,) are the samples at which the inferences ended, if the device tells.
    """

    codes: Array
    ends: Array | None


@final
class EmulatedScope:
    """Records the end of each inference `repeats` times, each from a random start.

    The `profiling` device is the attacker's. It differs a little from the target's, and it tells
    when each inference ends, as a trigger pin would.
    """

    def __init__(self, board: Board, *, repeats: int, profiling: bool) -> None:
        self._board, self._repeats, self._profiling = board, repeats, profiling
        self._bench = board.bench.sibling() if profiling else board.bench

    @cached_property
    def samples(self) -> int:
        """The length of a trace."""
        return _LEAD + self._board.window + _JITTER + _TAIL

    def capture(self, elf: bytes, inputs: Array, seeds: Array) -> Captured:
        """Run `elf` on each of the int8 `inputs`. `seeds` fix all that is random."""
        device = Device(self._board, elf)
        # Aligning the repeats costs `_JITTER` samples at each end of a capture.
        length = self.samples + 2 * _JITTER
        latest_end = length - _JITTER - _TAIL
        before = -(-latest_end // SAMPLES_A_CYCLE) + _SETTLING_CYCLES
        after = -(-(2 * _JITTER + _TAIL) // SAMPLES_A_CYCLE)
        earliest_start = before * SAMPLES_A_CYCLE - latest_end
        # The inference's end lies in here, so that no loop can be matched with its next turn.
        first, last = latest_end - 2 * _JITTER, latest_end + _JITTER
        runs = np.split(np.arange(self._repeats), self._repeats if device.is_random else 1)
        codes = np.empty((len(inputs), self.samples), np.uint16)
        ends = np.empty(len(inputs), np.int64)
        for row, (record, seed) in enumerate(zip(inputs, seeds, strict=True)):
            stream = np.random.PCG64(seed)
            draws = stream.random_raw(2 * self._repeats).reshape(-1, 2)
            delays = (draws[:, 0] % _JITTER).astype(np.int64)
            device.random, parts = stream, []
            # Firmware with randomness runs again for each repeat.
            for same in runs:
                waveform = self._bench.waveform(device.activity(record, before, after))
                starts = earliest_start + delays[same]
                parts.append(self._bench.digitise(waveform, starts, length, draws[same, 1]))
            repeats = np.concatenate(parts) if device.is_random else parts[0]
            add_repeats(repeats, first, last, codes[row])
            ends[row] = latest_end - delays[0] - _JITTER
        return Captured(codes, ends if self._profiling else None)
