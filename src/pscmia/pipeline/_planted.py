"""The positive control `planted`: does the analysis find a leak that we add to these traces?"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from pscmia._arrays import Array
from pscmia.attacks import selection_threshold
from pscmia.evaluation import AUC_TO_RULE_OUT, PositiveControl, separation
from pscmia.pipeline._cache import content_key
from pscmia.pipeline._case import Case
from pscmia.pipeline._recording import Recording
from pscmia.pipeline._trial import Trial
from pscmia.traces import Traces, moments

# The leak is so many standard errors above what is just found, so that a sound audit seldom fails.
_MARGIN = 3
# The points that `poi` keeps by chance weaken it by about this factor.
_DILUTION = 1.35
# Profiling rows that cannot locate a leak of this AUC are too few.
_LARGEST_TO_LOCATE = 0.80
_NORMAL = NormalDist()


def planted_control(trial: Trial, level: float) -> PositiveControl:
    """Plant a leak in a copy of the stored traces, and attack the copy from the start.

    It is one sample of the trace, and follows a made-up membership. The copy is screened, levelled
    and aligned afresh. `poi` must then find it at the verdict's own `level`.
    """
    case = trial.case.with_made_up_membership("planted")
    # That membership is each record's own, whatever its group.
    rows = replace(case.records.rows, group=case.record_numbers)
    case = replace(case, records=case.records._replace(rows=rows))
    size, (place, spread) = _size(trial, level), _quiet_sample(case)
    recording = _with_leak(case.recording, case.records.membership == 1, place, size * spread)
    copy = trial.on(replace(case, recording=recording))
    found, auc = copy.measure(copy.scores("poi")), _NORMAL.cdf(size / np.sqrt(2))
    leak = f"A leak with an AUC of {auc:.2f}, planted in one sample of a copy of these traces,"
    if found.p_value < level:
        return PositiveControl(True, f"{leak} was found with {found.auc:.2f}.")
    return PositiveControl(
        False,
        f"{leak} was not found (AUC {found.auc:.2f}). There may be too few profiling traces, the "
        "target's may be noisier than the shadows', or the alignment may be unstable.",
    )


def _size(trial: Trial, level: float) -> float:
    """Return the smallest leak, in standard deviations, that an audit of this size surely finds."""
    case, inflation = trial.case, trial.sample.inflation
    profiling, _, member = (case.folds or [case.sides])[0]
    inside, outside = (len(np.unique(case.record_numbers[profiling][s])) for s in (member, ~member))
    to_locate = (selection_threshold(case.recording.length) + _MARGIN) * np.sqrt(
        1 / inside + 1 / outside
    )
    errors = _MARGIN - _NORMAL.inv_cdf(level) * np.sqrt(inflation)
    to_detect = _DILUTION * separation(0.5 + errors / np.sqrt(3 * len(trial.sample.member)))
    limited = min(to_locate, separation(_LARGEST_TO_LOCATE))
    return float(max(separation(AUC_TO_RULE_OUT), to_detect, limited))


def _quiet_sample(case: Case) -> tuple[int, float]:
    """Return an aligned sample that is typical of the quieter half, and its profiling spread."""
    recording, used = case.recording, case.scored | case.sides.profiling
    groups = (~case.sides.profiling[used]).astype(np.int64)
    variance = moments(recording.aligned(used, winsorised=True), groups, "Planting a leak").variance
    profiling, target = variance[0], variance[-1]
    earliest, latest = np.quantile(recording.starts[used], (0.05, 0.95), method="nearest")
    places = np.arange(recording.length)
    places = places[(places + earliest >= 0) & (places + latest < recording.samples)]
    if not len(places := places[profiling[places] > 0]):
        return 0, 0
    places = places[profiling[places] <= np.median(profiling[places])]
    place = places[np.argsort(target[places] / profiling[places])[len(places) // 2]]
    return int(place), float(np.sqrt(profiling[place]))


def _with_leak(recording: Recording, member: Array, place: int, height: float) -> Recording:
    """Raise members' stored traces by `height` at the aligned sample `place`, in levelled units."""
    columns, gain = recording.starts + place, recording.alignment.gain
    is_raised = member & (gain > 0) & (columns >= 0) & (columns < recording.samples)

    def load(chosen: Array) -> Traces:
        stored, numbers = recording.load(chosen), np.flatnonzero(chosen)

        def raised(block: Array, rows: slice) -> Array:
            copy = block.astype(np.result_type(block, np.float32))
            own = numbers[rows][is_raised[numbers[rows]]]
            copy[is_raised[numbers[rows]], columns[own]] += height / gain[own]
            return copy

        return stored.changed(raised, stored.samples)

    key = content_key(recording.key, member, place, height)
    return replace(recording, key=key, load=load, screened=None)
