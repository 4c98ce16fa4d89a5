"""Where in the inference the leak lies: Figure 4, and the three windows of section V-B2."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks import symmetric_kl
from pscmia.data import TARGET
from pscmia.pipeline import firmware_file
from pscmia.report.plots import COLOURS, mark_layer
from pscmia.sources import Scan
from pscmia.studies._cell import Cell, samples_view
from pscmia.studies._plots import beside_paper, cell_title, panels
from pscmia.studies._study import Grid, Plot, Study
from pscmia.studies._table import Estimate, estimates, paper_figures
from pscmia.traces import Traces, moments

_WINDOWS = ("argmax", "last layer and argmax", "last ReLU, last layer and argmax")
_DRAWN_POINTS = 200


@final
class Regions(Study):
    """The scan streams: no trace of a whole inference is ever stored."""

    title = "Where the leak lies"
    method = (
        "The KL divergence is over all profiling traces of the whole inference, aligned at the "
        "start of each layer, at one sample a cycle. The bench's noise is added to the variances "
        "in closed form. The windows count back from the end of inference; one that is longer than "
        "the board's stored window is not measured."
    )
    grid = Grid(data=("cifar10", "cinic10"), board=("stm32f3",))

    def __init__(self) -> None:
        super().__init__()
        self._windows = self.table(
            "windows",
            "Section V-B2: pscmia on three windows",
            "window",
            paper=paper_figures("windows"),
        )
        self._layers = self.table(
            "layers", "Figure 4: the divergence in each layer", "layer", paper={}
        )
        self._curves: list[tuple[str, list[str], Array]] = []

    def measure(self, cell: Cell) -> None:
        layers = list(cell.folder.prepared.layer_cycles)
        scan = cell.cached("scan", None, partial(_scan, cell))
        for name, curve, mean in zip(layers, scan["peaks"], scan["means"], strict=True):
            figures = {"peak_kl": Estimate(float(curve.max())), "mean_kl": Estimate(float(mean))}
            self._layers.add((*cell.key, name), cell.seed, figures)
        self._curves.append((cell_title(cell.key, cell.seed), layers, scan["peaks"]))
        for count, name in enumerate(_WINDOWS[: len(layers)], start=1):
            if start := cell.window_start_of(count):
                metrics = cell.power_attack(view=samples_view(start, cell.board.window))
                self._windows.add((*cell.key, name), cell.seed, estimates(metrics))

    def plots(self) -> Iterator[Plot]:
        figure, places = panels(self._curves, columns=1, height=2.9)
        for axes, (title, layers, peaks) in places:
            along = np.arange(peaks.size) / _DRAWN_POINTS
            axes.fill_between(along, peaks.ravel(), step="post", color=COLOURS[0], linewidth=0.4)
            axes.set(xlim=(0, len(layers)), ylim=(0, None), xticks=[], ylabel="Symmetric KL")
            axes.set_xlabel(f"{title}: each layer from start to end, stretched to equal width")
            for index, name in enumerate(layers):
                mark_layer((axes,), name, index, index + 1, shaded=index % 2 == 1)
        yield Plot("figure-4", "Figure 4: the divergence over the whole inference", figure)
        yield Plot("windows", "The three windows", beside_paper(self._windows.rows()))


def _scan(cell: Cell) -> Mapping[str, Array]:
    """Return each layer's mean divergence, and its peaks over `_DRAWN_POINTS` equal parts."""
    rows, folder = cell.rows, cell.folder
    firmware = {m: folder.read(firmware_file(m)) for m in folder.prepared.models if m != TARGET}
    scan = Scan(cell.board, firmware[rows.model[0]], rows.inputs[0])
    parts = [scan.traces(elf, rows.inputs[rows.model == model]) for model, elf in firmware.items()]
    groups = moments(Traces.concatenate(parts), cell.member[0].astype(np.int64), "Scanning")
    noise = scan.noise_variance / cell.settings.repeats
    divergence = symmetric_kl(groups._replace(variance=groups.variance + noise))
    layers = [divergence[scan.layer_of == index] for index in np.unique(scan.layer_of)]
    edges = np.arange(_DRAWN_POINTS) / _DRAWN_POINTS
    peaks = [np.maximum.reduceat(each, (edges * len(each)).astype(int)) for each in layers]
    return {"peaks": np.array(peaks), "means": np.array([each.mean() for each in layers])}
