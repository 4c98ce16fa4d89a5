"""A researcher's own attack, and reading a run from Python."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import own_attack
import pandas as pd
import pytest
from helpers import SMALL, contents, read_csv, stored_traces

import pscmia
from pscmia import InputError


class Loudness(pscmia.Attack):
    def __init__(self, sign=1):
        self.sign = sign

    def score(self, target):
        return self.sign * target.traces.read()[:, -300:].mean(axis=1)


class Margin(pscmia.Attack):
    sees = "output scores"

    def score(self, target):
        rows = np.arange(len(target.labels))
        return target.logits[rows, target.labels] - target.logits[rows, 1 - target.labels]


def test_the_example_runs_quietly_beside_our_attack(run, small_data, capfd):
    result = own_attack.main(run, data=small_data, **SMALL)
    assert list(result.attacks) == ["pscmia", "mean_difference"]
    assert result.attacks["mean_difference"].auc > 0.55
    assert result.settings["attack_parameters"] == {"mean_difference": {"points": 20}}
    assert "<th>mean_difference</th><td>power traces</td>" in result.html
    printed = capfd.readouterr()
    assert (printed.err, "1,200 traces" in printed.out) == ("", True)


def test_a_users_attack_gets_the_statistics_of_ours_and_counts_only_if_it_sees_power(run):
    result = pscmia.analyze(run, attack=["loss", Margin()])
    ours, theirs = result.attacks.values()
    assert (theirs.auc, *theirs.auc_ci) == pytest.approx((ours.auc, *ours.auc_ci), abs=1e-3)
    assert (theirs.sees, theirs.accuracy) == ("output scores", ours.accuracy)
    assert result.verdict == "inconclusive"
    result = pscmia.analyze(run, attack=own_attack.MeanDifference())
    assert (result.verdict, result.deciding_attack) == ("leaks", "mean_difference")


def test_a_changed_attack_gives_its_new_scores(run, monkeypatch):
    def scores(attack):
        return pscmia.analyze(run, attack=attack).scores["loudness"]

    first = scores(Loudness())
    np.testing.assert_array_equal(scores(Loudness(sign=-1)), -first)
    monkeypatch.setattr(Loudness, "score", lambda self, target: target.labels)
    assert set(scores(Loudness())) == {0, 1}


def test_an_attack_with_a_fingerprint_is_cached_under_it(run, monkeypatch):
    monkeypatch.setattr(Loudness, "fingerprint", "first")
    first = pscmia.analyze(run, attack=Loudness()).scores["loudness"]
    assert np.array_equal(pscmia.analyze(run, attack=Loudness(-1)).scores["loudness"], first)
    monkeypatch.setattr(Loudness, "fingerprint", "second")
    assert np.array_equal(pscmia.analyze(run, attack=Loudness(-1)).scores["loudness"], -first)


def test_a_folder_opens_without_the_attack_whose_results_it_holds(run, small_data):
    result = pscmia.audit(data=small_data, out=run, attack=[Loudness(), "loss"], **SMALL)
    code = (
        "import pscmia, sys; print(pscmia.open_run(sys.argv[1]).result.attacks['loudness'].auc); "
        "print(*pscmia.analyze(sys.argv[1], quiet=True).attacks)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, run], text=True)
    assert printed.split() == [str(result.attacks["loudness"].auc), "loss"]


def test_names_that_are_taken_get_a_number_and_the_instance_is_not_changed(run):
    poi, label = (type(name, (Loudness,), {})() for name in ("Poi", "Label"))
    attacks = [own_attack.MeanDifference(5), own_attack.MeanDifference(50), poi, label]
    result = pscmia.analyze(run, attack=attacks)
    assert list(result.attacks) == ["mean_difference", "mean_difference_2", "poi_2", "label_2"]
    assert list(read_csv(run / "scores.csv")[0])[3:] == list(result.attacks)
    assert vars(attacks[0]) == {"points": 5}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"score": lambda *_: None}, "one number for each of the"),
        ({"score": lambda _, target: np.zeros((len(target.labels), 2))}, r"shape \(\d+, 2\)"),
        ({"score": lambda _, target: np.nan * target.labels}, "no NaN"),
        ({"name": "../<b>"}, "must be letters, digits and _"),
        ({"sees": "power"}, "power traces"),
    ],
)
def test_a_faulty_attack_is_named_and_the_report_stays(run, change, words):
    before = (run / "report.json").read_bytes()
    with pytest.raises(InputError, match=words):
        pscmia.analyze(run, attack=type("Faulty", (Loudness,), change)())
    assert (run / "report.json").read_bytes() == before


def test_infinite_scores_rank_as_the_extremes(run):
    certain = {"score": lambda _, target: np.where(target.labels, np.inf, -np.inf)}
    assert (
        pscmia.analyze(run, attack=type("Sure", (Loudness,), certain)()).attacks["sure"].auc == 0.5
    )


def test_a_class_in_place_of_an_instance_is_explained(run):
    with pytest.raises(InputError, match="an instance of a subclass"):
        pscmia.analyze(run, attack=Loudness)


def test_a_users_attack_runs_on_traces_without_models(run, tmp_path):
    np.save(tmp_path / "traces.npy", stored_traces(run)[:, -2000:])
    files = {"traces": tmp_path / "traces.npy", "records": run / "records.csv"}
    result = pscmia.analyze(**files, out=tmp_path / "out", attack=own_attack.MeanDifference())
    assert result.verdict == pscmia.open_run(tmp_path / "out").result.verdict == "leaks"
    with pytest.raises(InputError, match="margin needs the models"):
        pscmia.analyze(**files, out=tmp_path / "out", attack=Margin())


def test_open_run_gives_the_records_the_traces_and_the_result(run, small_result):
    before, opened = contents(run), pscmia.open_run(run)
    listed = pd.read_csv(run / "records.csv")
    assert (opened.records[listed.columns] == listed).all(axis=None)
    np.testing.assert_allclose(np.asarray(opened.traces), stored_traces(run) / 5, rtol=1e-6)
    assert (opened.inputs.shape, opened.logits.shape) == ((1200, 40), (1200, 2))
    assert opened.result.model_dump() == small_result.model_dump()
    for name, scores in small_result.scores.items():
        np.testing.assert_array_equal(opened.result.scores[name], scores)
    assert contents(run) == before
    (run / "scores.csv").unlink()
    with pytest.raises(InputError, match="incomplete or damaged"):
        _ = pscmia.open_run(run).result
    with pytest.raises(InputError, match="not a run folder"):
        pscmia.open_run(run / "models")


@pytest.mark.parametrize("format", [1, 2])
def test_open_run_reads_the_folders_of_earlier_releases(tmp_path, format):
    with zipfile.ZipFile(Path(__file__).parent / f"stored/format-{format}.zip") as archive:
        archive.extractall(tmp_path)
    run, report = pscmia.open_run(tmp_path), json.loads((tmp_path / "report.json").read_text())
    assert np.asarray(run.traces).shape == (len(run.records), report["traces"]["samples"])
    assert run.result.verdict == report["verdict"]
    assert {name: each.auc for name, each in run.result.attacks.items()} == {
        name: each["auc"] for name, each in report["attacks"].items()
    }


def test_a_folder_that_names_an_unknown_attack_opens(run):
    manifest = json.loads((run / "run.json").read_text())
    manifest["settings"]["attack"] = ["mine", "loss"]
    (run / "run.json").write_text(json.dumps(manifest))
    assert list(pscmia.analyze(run).attacks) == ["loss"]


def test_every_library_call_can_be_quiet(small_data, tmp_path, capfd):
    settings = SMALL | {"data": small_data, "train_size": 40, "training": {"epochs": 1}}
    run = pscmia.prepare(**settings, out=tmp_path / "run", quiet=True)
    pscmia.analyze(pscmia.capture(run, quiet=True), attack="poi", quiet=True)
    one_cell = {"arch": "fc", "classifier": "logistic", "out": tmp_path / "study"}
    pscmia.study("no-argmax", **settings, **one_cell, quiet=True)
    assert capfd.readouterr() == ("", "")
    pscmia.analyze(run, attack="pscmia", classifier="logistic")
    assert "Classifiers" in capfd.readouterr().err
