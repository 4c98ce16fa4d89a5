"""Slips never pass a leaking device or raise a false alarm, and a sound audit still passes."""

import numpy as np
import pandas as pd
import pytest
import slips
from helpers import stored_traces

import pscmia
from pscmia import InputError
from pscmia.experiment._trace_set import TraceSet


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("pscmia.attacks._classifiers._TREES", 30)
    monkeypatch.setattr("pscmia.stages._analyze.render_html", lambda *_: "")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def analyze(tmp_path):
    def call(audit, run=None, **options):
        np.save(tmp_path / "traces.npy", audit.traces)
        audit.records.to_csv(tmp_path / "records.csv", index=False)
        given = {"traces": tmp_path / "traces.npy", "records": tmp_path / "records.csv"}
        given |= {"max_auc": 0.6, "out": None if run else tmp_path / "out"}
        return pscmia.analyze(run, **given | audit.options | options)

    return call


@pytest.fixture
def quiet(rng):
    return slips.synthetic(rng, leak=0, samples=400)


@pytest.fixture
def leaking(rng):
    return slips.synthetic(rng, leak=3, samples=400)


@pytest.fixture
def emulated(run):
    return slips.Audit(np.float32(stored_traces(run)), pd.read_csv(run / "records.csv"))


def members(audit):
    return audit.records.member.to_numpy() == 1


def aucs(result):
    return {name: each.auc for name, each in result.attacks.items()}


def assert_withheld(result, words):
    assert (result.verdict, result.gate.passed) == ("inconclusive", False)
    assert words in result.reason


def assert_cleared(result):
    assert (result.verdict, result.gate.passed) == ("not detected", True), result.reason


@pytest.mark.parametrize("name", slips.TRACE_SLIPS)
def test_no_slip_clears_a_leaking_device(analyze, name):
    rng = np.random.default_rng(list(name.encode()))
    slips.TRACE_SLIPS[name](audit := slips.synthetic(rng, leak=1.5, samples=400), rng)
    try:
        result = analyze(audit)
    except InputError:
        assert name == "range_too_narrow"
    else:
        assert (result.verdict == "not detected", result.gate.passed) == (False, False)


@pytest.mark.parametrize(
    "bench", ["plain", "jitter", "8 bits", "a few bad", "one model", "repeats"]
)
def test_a_sound_audit_of_a_quiet_device_is_cleared_by_all_controls(analyze, rng, bench):
    audit = slips.synthetic(rng, leak=0, rows=1200 if bench == "one model" else 600, samples=400)
    if bench == "jitter":
        audit.traces = np.array([np.roll(each, rng.integers(-9, 9)) for each in audit.traces])
    elif bench == "8 bits":
        audit.traces = np.int8(np.round(4 * audit.traces))
    elif bench == "a few bad":
        slips.spike(audit, rng)
        slips.overload_value(audit, rng)
    elif bench == "one model":
        audit.keep(audit.target)
    elif bench == "repeats":
        audit.keep(np.repeat(range(1200), 3))
        audit.traces += rng.normal(0, 0.3, audit.traces.shape)
    assert_cleared(result := analyze(audit))
    passed = {name for name, control in result.positive_controls.items() if control.passed}
    assert passed == {"device", "records", "missed_leak", "planted"}


@pytest.mark.parametrize(
    ("row", "change", "cause"),
    [
        (1100, lambda trace: np.append(trace[1:], 9.9e37), "clipped"),
        (1100, lambda trace: np.append(trace[1:], -1e300), "clipped"),
        (5, lambda trace: np.append(trace[1:], 1e6), "outlier"),
        (0, lambda trace: 1000 * trace, "outlier"),
        (1199, lambda trace: trace / 1000, "outlier"),
        (700, lambda trace: trace + 500, "outlier"),
    ],
)
def test_one_spoilt_trace_is_left_out_and_named(analyze, leaking, row, change, cause):
    clean = aucs(analyze(leaking))
    leaking.traces = np.float64(leaking.traces)
    leaking.traces[row] = change(leaking.traces[row])
    result = analyze(leaking)
    assert (result.verdict, result.traces.left_out) == ("leaks", {cause: 1})
    assert aucs(result) == pytest.approx(clean, abs=0.03)
    assert f"{cause} {row}." in result.notes[0]


def test_glitches_that_stay_in_set_neither_the_window_nor_the_components(analyze, leaking, rng):
    clean = aucs(analyze(leaking))
    for row in rng.choice(leaking.shadows[members(leaking)[leaking.shadows]], 12):
        leaking.traces[row, rng.integers(400)] += 50
    result = analyze(leaking)
    assert (result.traces.left_out, result.traces.window < 60) == ({}, True)
    assert aucs(result) == pytest.approx(clean, abs=0.03)


