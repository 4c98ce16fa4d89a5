"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from tempfile import TemporaryFile
from typing import NamedTuple


def timed(action, runs=5):
    """Return the median seconds of `action` after one untimed run."""
    action()
    return statistics.median(once(action)[0] for _ in range(runs))


def in_turn(*actions, rounds=5):
    """Return each action's median seconds. They take turns, so a busy machine slows all alike."""
    seconds = [[once(action)[0] for action in actions] for _ in range(1 + rounds)]
    return [statistics.median(each) for each in zip(*seconds[1:], strict=True)]


def once(action):
    started = time.perf_counter()
    result = action()
    return time.perf_counter() - started, result


def duration(seconds):
    unit, size = next(u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1])
    return f"{seconds / size:.3g} {unit}"


class Finished(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def process(*words, cwd=None):
    """Run Python with `words`. Linux counts the caller's memory into the peak, so keep it small."""
    with TemporaryFile("w+") as output:
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, *map(str, words)], cwd=cwd, stdout=output)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        assert child.returncode == 0, words
        output.seek(0)
        return Finished(seconds, usage.ru_maxrss * 1024 / 1e9, output.read())
