"""Refuse a trace file that has a column of its records among the samples."""

from pathlib import Path

import numpy as np

from pscmia._errors import InputError
from pscmia.data import TARGET
from pscmia.run import UNKNOWN, Records
from pscmia.sca import example_rows
from pscmia.traces import Traces

# With so many rows, no noisy sample equals a column of the records by chance.
_FEWEST_ROWS = 24


def check_samples(path: Path, traces: Traces, records: Records) -> None:
    """Refuse samples that hold membership or record numbers, which would pose as a leak."""
    known = records.membership != UNKNOWN
    chosen = example_rows(records.rows.model == TARGET, traces.samples) & known
    if chosen.sum() < _FEWEST_ROWS:
        return
    values, member = traces.take(chosen).read(), records.membership[chosen] == 1
    is_finite = np.isfinite(values).all(axis=1)
    values, member = values[is_finite], member[is_finite]
    if min(member.sum(), (~member).sum()) < 4:
        return
    inside, outside = values[member], values[~member]
    is_fixed = (inside == inside[0]).all(axis=0) & (outside == outside[0]).all(axis=0)
    # In a simulation without noise, every sample is like that.
    found = {"membership": is_fixed & (inside[0] != outside[0]) & (is_fixed.mean() < 0.5)}
    # A counter has whole numbers among floats, or else rises and falls with the records' numbers.
    numbers, first = np.unique(records.rows.record[chosen][is_finite], return_index=True)
    steps, is_whole = np.diff(values[first].astype(float), axis=0), (values % 1 == 0).all(axis=0)
    is_distinct = (np.diff(np.sort(values[first], axis=0), axis=0) != 0).mean(axis=0) > 0.9
    is_counter = (steps > 0).all(axis=0) | (is_distinct & (is_whole.mean() < 0.5))
    found["number"] = is_whole & is_counter & (len(numbers) >= _FEWEST_ROWS)
    for name, columns in found.items():
        if columns.any():
            raise InputError(
                f"{path}: column {columns.argmax()} of the samples, counting from 0, holds each "
                f"record's {name} and no measurement; remove it"
            )
