"""What the benchmarks share."""

import statistics
import time


def timed(action, runs=5):
    """Return the median seconds of `action` after one untimed run."""
    action()
    return statistics.median(once(action)[0] for _ in range(runs))


def once(action):
    started = time.perf_counter()
    result = action()
    return time.perf_counter() - started, result


def duration(seconds):
    unit, size = next(u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1])
    return f"{seconds / size:.3g} {unit}"
