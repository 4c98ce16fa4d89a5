"""Noise added to the averaged traces: appendix C, Figure 6."""

from collections.abc import Iterator
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia.attacks import CLASSIFIERS
from pscmia.experiment import UNCHANGED, View
from pscmia.report.plots import COLOURS
from pscmia.studies._cell import Cell
from pscmia.studies._plots import by_cell, panels
from pscmia.studies._study import CASE_STUDY, Plot, Study
from pscmia.studies._table import Estimate, estimates, paper_figures
from pscmia.traces import Traces

LEVELS = (0, 0.25, 0.5, 0.75, 1)


def noisy_view(level: float, seed: int) -> View:
    """Return x + level x sd(x) x z for each trace x. Every pass over a block meets the same z."""

    def change(traces: Traces, is_target: bool) -> Traces:
        def add_noise(block: Array, rows: slice) -> Array:
            block = block.astype(np.float32)
            noise = generator(seed, "noise", is_target, rows.start).standard_normal(
                block.shape, np.float32
            )
            noise *= level * block.std(axis=1, keepdims=True)
            return np.asarray(block + noise)

        return traces.changed(add_noise, traces.samples)

    return View(("noise", level), change) if level else UNCHANGED


@final
class Noise(Study):
    """Features and classifiers are fitted again at each level."""

    title = "Noisier traces"
    method = (
        "Each aligned, averaged trace, profiling and target alike, gets Gaussian noise of ε times "
        "its own standard deviation. The paper gives its figures at ε = 1 only roughly: an AUC of "
        "0.85 to 0.86 and an accuracy of 0.78, on CINIC-10."
    )
    grid = CASE_STUDY

    def __init__(self) -> None:
        super().__init__()
        self._table = self.table(
            "figure-6",
            "Figure 6: pscmia under noise",
            "classifier",
            "epsilon",
            paper=paper_figures("noise"),
        )

    def measure(self, cell: Cell) -> None:
        for classifier in CLASSIFIERS:
            for level in LEVELS:
                metrics = cell.run_pscmia(classifier, noisy_view(level, cell.seed))
                pooled = estimates(metrics)
                figures = {
                    "auc": pooled["auc"],
                    "auc_sd": Estimate(float(np.std(list(metrics.per_class_auc.values())))),
                    "accuracy": pooled["accuracy"],
                    "accuracy_sd": Estimate(
                        float(np.std(list(metrics.per_class_accuracy.values())))
                    ),
                }
                self._table.add((*cell.key, classifier, level), cell.seed, figures)

    def plots(self) -> Iterator[Plot]:
        items = [(*group, name) for group in by_cell(self._table) for name in ("auc", "accuracy")]
        figure, places = panels(items)
        for axes, (title, rows, name) in places:
            for classifier, colour in zip(CLASSIFIERS, COLOURS, strict=False):
                own = [row.ours for row in rows if row.key[3] == classifier and row.ours]
                value, sd = (np.array([f[key].value for f in own]) for key in (name, f"{name}_sd"))
                axes.plot(LEVELS, value, "o-", color=colour, label=classifier)
                axes.fill_between(
                    LEVELS, value - sd, value + sd, color=colour, alpha=0.12, linewidth=0
                )
            axes.axhline(0.5, linestyle=":", color="grey")
            axes.set(title=title, xlabel="ε", ylabel="AUC" if name == "auc" else "Accuracy")
            axes.legend(frameon=False)
        yield Plot(
            "figure-6", "Figure 6: pooled, with ±1 standard deviation across classes", figure
        )
