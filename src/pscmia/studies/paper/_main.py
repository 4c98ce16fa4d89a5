"""The paper's main results: Tables I, II, III, VI, VII, VIII and X."""

from collections.abc import Iterator
from statistics import fmean
from typing import final

from pscmia.attacks import ATTACKS, CLASSIFIERS, Sees
from pscmia.studies._cell import Cell
from pscmia.studies._plots import beside_paper
from pscmia.studies._study import Cells, Grid, Plot, Study
from pscmia.studies._table import Row, Table, class_estimates, estimates, paper_figures

_HEADLINE = ("pscmia", "shadow", "label_only")
# The board of an attack that sees no trace.
_ANY_BOARD = "any"


@final
class Main(Study):
    """Runs the attacks of the settings, which by default are the paper's."""

    title = "Every attack on every model"
    method = (
        "pscmia uses Extra Trees, except where a table names another classifier. The baselines see "
        "the model's outputs, which are the same on any board, and take their thresholds from the "
        "shadows."
    )
    grid = Grid()

    def __init__(self) -> None:
        super().__init__()
        self._accuracy = Table(
            "table-1", "Table I: the target models", ("data", "arch"), paper_figures("accuracy")
        )
        self.tables.append(self._accuracy)
        self._attack_tables = [
            (self._attack_table(name, title, arch, attacks), arch, attacks)
            for name, title, arch, attacks in (
                ("table-2", "Table II: attacks on FC models", "fc", _HEADLINE),
                ("table-3", "Table III: attacks on CNN models", "cnn", _HEADLINE),
                ("table-6", "Table VI: every attack on FC models", "fc", tuple(ATTACKS)),
                ("table-7", "Table VII: every attack on CNN models", "cnn", tuple(ATTACKS)),
            )
        ]
        title = "Table VIII: pscmia's classifiers"
        self._classifiers = self.table("table-8", title, "classifier", paper="classifiers")
        title = "Table X: pscmia's AUC in each class"
        self._per_class = self.table("table-10", title, paper="per-class")

    def _attack_table(self, name: str, title: str, arch: str, attacks: tuple[str, ...]) -> Table:
        table = self.table(name, title, "attack", paper="attacks")
        table.paper = {
            row.key: row.paper
            for row in table.rows()
            if table.value(row, "arch") == arch and table.value(row, "attack") in attacks
        }
        return table

    def measure(self, cell: Cell) -> None:
        data, arch, board = cell.key
        self._accuracy.add((data, arch), cell.seed, cell.target_accuracies())
        for name, attack in cell.settings.attacks.items():
            is_power = attack.sees == Sees.POWER
            metrics = cell.run_pscmia() if name == "pscmia" else cell.experiment.run(attack)
            key = data, arch, board if is_power else _ANY_BOARD, name
            for table, its_arch, attacks in self._attack_tables:
                if its_arch == arch and (name in attacks or attacks != _HEADLINE):
                    table.add(key, cell.seed, estimates(metrics))
            if name == "pscmia":
                self._per_class.add(cell.key, cell.seed, class_estimates(metrics))
                for each in CLASSIFIERS:
                    figures = estimates(cell.run_pscmia(each))
                    self._classifiers.add((*cell.key, each), cell.seed, figures)

    def conclude(self, cells: Cells) -> None:
        rows = self._power_rows()
        if gaps := [r.ours["auc"].value - r.paper["auc"] for r in rows if r.ours and r.paper]:
            self.notes.append(
                f"Over {len(gaps)} cells, pscmia's emulated AUC is on average "
                f"{fmean(map(abs, gaps)):.3f} away from the paper's "
                f"({fmean(gaps):+.3f} with its sign)."
            )

    def plots(self) -> Iterator[Plot]:
        yield Plot("auc", "pscmia beside the paper", beside_paper(self._power_rows()))

    def _power_rows(self) -> list[Row]:
        headline = (table for table, _, attacks in self._attack_tables if attacks == _HEADLINE)
        return [row for t in headline for row in t.rows() if t.value(row, "attack") == "pscmia"]
