"""A CSV table with a record a row."""

import re
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError, unknown_name
from pscmia._tables import Table, column_name, one_spelling, plain, read_table
from pscmia.data._dataset import Dataset

_BOOLEANS = {"true": "1", "false": "0"}
_ROW_NUMBERS = re.compile(r"(unnamed: \d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_csv(path: Path, label: str | None, group: str | None, ignore: Sequence[str]) -> Dataset:
    """Return the data set. Each named column but `label`, `group` and `ignore` is a feature."""
    label = column_name(label or "label")
    table = read_table(path, [label], [column_name(group or "group")])
    if table is None:
        raise InputError(
            f"{path} has no header line with a column {label!r}; name the column of the classes "
            "with --label"
        )
    header, ignored = table.header, [column_name(name) for name in ignore]
    if not group and "group" in header and "group" not in (label, *ignored):
        group = "group"
    group = group and column_name(group)
    for name in (*ignored, *filter(None, [group])):
        if name not in header:
            raise InputError(f"{path}: {unknown_name('column', name, header[:50])}")
    named = [name for name in (label, group) if name]
    columns = [
        at
        for at, name in enumerate(header)
        if name not in (*named, *ignored) and not _ROW_NUMBERS.fullmatch(name)
    ]
    if not columns:
        raise InputError(f"{path} has no column of values beside {label!r}")
    x, texts = _body(path, table, columns, [header.index(name) for name in named])
    seen = dict[str, str]()
    y = np.array([one_spelling(each, seen) for each in texts[0]])
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", each) for each in seen.values()):
        y = y.astype(np.int64)
    groups = [np.array([one_spelling(each, seen) for each in column]) for column in texts[1:]]
    return Dataset.from_arrays(x, y, *groups)


def _body(
    path: Path, table: Table, columns: list[int], named: list[int]
) -> tuple[Array, list[list[str]]]:
    """Return the numbers in `columns`, and the text of each of the `named` columns."""
    records, texts = [], [list[str]() for _ in named]
    pick = itemgetter(*columns, columns[0])
    # Where a decimal point, a decimal comma, and a comma in doubt (1,234) were first seen.
    marks = dict[str, str]()
    for number, row in table.rows:
        where = f"{path}, line {number}"
        for at, column in zip(named, texts, strict=True):
            column.append(plain(row[at]))
            if not column[-1]:
                raise InputError(f"{where}: {table.header[at]} is empty; fill it in")
        cells = pick(row)[:-1]
        if "point" not in marks and "." in "".join(cells):
            marks["point"] = f"line {number}"
        try:
            records.append(np.array(cells, np.float64))
        except ValueError:
            values = [_number(row[at], f"{where}: {table.header[at]}") for at in columns]
            records.append(np.array(values))
            for cell in (each.strip() for each in cells if "," in each):
                kind = "doubt" if _THOUSANDS.fullmatch(cell) else "comma"
                marks.setdefault(kind, f"line {number} has {cell!r}")
        if not np.isfinite(records[-1]).all():
            raise InputError(f"{where} has NaN or infinity; remove it, or fill in the values")
    if not records:
        raise InputError(f"{path} has no row under its header")
    if marks.keys() >= {"point", "comma"} or ("doubt" in marks and "comma" not in marks):
        raise InputError(
            f"{path}: {marks.get('comma') or marks['doubt']}, where the comma may or may not be a "
            "decimal mark; save all numbers with a decimal point and no separator for thousands"
        )
    return np.array(records), texts


def _number(cell: str, where: str) -> float:
    cell = cell.strip()
    try:
        return float(_BOOLEANS.get(cell.lower(), cell.replace(",", ".").replace("\u2212", "-")))
    except ValueError:
        raise InputError(
            f"{where} is {repr(cell[:40]) if cell else 'empty'}, expected a number; convert or "
            "fill in the column, name it with --group, or leave it out with --ignore"
        ) from None
