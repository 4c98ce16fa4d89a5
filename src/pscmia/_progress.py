"""Progress bars and messages, on standard error."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, ProgressColumn, Task, TimeElapsedColumn

_IS_QUIET = ContextVar("quiet", default=False)
# Work that will take longer than this says so.
_LONG_SECONDS = 45


@contextmanager
def quietly(quiet: bool) -> Iterator[None]:
    """With `quiet`, let `track` and `announce` print nothing within the block."""
    token = _IS_QUIET.set(quiet)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def announce(text: str) -> None:
    """Print a status line, unless the call is quiet."""
    if not _IS_QUIET.get():
        print(text, file=sys.stderr)


def announce_duration(work: str, seconds: float) -> bool:
    """Say how long `work` will take, if that is long. Return whether it is."""
    if is_long := seconds > _LONG_SECONDS:
        amount = f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{seconds / 60:.0f} min"
        announce(f"{work} will take about {amount}.")
    return is_long


class _RateColumn(ProgressColumn):
    def __init__(self, unit: str) -> None:
        super().__init__()
        self._unit = unit

    def render(self, task: Task) -> str:
        return f"{task.completed / (task.elapsed or 1):.1f} {self._unit}/s"


def track[Item](
    items: Iterable[Item], description: str, total: int, *, unit: str | None = None
) -> Iterator[Item]:
    """Yield `items` while a bar counts them, with the time left, and the rate if there is a `unit`.

    Without a terminal, only the last state is printed, and before that an estimate for long work.
    """
    last = _RateColumn(unit) if unit else TimeElapsedColumn()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), last)
    if _IS_QUIET.get() or not total:
        yield from items
        return
    if not (console := Console(stderr=True)).is_terminal:
        items = _with_estimate(items, description, total)
    with Progress(*columns, console=console) as progress:
        yield from progress.track(items, total=total, description=f"{description:<22}")


def _with_estimate[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Estimate from a twentieth of the items, and at least as many as the cores finish together."""
    started, is_told = time.monotonic(), False
    for done, item in enumerate(items, start=1):
        if not is_told and done >= max(total / 20, min(os.process_cpu_count() or 1, 8)):
            left = (time.monotonic() - started) * (total / done - 1)
            is_told = announce_duration(f"{description}: the rest", left)
        yield item
