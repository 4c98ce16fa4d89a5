"""Overfitting and the leak: Table V and Figure 3."""

from collections.abc import Iterator
from typing import final

import numpy as np

from pscmia.attacks.outputs import Shadow
from pscmia.report.plots import COLOURS
from pscmia.studies._cell import Cell
from pscmia.studies._plots import by_cell, panels
from pscmia.studies._study import Grid, Plot, Study
from pscmia.studies._table import Estimate, class_estimates, estimates, paper_figures, share


@final
class TrainSize(Study):
    """A cell for each size."""

    title = "The size of the training set"
    method = (
        "Target and shadows have the same number of members, and train for the same epochs at "
        "every size."
    )
    grid = Grid(data=("mnist",), arch=("fc",), train_size=(200, 500, 1000, 2000, 5000))

    def __init__(self) -> None:
        super().__init__()
        self._pooled = self.table(
            "table-5",
            "Table V: the generalisation gap and the AUC",
            "train_size",
            paper=paper_figures("train-size"),
        )
        self._per_class = self.table(
            "figure-3", "Figure 3: the AUC in each class", "train_size", "attack", paper={}
        )

    def measure(self, cell: Cell) -> None:
        target = cell.folder.prepared.target
        attacks = {"pscmia": cell.run_pscmia(), "shadow": cell.experiment.run(Shadow())}
        figures = {
            "train_accuracy": share(target.train_accuracy, target.members),
            "test_accuracy": share(target.test_accuracy, target.members),
            "gap": Estimate(target.train_accuracy - target.test_accuracy),
            "shadow_auc": estimates(attacks["shadow"])["auc"],
            "auc": estimates(attacks["pscmia"])["auc"],
        }
        self._pooled.add((*cell.key, target.members), cell.seed, figures)
        for name, metrics in attacks.items():
            self._per_class.add(
                (*cell.key, target.members, name), cell.seed, class_estimates(metrics)
            )

    def plots(self) -> Iterator[Plot]:
        figure, places = panels(by_cell(self._per_class))
        for axes, (title, rows) in places:
            for attack, colour in zip(("pscmia", "shadow"), COLOURS, strict=False):
                own = {int(r.key[3]): r.ours for r in rows if r.key[4] == attack and r.ours}
                sizes = sorted(own)
                aucs = np.array([[each.value for each in own[size].values()] for size in sizes])
                axes.plot(sizes, aucs, color=colour, alpha=0.3, linewidth=0.8)
                axes.plot(
                    sizes,
                    aucs.mean(axis=1),
                    "o-",
                    color=colour,
                    label=f"{attack}: classes, and their mean",
                )
            axes.axhline(0.5, linestyle=":", color="grey")
            axes.set(title=title, xscale="log", xlabel="Members", ylabel="AUC")
            axes.set_xticks(sizes, map(str, sizes))
            axes.minorticks_off()
            axes.legend(frameon=False)
        yield Plot("figure-3", "Figure 3: the AUC in each class against the training size", figure)
