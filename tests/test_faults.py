"""Killed processes, full disks and lost workers end in an undisturbed run's scores, or an error."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, contents
from shipped import exported, memorised, perceptron

import pscmia
from pscmia import InputError

# Runs an audit, and sends itself SIGKILL just before the n-th file of a kind takes its name.
KILLED_AUDIT = """
import itertools, json, os, pathlib, signal, sys, pscmia
settings, part, after = json.loads(sys.argv[1])
count, replace = itertools.count(), pathlib.Path.replace
def fatal(self, target):
    if part in str(target) and next(count) == after:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = fatal
pscmia.audit(**settings)
"""


def assert_same_scores(result, expected):
    for name, scores in result.scores.items():
        np.testing.assert_array_equal(scores, expected.scores[name])


def test_kill_9_in_every_stage_loses_nothing(small_data, small_result, tmp_path):
    run, rng = tmp_path / "run", np.random.default_rng(0)
    settings = {"data": str(small_data), "out": str(run), "attack": ["pscmia", "rmia"], **SMALL}
    for part in ("cache/model", "firmware/", "codes/c/", "/report."):
        task = json.dumps([settings, part, int(rng.integers(1, 2 if part == "/report." else 3))])
        killed = subprocess.run([sys.executable, "-c", KILLED_AUDIT, task], capture_output=True)
        assert killed.returncode == -signal.SIGKILL, killed.stderr[-2000:]
        if part in ("cache/model", "firmware/", "codes/c/"):
            with pytest.raises(InputError, match=r"not a run folder|not fully prepared|capture"):
                pscmia.analyze(run)
    assert list(run.rglob("*.partial"))
    (mine := run / "film.mp4.partial").touch()
    assert_same_scores(pscmia.audit(**settings), small_result)
    assert list(run.rglob("*.partial")) == [mine]


@pytest.mark.parametrize("part", ["codes/c/", "cache/", "scores.csv"])
def test_a_full_disk_is_an_error_and_the_run_goes_on(run, small_result, monkeypatch, part):
    lost = [next(run.glob("traces/target*/codes/c/0/0")), *run.glob("cache/results-*")]
    for path in lost:
        path.unlink()
    replace = Path.replace

    def full(self, target):
        if part in str(target):
            raise OSError(28, "No space left on device")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        with pytest.raises(OSError, match="No space"):
            pscmia.analyze(pscmia.capture(run))
    assert (run / "report.json").exists() == (run / "scores.csv").exists()
    assert_same_scores(pscmia.analyze(pscmia.capture(run)), small_result)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes on loopback."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", "--port", str(port)],
        *[["worker", address, "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    options = {"cwd": tmp_path_factory.mktemp("dask"), "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *c, *local], **options) for c in commands
    ]
    yield address, processes[1]
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.xdist_group("dask")
def test_a_cluster_that_loses_a_worker_gives_the_local_scores(
    cluster, small_data, small_result, tmp_path, monkeypatch
):
    (address, worker), run = cluster, tmp_path / "run"

    def kill_during_the_capture():
        while worker.poll() is None and not any(run.glob("traces/*/codes/c/*")):
            time.sleep(0.01)
        worker.kill()

    threading.Thread(target=kill_during_the_capture, daemon=True).start()
    monkeypatch.chdir(tmp_path)
    # This process can neither train nor emulate.
    monkeypatch.setattr("pscmia.models.training.train", None)
    monkeypatch.setattr("pscmia.acquisition.EmulatedSource.capture_end", None)
    options = {"attack": ["pscmia", "rmia"], "cluster": address, "out": "run"}
    assert_same_scores(pscmia.audit(data=small_data, **options, **SMALL), small_result)
    assert worker.wait(1) == -signal.SIGKILL
    assert address.encode() not in b"".join(contents(run).values())


@pytest.mark.xdist_group("dask")
def test_a_cluster_measures_a_studys_cells(
    cluster, small_data, small_result, tmp_path, monkeypatch
):
    monkeypatch.setattr("pscmia.attacks.PerClass.probability", None)
    options = {"data": small_data, "arch": "fc", "board": "stm32f3", "attack": "pscmia", **SMALL}
    pscmia.study("main", cluster=cluster[0], out=tmp_path, **options)
    assert repr(small_result.attacks["pscmia"].auc) in (tmp_path / "main/table-6.csv").read_text()


@pytest.mark.xdist_group("dask")
def test_a_cluster_emulates_a_users_firmware_for_every_stage(cluster, tmp_path, monkeypatch):
    pytest.importorskip("tflite_models")
    settings = memorised(tmp_path, perceptron(floats=False), members=100)
    settings |= {"firmware": exported(tmp_path / "app.elf", settings["model"]), "model": None}
    settings |= {"attack": "on_device", "references": 4}
    local = pscmia.audit(**settings, out=tmp_path / "local")
    monkeypatch.setattr("pscmia.models.training.train", None)
    monkeypatch.setattr("pscmia.sca.Features.sums", None)
    monkeypatch.setattr("pscmia.sca.LoopReader.features", None)
    remote = pscmia.audit(**settings, cluster=cluster[0], out=tmp_path / "remote")
    np.testing.assert_allclose(remote.scores["on_device"], local.scores["on_device"], atol=1e-4)
    assert remote.localization.functions == local.localization.functions
    # `defend` also runs `calibrated`, which reads the stored traces in this process.
    monkeypatch.undo()
    monkeypatch.setattr("pscmia.models.training.train", None)
    monkeypatch.setattr("pscmia.sca.Features.sums", None)
    given = {"defence": ["weight-decay"], "cluster": cluster[0], "out": tmp_path / "defended"}
    rows = pscmia.defend(remote.path, **given, quiet=True).rows
    assert [each.name for each in rows[:2]] == ["as audited", "weight-decay"]


def test_a_scheduler_that_does_not_answer_is_named(run, monkeypatch):
    monkeypatch.setattr("pscmia.run._executor._PATIENCE_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            pscmia.capture(run, cluster=f"127.0.0.1:{closed.getsockname()[1]}")
