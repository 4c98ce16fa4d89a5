"""How long to record: the attacks' strength against the number of profiling captures."""

from collections.abc import Iterator
from typing import final

import numpy as np

from pscmia.attacks import ATTACKS
from pscmia.report.plots import COLOURS
from pscmia.studies._cell import Cell
from pscmia.studies._plots import by_cell, panels
from pscmia.studies._study import Grid, Plot, Study
from pscmia.studies._table import Table, estimates

_ATTACKS = ("calibrated", "pscmia")
_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_FIGURES = {"auc": "AUC", "tpr_at_1pct_fpr": "TPR at 1% FPR"}
BUDGET_KEYS = ("attack", "captures", "repeats")


def add_attack(table: Table, cell: Cell, name: str, share: float = 1) -> None:
    """Add the row of an attack that profiles a `share` of the shadows' rows."""
    profiled, repeats = cell.first_share(share), cell.settings.repeats
    figures = estimates(cell.on_rows(profiled | cell.is_target).run(ATTACKS[name]()))
    captures = repeats * int(profiled.sum())
    table.add((*cell.key, name, captures, repeats), cell.seed, {n: figures[n] for n in _FIGURES})


@final
class Budget(Study):
    """Single captures of ever more of the shadows' records, then all of them with repeats."""

    title = "How many captures an audit needs"
    method = (
        "Profiling captures are those of the shadows' first records. Each of the target's records "
        "is captured as often as a profiling record. References train on all of the shadows' "
        "records, since they cost no capture."
    )
    grid = Grid(("cifar10",), ("fc",), ("stm32f3",))

    def __init__(self) -> None:
        super().__init__()
        title = "Attacks by the number of profiling captures"
        self._table = self.table("budget", title, *BUDGET_KEYS, paper={})

    def measure(self, cell: Cell) -> None:
        with cell.single_captures() as single:
            for name in _ATTACKS:
                for share in _SHARES:
                    add_attack(self._table, single, name, share)
                add_attack(self._table, cell, name)

    def plots(self) -> Iterator[Plot]:
        figure, places = panels(
            [(*each, name) for each in by_cell(self._table) for name in _FIGURES]
        )
        for axes, (title, rows, name) in places:
            for attack, colour in zip(_ATTACKS, COLOURS, strict=False):
                own = {int(r.key[4]): r.ours[name] for r in rows if r.key[3] == attack and r.ours}
                value, low, high = np.array(list(own.values())).T
                axes.plot(list(own), value, "o-", color=colour, label=attack)
                axes.fill_between(list(own), low, high, color=colour, alpha=0.12, linewidth=0)
            axes.axhline(0.5 if name == "auc" else 0.01, linestyle=":", color="grey")
            axes.set(title=title, xscale="log", xlabel="Profiling captures", ylabel=_FIGURES[name])
            axes.set_xticks(list(own), map(str, own))
            axes.minorticks_off()
            axes.legend(frameon=False)
        yield Plot("budget", "Strength against captures; the last point has repeats", figure)
