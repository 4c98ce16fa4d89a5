"""Two attacks run at a time. They share results and progress bars, and stop together."""

import threading
import time
from functools import partial

import numpy as np
import pytest

import pscmia
from pscmia._cache import Cache
from pscmia._parallel import two_at_a_time
from pscmia._progress import track


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)


def test_a_result_that_two_threads_need_is_computed_once(tmp_path):
    calls, together = [], threading.Barrier(2, timeout=30)

    def compute():
        calls.append(time.sleep(0.2))
        return {"values": np.arange(3)}

    def fetch():
        together.wait()
        return Cache(tmp_path).fetch("kind", "key", compute)["values"].tolist()

    assert two_at_a_time([fetch, fetch]) == [[0, 1, 2]] * 2
    assert len(calls) == 1


@pytest.mark.parametrize("error", [pscmia.InputError, KeyboardInterrupt])
def test_an_error_ends_the_other_task_and_starts_no_more(error):
    started, steps = threading.Event(), []

    def fail():
        started.wait(30)
        raise error

    def long():
        for step in track(range(3000), "Long", 3000):
            started.set()
            steps.append(step)
            time.sleep(0.01)

    with pytest.raises(error):
        two_at_a_time([long, fail, long, partial(steps.append, "last")])
    assert 0 < len(steps) < 3000
    assert "last" not in steps


@pytest.mark.parametrize("is_terminal", ["0", "1"])
def test_each_of_two_bars_leaves_its_last_line(is_terminal, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", is_terminal)
    together = threading.Barrier(2, timeout=30)

    def work(name, count):
        return [together.wait() for each in track(range(count), name, count) if each == 0]

    two_at_a_time([partial(work, "First", 3), partial(work, "Second", 5)])
    lines = capsys.readouterr().err.replace("\r", "\n").splitlines()
    for name, last in (("First", "3/3"), ("Second", "5/5")):
        assert last in [line for line in lines if name in line][-1]


def test_a_users_attack_runs_on_the_callers_thread(run):
    threads = []

    class Mine(pscmia.Attack):
        def score(self, target):
            threads.append(threading.current_thread())
            return np.zeros(len(target.labels))

    pscmia.analyze(run, attack=[Mine(), "poi", "loss"])
    assert set(threads) == {threading.current_thread()}
