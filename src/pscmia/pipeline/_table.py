"""Read a `records.csv` as people save it."""

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pscmia._errors import InputError
from pscmia._tables import one_spelling, plain, read_table
from pscmia.data import TARGET

COLUMNS = ("record", "model", "label", "member")
UNKNOWN = -1
GROUP = "group"
_ACQUIRED = "acquired"
_MEMBERSHIP = {"": UNKNOWN} | dict.fromkeys(("1", "true", "yes"), 1)
_MEMBERSHIP |= dict.fromkeys(("0", "false", "no"), 0)


class Line(NamedTuple):
    """A row of the file. `where` names it in a message; `member` is 1, 0 or `UNKNOWN`."""

    where: str
    record: str
    model: str
    label: str
    member: int
    acquired: float | None
    group: str


def read_lines(path: Path) -> list[Line]:
    """Return the file's rows. Other columns, title lines and empty rows are passed over."""
    lines, spellings = [], dict[str, str]()
    if (table := read_table(path, COLUMNS, (_ACQUIRED, GROUP))) is None:
        raise InputError(f"{path} has no header line; expected {','.join(COLUMNS)}")
    for number, row in table.rows:
        where = f"{path}, line {number}"
        cells = dict(zip(table.header, map(str.strip, row), strict=True))
        record, model, label, member = (plain(cells[name]) for name in COLUMNS)
        if empty := [name for name in COLUMNS[:3] if not cells[name]]:
            raise InputError(f"{where}: {empty[0]} is empty; fill it in, or remove the line")
        if member.lower() not in _MEMBERSHIP or (not member and model.lower() != TARGET):
            raise InputError(
                f"{where}: member is {member!r}; use 1 or 0, or nothing for the target"
            )
        label, group = one_spelling(label, spellings), plain(cells.get(GROUP, "")).casefold()
        acquired = _moment(cells[_ACQUIRED], where) if _ACQUIRED in cells else None
        lines.append(
            Line(where, record, model.lower(), label, _MEMBERSHIP[member.lower()], acquired, group)
        )
    return lines


def _moment(cell: str, where: str) -> float:
    try:
        if math.isfinite(number := float(cell.replace(",", "."))):
            return number
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        raise InputError(
            f"{where}: {_ACQUIRED} is {cell!r}; use a number, or a time such as 2030-01-31 12:00:00"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
