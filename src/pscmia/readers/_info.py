"""What `pscmia traces info` says of a file."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._parallel import parallel_map
from pscmia.readers._open import open_traces
from pscmia.readers._screen import Problem, screen

_EXAMPLES = 3


@final
@dataclass(frozen=True)
class TraceInfo:
    """`first` is the first value, or `None` if that is not finite. `examples` are the first traces.

    `problems` has the zero-based rows that are `nan`, `flat` or `clipped`.
    """

    traces: int
    samples: int
    dtype: str
    first: float | None
    problems: dict[str, list[int]]
    examples: Array = field(repr=False)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the `examples` into a new `.png`, `.svg` or `.pdf` file."""
        from pscmia.readers._plot import plot_examples

        plot_examples(self.examples, self.traces, Path(path))


def trace_info(path: str | os.PathLike[str], *, select: str | None = None) -> TraceInfo:
    """Read every trace in a file or a folder, and say which of them an analysis would leave out."""
    with open_traces(Path(path), select) as file:
        examples = file.read(0, min(_EXAMPLES, file.traces))
        blocks = parallel_map(lambda span: screen(file.read(*span)).problem, file.spans())
        problem = np.concatenate(list(blocks))
    # Through text, so that a single-precision 4.4 stays 4.4.
    first = float(str(examples[0, 0]))
    return TraceInfo(
        file.traces,
        file.samples,
        examples.dtype.name,
        first if math.isfinite(first) else None,
        Problem.rows(problem),
        examples,
    )
