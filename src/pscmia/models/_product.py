"""A matrix product whose left operand is read through two tables of offsets.

This is the indirect convolution of Dukhan (2019), which needs no copy of the patches.
A tile of sums stays in vector registers. Numba's loops cannot say that, so this writes LLVM IR.
"""

from collections.abc import Callable, Sequence
from typing import Any, final

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pscmia._arrays import Array
from pscmia._kernel import kernel

# A tile has so many rows of one or two vectors. AVX-512 has 32 registers, and AVX2 has 16.
_VECTOR_BYTES, _TILE_ROWS = (64, 8) if llvm.get_host_cpu_features().get("avx512f") else (32, 6)
_INDEX, _LANE = ir.IntType(64), ir.IntType(32)


@kernel
def add_product(
    values: Array,
    rows: Array,
    steps: Array,
    matrix: Array,
    result: Array,
    places: Array,
    by_column: bool,
) -> None:
    """Add the sum over k of `values[rows[i] + steps[k]] x matrix[k, j]` to `result[places[i] + j]`.

    `by_column` reads `values[rows[i] + steps[k] + j]` instead, as a depthwise convolution does.
    All arrays are contiguous, and the three tables hold int64. No index is checked.
    """
    _add_product(values, rows, steps, matrix, result, places, by_column)  # type: ignore[call-arg]


@kernel
def aligned_zeros(size: int, like: Array) -> Array:
    """Return zeros that begin on a cache line. A vector across two lines takes two loads."""
    room = np.zeros(size + 64 // like.itemsize, like.dtype)
    first = -np.int64(room.ctypes.data) % 64 // like.itemsize
    return room[first : first + size]


@intrinsic
def _add_product(
    _: Any, values: Any, rows: Any, steps: Any, matrix: Any, result: Any, places: Any, flag: Any
) -> tuple[Any, Callable[..., None]] | None:
    kinds = values, rows, steps, matrix, result, places
    wanted = matrix.dtype, types.int64, types.int64, matrix.dtype, matrix.dtype, types.int64
    if any(a.dtype != b or a.layout != "C" for a, b in zip(kinds, wanted, strict=True)):
        return None

    def emit(context: Any, builder: ir.IRBuilder, _: Any, given: Sequence[ir.Value]) -> None:
        pairs = zip(kinds, given, strict=False)
        arrays = [context.make_array(kind)(context, builder, each) for kind, each in pairs]
        number = context.get_value_type(matrix.dtype)
        with builder.if_else(given[-1]) as branches:
            for branch, by_column in zip(branches, (True, False), strict=True):
                with branch:
                    _Product(builder, number, matrix.dtype.bitwidth, arrays, by_column).emit()

    return types.void(*kinds, flag), emit


@final
class _Product:
    """Emits the loops of `add_product`, on numbers of so many `bits`."""

    def __init__(
        self, builder: ir.IRBuilder, number: ir.Type, bits: int, arrays: list[Any], by_column: bool
    ) -> None:
        self._builder, self._number, self._bits, self._by_column = builder, number, bits, by_column
        self._values, self._rows, self._steps, self._matrix, self._result, self._places = arrays
        self._width = builder.extract_value(self._matrix.shape, 1)

    def emit(self) -> None:
        builder, lanes = self._builder, 8 * _VECTOR_BYTES // self._bits
        columns = _INDEX(0), self._width, _INDEX(2 * lanes)
        with cgutils.for_range_slice(builder, *columns) as (column, _):
            left = builder.sub(self._width, column)
            with builder.if_else(builder.icmp_signed(">", left, _INDEX(lanes))) as branches:
                for branch, count in zip(branches, (2 * lanes, lanes), strict=True):
                    with branch:
                        self._tiles(column, left, count)

    def _tiles(self, column: ir.Value, left: ir.Value, lanes: int) -> None:
        """Emit the tiles of so many `lanes` from `column` on, where `left` columns remain."""
        builder, count = self._builder, self._rows.nitems
        self._vector = ir.VectorType(self._number, lanes)
        numbers = ir.VectorType(_LANE, lanes)(list(range(lanes)))
        self._mask = builder.icmp_signed("<", numbers, self._spread(builder.trunc(left, _LANE)))
        tiles = _INDEX(0), count, _INDEX(_TILE_ROWS)
        with cgutils.for_range_slice(builder, *tiles) as (first, _):
            rows = [builder.add(first, _INDEX(each)) for each in range(_TILE_ROWS)]
            exist = [builder.icmp_signed("<", row, count) for row in rows]
            # Where the last tile lacks a row, it repeats its first one, and drops that sum.
            read = [builder.select(e, row, first) for e, row in zip(exist, rows, strict=True)]
            for row, is_there, total in zip(rows, exist, self._sums(read, column), strict=True):
                with builder.if_then(is_there, likely=True):
                    place = builder.add(self._entry(self._places, row), column)
                    self._add_to(builder.gep(self._result.data, [place]), total)

    def _sums(self, rows: list[ir.Value], column: ir.Value) -> list[ir.Value]:
        builder = self._builder
        starts = [builder.gep(self._values.data, [self._entry(self._rows, row)]) for row in rows]
        sums = [cgutils.alloca_once_value(builder, self._vector(None)) for _ in rows]
        with cgutils.for_range(builder, self._steps.nitems) as loop:
            step = self._entry(self._steps, loop.index)
            at = builder.add(builder.mul(loop.index, self._width), column)
            factors = self._load(builder.gep(self._matrix.data, [at]))
            for start, total in zip(starts, sums, strict=True):
                if self._by_column:
                    values = self._load(builder.gep(start, [builder.add(step, column)]))
                else:
                    values = self._spread(builder.load(builder.gep(start, [step])))
                given = values, factors, builder.load(total)
                builder.store(self._call("fmuladd.{}", self._vector, *given), total)
        return list(map(builder.load, sums))

    def _entry(self, table: Any, index: ir.Value) -> ir.Value:
        return self._builder.load(self._builder.gep(table.data, [index]))

    def _spread(self, value: ir.Value) -> ir.Value:
        """Return a vector with `value` in every lane."""
        builder, lanes = self._builder, self._vector.count
        first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _LANE(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_LANE, lanes)(None))

    def _load(self, pointer: ir.Value) -> ir.Value:
        given = pointer, _LANE(1), self._mask, self._vector(None)
        return self._call("masked.load.{}.p0", self._vector, *given)

    def _add_to(self, pointer: ir.Value, addend: ir.Value) -> None:
        total = self._builder.fadd(self._load(pointer), addend)
        self._call("masked.store.{}.p0", ir.VoidType(), total, pointer, _LANE(1), self._mask)

    def _call(self, name: str, returned: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call one of LLVM's intrinsics, whose `name` has a place for the vector's type."""
        kind = ir.FunctionType(returned, [each.type for each in arguments])
        whole = "llvm." + name.format(f"v{self._vector.count}f{self._bits}")
        function = cgutils.get_or_insert_function(self._builder.module, kind, whole)
        return self._builder.call(function, arguments)
