"""Where each layer lies in a capture of an entire inference."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from pscmia._arrays import Array
from pscmia.firmware import Firmware, symbols

# Room for a run that is longer than any of the trials, in units of their range.
_ROOM = 0.3


class PointLayout(NamedTuple):
    """Each layer starts at a fixed point, and a run that is shorter than its span ends in silence.

    That grants the attacker where each layer starts, which its pattern shows in any trace. A layer
    has the points of its entry in `spans`, runs until the firmware's mark in `ends`, and has one
    point for every `pools` cycles. The longest inference takes about `cycles`.
    """

    spans: tuple[slice, ...]
    ends: tuple[str, ...]
    pools: Array
    cycles: int

    @classmethod
    def measure(
        cls, firmware: Firmware, trials: Array, layers: Sequence[int], most_points: int = 1 << 17
    ) -> Self:
        """Time the `trials`. `layers` are indices in running order, from 0; others join them."""
        device, ends = firmware.boot(), (*map(symbols.layer_start, layers[1:]), symbols.END)
        lengths = np.empty((len(trials), len(layers)), np.int64)
        for record, own in zip(trials, lengths, strict=True):
            device.start(record)
            own[:] = [device.run(mark) for mark in ends]
        longest = lengths.max(axis=0) + _ROOM * np.ptp(lengths, axis=0)
        pools = np.ceil(np.maximum(longest, 1) / most_points).astype(int)
        edges = np.cumsum([0, *np.ceil(longest / pools).astype(int)]).tolist()
        return cls(tuple(slice(*pair) for pair in pairwise(edges)), ends, pools, int(longest.sum()))

    def pieces(self, wanted: Sequence[slice]) -> list[list[tuple[int, slice]]]:
        """Return each layer's parts of the `wanted` points, which a capture holds side by side.

        A part is its first point within the layer, and its columns in the capture.
        """
        columns = np.cumsum([0, *(span.stop - span.start for span in wanted)]).tolist()
        return [
            [
                (low - layer.start, slice(at + low - span.start, at + high - span.start))
                for span, at in zip(wanted, columns, strict=False)
                if (low := max(span.start, layer.start)) < (high := min(span.stop, layer.stop))
            ]
            for layer in self.spans
        ]
