"""Locate the end of inference by template matching (paper, IV-B)."""

from typing import Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia.traces import Traces, match_template, misfits

# In samples: the return from the inference, and the quiet after it.
_BEFORE_END = 64
_AFTER_END = 192


@final
class EndTemplate:
    """The short pattern that ends every inference, and its place in other traces."""

    def __init__(self, window: int) -> None:
        self.window = window

    def fit(self, profiling: Traces, ends: Array) -> Self:
        """Average the first block of the profiling device's traces around their known `ends`."""
        around = profiling.window(ends - _BEFORE_END, _BEFORE_END + _AFTER_END)
        self._template = around.blocks[0].read().mean(axis=0)
        return self

    def window_starts(self, traces: Traces) -> tuple[Array, Array]:
        """Return where each trace's last `window` samples of inference begin, and the misfits."""
        template = self._template
        first, last = self.window - _BEFORE_END, traces.samples - len(template)
        found = traces.map(
            lambda block, _: match_template(block, template, first, last), "Aligning"
        )
        starts, fits = map(np.concatenate, zip(*found, strict=True))
        return starts + _BEFORE_END - self.window, misfits(fits, len(template))
