"""One audit of a study's grid. Its traces are emulated only if a result is not yet in the cache."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks import ATTACKS, COMPONENTS, PerClass
from pscmia.boards import BOARDS
from pscmia.data import TARGET, Source
from pscmia.emulator import SAMPLES_A_CYCLE
from pscmia.evaluation import Metrics, Sample, balanced_rows
from pscmia.pipeline import (
    Cache,
    Observations,
    Plan,
    Recording,
    References,
    Rows,
    RunFolder,
    Sides,
    capture_emulated,
    code_key,
    content_key,
    drop_emulated_traces,
    firmware_file,
    open_folder,
    prepare_folder,
)
from pscmia.sources import inference_profile
from pscmia.traces import PrincipalComponents, Projection, Traces

# The paper's headline tables use this one.
HEADLINE_CLASSIFIER = "extra_trees"
_PROFILED_RECORDS = 200


class View(NamedTuple):
    """A change to the aligned traces: `change(traces, is_target)`. `key` says all about it."""

    key: object = None
    change: Callable[[Traces, bool], Traces] = lambda traces, _: traces


WHOLE = View()


def samples_view(start: int, stop: int) -> View:
    """Return the view of the window's samples `start` to `stop`."""
    return View((start, stop), lambda t, _: t.window(np.full(len(t), start), stop - start))


class Features(NamedTuple):
    """The principal components of the shadows' rows and of the target's, and how they were made."""

    profiling: Array
    target: Array
    projection: Projection


def data_name(source: str) -> str:
    """Return what the tables call a data set."""
    parsed = Source.parse(source)
    return parsed.name or parsed.without_folders()


@contextmanager
def open_cell(plan: Plan, runs: Path, cache: Cache) -> Iterator["Cell"]:
    """Prepare the cell's run folder, and drop its traces afterwards."""
    settings = plan.settings
    name = f"{settings.arch}-{settings.board}-{plan.key()[:12]}-{settings.repeats}"
    with open_folder(runs / name, create=True, cache=cache) as folder:
        prepare_folder(folder, plan)
        capture_emulated(folder, models=())
        try:
            yield Cell(plan, folder)
        finally:
            drop_emulated_traces(folder)


