"""Screen, level and align the traces of all rows. No membership goes into this."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.readers import Problem, Screening
from pscmia.sca._landmark import Landmark
from pscmia.sca._normalise import normalise_each_model, normalise_each_trace, winsorising_limits
from pscmia.sca._synchronise import BEFORE_END, EndTemplate
from pscmia.sca._waveform import Waveform, cut, misfits
from pscmia.traces import Traces

# What the traces have in common is sought in so many, from so many places on each side.
_EXAMPLES = 128
_EXAMPLE_VALUES = 24_000_000
_EXAMPLE_PLACES = 4
# A trace of up to so many times the paper's window is cut to that window.
_NEARLY_A_WINDOW = 1.25


class Ends(NamedTuple):
    """What is known of where inferences end. The paper's `window` lies before that.

    `told()` gives the ends in the first model's traces, if a scope told them. Otherwise each of
    `patterns()` is what an end may look like.
    """

    window: int = 0
    told: Callable[[], Array | None] = lambda: None
    patterns: Callable[[], Iterable[Array]] = tuple


class Alignment(NamedTuple):
    """How to shift and normalise each stored trace, and which traces have `problems`.

    A trace's aligned part begins at its entry of `starts`, which may be before the trace does.
    `gain` and `offset` level its model, and the `own_` ones the trace by itself. `fit` is its
    correlation with what it was aligned on, and `misfit` says that this is far below the others'.
    `filling` stands in for the samples that a trace lacks, and `limits` winsorise an aligned trace.
    With `is_window`, that ends with the inference and is at most the paper's window. `is_saturated`
    and `is_coarse` say that a model's traces exceed the scope's range, or that their noise is far
    below its resolution.
    """

    problems: Array
    starts: Array
    gain: Array
    offset: Array
    own_gain: Array
    own_offset: Array
    fit: Array
    misfit: Array
    checksum: Array
    filling: Array
    limits: Array
    samples: Array
    is_window: Array
    is_saturated: Array
    is_coarse: Array


class _Shifts(NamedTuple):
    """Aligned traces have `length` samples. `fit` is with a pattern of `fitted` samples."""

    starts: Array
    fit: Array
    fitted: int
    length: int
    is_window: bool = False


def example_rows(is_target: Array, samples: int) -> Array:
    """Return a sample of the rows: short runs, half from the target and half from the shadows."""
    chosen = np.zeros(len(is_target), bool)
    sides = [rows for side in (True, False) if len(rows := np.flatnonzero(is_target == side))]
    places = 2 * _EXAMPLE_PLACES // len(sides)
    count = max(min(_EXAMPLES, _EXAMPLE_VALUES // samples) // (2 * _EXAMPLE_PLACES), 1)
    for rows in sides:
        for start in np.linspace(0, max(len(rows) - count, 0), places, dtype=int):
            chosen[rows[start : start + count]] = True
    return chosen


def align(
    stored: Traces, screened: Screening, models: Array, is_target: Array, ends: Ends
) -> Alignment:
    """Screen, normalise and align the `stored` traces, each of which ran one of the `models`."""
    problems = screened.with_outliers(models).problem
    sound = problems == Problem.NONE
    if not sound.any():
        counts = ", ".join(f"{n:,} {name}" for name, n in Problem.count(problems).items())
        raise InputError(f"no trace can be used ({counts}); check the scope's range and cables")
    own, is_target, traces = models[sound], is_target[sound], stored.take(sound)
    gain, offset = normalise_each_model(screened.mean[sound], screened.std[sound], own)
    steadying = normalise_each_trace(screened.mean[sound], screened.std[sound], gain, offset)
    chosen, nothing = example_rows(is_target, stored.samples), np.zeros(stored.samples, np.float32)
    still = np.zeros(chosen.sum(), np.int64)
    examples = cut(traces.take(chosen).read(), still, nothing, gain[chosen], offset[chosen])

    if (told := ends.told()) is not None and sound[: len(told)].any():
        template = EndTemplate(ends.window).fit(
            traces.take(own == own[0]), told[sound[: len(told)]]
        )
        shifts = _Shifts(*template.window_starts(traces), len(template.pattern), ends.window, True)
    elif known := _on_a_known_end(traces, examples, ends):
        shifts = known
    else:
        shifts = _on_what_they_share(traces, examples, ~is_target[chosen])
        shifts = shifts._replace(starts=_around_typical(shifts.starts, ~is_target))

    misfit = misfits(shifts.fit, shifts.fitted)
    # Where most of a model's traces do not fit, the fault is not theirs. A control will say so.
    model = np.unique(own, return_inverse=True)[1]
    is_odd = misfit & (np.bincount(model, misfit) <= np.bincount(model) / 2)[model]
    problems[np.flatnonzero(sound)[is_odd]] = Problem.UNALIGNABLE
    lacking, unit = np.full(shifts.length, np.nan, np.float32), np.ones(len(examples))
    aligned = cut(examples, shifts.starts[chosen], lacking, unit, 0 * unit)
    filling = _mean_where_present(aligned)
    aligned = np.where(np.isnan(aligned), filling, aligned)

    def for_all_rows(values: Array) -> Array:
        result = np.zeros(len(sound), values.dtype)
        result[sound] = values
        return result

    return Alignment(
        problems,
        *map(for_all_rows, (shifts.starts, gain, offset, *steadying, shifts.fit, misfit)),
        checksum=screened.checksum,
        filling=filling,
        limits=winsorising_limits(aligned),
        samples=np.array(stored.samples),
        is_window=np.array(shifts.is_window),
        is_saturated=np.array(any(screened.saturated(sound & (models == m)) for m in set(own))),
        is_coarse=np.array(_is_coarse(aligned, is_target[chosen])),
    )  # type: ignore[misc]


def _on_a_known_end(traces: Traces, examples: Array, ends: Ends) -> _Shifts | None:
    for pattern in ends.patterns():
        if landmark := Landmark.locate(examples, pattern):
            places, fit = landmark.match(traces)
            length = int(np.median(places)) + BEFORE_END
            if ends.window <= length <= _NEARLY_A_WINDOW * ends.window:
                length = ends.window
            starts = places + BEFORE_END - length
            return _Shifts(starts, fit, len(pattern), length, length <= ends.window)
    return None


def _on_what_they_share(traces: Traces, examples: Array, is_shadow: Array) -> _Shifts:
    """Align the traces on their common waveform, or on a landmark if that fits better.

    The waveform is the shadows', so that a target that is unlike them shows as a misfit.
    """
    samples, profiling = traces.samples, examples[is_shadow] if is_shadow.any() else examples
    waveform, landmark = Waveform.find(profiling), Landmark.find(examples)
    if landmark is None and is_shadow.any():
        landmark = Landmark.find(profiling)
    if landmark:
        places = landmark.match(Traces.from_array(examples))[0]
        places -= waveform.match(examples).shift if waveform else 0
        if (places != np.median(places)).mean() > 0.1:
            places, fit = landmark.match(traces)
            return _Shifts(places, fit, len(landmark.pattern), samples)
    if waveform is None:
        mean = Waveform(profiling.mean(axis=0))
        fit = traces.gather(lambda block, _: mean.fit_in_place(block), "Aligning")
        return _Shifts(np.zeros(len(traces), np.int64), fit, samples, samples)
    matches = traces.map(lambda block, _: waveform.match(block), "Aligning")
    shifts, best, worst = map(np.concatenate, zip(*matches, strict=True))
    # An inverted trace may fit fairly well half a clock later, but its mirror image fits better.
    fit = np.where(1 - worst**2 < 0.7 * (1 - best**2), worst, best)
    return _Shifts(shifts, fit, samples, samples)


def _around_typical(shifts: Array, is_shadow: Array) -> Array:
    """Count shifts from the typical profiling trace, so that at least half have each sample.

    Where only the filling stood in, a group would have no variance, and the KL curve a false peak.
    And a leak at the edge of the shadows' traces stays in view, even if the target's lack it.
    """
    return np.asarray(shifts - int(np.median(shifts[is_shadow] if is_shadow.any() else shifts)))


def _mean_where_present(aligned: Array) -> Array:
    is_present = ~np.isnan(aligned)
    total, count = np.where(is_present, aligned, 0).sum(axis=0), is_present.sum(axis=0)
    return np.asarray(np.where(count, total / count.clip(1), total.sum() / count.sum()), np.float32)


def _is_coarse(aligned: Array, is_target: Array) -> bool:
    """Return whether one side's traces mostly have just the values of the trace before."""
    # Padding at either end is no measurement.
    varies = [np.flatnonzero((aligned != aligned[:, [end]]).any(axis=0)) for end in (0, -1)]
    if len(varies[0]):
        aligned = aligned[:, varies[0][0] - 1 : varies[1][-1] + 2]
    sides = (aligned[is_target == side] for side in (True, False))
    return any(len(side) > 1 and (side[1:] == side[:-1]).mean() > 0.75 for side in sides)
