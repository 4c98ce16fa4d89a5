"""Locate the end of inference by template matching (paper, IV-B)."""

from typing import Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia.sca._landmark import Landmark
from pscmia.traces import Traces

# In samples: the return from the inference, and the quiet after it.
BEFORE_END = 64
_AFTER_END = 192


def end_pattern(profiling: Traces, ends: Array) -> Array:
    """Average the first block of the profiling device's traces around their known `ends`."""
    around = profiling.window(ends - BEFORE_END, BEFORE_END + _AFTER_END)
    return np.asarray(around.blocks[0].read().mean(axis=0))


@final
class EndTemplate:
    """The short pattern that ends every inference, and its place in other traces."""

    def __init__(self, window: int) -> None:
        self.window = window

    def fit(self, profiling: Traces, ends: Array) -> Self:
        """Learn the `pattern` from traces whose `ends` are known."""
        self.pattern = end_pattern(profiling, ends)
        return self

    def window_starts(self, traces: Traces) -> tuple[Array, Array]:
        """Return where each trace's last `window` samples of inference begin, and the fit."""
        first, last = self.window - BEFORE_END, traces.samples - len(self.pattern)
        places, fits = Landmark(self.pattern, first, last).match(traces)
        return places + BEFORE_END - self.window, fits
