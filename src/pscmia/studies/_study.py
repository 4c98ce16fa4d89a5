"""What a study is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, TypeAlias

from matplotlib.figure import Figure

from pscmia.data import PUBLISHED
from pscmia.studies._cell import Cell
from pscmia.studies._table import Key, Table

# Yields each of the study's cells, for a second look after all were measured.
Cells: TypeAlias = Callable[[], Iterator[AbstractContextManager[Cell]]]
# Settings that a study changes from cell to cell, by a name for each change.
Variants: TypeAlias = Mapping[str, Mapping[str, Any]]


class Grid(NamedTuple):
    """The cells of a study: every combination. `None` is the settings' own train size."""

    data: tuple[str, ...] = tuple(PUBLISHED)
    arch: tuple[str, ...] = ("fc", "cnn")
    board: tuple[str, ...] = ("stm32f3", "xmega")
    train_size: tuple[int | None, ...] = (None,)


# The cell in which the paper looks closer.
CASE_STUDY = Grid(("cinic10",), ("fc",), ("stm32f3",))


class Plot(NamedTuple):
    """A figure, with the name of its file."""

    name: str
    title: str
    figure: Figure


class Study(ABC):
    """Measures the cells of its grid one by one, into its `tables`. `grid` is the paper's.

    Each cell comes in each of the `variants`. `defaults` hold where the user's settings are silent.
    """

    title: ClassVar[str]
    method: ClassVar[str]
    grid: ClassVar[Grid]
    variants: ClassVar[Variants] = {"none": {}}
    defaults: ClassVar[Mapping[str, object]] = {}

    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.notes: list[str] = []

    def table(
        self, name: str, title: str, *keys: str, paper: Mapping[Key, Mapping[str, float]]
    ) -> Table:
        """Add a table whose rows are told apart by the cell and by `keys`."""
        self.tables.append(Table(name, title, ("data", "arch", "board", *keys), paper))
        return self.tables[-1]

    @abstractmethod
    def measure(self, cell: Cell) -> None:
        """Add a cell's rows to the tables."""

    def conclude(self, cells: Cells) -> None:  # noqa: B027
        """Do what needs all cells."""

    @abstractmethod
    def plots(self) -> Iterator[Plot]:
        """Yield the figures."""
