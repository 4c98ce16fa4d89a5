"""One model's measured captures in Zarr, before they are averaged: a chunk for each record."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, final

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._parallel import parallel_map
from pscmia.traces._shift import Waveform


@final
class SingleCaptures:
    """An array (traces, repeats, samples). The first `write` makes it, and nothing removes it."""

    def __init__(self, path: Path, traces: int) -> None:
        self._path, self._traces = path, traces
        self._array: zarr.Array[Any] | None = None
        if (path / "zarr.json").exists():
            try:
                self._array = zarr.open_array(path, mode="r+", zarr_format=3)
            except (ValueError, KeyError) as error:
                raise InputError(f"{path} is damaged; restore it, or move it away") from error

    @property
    def samples(self) -> int | None:
        """The length of a capture, once there is one."""
        return None if self._array is None else self._array.shape[2]

    @property
    def end(self) -> int | None:
        """The sample at which the inference ends in every capture, if the scope told."""
        end = None if self._array is None else self._array.attrs["end"]
        return end if isinstance(end, int) else None

    def lacking(self, rows: Iterable[int]) -> list[int]:
        """Return those of `rows` that are missing or damaged."""
        rows = list(rows)
        found = parallel_map(lambda row: self._read(row) is not None, rows)
        return [row for row, is_whole in zip(rows, found, strict=True) if not is_whole]

    def write(self, row: int, captures: Array, end: int | None) -> None:
        """Store a record's captures (repeats, samples). They appear whole or not at all."""
        if self._array is None:
            self._array = zarr.create_array(
                self._path,
                shape=(self._traces, *captures.shape),
                chunks=(1, *captures.shape),
                dtype="float32",
                fill_value=np.nan,
                compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
                attributes={"end": end},
            )
        self._array[row] = captures

    def sum(self, row: int) -> Array:
        """Return the sum of a record's captures, aligned on the first. Infinity marks clipping."""
        captures = self._read(row)
        if captures is None:
            raise InputError(f"{self._path} lacks row {row}; run `pscmia capture` again")
        if not np.isfinite(captures).all():
            return np.full(captures.shape[1], np.inf, np.float32)
        first, others = Waveform(captures[0]), captures[1:]
        return np.asarray(captures[0] + first.align(others, first.match(others).shift).sum(axis=0))

    def _read(self, row: int) -> Array | None:
        if self._array is None:
            return None
        try:
            captures = np.asarray(self._array[row])
        except (ValueError, RuntimeError):
            return None
        return None if np.isnan(captures[0, 0]) else captures
