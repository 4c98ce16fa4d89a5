"""Overfitting and the leak: Table V and Figure 3."""

from collections.abc import Iterator
from typing import final

import numpy as np

from pscmia.attacks.outputs import Shadow
from pscmia.report.plots import COLOURS
from pscmia.studies._cell import Cell
from pscmia.studies._plots import by_cell, finish_curves, panels
from pscmia.studies._study import Grid, Plot, Study
from pscmia.studies._table import Estimate, class_estimates, estimates


@final
class TrainSize(Study):
    """Audits the same data set at each of several training set sizes."""

    title = "The size of the training set"
    method = (
        "Target and shadows have the same number of members, and train for the same epochs at "
        "every size."
    )
    grid = Grid(data=("mnist",), arch=("fc",), train_size=(200, 500, 1000, 2000, 5000))

    def __init__(self) -> None:
        super().__init__()
        title = "Table V: the generalisation gap and the AUC"
        self._pooled = self.table("table-5", title, "train_size", paper="train-size")
        title = "Figure 3: the AUC in each class"
        self._per_class = self.table("figure-3", title, "train_size", "attack")

    def measure(self, cell: Cell) -> None:
        target = cell.folder.prepared.target
        attacks = {"pscmia": cell.run_pscmia(), "shadow": cell.experiment.run(Shadow())}
        figures = cell.target_accuracies() | {
            "gap": Estimate(target.train_accuracy - target.test_accuracy),
            "shadow_auc": estimates(attacks["shadow"])["auc"],
            "auc": estimates(attacks["pscmia"])["auc"],
        }
        key = (*cell.key, target.members)
        self._pooled.add(key, cell.seed, figures)
        for name, metrics in attacks.items():
            self._per_class.add((*key, name), cell.seed, class_estimates(metrics))

    def plots(self) -> Iterator[Plot]:
        column = self._per_class.value
        figure, subplots = panels(by_cell(self._per_class))
        for axes, (title, rows) in subplots:
            for attack, colour in zip(("pscmia", "shadow"), COLOURS, strict=False):
                matching = (row for row in rows if column(row, "attack") == attack)
                by_size = {int(column(row, "train_size")): row.ours for row in matching if row.ours}
                sizes, label = sorted(by_size), f"{attack}: classes, and their mean"
                aucs = np.array([[auc.value for auc in by_size[size].values()] for size in sizes])
                axes.plot(sizes, aucs, color=colour, alpha=0.3, linewidth=0.8)
                axes.plot(sizes, aucs.mean(axis=1), "o-", color=colour, label=label)
            axes.set(title=title, xlabel="Members")
            finish_curves(axes, "auc", log_ticks=sizes)
        yield Plot("figure-3", "Figure 3: the AUC in each class against the training size", figure)
