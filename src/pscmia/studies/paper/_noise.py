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
from pscmia.studies._plots import by_cell, finish_curves, panels
from pscmia.studies._study import CASE_STUDY, Plot, Study
from pscmia.studies._table import Estimate, estimates
from pscmia.traces import Traces

LEVELS = (0, 0.25, 0.5, 0.75, 1)
_METRICS = ("auc", "accuracy")


def noisy_view(level: float, seed: int) -> View:
    """Return the view x + level * std(x) * z of each trace x. The noise z is the same each read."""

    def change(traces: Traces, is_target: bool) -> Traces:
        def add_noise(block: Array, rows: slice) -> Array:
            block = block.astype(np.float32)
            rng = generator(seed, "noise", is_target, rows.start)
            noise = rng.standard_normal(block.shape, np.float32)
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
        title = "Figure 6: pscmia under noise"
        self._table = self.table("figure-6", title, "classifier", "epsilon", paper="noise")

    def measure(self, cell: Cell) -> None:
        for classifier in CLASSIFIERS:
            for level in LEVELS:
                metrics = cell.run_pscmia(classifier, noisy_view(level, cell.seed))
                figures: dict[str, Estimate] = {}
                for name, pooled in estimates(metrics, _METRICS).items():
                    per_class = list(getattr(metrics, f"per_class_{name}").values())
                    figures |= {name: pooled, f"{name}_sd": Estimate(float(np.std(per_class)))}
                self._table.add((*cell.key, classifier, level), cell.seed, figures)

    def plots(self) -> Iterator[Plot]:
        table = self._table
        figure, subplots = panels([(*cell, name) for cell in by_cell(table) for name in _METRICS])
        for axes, (title, rows, name) in subplots:
            for classifier, colour in zip(CLASSIFIERS, COLOURS, strict=False):
                ours = [
                    r.ours for r in rows if table.value(r, "classifier") == classifier and r.ours
                ]
                y, sd = (np.array([f[key].value for f in ours]) for key in (name, f"{name}_sd"))
                axes.plot(LEVELS, y, "o-", color=colour, label=classifier)
                axes.fill_between(LEVELS, y - sd, y + sd, color=colour, alpha=0.12, linewidth=0)
            axes.set(title=title, xlabel="ε")
            finish_curves(axes, name)
        title = "Figure 6: pooled, with ±1 standard deviation across classes"
        yield Plot("figure-6", title, figure)