@pytest.mark.parametrize("side", ["target", "shadows"])
def test_noise_alone_shows_no_device_on_either_side(analyze, quiet, rng, side):
    quiet.traces[getattr(quiet, side)] = rng.normal(size=(600, 400))
    assert_withheld(analyze(quiet), "show no device")


def test_a_failed_control_hides_no_leak_and_fails_the_gate(analyze, leaking):
    leaking.traces -= leaking.traces.mean(axis=0)
    result = analyze(leaking, max_auc=1)
    assert (result.verdict, result.gate.passed) == ("leaks", False)
    assert "show no device" in result.gate.reason


def test_scores_that_run_the_wrong_way_are_no_all_clear(analyze, leaking):
    leaking.records.loc[leaking.target, "member"] = 1 - leaking.records.member[leaking.target]
    assert_withheld(analyze(leaking), "run the wrong way")


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e9])
def test_being_left_out_may_not_predict_membership(analyze, quiet, value):
    quiet.traces[quiet.target[members(quiet)[quiet.target]][:20], 7] = value
    assert_withheld(analyze(quiet), "Being left out predicts membership: 20 of the target's 300")


def test_the_shift_that_alignment_removes_is_scored(analyze, quiet):
    quiet.traces[members(quiet)] = np.roll(quiet.traces[members(quiet)], 3, axis=1)
    result = analyze(quiet)
    assert (result.verdict, result.deciding_attack) == ("leaks", "timing")
    assert result.attacks["timing"].auc == 1
    assert_withheld(analyze(quiet, attack="pscmia"), "none is ruled out")


def test_an_attack_that_was_not_asked_for_withholds_the_all_clear(analyze, leaking):
    assert_withheld(analyze(leaking, attack="timing"), "Add --attack pscmia")


@pytest.mark.parametrize("samples", [800, 1600])
def test_heavy_misalignment_is_reported(analyze, rng, samples):
    audit = slips.synthetic(rng, leak=0, samples=samples)
    audit.traces = np.array([np.roll(each, rng.integers(-600, 601)) for each in audit.traces])
    assert_withheld(analyze(audit), "misaligned")


def test_a_leak_that_the_targets_trigger_cuts_off_is_no_all_clear(analyze, quiet):
    quiet.traces[members(quiet), :4] += 2
    quiet.traces[quiet.target] = np.pad(
        quiet.traces[quiet.target, 12:], ((0, 0), (0, 12)), "reflect"
    )
    assert_withheld(analyze(quiet), "which leak in the others")


def test_a_peak_that_always_clips_is_no_all_clear(analyze, quiet):
    quiet.traces[:, 200:203] = np.minimum(quiet.traces[:, 200:203] + 30, 20)
    assert_withheld(analyze(quiet), "clipped their peaks")


@pytest.mark.parametrize("leak", ["two points", "one class", "variance", "under drift"])
def test_points_of_interest_find_what_the_components_lose(analyze, rng, leak):
    audit = slips.synthetic(rng, leak=0, samples=20_000 if leak == "two points" else 3000)
    member, label = members(audit), audit.records.label.to_numpy()
    if leak == "two points":
        audit.traces[np.ix_(member, [300, 19_700])] += 3
    elif leak == "one class":
        audit.traces[member, 300] += np.array([4, -4, 4])[label[member]]
        audit.traces[member, 2900] += np.array([-4, 0, 4])[label[member]]
    elif leak == "variance":
        audit.traces[member, 300] += rng.choice([-5, 5], member.sum())
    else:
        audit.traces[member, 300] += 3
        audit.traces *= rng.normal(1, 0.1, (1200, 1))
        audit.traces += rng.normal(0, 30, (1200, 1))
    assert analyze(audit, attack="poi").attacks["poi"].auc > 0.95


def test_a_leak_of_a_few_members_counts_whatever_the_auc(analyze, quiet, rng):
    quiet.traces[members(quiet) & (rng.random(1200) < 0.08), 200:204] += 6
    result = analyze(quiet, attack="poi", max_auc=0.6)
    assert (result.verdict, result.gate.passed) == ("leaks", False)
    assert result.attacks["poi"].auc < 0.58


def test_a_leak_that_the_shadows_lack_is_no_all_clear(analyze, quiet):
    quiet.traces[quiet.target, 200] += 2 * members(quiet)[quiet.target]
    assert_withheld(analyze(quiet), "cross-validated within the target's own records")


def test_too_few_profiling_traces_miss_the_planted_leak(analyze, quiet):
    quiet.keep(np.concatenate([quiet.shadows[:24], quiet.target]))
    assert_withheld(
        analyze(quiet), "planted in one sample of a copy of these traces, was not found"
    )


