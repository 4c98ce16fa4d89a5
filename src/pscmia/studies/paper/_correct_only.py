"""Whether correctly classified records leak too: section V-C2."""

from collections.abc import Iterator
from typing import final

import numpy as np

from pscmia.attacks import Pscmia
from pscmia.evaluation import balanced_rows
from pscmia.studies._cell import Cell
from pscmia.studies._plots import beside_paper
from pscmia.studies._study import CASE_STUDY, Plot, Study
from pscmia.studies._table import estimates


@final
class CorrectOnly(Study):
    """The whole attack, scaler and PCA included, is fitted again on what remains."""

    title = "Correctly classified records alone"
    method = (
        "Profiling and evaluation keep the records that their model gets right, and then as many "
        "members as non-members in each class."
    )
    grid = CASE_STUDY._replace(data=("cifar10", "cinic10"))

    def __init__(self) -> None:
        super().__init__()
        title = "Section V-C2: pscmia with correctness held equal"
        self._table = self.table("correct-only", title, "records", paper="correct-only")

    def measure(self, cell: Cell) -> None:
        self._table.add((*cell.key, "all"), cell.seed, estimates(cell.run_pscmia()))
        labels, is_right = cell.rows.label, cell.predicted == cell.rows.label
        profiled, scored = (
            balanced_rows(labels, np.where(is_right & side, cell.member, -1), seed=cell.seed)
            for side in (~cell.is_target, cell.is_target)
        )
        if not np.isin(labels[scored], labels[profiled]).any():
            self.notes.append(f"{cell.title}: too few records are right.")
            return
        included = cell.is_target & is_right & np.isin(labels, labels[profiled])
        included[profiled] = True
        metrics = cell.on_rows(included).run(Pscmia())
        self._table.add((*cell.key, "correct"), cell.seed, estimates(metrics))

    def plots(self) -> Iterator[Plot]:
        yield Plot("auc", "All records, and the correct ones", beside_paper(self._table.rows()))
