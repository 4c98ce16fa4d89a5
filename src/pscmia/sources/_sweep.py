"""Single noisy captures of any part of an inference, emulated again at each read."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.boards import Board
from pscmia.emulator import BUDGET
from pscmia.firmware import symbols
from pscmia.sources._device import Device
from pscmia.traces import BLOCK_TRACES, Block, Traces

# A longer layer has a point for every two, three... cycles. These bound the memory.
_POINTS_A_LAYER = 1 << 17
_POINTS_A_BLOCK = 24_000_000
# Room for a run that is longer than any of the trials, in units of their range.
_ROOM = 0.3


@final
class Sweep:
    """Gives one point a cycle. Each layer begins at a fixed point, and ends in silence.

    That grants the attacker where each layer starts, which its pattern shows in any trace.
    `firsts` are the indices of the layers that run once, and 0; `layers` are their points.
    """

    def __init__(self, board: Board, elf: bytes, trials: Array, firsts: Sequence[int]) -> None:
        self._board, device = board, Device(board, elf)
        self._marks = [*map(symbols.layer_start, firsts), symbols.END]
        lengths = np.empty((len(trials), len(firsts)), np.int64)
        for record, own in zip(trials, lengths, strict=True):
            device.start(record)
            own[:] = [device.run(mark) for mark in self._marks[1:]]
        longest = lengths.max(axis=0) + _ROOM * np.ptp(lengths, axis=0)
        self._pools = np.ceil(np.maximum(longest, 1) / _POINTS_A_LAYER).astype(int)
        edges = np.cumsum([0, *np.ceil(longest / self._pools).astype(int)]).tolist()
        self.layers = tuple(slice(*pair) for pair in pairwise(edges))
        self.cycles = int(longest.sum())

    def traces(
        self, elf: bytes, inputs: Array, seeds: Array, spans: Sequence[slice], *, profiling: bool
    ) -> Traces:
        """Return the points of `spans`, side by side. A seed fixes all that is random."""
        points = sum(span.stop - span.start for span in spans)
        rows = min(max(_POINTS_A_BLOCK // points, 1), BLOCK_TRACES)
        parts = (slice(start, start + rows) for start in range(0, len(inputs), rows))
        emulate = partial(self._emulate, elf, spans, profiling)
        blocks = (Block(len(inputs[p]), partial(emulate, inputs[p], seeds[p])) for p in parts)
        return Traces(points, tuple(blocks))

    def _emulate(
        self, elf: bytes, spans: Sequence[slice], profiling: bool, inputs: Array, seeds: Array
    ) -> Array:
        bench = self._board.bench.sibling() if profiling else self._board.bench
        device = Device(self._board, elf)
        columns = np.cumsum([0, *(s.stop - s.start for s in spans)])
        # For each layer: the first point of a piece within it, and the piece's columns.
        pieces = [
            [
                (low - layer.start, slice(at + low - span.start, at + high - span.start))
                for span, at in zip(spans, columns.tolist(), strict=False)
                if (low := max(span.start, layer.start)) < (high := min(span.stop, layer.stop))
            ]
            for layer in self.layers
        ]
        block = np.empty((len(inputs), columns[-1]), np.float32)
        for record, seed, trace in zip(inputs, seeds.tolist(), block, strict=True):
            device.random = np.random.PCG64(seed)
            device.start(record)
            for number, (mark, pool, own) in enumerate(
                zip(self._marks[1:], self._pools, pieces, strict=True)
            ):
                if not own:
                    device.run(mark)
                    continue
                activity = device.machine.record(mark, budget=BUDGET + 2 * self.cycles)
                for first, place in own:
                    # A piece's noise follows from its place, so that no two share theirs.
                    noise = seed + (self.layers[number].start + first) * 2**32
                    bench.sample_cycles(activity[first * pool :], pool, noise % 2**64, trace[place])
        return block