def test_the_planted_leak_meets_the_real_alignment(analyze, quiet, monkeypatch):
    honest = TraceSet.alignment.func

    def unstable(recording):
        """It moves the traces of any copy by a few samples."""
        found, rng = honest(recording), np.random.default_rng(0)
        is_copy = recording.screened is None
        return found._replace(starts=found.starts + is_copy * rng.integers(-9, 9, 1200))

    monkeypatch.setattr(TraceSet, "alignment", property(unstable))
    assert_withheld(analyze(quiet), "was not found")


def test_classes_that_only_the_shadows_traces_show_are_no_all_clear(analyze, quiet, rng):
    quiet.traces[:, 100:103] += 3 * np.eye(3)[quiet.records.label]
    assert "show each record's class" in analyze(quiet).positive_controls["records"].detail
    quiet.traces[quiet.target] = quiet.traces[rng.permutation(quiet.target)]
    assert_withheld(analyze(quiet), "target do not belong to its records")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda own: np.roll(own, 1, axis=0), "target do not belong to its records"),
        (lambda own: own[::-1], "earlier `prepare`"),
        (lambda own: np.vstack([own[:200], own[201:], own[200:201]]), "do not belong to"),
        (lambda own: 5000 - own, "inverted"),
    ],
    ids=["a row late", "other records", "a trace lost", "inverted"],
)
def test_a_prepared_runs_traces_must_belong_to_its_records(analyze, run, emulated, change, words):
    emulated.traces[emulated.target] = change(emulated.traces[emulated.target])
    result = analyze(emulated, run, attack="poi", max_auc=1)
    assert not result.gate.passed
    assert words in " ".join([result.reason, *result.notes])


def test_a_member_column_that_is_not_the_runs_split_is_no_all_clear(analyze, run, emulated, rng):
    slips.targets_member_column_sorted_alone(emulated, rng)
    result = analyze(emulated, run, attack="poi", max_auc=1)
    assert (result.verdict == "not detected", result.gate.passed) == (False, False)
    assert "differs from the run's own split" in " ".join([result.reason, *result.notes])


def test_a_runs_traces_give_the_same_scores_from_a_file(analyze, run, emulated):
    attack = ["calibrated", "pscmia", "poi", "timing"]
    for cached in [*run.glob("cache/pscmia-*"), *run.glob("cache/results-*")]:
        cached.unlink()
    own, again = pscmia.analyze(run, attack=attack), analyze(emulated, run, attack=attack)
    for name in attack:
        np.testing.assert_array_equal(again.scores[name], own.scores[name])
    (run / "traces").rename(run / "elsewhere")
    emulated.traces *= -1
    assert analyze(emulated, run, attack="poi").traces.window == 20_000, "by the emulated end"
    bare = analyze(emulated, attack="poi")
    assert (bare.verdict, bare.epsilon) == ("leaks", None)
    assert bare.attacks["poi"].auc == pytest.approx(own.attacks["poi"].auc, abs=0.03)


def test_a_wandering_bench_costs_calibrated_little(analyze, run, emulated, small_result, rng):
    emulated.traces = emulated.traces * rng.uniform(0.7, 1.4, (1200, 1)) + rng.normal(
        0, 2000, (1200, 1)
    )
    found = analyze(emulated, run, attack="calibrated").attacks["calibrated"]
    assert found.auc > small_result.attacks["calibrated"].auc - 0.04


@pytest.mark.parametrize("name", ["is_member", "In training set", "fold 2", "y"])
def test_a_named_column_among_the_samples_is_passed_over(analyze, quiet, tmp_path, name):
    table = pd.DataFrame(quiet.traces).add_prefix("s")
    table.insert(len(name) * 20, name, quiet.records.member + 0.01 * quiet.traces[:, 0])
    table.to_csv(tmp_path / "traces.csv", index=False)
    assert_cleared(result := analyze(quiet, traces=tmp_path / "traces.csv"))
    assert result.traces.samples == 400


@pytest.mark.parametrize(("column", "words"), [("member", "membership"), ("record", "number")])
def test_an_unnamed_column_among_the_samples_is_refused(analyze, quiet, column, words):
    quiet.traces = np.column_stack([quiet.traces, quiet.records[column]])
    with pytest.raises(InputError, match=f"column 400 of the samples.* record's {words}"):
        analyze(quiet)