@final
class Cell:
    """`key` is the data set, the architecture and the board. Pairs are (shadows', target's)."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self.settings, self.classes, self.folder = plan.settings, plan.data.classes, folder
        self.key = data_name(plan.settings.data), plan.settings.arch, plan.settings.board
        self.seed, self.board = plan.settings.seed, BOARDS[plan.settings.board]
        self.rows = Rows.of(folder)
        self._shadow_rows = int((self.rows.model != TARGET).sum())
        self.labels = self.sides(self.rows.label)
        self.member = self.sides(np.concatenate([each.member for each in plan.partitions]))
        self.variant = "none"
        self._captured: set[str] = set()
        self._plan, self._references = plan, References(folder, plan.settings)
        self.observed = self.observe(np.ones(self._shadow_rows, bool))

    def sides(self, values: Array) -> tuple[Array, Array]:
        """Split a value a row into the shadows' and the target's."""
        return values[: self._shadow_rows], values[self._shadow_rows :]

    def cached(
        self, kind: str, key: object, compute: Callable[[], Mapping[str, Array]]
    ) -> Mapping[str, Array]:
        """Return a result that follows from this cell's traces and `key`."""
        known = self.observed.recording.key, self.seed, self.rows.label, self.member[0]
        return self.folder.cache.fetch(kind, content_key(*known, key, code_key("studies")), compute)

    def features(self, view: View = WHOLE) -> Features:
        """Return the paper's features of the traces in `view`."""

        def compute() -> dict[str, Array]:
            profiling, target = (
                view.change(self.observed.windows(target=each), each) for each in (False, True)
            )
            pca = PrincipalComponents(COMPONENTS, seed=self.seed)
            fitted = {"profiling": pca.fit_transform(profiling)}
            return fitted | {"target": pca.projection.transform(target)} | pca.projection._asdict()

        arrays = self.cached("features", view.key, compute)
        projection = Projection(*(arrays[name] for name in Projection._fields))
        return Features(arrays["profiling"], arrays["target"], projection)

    def power_attack(self, classifier: str = HEADLINE_CLASSIFIER, view: View = WHOLE) -> Metrics:
        """Return the figures of `pscmia`. Classifiers share the features of a view."""

        def compute() -> dict[str, Array]:
            profiling, target, _ = self.features(view)
            model = PerClass(classifier, seed=self.seed).fit(
                profiling, self.labels[0], self.member[0]
            )
            return {"scores": model.probability(target, self.labels[1])}

        return self.evaluate(self.cached("scores", (classifier, view.key), compute)["scores"])

    def attack(self, name: str, share: float = 1) -> Metrics:
        """Return the figures of an attack that profiles the first `share` of the shadows' rows."""
        observed = self.observed if share == 1 else self.observe(self.first_share(share))
        scores, threshold, _ = observed.scores(name)
        return self.evaluate(scores, threshold=threshold)

    def first_share(self, share: float) -> Array:
        """Return which of the shadows' rows come first, in each class and membership alike."""
        groups, chosen = 2 * self.labels[0] + self.member[0], np.zeros(self._shadow_rows, bool)
        for rows in (np.flatnonzero(groups == group) for group in np.unique(groups)):
            chosen[rows[: math.ceil(share * len(rows))]] = True
        return chosen

    def single_captures(self) -> AbstractContextManager["Cell"]:
        """Return the cell of the same models, with one capture a record."""
        if self.settings.repeats == 1:
            return nullcontext(self)
        plan = replace(self._plan, settings=self.settings.model_copy(update={"repeats": 1}))
        return open_cell(plan, self.folder.path.parent, self.folder.cache)

    def evaluate(
        self,
        scores: Array,
        *,
        threshold: float = ATTACKS["pscmia"].threshold,
        among: Array | bool = True,
    ) -> Metrics:
        """Return the figures of scores for the target's rows, or for a balanced part of `among`."""
        labels, member = self.labels[1], self.member[1]
        rows = balanced_rows(labels, np.where(among, member, -1), seed=self.seed)
        groups = self.sides(self.rows.group)[1][rows] if self.rows.are_grouped else None
        sample = Sample(member[rows], labels[rows], self.classes, self.seed, groups=groups)
        return sample.measure(scores[rows], threshold)

    @cached_property
    def predicted(self) -> tuple[Array, Array]:
        """The label that each row's firmware gives."""
        rows, ask = self.rows, self.observed.predicted_labels
        models = self.folder.prepared.models
        return self.sides(np.concatenate([ask(m, rows.inputs[rows.model == m]) for m in models]))

    def window_start_of(self, last_layers: int) -> int:
        """Return the earliest sample of the window at which the last so many layers begin, or 0."""
        return max(self.board.window - SAMPLES_A_CYCLE * int(self._cycles_to_end[-last_layers]), 0)

    @cached_property
    def _cycles_to_end(self) -> Array:
        elf = self.folder.read(firmware_file(self.rows.model[0]))
        _, cycles = inference_profile(self.board, elf, self.rows.inputs[:_PROFILED_RECORDS])
        return np.asarray(cycles[:, ::-1].cumsum(axis=1).max(axis=0)[::-1])

    def observe(self, profiled: Array, scored: Array | bool = True) -> Observations:
        """Return the view of some of the shadows' rows, and of the target's.

        A shadow with none of the `profiled` rows is not captured.
        """
        is_target = self.rows.model == TARGET
        chosen = np.concatenate([profiled, np.broadcast_to(scored, is_target.sum())])
        kept = np.isin(self.rows.model, [*set(self.rows.model[chosen]), TARGET])
        rows, profiling, asked = self.rows.take(kept), chosen & ~is_target, chosen & is_target
        settings = self.settings.model_copy(update={"classifier": HEADLINE_CLASSIFIER})
        recording = Recording.of_run(self.folder, settings, rows.model, self._provide)
        sides = Sides(profiling[kept], asked[kept], self.member[0][profiled])
        return Observations(self.folder, settings, rows, recording, sides, self._references)

    def _provide(self, models: Collection[str]) -> None:
        if lacking := [model for model in models if model not in self._captured]:
            capture_emulated(self.folder, lacking)
            self._captured.update(lacking)
