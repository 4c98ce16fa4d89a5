"""Read a device's captures as tables: a row for each iteration of each of the program's loops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia._parallel import joined
from pscmia.attacks._evidence import Captures, Unaveraged
from pscmia.sca import ADAPTING_CAPTURES, Layout, LoopReader, stretches
from pscmia.traces import BLOCK_TRACES

# All tables together are cut down to about so many values before a ridge regression.
_MOST_VALUES = 1024
# A table's principal components come from so many of its rows.
_COMPONENT_ROWS = 20_000
NO_PROGRAM = "could not follow the program through the traces"


class Reading(NamedTuple):
    """A `reader` that has adapted to a device, for rows that hold `per_row` captures."""

    reader: LoopReader
    per_row: int

    def tables(self, block: Array) -> dict[int, Array]:
        """Return a block's tables (captures, iterations, k) by their number of iterations."""
        features = self.reader.features(block.reshape(len(block) * self.per_row, -1))
        return {n: features[:, columns] for n, columns in self.reader.layout.tables.items()}


def fresh_captures(captures: Captures, count: int) -> Unaveraged | None:
    """Return `count` new captures of the last layers' loops, if the attacker can take any."""
    program = captures.program() if captures.budget else None
    loops = program.last_loops() if program else []
    return captures.fresh(stretches(loops), count) if loops else None


def reading_of(
    captures: Captures, source: Unaveraged, layout: Layout | None = None
) -> Reading | None:
    """Adapt to the device behind `source`, unless that does not show the program.

    With a `layout` from another device, the same loops are read.
    """
    if not (program := captures.program()):
        return None
    rows = -(-ADAPTING_CAPTURES // source.per_row)
    examples = source.traces.take(np.arange(len(source.traces)) < rows).read()
    examples = examples.reshape(len(examples) * source.per_row, -1)
    for rate in captures.sample_rates:
        if source.edges is None:
            reader = LoopReader.of_window(program, examples, rate, layout)
        else:
            reader = LoopReader.of_stretches(program, examples, source.edges, rate)
        if reader:
            return Reading(reader, source.per_row)
    return None


def flattened(tables: Sequence[Array], expand: Callable[[Array], Array] = np.asarray) -> Array:
    """Return tables (n, iterations, k) side by side. A wide one keeps its principal components.

    `expand` may first add columns to some of a table's rows. The result has the tables' type.
    """
    left, parts = _MOST_VALUES, []
    for number, table in enumerate(sorted(tables, key=lambda each: each[0].size)):
        width = max(left // (len(tables) - number) // table.shape[1], 1)
        examples = expand(table[: _COMPONENT_ROWS // table.shape[1] + 1].astype(np.float32))
        rows, basis = examples.reshape(-1, examples.shape[2]), None
        if rows.shape[1] > width:
            basis = np.linalg.eigh(np.cov(rows.T))[1][:, -width:].astype(np.float32)
        parts.append((table, basis))
        left -= table.shape[1] * min(rows.shape[1], width)

    def block(start: int) -> Array:
        columns = []
        for table, basis in parts:
            values = expand(table[start : start + BLOCK_TRACES].astype(np.float32))
            columns.append((values if basis is None else values @ basis).reshape(len(values), -1))
        return np.hstack(columns, dtype=tables[0].dtype)

    return joined(map(block, range(0, len(tables[0]), BLOCK_TRACES)), len(tables[0]))
