"""Slips that a user or a bench can make, each at a random place and of a random size.

A slip changes an `Audit` in place. `TRACE_SLIPS` suit any traces, `PREPARED_SLIPS` those of a
prepared run, and `MODEL_SLIPS` change the files that come with a trained model.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

TRACE_SLIPS, PREPARED_SLIPS, MODEL_SLIPS = {}, {}, {}


@dataclass
class Audit:
    """`traces` has a row for each row of `records`. `options` go to `pscmia.analyze`."""

    traces: np.ndarray
    records: pd.DataFrame
    options: dict = field(default_factory=dict)

    @property
    def target(self):
        return np.flatnonzero(self.records.model == "target")

    @property
    def shadows(self):
        return np.flatnonzero(self.records.model != "target")

    @property
    def swing(self):
        return float(self.traces[:20].std())

    def side(self, rng):
        """Return the target's rows, the shadows', or all."""
        return [self.target, self.shadows, np.arange(len(self.traces))][rng.integers(3)]

    def few(self, rng, most=5):
        return rng.choice(self.side(rng), rng.integers(1, most + 1), replace=False)

    def sample(self, rng):
        return rng.integers(self.traces.shape[1])

    def keep(self, rows):
        self.traces, self.records = self.traces[rows], self.records.iloc[rows]


def _into(table):
    return lambda slip: table.setdefault(slip.__name__, slip)


def _size(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _noise(audit, rows, rng, share):
    return share * audit.swing * rng.standard_normal((len(rows), audit.traces.shape[1]), np.float32)


def synthetic(rng, leak, rows=600, samples=1200):
    """Return unit noise on one waveform. Members draw `leak` standard deviations more, in all."""
    order = np.concatenate([rng.permutation(rows) for _ in range(2)])
    models, member = np.repeat(["shadow1", "target"], rows), order % 2
    records = {
        "record": range(2 * rows),
        "model": models,
        "label": order // 2 % 3,
        "member": member,
    }
    waveform = np.convolve(rng.normal(size=samples + 4), np.ones(5), "valid") * 1.3
    traces = np.float32(waveform + rng.normal(size=(2 * rows, samples)))
    width, start = rng.integers(1, 12), rng.integers(samples // 8, 7 * samples // 8)
    traces[:, start : start + width] += leak / np.sqrt(width) * member[:, None]
    return Audit(traces, pd.DataFrame(records))


@_into(TRACE_SLIPS)
def overload_value(audit, rng):
    audit.traces[audit.few(rng), audit.sample(rng)] = rng.choice([9.9e37, -9.9e37, 9.91e37, 3.4e38])


@_into(TRACE_SLIPS)
def spike(audit, rng):
    audit.traces[audit.few(rng), audit.sample(rng)] += audit.swing * _size(rng, 5, 1e9)


@_into(TRACE_SLIPS)
def spike_in_every_trace(audit, rng):
    audit.traces[audit.side(rng), audit.sample(rng)] += audit.swing * _size(rng, 10, 1e6)


@_into(TRACE_SLIPS)
def bursts_of_interference(audit, rng):
    for row in audit.few(rng, 60):
        burst = audit.traces[row, audit.sample(rng) :][: rng.integers(5, 200)]
        burst += rng.normal(0, audit.swing * _size(rng, 1, 100), len(burst))


@_into(TRACE_SLIPS)
def few_in_another_unit(audit, rng):
    audit.traces[audit.few(rng)] *= rng.choice([1e-3, 0.1, 2.5, 10, 1e3, 1e6])


@_into(TRACE_SLIPS)
def few_with_an_offset(audit, rng):
    audit.traces[audit.few(rng)] += audit.swing * _size(rng, 2, 1e5)


@_into(TRACE_SLIPS)
def range_changed_midway(audit, rng):
    rows = audit.side(rng)
    audit.traces[rows[int(len(rows) * rng.uniform(0.1, 0.9)) :]] *= _size(rng, 1.2, 1000)


@_into(TRACE_SLIPS)
def nan_and_flat_traces(audit, rng):
    audit.traces[audit.few(rng, 100), audit.sample(rng)] = np.nan
    audit.traces[audit.few(rng, 100)] = 0


@_into(TRACE_SLIPS)
def probe_unplugged(audit, rng):
    rows = audit.side(rng)
    audit.traces[rows] = _noise(audit, rows, rng, _size(rng, 0.01, 1))


@_into(TRACE_SLIPS)
def probe_falls_off(audit, rng):
    rows = audit.target[int(len(audit.target) * rng.uniform(0.05, 0.9)) :]
    audit.traces[rows] = audit.traces.mean() + _noise(audit, rows, rng, _size(rng, 0.05, 1))


@_into(TRACE_SLIPS)
def probe_picks_up_only_hum(audit, rng):
    rows, time = audit.side(rng), np.arange(audit.traces.shape[1]) / _size(rng, 10, 2000)
    hum = audit.swing * np.sin(time + rng.uniform(0, 2 * np.pi, (len(rows), 1)))
    audit.traces[rows] = hum + _noise(audit, rows, rng, 0.1)


@_into(TRACE_SLIPS)
def wrong_channel(audit, rng):
    square = np.arange(audit.traces.shape[1]) // rng.integers(2, 300) % 2
    rows = [audit.target, audit.shadows][rng.integers(2)]
    audit.traces[rows] = audit.swing * square + _noise(audit, rows, rng, 0.05)


@_into(TRACE_SLIPS)
def loose_contact(audit, rng):
    rows = [audit.target, audit.shadows][rng.integers(2)]
    audit.traces[rows] += _noise(audit, rows, rng, _size(rng, 1, 20))


@_into(TRACE_SLIPS)
def wandering_offset(audit, rng):
    audit.traces += rng.normal(0, audit.swing * _size(rng, 0.5, 50), (len(audit.traces), 1))


@_into(TRACE_SLIPS)
def wandering_gain(audit, rng):
    audit.traces *= np.exp(rng.normal(0, _size(rng, 0.05, 0.5), (len(audit.traces), 1)))


@_into(TRACE_SLIPS)
def inverted(audit, rng):
    audit.traces[[audit.target, audit.shadows][rng.integers(2)]] *= -1


@_into(TRACE_SLIPS)
def range_too_narrow(audit, rng):
    rows, cut = audit.side(rng), _size(rng, 0.002, 0.4)
    audit.traces[rows] = audit.traces[rows].clip(*np.quantile(audit.traces[:20], (cut, 1 - cut)))


@_into(TRACE_SLIPS)
def members_clip(audit, rng):
    rows = np.flatnonzero(
        (audit.records.member == 1) & (rng.random(len(audit.traces)) < rng.uniform(0.2, 0.9))
    )
    audit.traces[rows, audit.sample(rng)] = np.inf


@_into(TRACE_SLIPS)
def saved_with_too_few_digits(audit, rng):
    step = audit.swing * _size(rng, 0.3, 4)
    audit.traces = np.round(audit.traces / step) * step


@_into(TRACE_SLIPS)
def heavy_jitter(audit, rng):
    most = int(audit.traces.shape[1] * _size(rng, 0.03, 0.5))
    for row in audit.side(rng):
        audit.traces[row] = np.roll(audit.traces[row], rng.integers(-most, most + 1))


@_into(TRACE_SLIPS)
def other_trigger(audit, rng):
    delay = int(audit.traces.shape[1] * rng.uniform(0.01, 0.6))
    audit.traces[audit.target] = np.roll(audit.traces[audit.target], delay, axis=1)


@_into(TRACE_SLIPS)
def other_sample_rate(audit, rng):
    samples = audit.traces.shape[1]
    places = np.minimum(np.arange(samples) * rng.choice([0.5, 0.9, 0.99, 1.02]), samples - 1)
    audit.traces[audit.target] = audit.traces[audit.target][:, places.astype(int)]


@_into(TRACE_SLIPS)
def stale_captures(audit, rng):
    rows = audit.target
    for row in rows[1:][rng.random(len(rows) - 1) < rng.uniform(0.3, 1)]:
        audit.traces[row] = audit.traces[row - 1]


@_into(TRACE_SLIPS)
def a_shadows_file_given_twice(audit, rng):
    audit.traces[audit.target] = audit.traces[np.resize(audit.shadows, len(audit.target))]


@_into(TRACE_SLIPS)
def rows_late(audit, rng):
    rows = audit.side(rng)
    audit.traces[rows] = np.roll(audit.traces[rows], rng.choice([-2, -1, 1, 2]), axis=0)


@_into(TRACE_SLIPS)
def trace_lost_midway(audit, rng):
    rows = audit.target[int(len(audit.target) * rng.uniform(0, 0.7)) :]
    audit.traces[rows] = np.roll(audit.traces[rows], -1, axis=0)


@_into(TRACE_SLIPS)
def files_sorted_as_text(audit, rng):
    audit.traces = audit.traces[
        np.argsort((np.arange(len(audit.traces)) + rng.integers(2)).astype(str))
    ]


@_into(TRACE_SLIPS)
def each_models_traces_in_another_order(audit, rng):
    kind = rng.integers(3)
    for model in audit.records.model.unique():
        rows = np.flatnonzero(audit.records.model == model)
        as_text = rows[np.argsort(np.arange(len(rows)).astype(str))]
        audit.traces[rows] = audit.traces[(rows[::-1], as_text, np.roll(rows, 7))[kind]]


@_into(TRACE_SLIPS)
def targets_file_joined_first(audit, rng):
    audit.traces = audit.traces[np.concatenate([audit.target, audit.shadows])]


@_into(TRACE_SLIPS)
def members_class_spelled_otherwise(audit, rng):
    labels, member = audit.records.label.astype(str), audit.records.member == 1
    spoilt = labels.isin(rng.permutation(labels.unique())[: labels.nunique() // 3 + 1])
    audit.records["label"] = labels.mask(spoilt & member, labels + "x")


@_into(TRACE_SLIPS)
def only_a_weak_attack(audit, rng):
    audit.options["attack"] = "timing"


@_into(TRACE_SLIPS)
def member_reversed(audit, rng):
    rows = [audit.target, audit.shadows][rng.integers(2)]
    audit.records.loc[rows, "member"] = 1 - audit.records.member[rows]


@_into(TRACE_SLIPS)
def shadows_member_column_sorted_alone(audit, rng):
    audit.records.loc[audit.shadows, "member"] = rng.permutation(
        audit.records.member[audit.shadows]
    )


@_into(TRACE_SLIPS)
def few_profiling_traces(audit, rng):
    audit.keep(np.concatenate([audit.shadows[: rng.integers(12, 60)], audit.target]))


@_into(TRACE_SLIPS)
def few_target_traces(audit, rng):
    audit.keep(np.concatenate([audit.shadows, audit.target[: rng.integers(2, 60)]]))


@_into(TRACE_SLIPS)
def only_the_papers_attack_on_a_spoilt_window(audit, rng):
    members = audit.shadows[audit.records.member[audit.shadows] == 1]
    start = audit.sample(rng)
    audit.traces[members, start : start + 40] += 0.5 * audit.swing
    audit.options["attack"] = "pscmia"


@_into(PREPARED_SLIPS)
def from_an_earlier_prepare(audit, rng):
    audit.traces[audit.target] = audit.traces[rng.permutation(audit.target)]


@_into(PREPARED_SLIPS)
def all_from_an_earlier_prepare(audit, rng):
    audit.traces = audit.traces[rng.permutation(len(audit.traces))]


@_into(TRACE_SLIPS)
def records_sorted_without_the_traces(audit, rng):
    by = ["model", rng.choice(["record", "label"])]
    audit.records = audit.records.sort_values(by, kind="stable")


@_into(TRACE_SLIPS)
def targets_member_column_sorted_alone(audit, rng):
    audit.records.loc[audit.target, "member"] = rng.permutation(audit.records.member[audit.target])


@_into(PREPARED_SLIPS)
def capture_ends_too_early(audit, rng):
    audit.traces = audit.traces[:, : int(audit.traces.shape[1] * rng.uniform(0.05, 0.9))]


@dataclass
class Files:
    """What comes with a trained model: records `x`, labels `y`, and the `members`' rows."""

    x: np.ndarray
    y: np.ndarray
    members: np.ndarray


@_into(MODEL_SLIPS)
def list_counts_from_one(files, rng):
    files.members = files.members + rng.choice([1, 2])


@_into(MODEL_SLIPS)
def data_in_another_order(files, rng):
    order = rng.permutation(len(files.y))
    files.x, files.y = files.x[order], files.y[order]


@_into(MODEL_SLIPS)
def data_saved_with_the_members_first(files, rng):
    order = np.argsort(~np.isin(np.arange(len(files.y)), files.members), kind="stable")
    files.x, files.y = files.x[order], files.y[order]


@_into(MODEL_SLIPS)
def a_row_deleted_from_the_data(files, rng):
    row = rng.integers(len(files.y) // 2)
    files.x, files.y = np.delete(files.x, row, 0), np.delete(files.y, row)


@_into(MODEL_SLIPS)
def list_of_the_test_rows(files, rng):
    files.members = np.setdiff1d(np.arange(len(files.y)), files.members)


@_into(MODEL_SLIPS)
def data_not_scaled(files, rng):
    files.x = files.x * np.float32(rng.choice([255, 10, 0.1, 1 / 255]))
