"""Cutting the argmax out of the trace: appendix B, Table IX."""

from collections.abc import Iterator
from typing import final

from pscmia.studies._cell import Cell, samples_view
from pscmia.studies._plots import beside_paper
from pscmia.studies._study import Grid, Plot, Study
from pscmia.studies._table import estimates


@final
class NoArgmax(Study):
    """As in the paper, the traces are cut. The firmware stays as it is."""

    title = "Without the argmax"
    method = (
        "The window loses as many of its last samples as the argmax takes at its longest. What "
        "remains is still aligned on the end of inference, so its shift tells how long the argmax "
        "ran."
    )
    grid = Grid(board=("stm32f3",))

    def __init__(self) -> None:
        super().__init__()
        title = "Table IX: pscmia with and without the argmax"
        self._table = self.table("table-9", title, "argmax", paper="no-argmax")

    def measure(self, cell: Cell) -> None:
        self._table.add((*cell.key, "kept"), cell.seed, estimates(cell.run_pscmia()))
        if stop := cell.window_start_of(1):
            metrics = cell.run_pscmia(view=samples_view(0, stop))
            self._table.add((*cell.key, "removed"), cell.seed, estimates(metrics))
        else:
            self.notes.append(f"{cell.title}: the argmax fills the window.")

    def plots(self) -> Iterator[Plot]:
        yield Plot("auc", "With and without the argmax", beside_paper(self._table.rows()))
