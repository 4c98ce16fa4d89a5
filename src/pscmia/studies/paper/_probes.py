"""What a trace tells of the model's output: Table IV and Figure 1."""

from collections.abc import Iterator
from functools import partial
from typing import final

import numpy as np
from scipy.special import entr, softmax
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from pscmia._arrays import Array
from pscmia._seeds import derive_seed
from pscmia.attacks import CLASSIFIERS, PaperFeatures, classifiers_on_threads
from pscmia.attacks.outputs import Shadow
from pscmia.report.plots import COLOURS
from pscmia.studies._cell import Cell
from pscmia.studies._plots import cell_title, panels
from pscmia.studies._study import CASE_STUDY, Plot, Study
from pscmia.studies._table import Estimate, paper_figures, share

_BINS = 10
_DRAWN = ("correctness", "confidence", "entropy", "margin")


@final
class Probes(Study):
    """One classifier for all classes, on the paper's 50 components."""

    title = "The model's output, recovered from traces"
    method = (
        "Classifiers learn each property from the shadows' traces, and recover it from the "
        "target's. Confidence, normalised entropy and margin are cut into bins 0.1 wide. Figures "
        "are over the values that occur on both sides; F1 and AUC are means over them."
    )
    grid = CASE_STUDY

    def __init__(self) -> None:
        super().__init__()
        self._table = self.table(
            "table-4",
            "Table IV: recovery from traces",
            "property",
            "classifier",
            paper=paper_figures("probes"),
        )
        self._drawn: list[tuple[str, Array, dict[str, tuple[Array, Array]]]] = []

    def measure(self, cell: Cell) -> None:
        profiling, scored, _ = cell.experiment.split
        scores, member = cell.experiment.scores(Shadow()).values, cell.member[scored]
        sanity = _figures(member.astype(int), np.stack([1 - scores, scores], axis=1), np.arange(2))
        self._table.add((*cell.key, "membership from outputs", "logistic"), cell.seed, sanity)
        drawn = {}
        for name, values in _properties(cell).items():
            is_share = values.dtype.kind == "f"
            bins = np.minimum(values * _BINS, _BINS - 1) if is_share else values
            known, truth = bins[profiling].astype(int), bins[scored].astype(int)
            seen = np.unique(known)
            if len(np.intersect1d(seen, truth)) < 2:
                self.notes.append(f"{cell_title(cell.key, cell.seed)}: {name} has only one value.")
                continue
            for classifier in ("logistic", "extra_trees"):
                compute = partial(_recover, cell, classifier, known)
                guess = cell.cached("probe", (name, classifier), compute)["probabilities"]
                self._table.add(
                    (*cell.key, name, classifier), cell.seed, _figures(truth, guess, seen)
                )
            if name in _DRAWN:
                drawn[name] = (
                    values[scored],
                    guess @ ((seen + 0.5) / _BINS if is_share else seen),
                )
        self._drawn.append((cell_title(cell.key, cell.seed), member, drawn))

    def plots(self) -> Iterator[Plot]:
        for number, (title, member, drawn) in enumerate(self._drawn, start=1):
            sides = enumerate(("In software", "From the trace"))
            items = [
                (side, name, pair[index]) for index, side in sides for name, pair in drawn.items()
            ]
            figure, places = panels(items, columns=len(drawn), height=2.4)
            for axes, (side, name, values) in places:
                for is_member, label, colour in zip(
                    (True, False), ("members", "non-members"), COLOURS, strict=False
                ):
                    own = values[member == is_member]
                    axes.hist(
                        own, np.linspace(0, 1, 21).tolist(), color=colour, alpha=0.55, label=label
                    )
                axes.set(title=side, xlabel=name)
            if items:
                figure.legend(
                    *axes.get_legend_handles_labels(),
                    loc="outside lower center",
                    ncols=2,
                    frameon=False,
                )
            yield Plot(f"figure-1-{number}", f"Figure 1: {title}", figure)


def _properties(cell: Cell) -> dict[str, Array]:
    probabilities = np.sort(softmax(cell.rows.logits.astype(np.float64), axis=1))
    predicted = cell.predicted
    return {
        "class": predicted,
        "correctness": (predicted == cell.rows.label).astype(int),
        "confidence": probabilities[:, -1],
        "entropy": entr(probabilities).sum(axis=1) / np.log(len(cell.classes)),
        "margin": probabilities[:, -1] - probabilities[:, -2],
    }


def _recover(cell: Cell, classifier: str, known: Array) -> dict[str, Array]:
    attacker = cell.experiment.attacker
    features = PaperFeatures(attacker.profiling_evidence())
    profiling, target = features.fitted, features.transform(attacker.power_evidence(target=True))
    with classifiers_on_threads():
        seed = derive_seed(cell.seed, "probe")
        return {"probabilities": CLASSIFIERS[classifier](profiling, known, target, seed)}


def _figures(truth: Array, probabilities: Array, seen: Array) -> dict[str, Estimate]:
    """`probabilities` has a column for each of the values `seen` in profiling."""
    kept = np.isin(truth, seen)
    truth, probabilities = np.searchsorted(seen, truth[kept]), probabilities[kept]
    values, counts = np.unique(truth, return_counts=True)
    ranked = np.argsort(-probabilities, axis=1, kind="stable")
    macro = {"labels": values, "average": "macro", "zero_division": 0}
    figures = {
        "base_accuracy": Estimate(counts.max() / len(truth)),
        "accuracy": share((ranked[:, 0] == truth).mean(), len(truth)),
        "base_balanced_accuracy": Estimate(1 / len(values)),
        "balanced_accuracy": Estimate(recall_score(truth, ranked[:, 0], **macro)),
        "f1": Estimate(f1_score(truth, ranked[:, 0], **macro)),
        "auc": Estimate(
            float(np.mean([roc_auc_score(truth == v, probabilities[:, v]) for v in values]))
        ),
    }
    if len(seen) > 2:
        figures["top_2_accuracy"] = share(
            (ranked[:, :2] == truth[:, None]).any(axis=1).mean(), len(truth)
        )
    return figures
