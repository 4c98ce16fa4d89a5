"""For each class, the features of a trace that tell of its logit."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia._parallel import joined, parallel_map
from pscmia.attacks._evidence import PowerEvidence, ProfilingEvidence, Unaveraged
from pscmia.attacks._readings import NO_PROGRAM, Reading, flattened, fresh_captures, reading_of
from pscmia.attacks._references import centred, class_targets
from pscmia.sca import PcaFeatures, Ridge, TellingPoints, find_loops
from pscmia.traces import Traces

# A loop may take up to so many iterations for a class, or so many classes in an iteration.
_MOST_UNROLLED = 4
_MANY_SHADOWS = 4
# Code that runs once tells of all classes together, and so many of its components are kept.
_SHARED_COMPONENTS = 24
# The first, linear estimate is fitted on at most so many iterations, and so many of their columns.
_LINEAR_ITERATIONS, _LINEAR_COLUMNS = 40_000, 64
# In standard deviations: above this, a hidden neuron's feature gets a second slope.
_BEND = 0.7
# The tables are in half precision, and only so many records at a time are made single.
_BLOCK = 1000


class ClassFeatures(NamedTuple):
    """The profiling rows followed by the target's, and a `remark` for the report.

    `iterations` (n, classes, k) are what each class's own loop iterations show. `estimates` (n,
    classes, k) are linear estimates of the logits, from all else.
    """

    iterations: Array
    estimates: Array
    remark: str


def class_features(
    profiling: ProfilingEvidence, target: PowerEvidence, *, fresh: bool
) -> ClassFeatures:
    """Read the stored traces, or with `fresh` new captures of wherever the last layers lie."""
    classes = profiling.logits.shape[1]
    tables, remark = _tables(profiling, target, fresh)
    models = np.concatenate([profiling.models, target.models])
    devices = [np.flatnonzero(models == each) for each in np.unique(models)]
    for table in tables.values():
        _standardise(table, devices)
    own = [found for table in tables.values() if (found := _by_class(table, classes)) is not None]
    truth = centred(profiling.logits)
    truth /= truth.std() or 1
    # Hidden neurons differ from model to model, but an unrolled loop over the classes does not.
    # With few shadows, their own neurons would seem to tell the logits, and mislead on the target.
    has_many = len(np.unique(profiling.models)) >= _MANY_SHADOWS
    shared = [
        e for n, e in tables.items() if has_many or n == 1 or _by_class(e, classes) is not None
    ]
    estimates = [_overall_estimate(shared or [np.zeros((len(models), 1, 1), np.float32)], truth)]
    first = _linear_estimate(np.concatenate(own, axis=-1), truth) if own else estimates[0]
    if hidden := [table for n, table in tables.items() if n not in (1, classes)]:
        # Each model's own last layer is learnt from its own traces. The first estimate is rough,
        # but its errors do not follow the hidden neurons. What the references expect stands in
        # for it where a shuffle hides the classes' order.
        usual = np.concatenate([class_targets(each, classes) for each in (profiling, target)])
        goals = np.hstack([first / (first.std() or 1), usual])
        estimates += np.hsplit(_estimates_by_device(hidden, goals, devices), 2)
    if 1 in tables:
        once = _components(tables[1], _SHARED_COMPONENTS)
        own.append(np.broadcast_to(once, (len(models), classes, once.shape[2])))
    place = np.arange(classes)
    order = np.stack([place == 0, place == classes - 1, 2 * place / classes - 1, place % 2], -1)
    own.append(np.broadcast_to(order, (len(models), *order.shape)))
    iterations = np.concatenate(own, axis=-1, dtype=np.float16)
    return ClassFeatures(iterations, np.stack(estimates, axis=-1, dtype=np.float32), remark)


def _tables(
    profiling: ProfilingEvidence, target: PowerEvidence, fresh: bool
) -> tuple[dict[int, Array], str]:
    """Return tables (n, iterations, k) by their number of iterations, and a remark."""
    sides, readings = (profiling.captures, target.captures), list[Reading]()
    traces = []
    for captures in sides:
        source = (fresh and fresh_captures(captures, 1)) or Unaveraged(captures.unclipped())
        if reading := reading_of(captures, source, readings[0].reader.layout if readings else None):
            readings.append(reading)
            traces.append(source.traces)
    if len(readings) == len(sides):
        blocks = list(chain.from_iterable(map(_half_precision, readings, traces, strict=True)))
        return {n: np.concatenate([each.pop(n) for each in blocks]) for n in [*blocks[0]]}, ""
    windows, logits = [each.in_long_window() for each in sides], profiling.logits
    loops = find_loops(windows[0], logits)
    features = loops or PcaFeatures(windows[0], logits, profiling.seed)
    parts = [each.gather(lambda block, _: features(block), "Cutting out loops") for each in windows]
    points = TellingPoints.find(sides[0].aligned(), np.hstack([logits, logits > 0]))
    fixed = [each.aligned().gather(lambda b, _: points.table(b), "Reading") for each in sides]
    how = "found the loops over the classes by their waveform" if loops else "read the whole window"
    remark = f"The calibrated attacks {NO_PROGRAM}, and {how}, which is weaker."
    return {logits.shape[1]: np.concatenate(parts), 1: np.concatenate(fixed)}, remark


def _half_precision(reading: Reading, traces: Traces) -> list[dict[int, Array]]:
    def tables(block: Array, _: slice) -> dict[int, Array]:
        return {n: each.clip(-1e4, 1e4).astype("f2") for n, each in reading.tables(block).items()}

    return list(traces.map(tables, "Following the program"))


def _standardise(table: Array, devices: Sequence[Array]) -> None:
    """Give each model's columns a mean of 0 and one spread, which takes out its board's gain."""
    for rows in devices:
        values = table[rows].astype(np.float32)
        values -= values.mean(axis=(0, 1))
        spread = np.sqrt(np.einsum("nik,nik->k", values, values) / values[..., 0].size)
        # A column that hardly varies is noise, and stays small.
        table[rows] = (values / (spread + 0.2 * np.median(spread) + 1e-30)).clip(-12, 12)


def _by_class(table: Array, classes: int) -> Array | None:
    """Return the table with a row for each class, if its loop could be one over the classes.

    A search for the largest may start from the second class, and a loop may be unrolled or split.
    """
    n = table.shape[1]
    if n % classes == 0 and n <= _MOST_UNROLLED * classes:
        return table.reshape(len(table), classes, -1)
    if n == classes - 1:
        return np.pad(table, ((0, 0), (1, 0), (0, 0)))
    if 1 < n < classes <= _MOST_UNROLLED * (n + 1):
        return table[:, np.minimum(np.arange(classes) // round(classes / (n + 0.25)), n - 1)]
    return None


def _components(table: Array, count: int) -> Array:
    """Return at most `count` principal components of the last axis, with a mean square of 1."""
    if table.shape[-1] <= count:
        return table
    rows = table[: _LINEAR_ITERATIONS // table.shape[1] + 1].reshape(-1, table.shape[-1])
    variances, vectors = np.linalg.eigh(np.cov(rows.T))
    basis = vectors[:, -count:] / np.sqrt(variances[-count:].mean() + 1e-30)
    blocks = np.array_split(table, len(table) // _BLOCK + 1)
    return joined((each @ basis.astype(np.float32) for each in blocks), len(table))


def _overall_estimate(tables: Sequence[Array], truth: Array) -> Array:
    """Return the logits from a regression on all `tables`, whose first rows have a `truth`."""
    values = flattened(tables)
    ridge = Ridge(values[: len(truth)], truth)
    return np.concatenate([ridge.held_out, ridge.predict(values[len(truth) :])])


def _estimates_by_device(hidden: Sequence[Array], goals: Array, devices: Sequence[Array]) -> Array:
    """Return `goals` as each device's own `hidden` neurons predict them."""
    values = flattened(hidden, lambda part: np.dstack([part, np.maximum(part - _BEND, 0)]))
    fits = parallel_map(lambda rows: Ridge(values[rows], goals[rows]).held_out, devices)
    estimates = np.empty_like(goals)
    for rows, held_out in zip(devices, fits, strict=True):
        estimates[rows] = held_out
    return estimates


def _linear_estimate(iterations: Array, truth: Array) -> Array:
    """Return each class's logit from a piecewise linear function that all classes share."""
    values = _components(iterations, _LINEAR_COLUMNS)

    def expanded(part: Array) -> Array:
        part = part.astype(np.float32)
        bends = [np.maximum(each, 0) for each in (part, part - 1, -part - 1)]
        return np.concatenate([part, *bends], axis=-1).reshape(-1, 4 * part.shape[-1])

    step = truth.size // _LINEAR_ITERATIONS + 1
    line = Ridge(expanded(values[: len(truth) : step]), truth[::step].reshape(-1, 1))
    blocks = np.array_split(values, len(values) // _BLOCK + 1)
    logits = np.concatenate([line.predict(expanded(each)) for each in blocks])
    return centred(logits.reshape(len(values), -1))
