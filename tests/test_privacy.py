"""What an audit leaves behind gives no one's membership away by default."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import slips
from helpers import SMALL, contents, save_noise

import pscmia
from pscmia.models import Recipe, fully_connected
from pscmia.models.training import train

QUICK = SMALL | {"attack": "loss", "training": {"epochs": 2}, "references": 2}


def open_to_others(folder):
    paths = [folder, *folder.rglob("*")]
    return {path.relative_to(folder).as_posix() for path in paths if path.stat().st_mode & 0o077}


def test_a_run_folder_is_its_owners_alone(small_result):
    assert not open_to_others(small_result.path)


def test_a_folder_from_an_earlier_release_is_closed_too(tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "stored/format-2.zip") as archive:
        archive.extractall(tmp_path / "run")
    assert "records.csv" in open_to_others(tmp_path / "run")
    pscmia.analyze(tmp_path / "run", attack="loss")
    assert not open_to_others(tmp_path / "run")


def test_the_users_own_files_and_folders_keep_their_rights(tmp_path):
    (tmp_path / "project/models").mkdir(parents=True)
    (tmp_path / "project/models/notes.txt").write_text("mine")
    before = open_to_others(tmp_path / "project")
    pscmia.audit(data=save_noise(tmp_path / "x.npz", each=30), out=tmp_path / "project", **QUICK)
    assert open_to_others(tmp_path / "project") == before


@pytest.fixture
def analyze(tmp_path):
    def call(name, seed=0, **options):
        audit = slips.synthetic(np.random.default_rng(seed), leak=3, rows=100, samples=100)
        np.save(tmp_path / "traces.npy", audit.traces)
        audit.records.assign(record=audit.records.record.map(name)).to_csv(tmp_path / "records.csv")
        files = {"traces": tmp_path / "traces.npy", "records": tmp_path / "records.csv"}
        return pscmia.analyze(**files, out=tmp_path / "out", attack="poi", **options), audit

    return call


@pytest.mark.parametrize(
    ("name", "part"), [("Jane_Doe_{}", "Jane_Doe"), ("48151623{}", "48151623")]
)
def test_reports_give_rows_and_name_records_only_on_request(analyze, name, part):
    result, audit = analyze(name.format)
    assert part not in (result.path / "report.json").read_text() + result.html
    rows = [each.row for each in result.exposed]
    assert (len(rows), set(audit.records.member[rows])) == (20, {1})
    named, _ = analyze(name.format, name_records=True)
    assert [str(each.record) for each in named.exposed] == [name.format(row) for row in rows]
    assert name.format(rows[0]) in named.html


def test_other_traces_results_leave_the_cache(analyze):
    result, _ = analyze("Jane_Doe_{}".format)
    assert any(b"Jane_Doe" in each for each in contents(result.path / "cache").values())
    analyze(str, seed=1)
    assert not any(b"Jane_Doe" in each for each in contents(result.path).values())


def test_other_datas_results_and_traces_go_with_its_records(run, tmp_path):
    earlier = {*(run / "cache").iterdir(), *(run / "traces").iterdir()}
    (mine := run / "cache/notes.txt").touch()
    pscmia.prepare(data=save_noise(tmp_path / "x.npz", each=30, seed=1), out=run, **QUICK)
    assert [path for path in (*earlier, mine) if path.exists()] == [mine]
    assert json.loads((run / "run.json").read_text())["capture"] is None


def test_dp_sgds_noise_does_not_follow_from_the_seed():
    x = np.random.default_rng(0).integers(-100, 100, (50, 6), np.int8)

    def weights(**defence):
        # With one batch an epoch, every record is in it, and only the noise can differ.
        recipe = Recipe(epochs=3, batch_size=50, learning_rate=0.01, **defence)
        graph = train(fully_connected((6,), (8,), 2), x, np.arange(50) % 2, recipe, seed=0)
        return graph.weighted[0].weights

    assert np.array_equal(weights(), weights())
    assert not np.array_equal(weights(dp_epsilon=8), weights(dp_epsilon=8))
