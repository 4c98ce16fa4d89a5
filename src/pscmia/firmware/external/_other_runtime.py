"""Any other run-time: the user names its function, its input and its output."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.firmware._names import the_symbol
from pscmia.firmware.external._boot import Boot
from pscmia.firmware.external._harness import RETURN_VALUE, Harness, ModelFile, Patch, Port, Ready
from pscmia.firmware.external._image import Image
from pscmia.models import Graph
from pscmia.models.importers import rewritten, stored_constants
from pscmia.models.int8 import UNSCALED

# Generated C may round a weight to six decimals.
_ROUNDED = {"atol": 1e-6, "rtol": 2e-6}
_FLOAT_BYTES = _RESULT_BYTES = 4
_MOST_CANDIDATES = 1000
_LONGEST_OUTPUT = 1 << 16


@final
class OtherRuntime:
    """A `Runtime`. The input is written when the entry begins, and the output read at its end."""

    def __init__(self, image: Image, harness: Harness) -> None:
        program, size = image.program, harness.input_size
        self._image = image
        self.entry = the_symbol(program, str(harness.entry), "--entry", is_function=True)
        self.goals = [self.entry]
        source = the_symbol(program, str(harness.input), "--input", is_function=False)
        self._input = Port(source.address, harness.input_type, (size,))
        # The entry of a quantised model may take the real values.
        if source.size == _FLOAT_BYTES * size and harness.input_scale != UNSCALED:
            self._input = self._input._replace(dtype="float32")
        if 0 < source.size < self._input.size:
            raise InputError(
                f"its {harness.input} has {source.size:,} bytes, and the model's input "
                f"{self._input.size:,}; check --input and --model"
            )
        self._output = Port(None, "uint8", (_RESULT_BYTES,), None, image.core.calls.short_result_at)
        if harness.output != RETURN_VALUE:
            result = the_symbol(program, str(harness.output), "--output", is_function=False)
            length = min(result.size or _RESULT_BYTES, _LONGEST_OUTPUT)
            self._output = Port(result.address, "uint8", (length,))

    def start(self, boot: Boot) -> Ready:
        boot.reach(self.entry, arguments=(self._input.address or 0, self._output.address or 0))
        boot.machine.end_at_return()
        return Ready(boot.machine.snapshot(), self._input, self._output)

    def patches(self, target: ModelFile, shadow: Graph) -> list[Patch] | None:
        content = rewritten(*target, shadow)
        if whole := list(self._places(np.frombuffer(target.content, np.uint8))):
            return (
                [(offset, content) for offset in whole]
                if len(content) == len(target.content)
                else None
            )
        patches = []
        pairs = zip(
            stored_constants(*target), stored_constants(content, target.suffix), strict=True
        )
        for old, new in pairs:
            if not (found := self._in_any_layout(old, new)) and not np.array_equal(old, new):
                return None
            patches += found
        return patches

    def _in_any_layout(self, old: Array, new: Array) -> list[Patch]:
        """Run-times order an array's axes in their own ways, so each order is tried."""
        if not old.any():
            return []
        for axes in permutations(range(old.ndim)):
            if places := list(self._places(old.transpose(axes).ravel())):
                return [(offset, new.transpose(axes).tobytes()) for offset in places]
        return []

    def _places(self, values: Array) -> Iterator[int]:
        """Yield the offsets in the file at which the program holds `values`."""
        # An 8-bit core aligns nothing.
        for (offset, _, size), skipped in product(self._image.segments, range(values.itemsize)):
            count = max(size - skipped, 0) // values.itemsize
            if count < len(values):
                continue
            held = np.frombuffer(self._image.elf, values.dtype, count, offset + skipped)
            starts = np.arange(count - len(values) + 1)
            # The largest values are the rarest, and soon leave few places to compare in full.
            for at in np.argsort(-np.abs(values.astype(float)))[:32]:
                starts = starts[_are_same(held[starts + at], values[at])]
            for start in starts[:_MOST_CANDIDATES].tolist():
                if _are_same(held[start : start + len(values)], values).all():
                    yield offset + skipped + start * values.itemsize


def _are_same(held: Array, values: Array) -> Array:
    with np.errstate(all="ignore"):
        is_float = values.dtype.kind == "f"
        return np.asarray(np.isclose(held, values, **_ROUNDED) if is_float else held == values)  # type: ignore[call-overload]
