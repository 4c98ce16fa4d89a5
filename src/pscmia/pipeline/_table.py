"""Read a `records.csv` as people save it."""

import csv
import io
import math
import re
import unicodedata
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pscmia._errors import InputError
from pscmia.data import TARGET

COLUMNS = ("record", "model", "label", "member")
UNKNOWN = -1
_ACQUIRED = "acquired"
_MEMBERSHIP = {"": UNKNOWN} | dict.fromkeys(("1", "true", "yes"), 1)
_MEMBERSHIP |= dict.fromkeys(("0", "false", "no"), 0)
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")


class Line(NamedTuple):
    """A row of the file. `where` names it in a message; `member` is 1, 0 or `UNKNOWN`."""

    where: str
    record: str
    model: str
    label: str
    member: int
    acquired: float | None


def plain(cell: str) -> str:
    """Return a cell as it was before a spreadsheet made 3 into 3.0."""
    cell = unicodedata.normalize("NFC", cell).strip()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(cell)) else cell


def read_lines(path: Path) -> list[Line]:
    """Return the file's rows. Other columns, title lines and empty rows are passed over."""
    lines, spellings = [], dict[str, str]()
    for number, cells in _read_table(path):
        where = f"{path}, line {number}"
        record, model, label, member = (plain(cells[name]) for name in COLUMNS)
        if empty := [name for name in COLUMNS[:3] if not cells[name]]:
            raise InputError(f"{where}: {empty[0]} is empty; fill it in, or remove the line")
        if member.lower() not in _MEMBERSHIP or (not member and model.lower() != TARGET):
            raise InputError(
                f"{where}: member is {member!r}; use 1 or 0, or nothing for the target"
            )
        # `Cat` is `cat`, but `A` and `a` may be two letters to tell apart.
        label = spellings.setdefault(label.casefold() if len(label) > 1 else label, label)
        acquired = _moment(cells[_ACQUIRED], where) if _ACQUIRED in cells else None
        lines.append(
            Line(where, record, model.lower(), label, _MEMBERSHIP[member.lower()], acquired)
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


def _read_table(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number, and its cells by their column's name."""
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing; restore it, or check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from error
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        table = ([cell.strip() for cell in row] for row in reader)
        try:
            headers = ([cell.lower() for cell in row] for row in table)
            header = next((row for row in headers if set(COLUMNS) <= set(row)), None)
            if header is None:
                continue
            if any(header.count(name) > 1 for name in (*COLUMNS, _ACQUIRED)):
                raise InputError(f"{path} has two columns of one name; remove one")
            rows = []
            for row in filter(any, table):
                if any(row[len(header) :]):
                    raise InputError(
                        f"{path}, line {reader.line_num}: it has more cells than the header; "
                        f"put quotes around a value that holds {delimiter!r}"
                    )
                rows.append((reader.line_num, dict(zip(header, row + [""] * len(header)))))  # noqa: B905
            return rows
        except csv.Error as error:
            raise InputError(
                f"{path}, line {reader.line_num}: {error}; check its quotes"
            ) from error
    raise InputError(f"{path} has no header line; expected {','.join(COLUMNS)}")
