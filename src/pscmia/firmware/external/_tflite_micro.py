"""TFLite Micro: find its model and its tensors, whatever the release and the compiler."""

import math
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, final

import numpy as np

from pscmia._errors import EmulationError, InputError
from pscmia.emulator import Machine, Symbol
from pscmia.firmware._names import symbols_named, the_symbol
from pscmia.firmware.external._boot import Boot
from pscmia.firmware.external._harness import Harness, ModelFile, Patch, Port, Ready
from pscmia.firmware.external._image import Image
from pscmia.models import Graph
from pscmia.models.importers import TfliteEnd, rewritten, tflite_ends

_CLASS = "tflite::MicroInterpreter::"
# The graph's functions are virtual, and so outlast an optimiser that inlines `Invoke`.
_INVOKES = (
    f"{_CLASS}Invoke",
    *(f"tflite::{name}::InvokeSubgraph" for name in ("MicroInterpreterGraph", "MicroGraph")),
)
_MOST_MODELS = 16
# No release's `TfLiteTensor` has its data further from its start than so many words.
_TENSOR_WORDS = 12


class StoredModel(NamedTuple):
    """A flatbuffer at `offset` in the file, and at `address` in memory."""

    offset: int
    address: int
    content: bytes


@lru_cache(maxsize=8)
def stored_models(image: Image) -> list[StoredModel]:
    """Return the TFLite models in the program's constants and initialised variables."""
    found, symbols = list[StoredModel](), image.program.symbol_table
    for offset, start, size in image.segments:
        content = image.elf[offset : offset + size]
        # A flatbuffer begins with the small offset of its root table, and then has its kind.
        for match in re.finditer(rb"TFL3(?<=\0\0TFL3)", content):
            if (at := match.start() - 4) < 0 or len(found) >= _MOST_MODELS:
                continue
            # It does not state its length, so it lasts to the end of its variable or to the next.
            ends = [
                e.address + e.size for e in symbols if e.address <= start + at < e.address + e.size
            ]
            later = (e.address for e in symbols if e.address > start + at + 8 and e.size)
            end = min(ends or later, default=start + size)
            model = StoredModel(offset + at, start + at, content[at : end - start])
            with suppress(InputError):
                tflite_ends(model.content)
                found.append(model)
    return found


def invoke_function(image: Image) -> Symbol | None:
    """Return the function that runs a model, if the program has TFLite Micro."""
    return next(filter(None, (_function(image, name) for name in _INVOKES)), None)


def _function(image: Image, name: str) -> Symbol | None:
    return next(iter(symbols_named(image.program, name, is_function=True)), None)


