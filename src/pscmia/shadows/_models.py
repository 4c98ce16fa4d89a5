"""The target and its shadows, trained or taken as they came."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia._cache import Cache
from pscmia._parallel import parallel_map, worker_count
from pscmia._progress import announce_duration, track
from pscmia._seeds import derive_seed, generator
from pscmia.attacks import REFERENCES
from pscmia.data import Partition
from pscmia.evaluation import Interval, share
from pscmia.models import Dense, Graph, Recipe, float_logits, predicted_labels
from pscmia.run import Executor, ShadowFigures
from pscmia.shadows._epoch_search import EpochSearch, Mismatch
from pscmia.shadows._plan import Plan
from pscmia.shadows._training import TrainingJob

# A trained target's accuracies come from at most so many records a side.
_MOST_RECORDS = 10_000


class Trained(NamedTuple):
    """A model, and its logits for its partition's records."""

    graph: Graph
    logits: Array


class Accuracies(NamedTuple):
    """A model's accuracy on members and on non-members, each with its interval."""

    train: tuple[float, Interval]
    test: tuple[float, Interval]

    @property
    def values(self) -> Array:
        return np.array([self.train[0], self.test[0]])


class Models(NamedTuple):
    """A model for each partition. `match` compares the shadows with a target that came trained."""

    trained: list[Trained]
    target: Accuracies
    match: ShadowFigures | None


def provide_models(plan: Plan, cache: Cache, executor: Executor) -> Models:
    """Return all models of the plan. Those that did not come trained are trained here."""
    *shadows, last = plan.partitions
    if plan.aside is None:
        trained = _train_all(
            plan, cache, executor, [(e, plan.recipe) for e in plan.partitions], "Training"
        )
        return Models(trained, _accuracies(plan, trained[-1].graph, last), None)
    rng = generator(plan.settings.seed, "accuracy")
    sides = (
        rng.permutation(rows)[:_MOST_RECORDS] for rows in (last.training, plan.aside.outsiders)
    )
    target = Trained(plan.graph, float_logits(plan.graph, plan.data.x[last.records]))
    accuracies, recipe = _accuracies(plan, plan.graph, last, *sides), plan.recipe
    if plan.searches_epochs:
        recipe = _matched_recipe(plan, cache, executor, target, accuracies)
    # Models without scales need one of ours beside them, even if all shadows are handed in.
    own = [each for each in shadows if each.model not in plan.given]
    own = own or ([] if _has_scales(plan.graph) else shadows[:1])
    ours = _train_all(plan, cache, executor, [(each, recipe) for each in own], "Training")

    def given(partition: Partition) -> Trained:
        graph = plan.given[partition.model]
        model = Trained(graph, float_logits(graph, plan.data.x[partition.records]))
        return model if _has_scales(graph) else _with_temperature(model, ours[0])

    trained = [
        given(e) if e.model in plan.given else ours[at] for at, e in enumerate(plan.partitions)
    ]
    theirs = [_shadow_accuracies(plan, a.graph, b) for a, b in zip(trained, shadows, strict=False)]
    train, test = mean = np.mean(theirs, axis=0)
    match = ShadowFigures(
        train_accuracy=train,
        test_accuracy=test,
        gap=np.abs(mean - accuracies.values).max(),
        members=len(shadows[0].training),
        handed_in=len(plan.given) > 1,
        recipe=recipe,
    )
    return Models(trained, accuracies, match)


def _train_all(
    plan: Plan,
    cache: Cache,
    executor: Executor,
    tasks: Sequence[tuple[Partition, Recipe]],
    heading: str,
) -> list[Trained]:
    def task(partition: Partition, recipe: Recipe) -> tuple[TrainingJob, Array]:
        data, rows = plan.data, partition.training
        seed = derive_seed(plan.settings.seed, partition.model)
        records = data.x[rows], data.labels[rows], data.units[rows]
        training = TrainingJob(cache, plan.graph, *records, recipe, seed)
        return training, data.x[partition.records]

    return list(track(executor.map(_train, starmap(task, tasks)), heading, len(tasks)))


def _train(task: tuple[TrainingJob, Array]) -> Trained:
    training, asked = task
    model = training.run()
    return Trained(model.graph, model.logits(asked))


