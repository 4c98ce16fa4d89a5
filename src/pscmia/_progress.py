"""Progress bars and messages, on standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from threading import RLock

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, Task, TimeElapsedColumn
from rich.text import Text

from pscmia._parallel import stop_if_cancelled, worker_count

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


class _TimeOrRate(TimeElapsedColumn):
    def render(self, task: Task) -> Text:
        if not (unit := task.fields["unit"]):
            return super().render(task)
        return Text(f"{task.completed / (task.elapsed or 1):.1f} {unit}/s")


class _Bars:
    """The bars of all threads, since a terminal can show only one live display."""

    def __init__(self) -> None:
        self._lock, self._progress = RLock(), Progress()

    @contextmanager
    def bar(self, description: str, total: int, unit: str | None) -> Iterator[Callable[[], None]]:
        """Give the function that advances a new bar, and print that bar's last state."""
        with self._lock:
            if not self._progress.tasks:
                console = Console(stderr=True)
                columns = *Progress.get_default_columns(), MofNCompleteColumn(), _TimeOrRate()
                is_live = console.is_terminal or console.is_jupyter
                self._progress = Progress(*columns, console=console, disable=not is_live)
                self._progress.start()
            progress = self._progress
            number = progress.add_task(f"{description:<22}", total=total, unit=unit)
            task = progress.tasks[-1]
        try:
            yield partial(progress.advance, number)
        finally:
            with self._lock:
                progress.remove_task(number)
                progress.refresh()
                progress.print(progress.make_tasks_table([task]))
                if not progress.tasks:
                    progress.stop()


_BARS = _Bars()


def track[Item](
    items: Iterable[Item], description: str, total: int, *, unit: str | None = None
) -> Iterator[Item]:
    """Yield `items` while a bar counts them, with the time left, and the rate if there is a `unit`.

    Without a terminal, only the last state is printed, and before that an estimate for long work.
    """
    is_shown = total and not _IS_QUIET.get()
    if is_shown and not Console(stderr=True).is_terminal:
        items = _with_estimate(items, description, total)
    with _BARS.bar(description, total, unit) if is_shown else nullcontext(lambda: None) as advance:
        for item in items:
            stop_if_cancelled()
            yield item
            advance()


def _with_estimate[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Estimate from a twentieth of the items, and at least as many as the cores finish together."""
    started, is_told = time.monotonic(), False
    for done, item in enumerate(items, start=1):
        if not is_told and done >= max(total / 20, worker_count()):
            left = (time.monotonic() - started) * (total / done - 1)
            is_told = announce_duration(f"{description}: the rest", left)
        yield item
