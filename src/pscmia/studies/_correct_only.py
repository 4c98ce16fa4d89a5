"""The leak beyond right and wrong: section V-C2."""

from collections.abc import Iterator
from typing import final

import numpy as np

from pscmia.evaluation import balanced_rows
from pscmia.studies._cell import Cell
from pscmia.studies._plots import beside_paper, cell_title
from pscmia.studies._study import CASE_STUDY, Plot, Study
from pscmia.studies._table import estimates, paper_figures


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
        self._table = self.table(
            "correct-only",
            "Section V-C2: pscmia with correctness held equal",
            "records",
            paper=paper_figures("correct-only"),
        )

    def measure(self, cell: Cell) -> None:
        self._table.add((*cell.key, "all"), cell.seed, estimates(cell.power_attack()))
        correct = [p == labels for p, labels in zip(cell.predicted, cell.labels, strict=True)]
        rows = balanced_rows(
            cell.labels[0], np.where(correct[0], cell.member[0], -1), seed=cell.seed
        )
        profiled = np.isin(np.arange(len(correct[0])), rows)
        scored = correct[1] & np.isin(cell.labels[1], cell.labels[0][rows])
        if not len(balanced_rows(cell.labels[1], np.where(scored, cell.member[1], -1), seed=0)):
            self.notes.append(f"{cell_title(cell.key, cell.seed)}: too few records are right.")
            return
        scores = np.zeros(len(scored))
        scores[scored] = cell.observe(profiled, scored).scores("pscmia").values
        metrics = cell.evaluate(scores, among=scored)
        self._table.add((*cell.key, "correct"), cell.seed, estimates(metrics))

    def plots(self) -> Iterator[Plot]:
        yield Plot("auc", "All records, and the correct ones", beside_paper(self._table.rows()))
