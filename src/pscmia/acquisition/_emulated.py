"""The emulated trace source: firmware in the emulator, under a modelled scope."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia.acquisition._point_layout import PointLayout
from pscmia.chips import Board
from pscmia.emulator import BUDGET
from pscmia.firmware import Bootable
from pscmia.sca import add_repeats
from pscmia.traces import BLOCK_TRACES, MOST_REPEATS, Block, Traces

# In samples. A capture starts up to `_JITTER` late; a stored trace goes on for at least `_TAIL`
# after the inference, and begins at least `_LEAD` before the paper's window.
_JITTER = 128
_TAIL = 256
_LEAD = 64
# The AC coupling settles on these cycles before a capture begins.
_SETTLING_CYCLES = 256
_POINTS_PER_BLOCK = 24_000_000


def stored_samples(board: Board) -> int:
    """Return the length of a trace from `EmulatedSource.capture_end`."""
    return _LEAD + board.window + _JITTER + _TAIL


class Captured(NamedTuple):
    """`codes` (inputs, samples) are sums over the aligned repeats.

    `ends` (inputs,) are the samples at which the inferences ended, on the profiling device alone.
    """

    codes: Array
    ends: Array | None


@final
class EmulatedSource:
    """Captures `firmware` as it runs on inputs. Each input's seed fixes all that is random.

    The `profiling` device is the attacker's. It differs a little from the target's, and it reports
    when each inference ends, as a trigger pin would.
    """

    def __init__(self, firmware: Bootable, *, profiling: bool) -> None:
        self._firmware, self._profiling, leakage = firmware, profiling, firmware.board.leakage
        self._leakage = leakage.clone_device() if profiling else leakage

    def capture_end(self, inputs: Array, seeds: Array, repeats: int = 1) -> Captured:
        """Capture the end of each inference `repeats` times, each from a random start."""
        device, samples = self._firmware.boot(), stored_samples(self._firmware.board)
        # Aligning the repeats costs `_JITTER` samples at each end of a capture.
        length = samples + 2 * _JITTER
        latest_end = length - _JITTER - _TAIL
        rate = self._leakage.samples_a_cycle
        before = math.ceil(latest_end / rate) + _SETTLING_CYCLES
        after = math.ceil((2 * _JITTER + _TAIL) / rate)
        earliest_start = int(before * rate) - latest_end
        # Align on a range that holds the inference's end: a loop alone would match many shifts.
        first, last = latest_end - 2 * _JITTER, latest_end + _JITTER
        runs = np.split(np.arange(repeats), repeats if device.is_random else 1)
        codes = np.empty((len(inputs), samples), np.uint16)
        ends = np.empty(len(inputs), np.int64)
        for row, (record, seed) in enumerate(zip(inputs, seeds, strict=True)):
            stream = np.random.PCG64(seed)
            draws = stream.random_raw(2 * repeats).reshape(-1, 2)
            delays = (draws[:, 0] % _JITTER).astype(np.int64)
            device.random, parts = stream, []
            # Firmware with randomness runs again for each repeat.
            for group in runs:
                waveform = self._leakage.waveform(device.activity(record, before, after))
                starts = earliest_start + delays[group]
                parts.append(self._leakage.digitise(waveform, starts, length, draws[group, 1]))
            captures = np.concatenate(parts) if device.is_random else parts[0]
            if repeats > MOST_REPEATS // 2:
                captures >>= 1  # The sum of so many repeats fits 16 bits only at half the gain.
            add_repeats(captures, first, last, codes[row])
            ends[row] = latest_end - delays[0] - _JITTER
        return Captured(codes, ends if self._profiling else None)

    def stretch_samples(self, stretches: Sequence[range]) -> list[int]:
        """Return the length of each stretch in a capture from `capture_stretches`."""
        return [int(len(each) * self._leakage.samples_a_cycle) + _JITTER for each in stretches]

    def capture_stretches(
        self, inputs: Array, seeds: Array, stretches: Sequence[range], captures: int
    ) -> Array:
        """Return for each input so many single `captures`, each of all `stretches` side by side.

        A stretch gives the cycles before the end of the inference that it must hold, as a scope
        with a trigger on that end and a delay would. It starts up to `_JITTER` samples early.
        """
        device, rate = self._firmware.boot(), self._leakage.samples_a_cycle
        spare, edges = math.ceil((_JITTER + 2) / rate), np.cumsum(self.stretch_samples(stretches))
        lead = spare + _SETTLING_CYCLES
        before = max(each.stop for each in stretches) + lead
        after = spare + max(-min(each.start for each in stretches), 0)
        unneeded = min(each.start for each in stretches)
        runs = np.split(np.arange(captures), captures if device.is_random else 1)
        codes = np.empty((len(inputs), captures, edges[-1]), np.uint16)
        for record, seed, row in zip(inputs, seeds, codes, strict=True):
            device.random, parts = np.random.PCG64(seed), np.hsplit(row, edges[:-1])
            delays, noise = device.random.random_raw((2, len(parts), captures))
            starts = int(lead * rate) - (delays % _JITTER).astype(np.int64)
            inferences = device.repeated_activity(record, before, after, unneeded)
            for group, activity in zip(runs, inferences, strict=False):
                for at, (stretch, part) in enumerate(zip(stretches, parts, strict=True)):
                    cycles = activity[before - stretch.stop - lead : before - stretch.start + spare]
                    given = starts[at, group], part.shape[1], noise[at, group]
                    part[group] = self._leakage.digitise(self._leakage.waveform(cycles), *given)
        return codes.reshape(len(inputs), -1)

    def capture_spans(
        self, inputs: Array, seeds: Array, layout: PointLayout, spans: Sequence[slice]
    ) -> Traces:
        """Return single captures of any `spans` of points. Each read emulates them again."""
        points = sum(span.stop - span.start for span in spans)
        rows = min(max(_POINTS_PER_BLOCK // points, 1), BLOCK_TRACES)
        by_layer = layout.overlaps(spans)

        def emulate(part: slice) -> Array:
            device, block = self._firmware.boot(), np.empty((len(inputs[part]), points), np.float32)
            for record, seed, trace in zip(inputs[part], seeds[part].tolist(), block, strict=True):
                device.random = np.random.PCG64(seed)
                device.start(record)
                for span, end, width, overlaps in zip(*layout[:3], by_layer, strict=True):
                    if not overlaps:
                        device.run(end)
                        continue
                    activity = device.machine.record(end, budget=BUDGET + 2 * layout.cycles)
                    for first, at in overlaps:
                        # Seed by position, so that the noise of different spans is independent.
                        noise_seed = (seed + (span.start + first) * 2**32) % 2**64
                        self._leakage.sample_cycles(
                            activity[first * width :], width, noise_seed, trace[at]
                        )
            return block

        parts = (slice(start, start + rows) for start in range(0, len(inputs), rows))
        return Traces(points, tuple(Block(len(inputs[p]), partial(emulate, p)) for p in parts))
