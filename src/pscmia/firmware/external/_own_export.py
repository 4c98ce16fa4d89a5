"""The C that `pscmia export` writes, within the user's own program."""

import math
from typing import final

import numpy as np

from pscmia._errors import InputError
from pscmia.emulator import Region, Symbol
from pscmia.firmware import symbols
from pscmia.firmware._export import MODEL_SECTION, Exported, stored_weights
from pscmia.firmware._hardening import Hardening
from pscmia.firmware._masked_tail import label_bits
from pscmia.firmware._names import symbols_named, the_symbol
from pscmia.firmware.external._boot import Boot
from pscmia.firmware.external._harness import Harness, ModelFile, Patch, Port, Ready
from pscmia.firmware.external._image import Image
from pscmia.models import Graph

# RAM of the harness's own, for the arguments of a call: the seed, the input, then the result.
_SEED = 0xEF00_0000
_INPUT = _SEED + 64
# Beside its scores, a result has at most so many bytes.
_RESULT_BYTES = 256


def exported_models(image: Image) -> dict[str, Exported]:
    """Return the models that exports have left in the file, outside the flash, by their prefix."""
    return {
        name.removeprefix(f"{MODEL_SECTION}."): Exported.from_text(image.elf[at.start : at.end])
        for name, at in sorted(image.sections.items())
        if name.startswith(f"{MODEL_SECTION}.")
    }


def scratch_ram(graph: Graph) -> Region:
    """Return the RAM that a direct call of the export needs."""
    return Region(_SEED, _result_address(graph) - _SEED + _RESULT_BYTES + 4 * graph.classes)


def _result_address(graph: Graph) -> int:
    size = math.prod(graph.input_shape) * np.dtype(graph.scheme.input_type).itemsize
    return _INPUT + size + -size % 4


@final
class OwnExport:
    """A `Runtime`. Without an entry, the export's `_infer` is called in the place of `main`."""

    def __init__(self, image: Image, harness: Harness) -> None:
        models, functions = list(exported_models(image).items()), image.program.symbols
        if harness.model_number >= len(models):
            raise InputError("it has no export of this release; export the model again")
        self._prefix, self._exported = models[harness.model_number]
        if (name := f"{self._prefix}_infer") not in functions:
            raise InputError(f"it never calls {name}, and so the linker has left the model out")
        self._image, self._size = image, harness.input_size
        self._hardening, self._infer = Hardening.of(self._exported.harden), functions[name]
        self.entry, self._main = self._infer, functions.get(symbols.MAIN, self._infer)
        if harness.entry:
            self.entry = the_symbol(image.program, harness.entry, "--entry", is_function=True)
        self.goals = [self.entry, self._infer, self._main]

    def start(self, boot: Boot) -> Ready:
        arguments = _INPUT, _SEED, _result_address(self._exported.graph)
        if self.entry == self._infer:
            boot.reach(self._main)
            boot.machine.call(self._infer.address, *arguments)
        else:
            boot.reach(self.entry, arguments=arguments)
            boot.machine.end_at_return()
            boot.reach(self._infer)
        record, seed, result = map(boot.argument, range(3))
        graph, logits = self._exported.graph, self._variable(symbols.LOGITS)
        if self._hardening.mask:
            output = Port(result, "uint32", (label_bits(graph), 3))
        else:
            output = (
                Port(logits.address, "uint8", (logits.size,))
                if logits
                else Port(result, "uint8", (4,))
            )
        source = Port(record, graph.scheme.input_type.__name__, (self._size,))
        return Ready(
            boot.machine.snapshot(), source, output, seed if self._hardening.is_random else None
        )

    def patches(self, target: ModelFile, shadow: Graph) -> list[Patch]:
        section = self._image.sections[f"{MODEL_SECTION}.{self._prefix}"]
        text = self._exported._replace(graph=shadow).text(section.size)
        patches = [(section.start, text)]
        for name, weights in stored_weights(shadow, self._hardening).items():
            # A layer that the kernels never read, such as a masked model's softmax, is left out.
            if variable := self._variable(name):
                offset = self._image.offset_of(variable.address, len(weights))
                if offset is None or variable.size != len(weights):
                    raise InputError(f"its {name} is not this release's; export the model again")
                patches.append((offset, weights))
        return patches

    def _variable(self, name: str) -> Symbol | None:
        found = symbols_named(self._image.program, f"{self._prefix}_{name}", is_function=False)
        return next(iter(found), None)
