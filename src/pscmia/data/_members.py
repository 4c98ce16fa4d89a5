"""The list of the records that a model was trained on."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._tables import read_text
from pscmia.data._dataset import Dataset

_HEADER = re.compile(r"(row|record|member|file|file_?name|name|path|index|indice|id|idx)s?", re.I)


def read_members(path: Path, dataset: Dataset) -> Array:
    """Return whether each record is listed: by its row, or by its file's name in a folder."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; check --members")
    count = len(dataset.labels)
    entries = _npy_entries(path, count) if path.suffix == ".npy" else _lines(path)
    if dataset.names:
        rows = _named_rows(path, entries, dataset.names)
    else:
        rows = _numbered_rows(path, entries, count)
    member = np.isin(np.arange(count), rows)
    if not member.any() or member.all():
        raise InputError(
            f"{path} lists {'every' if member.any() else 'no'} record; --data must hold both the "
            "records that the model was trained on and others of their kind"
        )
    return member


def members_text(rows: Array, dataset: Dataset) -> bytes:
    """Return a list that `read_members` reads."""
    entries = (dataset.names[row] if dataset.names else row for row in np.sort(rows))
    return "".join(f"{entry}\n" for entry in entries).encode(errors="surrogateescape")


def _npy_entries(path: Path, count: int) -> list[str]:
    try:
        values = np.lib.format.open_memmap(path, "r")
    except Exception as error:  # NumPy raises errors of many kinds for a damaged header.
        raise InputError(f"{path} cannot be read ({error}); save it with numpy.save") from error
    if (
        values.squeeze().ndim > 1
        or values.size > 100 * count
        or (values.dtype == bool and values.size != count)
    ):
        raise InputError(f"{path} has the shape {values.shape}, expected rows or {count} booleans")
    listed = np.flatnonzero(values) if values.dtype == bool else values.ravel()
    return [str(each) for each in listed.tolist()]


def _lines(path: Path) -> list[str]:
    lines = (line.strip().strip(",;").strip().strip('"') for line in read_text(path).splitlines())
    entries = [line for line in lines if line and not line.startswith("# ")]
    return entries[1:] if entries and _HEADER.fullmatch(entries[0]) else entries


def _numbered_rows(path: Path, entries: list[str], count: int) -> list[int]:
    if len(entries) == 1 or "".join(entries).startswith("["):
        entries = re.findall(r"[^\s,;\[\]]+", " ".join(entries))
    rows = []
    for entry in entries:
        try:
            rows.append(number := float(entry))
        except ValueError:
            number = -1.0
        if not (0 <= number < count and number.is_integer()):
            raise InputError(
                f"{path} lists {entry[:40]!r}, which is no row of the data; give one number a "
                f"line, from 0 to {count - 1}"
                + (", and subtract 1 if the list counts from 1" if number == count else "")
            )
    if len(rows) > 2 and set(rows) <= {0, 1}:
        raise InputError(f"{path} holds only 0 and 1; list the members' row numbers instead")
    return [int(row) for row in rows]


def _named_rows(path: Path, entries: list[str], names: Sequence[str]) -> list[int]:
    """Return the entries' rows. An entry may have more leading folders, or fewer if unique."""
    row_of, ending_in = {name: row for row, name in enumerate(names)}, defaultdict(list)
    for row, parts in enumerate(name.split("/") for name in names):
        for start in range(1, len(parts)):
            ending_in["/".join(parts[start:])].append(row)
    rows = []
    for entry in entries:
        parts = unicodedata.normalize("NFC", entry).replace("\\", "/").split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        found = [row_of[tail] for tail in tails if tail in row_of][:1] or ending_in[tails[0]]
        if len(found) != 1:
            raise InputError(
                f"{path} lists {entry[:200]!r}, which names {len(found) or 'no'} pictures of the "
                f"data; give one a line, such as {names[0]}"
            )
        rows += found
    return rows
