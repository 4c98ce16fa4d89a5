"""Progress bars, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, ProgressColumn, Task, TimeElapsedColumn

_Item = TypeVar("_Item")


class _RateColumn(ProgressColumn):
    def __init__(self, unit: str) -> None:
        super().__init__()
        self._unit = unit

    def render(self, task: Task) -> str:
        return f"{task.completed / (task.elapsed or 1):.1f} {self._unit}/s"


def track(
    items: Iterable[_Item], description: str, total: int, *, unit: str | None = None
) -> Iterator[_Item]:
    """Yield `items` while a bar counts them. Without a terminal, only the last state is printed.

    The bar shows the time left, and the rate if there is a `unit`.
    """
    last = _RateColumn(unit) if unit else TimeElapsedColumn()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), last)
    with Progress(*columns, console=Console(stderr=True), disable=total == 0) as progress:
        yield from progress.track(items, total=total, description=f"{description:<22}")
