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
from pscmia.studies._plots import legend_below, panels
from pscmia.studies._study import CASE_STUDY, Plot, Study
from pscmia.studies._table import Estimate, proportion

_BINS = 10
_PLOTTED = ("correctness", "confidence", "entropy", "margin")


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
        title = "Table IV: recovery from traces"
        self._table = self.table("table-4", title, "property", "classifier", paper="probes")
        # For each cell: its title, the membership, and each property's true and recovered values.
        self._plotted: list[tuple[str, Array, dict[str, tuple[Array, Array]]]] = []

    def measure(self, cell: Cell) -> None:
        profiling, scored, _ = cell.experiment.split
        scores, member = cell.experiment.scores(Shadow()).values, cell.member[scored]
        baseline = _probe_metrics(
            member.astype(int), np.stack([1 - scores, scores], axis=1), np.arange(2)
        )
        self._table.add((*cell.key, "membership from outputs", "logistic"), cell.seed, baseline)
        plotted = {}
        for name, values in _properties(cell).items():
            is_continuous = values.dtype.kind == "f"
            bins = np.minimum(values * _BINS, _BINS - 1) if is_continuous else values
            profiling_truth, truth = bins[profiling].astype(int), bins[scored].astype(int)
            seen = np.unique(profiling_truth)
            if len(np.intersect1d(seen, truth)) < 2:
                self.notes.append(f"{cell.title}: {name} has only one value.")
                continue
            for classifier in ("logistic", "extra_trees"):
                compute = partial(_fit_and_predict, cell, classifier, profiling_truth)
                guess = cell.cached("probe", (name, classifier), compute)["probabilities"]
                figures = _probe_metrics(truth, guess, seen)
                self._table.add((*cell.key, name, classifier), cell.seed, figures)
            if name in _PLOTTED:
                centres = (seen + 0.5) / _BINS if is_continuous else seen
                plotted[name] = values[scored], guess @ centres
        self._plotted.append((cell.title, member, plotted))

    def plots(self) -> Iterator[Plot]:
        edges = np.linspace(0, 1, 21).tolist()
        for number, (title, member, plotted) in enumerate(self._plotted, start=1):
            items = [("In software", name, true) for name, (true, _) in plotted.items()]
            items += [("From the trace", name, guess) for name, (_, guess) in plotted.items()]
            figure, subplots = panels(items, columns=len(plotted), height=2.4)
            for axes, (source, name, values) in subplots:
                axes.hist(values[member], edges, color=COLOURS[0], alpha=0.55, label="members")
                axes.hist(values[~member], edges, color=COLOURS[1], alpha=0.55, label="non-members")
                axes.set(title=source, xlabel=name)
            if items:
                legend_below(figure, axes)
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


def _fit_and_predict(cell: Cell, classifier: str, profiling_truth: Array) -> dict[str, Array]:
    attacker = cell.experiment.attacker
    features = PaperFeatures(attacker.profiling_evidence())
    profiling, target = features.fitted, features.transform(attacker.power_evidence(target=True))
    with classifiers_on_threads():
        seed = derive_seed(cell.seed, "probe")
        return {"probabilities": CLASSIFIERS[classifier](profiling, profiling_truth, target, seed)}


def _probe_metrics(truth: Array, probabilities: Array, seen: Array) -> dict[str, Estimate]:
    """Score a probe. `probabilities` has a column for each value that was `seen` in profiling."""
    kept = np.isin(truth, seen)
    truth, probabilities = np.searchsorted(seen, truth[kept]), probabilities[kept]
    values, counts = np.unique(truth, return_counts=True)
    ranked = np.argsort(-probabilities, axis=1, kind="stable")
    aucs = [roc_auc_score(truth == value, probabilities[:, value]) for value in values]
    macro = {"labels": values, "average": "macro", "zero_division": 0}
    figures = {
        "base_accuracy": Estimate(counts.max() / len(truth)),
        "accuracy": proportion((ranked[:, 0] == truth).mean(), len(truth)),
        "base_balanced_accuracy": Estimate(1 / len(values)),
        "balanced_accuracy": Estimate(recall_score(truth, ranked[:, 0], **macro)),
        "f1": Estimate(f1_score(truth, ranked[:, 0], **macro)),
        "auc": Estimate(float(np.mean(aucs))),
    }
    if len(seen) > 2:
        in_top_two = (ranked[:, :2] == truth[:, None]).any(axis=1)
        figures["top_2_accuracy"] = proportion(in_top_two.mean(), len(truth))
    return figures
