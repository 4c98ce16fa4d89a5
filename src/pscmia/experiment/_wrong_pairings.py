"""The common ways in which a trace file comes to be in another order than its records."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from natsort import index_natsorted

from pscmia._arrays import Array
from pscmia.data import TARGET
from pscmia.run import Records

_MOST_LAG = 10


def wrong_pairings(models: Array, records: Array, acquired: Array) -> Iterator[tuple[str, Array]]:
    """Yield a description of each slip, and the row that each trace would truly belong to."""
    rows = np.arange(len(models))
    blocks = [rows[models == model] for model in dict.fromkeys(models.tolist())]
    for lag in range(1, _MOST_LAG + 1):
        yield f"the row {lag} after", np.roll(rows, -lag)
        yield f"the row {lag} before", np.roll(rows, lag)
    orders: dict[str, Callable[[Array], Array]] = {
        "in reverse order": lambda own: own[::-1],
        "sorted as text from 0, with 10 before 2": partial(_as_text, first=0),
        "sorted as text from 1, with 10 before 2": partial(_as_text, first=1),
        "in the order of their records": lambda own: own[index_natsorted(records[own].tolist())],
        "in the order of acquisition": lambda own: own[np.argsort(acquired[own], kind="stable")],
    }
    for name, order in orders.items():
        yield f"the rows {name}", order(rows)
        if len(blocks) > 1:
            by_model = rows.copy()
            by_model[np.concatenate(blocks)] = np.concatenate([order(own) for own in blocks])
            yield f"each model's rows {name}", by_model
    for moved in (1, -1) if len(blocks) > 1 else ():
        yield "the models in another order", np.concatenate(blocks[moved:] + blocks[:moved])


def _as_text(rows: Array, first: int) -> Array:
    return np.asarray(rows[np.argsort((np.arange(len(rows)) + first).astype(str))])


def looks_sorted(records: Records) -> bool:
    """Return whether the target's rows seem sorted afterwards, with no order of capture given."""
    # Without a column `acquired`, its values are the rows' numbers.
    if records.acquired.dtype.kind != "i":
        return False
    rows = records.rows.take(records.rows.model == TARGET)
    classes = len(np.unique(rows.label))
    is_by_class = classes > 1 and np.count_nonzero(np.diff(rows.label)) < classes
    # Numbers that merely count the rows were given after the capture.
    steps = np.diff(rows.record) if rows.record.dtype.kind == "i" else np.zeros(1)
    return bool(is_by_class or (steps.min(initial=0) >= 0 and (steps > 1).mean() > 0.25))
