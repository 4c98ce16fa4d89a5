"""A labelled data set, and the checks on its arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError

_MAX_BYTES = 4 << 30
_MAX_VALUES = 1 << 22
_MAX_CLASSES = 1000


def check_size(path: Path, size: int) -> None:
    """Refuse a data set that would take `size` bytes of memory, if that is too much."""
    if size > _MAX_BYTES:
        raise InputError(
            f"{path} would take {size:,} bytes of memory, and data may take {_MAX_BYTES:,}; "
            "audit a part of it, or smaller records"
        )


@final
@dataclass(frozen=True)
class Dataset:
    """Records `x` of shape (n, ...), and for each its index `labels` (n,) into `classes`.

    `groups` (n,) number the patients or speakers, if any. `names` are the files of pictures.
    """

    x: Array
    labels: Array
    classes: tuple[str, ...]
    groups: Array | None = None
    names: tuple[str, ...] = ()

    @property
    def units(self) -> Array:
        """Each record's group. Without groups, each record is a group of its own."""
        return np.arange(len(self.labels)) if self.groups is None else self.groups

    def in_order(self, classes: Sequence[str]) -> Self:
        """Return the data with its labels numbered by `classes`, of which some may be unused."""
        index = {name: at for at, name in enumerate(classes)}
        if unknown := [name for name in self.classes if name not in index]:
            raise InputError(f"the setting classes lacks {unknown[0]!r}, which the data have")
        labels = np.array([index[name] for name in self.classes])[self.labels]
        return replace(self, labels=labels, classes=tuple(classes))

    @classmethod
    def from_arrays(cls, x: Array, y: Array, groups: Array | None = None) -> Self:
        """Check the arrays. Labels may be whole numbers, words or one-hot rows."""
        if x.dtype.kind not in "biuf":
            raise InputError(f"x has type {x.dtype}, expected numbers; convert it first")
        if x.ndim < 2 or x.size == 0:
            raise InputError(f"x has shape {x.shape}, expected (records, ...); save a row a record")
        if x[0].size > _MAX_VALUES:
            raise InputError(f"a record has {x[0].size:,} values, and may have {_MAX_VALUES:,}")
        y = _flat_labels(y)
        if len(x) != len(y):
            raise InputError(f"x has {len(x)} records and y has {len(y)}; give one label a record")
        for name, values in (("x", x), ("y", y)):
            _refuse_non_finite(name, values)
        if y.dtype.kind == "f":
            if (y != np.round(y)).any():
                raise InputError("y has fractions, expected classes; use whole numbers or words")
            y = y.astype(np.int64)
        if y.dtype.kind == "S":
            y = np.char.decode(y, "utf-8", "backslashreplace")
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError("y has one class, expected two or more; check the labels")
        if len(classes) > _MAX_CLASSES:
            raise InputError(
                f"y has {len(classes):,} classes, and may have {_MAX_CLASSES:,}; check the labels"
            )
        names = tuple(str(name) for name in classes)
        if not all(map(str.strip, names)):
            raise InputError("y has an empty label; name every record's class")
        return cls(x, labels, names, None if groups is None else _group_numbers(groups, len(x)))


def _group_numbers(groups: Array, records: int) -> Array:
    if groups.shape not in ((records,), (records, 1)) or groups.dtype.kind not in "biufSU":
        raise InputError(f"the groups have the shape {groups.shape}; give one name a record")
    _refuse_non_finite("the array of groups", groups)
    return np.asarray(np.unique(groups.ravel(), return_inverse=True)[1])


def _flat_labels(y: Array) -> Array:
    if y.dtype.kind not in "biufSU":
        raise InputError(f"y has type {y.dtype}; use whole numbers or words")
    if y.ndim == 1:
        return y
    if y.ndim == 2 and y.shape[1] == 1:
        return y[:, 0]
    numbers = y.ndim == 2 and y.dtype.kind in "biuf"
    if numbers and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return np.asarray(y.argmax(axis=1))
    raise InputError(f"y has shape {y.shape} and is not one-hot; give one label a record")


def _refuse_non_finite(name: str, values: Array) -> None:
    if values.dtype.kind != "f":
        return
    bad = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))
    if len(bad):
        raise InputError(
            f"{name} has NaN or infinity in {len(bad)} record(s), first in row {bad[0]}; "
            "remove those records or fill in the values"
        )
