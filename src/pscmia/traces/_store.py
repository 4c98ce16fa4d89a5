"""One model's averaged traces in Zarr: a checksummed chunk for each block."""

import math
from functools import partial
from pathlib import Path
from typing import Any, Self, final

import google_crc32c
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._parallel import parallel_map
from pscmia.traces._traces import BLOCK_TRACES, Block, Traces

# Zarr reads a missing chunk as the fill value `_MISSING`. The sum of up to this many 10-bit codes,
# or half as many of 11 bits, stays below that value.
MOST_REPEATS = 64
_MISSING = 0xFFFF


@final
class TraceStore:
    """A Zarr group with the arrays `codes` and, for the attacker's own device, `ends`.

    `codes` (traces, samples) holds each trace as the sum of its repeats' ADC codes, which stands
    for their average. Over 32 emulated repeats are taken at half the gain. Measured sums are
    floats. `ends` (traces,) holds the sample at which each inference ended.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            raise self._damage_error("is missing")
        try:
            zarr.open_group(path, mode="r", zarr_format=3)
            self._arrays: dict[str, zarr.Array[Any]] = {
                name: zarr.open_array(path / name, mode="r+", zarr_format=3)
                for name in ("codes", "ends")
                if (path / name).exists()
            }
            self._codes = self._arrays["codes"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damage_error("cannot be opened") from error

    @classmethod
    def ensure(
        cls, path: Path, *, traces: int, samples: int, with_ends: bool, dtype: str = "uint16"
    ) -> Self:
        """Open the store at `path`, or write its metadata anew. Any chunks that are there stay."""
        try:
            if (store := cls(path)).has_ends or not with_ends:
                return store
        except InputError:
            pass
        for name in ("codes", "ends", ""):
            (path / name / "zarr.json").unlink(missing_ok=True)
        group = zarr.create_group(path, zarr_format=3)
        # `codes` comes last: a store that has it is complete.
        shapes = {"ends": (traces,)} if with_ends else {}
        for name, shape in (shapes | {"codes": (traces, samples)}).items():
            kind = dtype if name == "codes" else "uint16"
            group.create_array(
                name,
                shape=shape,
                chunks=(min(BLOCK_TRACES, traces), *shape[1:]),
                dtype=kind,
                fill_value=_MISSING if kind == "uint16" else np.nan,
                compressors=[Crc32cCodec()],
                config={"write_empty_chunks": True},
            )
        return cls(path)

    @staticmethod
    def samples_at(path: Path, traces: int) -> int | None:
        """Return the length of the measured traces at `path`, from the size of their chunks."""
        # A chunk holds uncompressed 4-byte floats, and a 4-byte checksum.
        values = (chunk.stat().st_size // 4 - 1 for chunk in path.glob("codes/c/*/0"))
        return max(max(values, default=0), 0) // min(BLOCK_TRACES, traces) or None

    @property
    def has_ends(self) -> bool:
        """Whether the store holds the samples at which the inferences ended."""
        return "ends" in self._arrays

    @property
    def blocks(self) -> list[slice]:
        """The rows of each chunk."""
        traces, step = self._codes.shape[0], self._codes.chunks[0]
        return [slice(start, min(start + step, traces)) for start in range(0, traces, step)]

    def lacking(self) -> list[slice]:
        """Return the blocks that are missing or damaged."""

        def is_intact(rows: slice) -> bool:
            try:
                for name in self._arrays:
                    self._read(name, rows)
            except InputError:
                return False
            return True

        intact = parallel_map(is_intact, self.blocks)
        return [rows for rows, ok in zip(self.blocks, intact, strict=True) if not ok]

    def write(self, rows: slice, codes: Array, ends: Array | None) -> None:
        """Store one of `blocks`. Each chunk appears whole or not at all."""
        if ends is not None:
            self._arrays["ends"][rows] = ends
        self._codes[rows] = codes

    def traces(self) -> Traces:
        """Return the stored traces. Reading a missing or damaged block raises `InputError`."""
        blocks = (Block(r.stop - r.start, partial(self._read, "codes", r)) for r in self.blocks)
        return Traces(self._codes.shape[1], tuple(blocks))

    def ends(self) -> Array:
        """Return the sample at which each inference ended."""
        return np.concatenate([self._read("ends", rows) for rows in self.blocks], dtype=np.int64)

    def _read(self, name: str, rows: slice) -> Array:
        which = f"rows {rows.start} to {rows.stop - 1}"
        if (values := self._intact_chunk(name, rows)) is None:
            try:
                values = np.asarray(self._arrays[name][rows])
            except (ValueError, KeyError) as error:
                raise self._damage_error(f"is damaged in {which}") from error
        first = values.reshape(len(values), -1)[:, 0]
        if (np.isnan(first) if first.dtype.kind == "f" else first == _MISSING).any():
            raise self._damage_error(f"lacks {which}")
        return values

    def _intact_chunk(self, name: str, rows: slice) -> Array | None:
        """Return one of `blocks` if it is as we wrote it. Zarr would copy it several times."""
        array = self._arrays[name]
        key = array.metadata.encode_chunk_key((rows.start // array.chunks[0], 0)[: array.ndim])
        file, size = self._path / name / key, math.prod(array.chunks) * array.dtype.itemsize
        if not file.is_file() or len(content := np.fromfile(file, np.uint8)) != size + 4:
            return None
        if google_crc32c.value(content[:size]) != int.from_bytes(content[size:].data, "little"):
            return None
        return content[:size].view(array.dtype).reshape(array.chunks)[: rows.stop - rows.start]

    def _damage_error(self, what: str) -> InputError:
        return InputError(f"the trace store {self._path} {what}; run `pscmia capture` to repair it")
