"""A matrix of traces that is never in memory as a whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia._parallel import joined, parallel_map
from pscmia._progress import track
from pscmia.readers import TraceFile

BLOCK_TRACES = 250


class Block(NamedTuple):
    """A number of consecutive `traces`, and the function that reads them on any thread."""

    traces: int
    read: Callable[[], Array]


@final
@dataclass(frozen=True)
class Traces:
    """A lazy matrix of traces of `samples` values each, read in `blocks`.

    `map_tasks` decides where `map` works on the blocks, as an executor's `map` does.
    """

    samples: int
    blocks: tuple[Block, ...]
    map_tasks: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]] = parallel_map

    @classmethod
    def from_array(cls, array: Array) -> Self:
        """Wrap an array of shape (traces, samples), which may be a memory map."""
        parts = (
            array[start : start + BLOCK_TRACES] for start in range(0, len(array), BLOCK_TRACES)
        )
        blocks = (Block(len(part), partial(np.ascontiguousarray, part)) for part in parts)
        return cls(array.shape[1], tuple(blocks))

    @classmethod
    def from_file(cls, file: TraceFile, parts: Sequence[int] = ()) -> Self:
        """Wrap an open file. No block crosses from one of `parts`, given by length, to the next."""
        spans = file.spans()
        if parts:
            starts = accumulate(parts, initial=0)
            spans = [
                (start + a, start + b)
                for start, length in zip(starts, parts, strict=False)
                for a, b in file._replace(traces=length, stride=1).spans()
            ]
        blocks = (Block(b - a, partial(file.read, a, b)) for a, b in spans)
        return cls(file.samples, tuple(blocks))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of `parts`, which are equally long, one after another."""
        (samples,) = {part.samples for part in parts}
        return cls(samples, tuple(block for part in parts for block in part.blocks))

    def __len__(self) -> int:
        return sum(block.traces for block in self.blocks)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.read(), dtype)

    def window(self, starts: Array, samples: int) -> Traces:
        """Return `samples` values of each trace, from its own place in `starts`."""
        if len(starts) != len(self) or starts.min() < 0 or starts.max() + samples > self.samples:
            raise ValueError(f"a window of {samples} samples leaves traces of {self.samples}")

        def cut(block: Array, rows: slice) -> Array:
            windows = np.lib.stride_tricks.sliding_window_view(block, samples, axis=1)
            return np.asarray(windows[np.arange(len(block)), starts[rows]])

        return self.changed(cut, samples)

    def changed(self, change: Callable[[Array, slice], Array], samples: int) -> Traces:
        """Return lazy traces whose blocks are `change(block, its rows)`, of `samples` values."""

        def read(block: Block, rows: slice) -> Array:
            return change(block.read(), rows)

        blocks = (Block(b.traces, partial(read, b, rows)) for b, rows in self._blocks_with_rows())
        return Traces(samples, tuple(blocks), self.map_tasks)

    def take(self, chosen: Array) -> Traces:
        """Return the rows at which the boolean `chosen` is true."""

        def read(block: Block, rows: slice) -> Array:
            return block.read() if chosen[rows].all() else block.read()[chosen[rows]]

        kept = ((block, rows) for block, rows in self._blocks_with_rows() if chosen[rows].any())
        blocks = (Block(int(chosen[rows].sum()), partial(read, b, rows)) for b, rows in kept)
        return Traces(self.samples, tuple(blocks), self.map_tasks)

    def read(self) -> Array:
        """Return all rows as one array, which must fit in memory."""
        return np.concatenate([block.read() for block in self.blocks])

    def map[Result](
        self, task: Callable[[Array, slice], Result], description: str
    ) -> Iterator[Result]:
        """Yield `task(block, its rows)` in order, computed on all cores under a progress bar."""
        results = self.map_tasks(
            lambda each: task(each[0].read(), each[1]), self._blocks_with_rows()
        )
        return track(results, description, len(self.blocks))

    def gather(self, task: Callable[[Array, slice], Array], description: str) -> Array:
        """Return the results of `map`, which have a row a trace, as one array."""
        return joined(self.map(task, description), len(self))

    def _blocks_with_rows(self) -> Iterator[tuple[Block, slice]]:
        edges = accumulate((block.traces for block in self.blocks), initial=0)
        return zip(self.blocks, (slice(*pair) for pair in pairwise(edges)), strict=True)