def test_groups_are_found_under_any_name(analyze, quiet, rng):
    person = quiet.records.record // 40 * 2 + quiet.records.member
    quiet.traces += rng.normal(size=(60, 400))[person]
    records = quiet.records.assign(split=quiet.records.member, operator=rng.integers(9, size=1200))

    def result(name, **options):
        audit = slips.Audit(quiet.traces, records.assign(**{name: person}))
        return analyze(audit, attack="poi", **options)

    expected = result("group")
    assert (expected.groups, expected.verdict != "leaks") == (30, True)
    for name in ("Patient ID", "bed"):
        assert result(name).attacks == expected.attacks
    assert result("bed", group="operator").groups == 9
    assert analyze(slips.Audit(quiet.traces, records), attack="poi").groups is None
    with pytest.raises(InputError, match="unknown column of groups 'ward'"):
        result("bed", group="ward")


def test_a_periodic_order_cannot_be_told_from_a_periodic_bench(analyze, quiet):
    quiet.records["member"] = np.arange(1200) % 3 // 2
    quiet.traces[2::3] += 0.2
    assert_withheld(analyze(quiet), "periodic")


@pytest.mark.parametrize("order", ["repeats in a row", "in rounds", "a person at a time"])
def test_repeats_and_people_in_a_row_are_no_fault(analyze, leaking, order):
    if order == "a person at a time":
        leaking.records["group"] = leaking.records.record
        leaking.keep(np.repeat(range(1200), 2))
        leaking.records = leaking.records.assign(record=range(2400))
    else:
        leaking.keep((np.tile if order == "in rounds" else np.repeat)(range(1200), 3))
    leaking.traces += np.random.default_rng(1).normal(0, 0.3, leaking.traces.shape)
    assert analyze(leaking, attack="poi").verdict == "leaks"


def test_the_default_attacks_that_were_left_out_still_run_before_an_all_clear(run):
    result = pscmia.analyze(run, attack="timing", max_auc=0.6)
    assert_withheld(result, "Add --attack calibrated")


def test_an_all_clear_says_when_nothing_confirms_the_rows(analyze, quiet):
    assert "nothing confirms that each belongs to its row" in analyze(quiet).reason


def test_a_class_that_cannot_be_evaluated_is_no_all_clear(analyze, quiet):
    spoilt = members(quiet) & (quiet.records.label == 2)
    quiet.traces[spoilt, 100] += 3
    quiet.records["label"] = np.where(spoilt, "two", quiet.records.label.astype(str))
    assert_withheld(analyze(quiet), "no non-member to compare with: two")


@pytest.mark.parametrize("seed", range(5))
def test_people_in_a_row_with_records_on_both_sides_are_a_random_order(analyze, seed):
    audit = slips.synthetic(np.random.default_rng(seed), leak=3, samples=100)
    audit.records["patient"] = audit.records.record // 3
    assert analyze(audit, attack="poi").verdict == "leaks"


@pytest.mark.parametrize("kind", ["from 1", "shuffled", "among codes"])
def test_a_counter_among_the_samples_is_refused(analyze, quiet, rng, kind):
    counter = rng.permutation(1200) if kind == "shuffled" else quiet.records.record + 1
    traces = np.round(20 * quiet.traces) if kind == "among codes" else quiet.traces
    quiet.traces = np.column_stack([counter, traces])
    with pytest.raises(InputError, match=r"column 0 of the samples.* number"):
        analyze(quiet)


def test_people_are_found_in_the_records_names(analyze, quiet):
    number, member, label = (quiet.records[name] for name in ("record", "member", "label"))
    quiet.records["record"] = [
        f"P{n // 40 * 2 + m}_{n}" for n, m in zip(number, member, strict=True)
    ]
    assert analyze(quiet, attack="poi").groups == 30
    quiet.records["record"] = [
        f"{m}/{c}/{n}.png" for n, m, c in zip(number, member, label, strict=True)
    ]
    assert analyze(quiet, attack="poi").groups is None


def test_padding_is_not_taken_for_a_coarse_scope(analyze, quiet):
    quiet.traces = np.pad(quiet.traces, ((0, 0), (0, 1400)))
    result = analyze(quiet)
    assert "resolution" not in " ".join([result.reason, *result.notes])


@pytest.mark.parametrize("by", ["label", "record"])
def test_sorted_records_need_their_order_of_capture(analyze, quiet, rng, by):
    quiet.records = quiet.records.assign(record=rng.permutation(5000)[:1200], acquired=range(1200))
    quiet.keep(np.lexsort((quiet.records[by], quiet.records.model)))
    assert_cleared(analyze(quiet))
    del quiet.records["acquired"]
    assert_withheld(analyze(quiet), "give the order of capture")


def test_shadows_that_leak_beside_a_target_that_does_not_are_no_all_clear(analyze, leaking, rng):
    slips.targets_member_column_sorted_alone(leaking, rng)
    assert_withheld(analyze(leaking), "Check the target's member column")
