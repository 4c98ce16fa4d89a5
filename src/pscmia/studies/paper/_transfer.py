"""An attack profiled on one data set, against a model of another: Figures 5 and 7."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks import Pscmia
from pscmia.experiment import Scores
from pscmia.studies._cell import Cell
from pscmia.studies._plots import cell_title, panels
from pscmia.studies._study import Cells, Grid, Plot, Study
from pscmia.studies._table import estimates

# The correlation of two copies of a picture, which differ by their data set's mean and rounding.
_SAME_PICTURE = 0.9995
_BLOCK = 500


class _FittedAttack(NamedTuple):
    """The `attack` as it was fitted on the shadows' `inputs` from one data set."""

    data: str
    key: str
    attack: Pscmia
    inputs: Array


def shared_records(inputs: Array, others: Array) -> Array:
    """Return for each of `inputs` whether `others` has the same record, up to gain and offset."""

    def unit_vectors(records: Array) -> Array:
        flat = records.reshape(len(records), -1).astype(np.float32)
        flat -= flat.mean(axis=1, keepdims=True)
        return np.asarray(flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1))

    ours, theirs = unit_vectors(inputs), unit_vectors(others).T
    best = [(ours[at : at + _BLOCK] @ theirs).max(axis=1) for at in range(0, len(ours), _BLOCK)]
    return np.asarray(np.concatenate(best) > _SAME_PICTURE)


@final
class Transfer(Study):
    """The first pass fits the attack in each cell. The second scores the other cells' targets."""

    title = "Transfer between data sets"
    method = (
        "The scaler, the PCA and the classifiers come from the shadows of one data set, and score "
        "the target of another, with classes matched by their order. Target records that the other "
        "data set's shadows also hold are left out: CINIC-10 contains CIFAR-10."
    )
    grid = Grid()

    def __init__(self) -> None:
        super().__init__()
        title = "Figures 5 and 7: pscmia across data sets"
        self._table = self.table("transfer", title, "profiled_on", paper="transfer")
        self._sources: dict[object, list[_FittedAttack]] = defaultdict(list)

    def measure(self, cell: Cell) -> None:
        data, experiment, attack = cell.key[0], cell.experiment, Pscmia()
        attack.fit(experiment.attacker.profiling_evidence(), experiment.split.member)
        source = _FittedAttack(
            data, experiment.traces.key, attack, cell.rows.inputs[~cell.is_target]
        )
        self._sources[_transfer_key(cell)].append(source)
        self._table.add((*cell.key, data), cell.seed, estimates(cell.run_pscmia()))

    def conclude(self, cells: Cells) -> None:
        for opened in cells:
            with opened as cell:
                for source in self._sources[_transfer_key(cell)]:
                    if source.data != cell.key[0]:
                        self._transfer(source, cell)

    def _transfer(self, source: _FittedAttack, cell: Cell) -> None:
        shared = np.zeros(len(cell.member), bool)
        shared[cell.is_target] = shared_records(cell.rows.inputs[cell.is_target], source.inputs)
        if shared.any():
            self.notes.append(f"{cell.title}: {shared.sum()} records are also in {source.data}.")
        if len(set(cell.member[cell.is_target & ~shared])) == 2:
            experiment = replace(cell.experiment, included=~shared)
            target = experiment.attacker.power_evidence(target=True)
            found = cell.cached(
                "transfer", source.key, lambda: {"all": source.attack.score(target)}
            )
            metrics = experiment.measure(Scores(found["all"], Pscmia.threshold))
            self._table.add((*cell.key, source.data), cell.seed, estimates(metrics))

    def plots(self) -> Iterator[Plot]:
        grids: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
        for ((data, arch, board, source), seed), figures in self._table.measured.items():
            grids[cell_title((arch, board), seed)][source, data] = figures["auc"].value
        figure, subplots = panels(list(grids.items()))
        for axes, (title, aucs) in subplots:
            names = list(dict.fromkeys(source for source, _ in aucs))
            matrix = np.array([[aucs.get((a, b), np.nan) for b in names] for a in names])
            axes.imshow(matrix, cmap="Oranges", vmin=0.5, vmax=1.05, aspect="auto")
            for (source, data), auc in aucs.items():
                x, y = names.index(data), names.index(source)
                axes.text(x, y, f"{auc:.3f}", ha="center", va="center")
            axes.set_xticks(range(len(names)), names)
            axes.set_yticks(range(len(names)), names)
            axes.set(title=title, xlabel="Target", ylabel="Profiled on")
        yield Plot("figure-5", "Figures 5 and 7: the AUC", figure)


def _transfer_key(cell: Cell) -> object:
    """Return what two cells must share for an attack to carry over."""
    return cell.key[1:], cell.seed, len(cell.classes), cell.rows.inputs.shape[1:]