@final
class TfliteMicro:
    """A `Runtime`. Without an entry, `Invoke` is called as soon as the tensors are allocated."""

    def __init__(self, image: Image, harness: Harness) -> None:
        models, invoke = stored_models(image), invoke_function(image)
        if invoke is None or len(models) <= harness.model_number:
            raise InputError("it lacks TFLite Micro or its model; build it as the target was")
        self._image, self._invoke, self._model = image, invoke, models[harness.model_number]
        self._is_one_of_several = len(models) > 1
        self._is_method = invoke == _function(image, _INVOKES[0]) and "." not in invoke.name
        self.entry = invoke
        if harness.entry:
            self.entry = the_symbol(image.program, harness.entry, "--entry", is_function=True)
        allocate = _function(image, f"{_CLASS}AllocateTensors")
        self._allocate = allocate if allocate and "." not in allocate.name else None
        self.goals = [self.entry, invoke, *filter(None, [self._allocate])]

    def start(self, boot: Boot) -> Ready:
        for _ in range(_MOST_MODELS):
            if self.entry == self._invoke and self._allocate and self._is_method:
                ready = self._after_allocation(boot, self._allocate)
            else:
                ready = self._at_invoke(boot)
            if ready:
                return ready
            if not self._is_one_of_several:
                break
        raise InputError(
            f"its interpreter has no tensors of the model at {self._model.address:#x}. If it runs "
            "a copy of the model, or another model, give --model, --entry, --input and --output"
        )

    def patches(self, target: ModelFile, shadow: Graph) -> list[Patch]:
        return [(self._model.offset, rewritten(*target, shadow))]

    def _after_allocation(self, boot: Boot, allocate: Symbol) -> Ready | None:
        boot.reach(allocate)
        interpreter = boot.argument(0)
        # The status is an enumeration, which may have one byte.
        if boot.finish(allocate) & 0xFF:
            raise InputError(
                "its call of AllocateTensors fails: the arena may be too small, or the resolver "
                "may lack an operator. Fix the firmware; or, if --skip hides its set-up, skip less"
            )
        allocated = boot.machine.snapshot()
        boot.machine.call(self._invoke.address, interpreter)
        ready = self._ready(boot, interpreter)
        boot.machine.restore(allocated)
        return ready

    def _at_invoke(self, boot: Boot) -> Ready | None:
        if self.entry == self._invoke:
            boot.reach(self._invoke)
        else:
            boot.reach(self.entry, arguments=())
        caller = boot.machine.end_at_return()
        boot.reach(self._invoke)
        # The entry may run other models first.
        while (ready := self._ready(boot, boot.argument(0))) is None and self._is_one_of_several:
            boot.finish(self._invoke)
            if self.entry == self._invoke:
                boot.machine.cpu.pc = caller
                break
            boot.reach(self._invoke)
        return ready

    def _ready(self, boot: Boot, interpreter: int) -> Ready | None:
        snapshot, ports = boot.machine.snapshot(), []
        for name, end in zip(("input", "output"), tflite_ends(self._model.content), strict=True):
            accessor = _function(self._image, _CLASS + name)
            address = None
            if self._is_method and accessor and "." not in accessor.name:
                boot.machine.call(accessor.address, interpreter, 0)
                address = self._data_of(boot.machine, boot.finish(accessor), end)
                boot.machine.restore(snapshot)
            elif (address := self._data_before_shape(boot.machine, end)) is None:
                return None
            if address is None:
                return None
            ports.append(Port(address, end.dtype, end.shape, end.scale))
        return Ready(snapshot, *ports)  # type: ignore[arg-type]

    def _data_of(self, machine: Machine, tensor: int, end: TfliteEnd) -> int | None:
        """Return the data of a `TfLiteTensor`. In every release, its dimensions follow that."""
        for at in range(tensor, tensor + 4 * _TENSOR_WORDS, 4):
            with suppress(EmulationError):
                data, dimensions = machine.cpu.word(at), machine.cpu.word(at + 4)
                if not 0 < (rank := machine.cpu.word(dimensions)) <= len(end.shape) + 2:
                    continue
                shape = machine.memory(dimensions + 4, 4 * rank).view("<i4").tolist()
                within = dimensions - self._model.address
                is_own = not self._is_one_of_several or 0 < within < len(self._model.content)
                if (
                    math.prod(shape) == math.prod(end.shape)
                    and is_own
                    and _fits(machine, data, end)
                ):
                    return data
        return None

    def _data_before_shape(self, machine: Machine, end: TfliteEnd) -> int | None:
        """Find a tensor in RAM by its dimensions, which point into the flatbuffer."""
        words = machine.cpu.ram.view("<u4")
        before = words[:-1][words[1:] == self._model.address + end.shape_offset].tolist()
        found = Counter(address for address in before if _fits(machine, address, end))
        return int(found.most_common(1)[0][0]) if found else None


def _fits(machine: Machine, address: int, end: TfliteEnd) -> bool:
    size = math.prod(end.shape) * np.dtype(end.dtype).itemsize
    return bool(address) and any(bank.holds(address, size) for bank in machine.memory_map.ram)