def _accuracies(plan: Plan, graph: Graph, partition: Partition, *sides: Array) -> Accuracies:
    """Return a model's accuracies, with classes weighted as in the target's training set."""
    data, found = plan.data, []
    mix = np.bincount(data.labels[plan.partitions[-1].training], minlength=len(data.classes))
    for rows in sides or (partition.records[s] for s in (partition.member, ~partition.member)):
        labels, groups = data.labels[rows], None if data.groups is None else data.groups[rows]
        weights = mix[labels] / np.bincount(labels)[labels]
        found.append(share(predicted_labels(graph, data.x[rows]) == labels, weights, groups))
    return Accuracies(*found)


def _shadow_accuracies(plan: Plan, graph: Graph, shadow: Partition) -> Array:
    """Return a shadow's accuracies. The test set is all that it never saw, to keep noise low."""
    assert plan.aside is not None
    rows, units = np.concatenate([plan.aside.pool, plan.partitions[-1].records]), plan.data.units
    unseen = rows[~np.isin(units[rows], units[shadow.training])]
    unseen = generator(plan.settings.seed, "accuracy").permutation(unseen)[: _MOST_RECORDS // 3]
    return _accuracies(plan, graph, shadow, shadow.records[shadow.member], unseen).values


def _matched_recipe(
    plan: Plan, cache: Cache, executor: Executor, target: Trained, goal: Accuracies
) -> Recipe:
    """Train the first shadow for ever longer, until it fits its members as the target does."""
    first, base, has_scales = plan.partitions[0], plan.recipe, _has_scales(plan.graph)
    search = EpochSearch(-(-len(first.training) // base.batch_size), goal.train[0])

    def mismatch(model: Trained) -> Mismatch:
        train, test = _shadow_accuracies(plan, model.graph, first) - goal.values
        lead = _confidence(model.logits) - _confidence(target.logits) if has_scales else None
        return Mismatch(train, test, lead)

    seconds_an_epoch = []
    for lengths in filter(None, search.rounds()):
        heading = f"Matching: {' and '.join(map(str, sorted(lengths)))} epochs"
        tasks = [(first, base.model_copy(update={"epochs": epochs})) for epochs in lengths]
        started, trials = time.monotonic(), _train_all(plan, cache, executor, tasks, heading)
        seconds_an_epoch.append((time.monotonic() - started) / max(lengths))
        search.tried.update(zip(lengths, parallel_map(mismatch, trials), strict=True))
    recipe = base.model_copy(update={"epochs": search.best})
    if search.is_long and has_scales and plan.may_double_rate:
        halved = {"epochs": -(-search.best // 2), "learning_rate": 2 * base.learning_rate}
        faster = base.model_copy(update=halved)
        (trial,) = _train_all(plan, cache, executor, [(first, faster)], "Matching: a higher rate")
        recipe = faster if search.is_as_good(mismatch(trial)) else recipe
    if not plan.settings.cluster:
        count = plan.settings.shadows + (plan.settings.references or REFERENCES)
        seconds = min(seconds_an_epoch) * recipe.epochs * count / worker_count()
        announce_duration(f"Training {count} shadows and reference models", seconds)
    return recipe


def _has_scales(graph: Graph) -> bool:
    """Return whether the model's logits have a known scale. A BitNetMCU header holds none."""
    return getattr(graph.weighted[-1], "scale", None) != 1


def _confidence(logits: Array) -> float:
    return float(np.log1p(np.diff(np.sort(logits, axis=1)[:, -2:])).mean())


def _spread(logits: Array) -> float:
    return float(logits.std(axis=1).mean()) or 1.0


def _with_temperature(model: Trained, shadow: Trained) -> Trained:
    """Give a model without scales the one temperature that spreads its logits like a shadow's."""
    factor, last = _spread(shadow.logits) / _spread(model.logits), model.graph.weighted[-1]
    assert isinstance(last, Dense)
    layers = (replace(last, scale=factor) if each is last else each for each in model.graph.layers)
    return Trained(replace(model.graph, layers=tuple(layers)), model.logits * np.float32(factor))
