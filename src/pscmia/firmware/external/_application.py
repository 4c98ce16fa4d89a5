"""The user's own firmware: an ELF file with a model in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import EmulationError, InputError
from pscmia._parallel import parallel_map, worker_count
from pscmia.chips import BOARDS, Board
from pscmia.emulator.cores import AVR_XMEGA
from pscmia.firmware._firmware import intel_hex
from pscmia.firmware._names import function_name, functions_matching, source_name
from pscmia.firmware.external._boot import Boot, Booted, boot
from pscmia.firmware.external._device import ApplicationDevice, Place
from pscmia.firmware.external._harness import Harness, ModelFile, Port, Ready, Runtime, RuntimeKind
from pscmia.firmware.external._image import Image, image_of
from pscmia.firmware.external._other_runtime import OtherRuntime
from pscmia.firmware.external._outputs import check_outputs
from pscmia.firmware.external._own_export import OwnExport
from pscmia.firmware.external._tflite_micro import TfliteMicro
from pscmia.leakage import DEFAULT_BENCH, Bench
from pscmia.models import Graph
from pscmia.models.importers import compiled_form

_RUNTIMES: dict[RuntimeKind, Callable[[Image, Harness], Runtime]] = {
    RuntimeKind.TFLITE_MICRO: TfliteMicro,
    RuntimeKind.EXPORT: OwnExport,
    RuntimeKind.OTHER: OtherRuntime,
}


class Profile(NamedTuple):
    """Some inferences: the bytes of each one's output, and its cycles.

    `skipped` names the functions that `--skip` kept them from running.
    """

    raw: Array
    cycles: Array
    skipped: tuple[str, ...]
    uses_peripherals: bool


@final
@dataclass(frozen=True)
class Application:
    """Firmware that the user has built. Error messages call it `name`."""

    elf: bytes
    harness: Harness
    name: str = field(compare=False)
    window_end: Place | None = None
    bench: Bench = DEFAULT_BENCH

    @property
    def board(self) -> Board:
        """The bench on which it is emulated."""
        own = replace(BOARDS[self.nearest_board], core=self.image.core, programmer=None)
        return own.on_bench(self.bench)

    @property
    def nearest_board(self) -> str:
        """The measured board that lends its bench constants and its window."""
        return "xmega" if self.image.core is AVR_XMEGA else "stm32f3"

    @property
    def image(self) -> Image:
        """The checked ELF file."""
        with about(self.name):
            return image_of(self.elf)

    @property
    def flash_bytes(self) -> int:
        """The bytes that a programmer writes."""
        return sum(each.size for each in self.image.segments)

    @property
    def ram_bytes(self) -> int:
        """The RAM that the linker has laid out."""
        return sum(each.size for each in self.image.variables)

    @property
    def entry(self) -> str:
        """The function whose return ends the audited code."""
        return source_name(self._runtime().entry.name)

    @property
    def ports(self) -> tuple[Port, Port]:
        """The input and the output."""
        ready = self._booted().result
        return ready.input, ready.output

    @property
    def skipped_in_boot(self) -> tuple[str, ...]:
        """The functions that the start-up code called, and that were passed over."""
        return self._names(self._booted().skipped)

    def with_route(self) -> Application:
        """Return the application with what its boot has learnt, so that shadows need not search."""
        return replace(self, harness=replace(self.harness, route=self._booted().route))

    def with_model(self, target: ModelFile, shadow: Graph, name: str) -> Application | None:
        """Return the same binary with a shadow's weights, if the target's can be found in it."""
        with about(self.name):
            patches = self._runtime().patches(ModelFile(*compiled_form(*target)), shadow)
        if patches is None:
            return None
        elf = bytearray(self.elf)
        for offset, content in patches:
            elf[offset : offset + len(content)] = content
        return replace(self, elf=bytes(elf), name=name)

    def intel_hex(self) -> bytes:
        """Return the content of the flash, as a programmer takes it."""
        return intel_hex(self.image.program)

    def boot(self) -> ApplicationDevice:
        """Return an emulated chip that has run the start-up code, and waits for an input."""
        ready, route, _ = self._booted()
        harness, skips = replace(self.harness, route=route), _skips(self.image, self.harness)
        image = replace(self.image, core=self.board.core)
        return ApplicationDevice(image, harness, ready, skips, self.window_end)

    def profile(self, inputs: Array) -> Profile:
        """Run an inference for each of `inputs`."""

        def run(part: Array) -> tuple[list[tuple[Array, int]], ApplicationDevice]:
            device = self.boot()
            return [device.output_bytes(record) for record in part], device

        self._booted()
        with about(self.name):
            results = [run(inputs[:1])]
            results += parallel_map(run, np.array_split(inputs[1:], worker_count()))
        raw, cycles = zip(*(each for found, _ in results for each in found), strict=True)
        skipped = frozenset[int]().union(*(device.machine.skipped for _, device in results))
        uses_peripherals = any(device.peripherals.accesses for _, device in results)
        return Profile(np.array(raw), np.array(cycles), self._names(skipped), uses_peripherals)

    def checked(self, graph: Graph, inputs: Array) -> tuple[Profile, str | None]:
        """Refuse outputs that are not those of `graph`. Return the runs, and a note on rounding."""
        profile = self.profile(inputs)
        with about(self.name):
            return profile, check_outputs(self.ports[1], profile.raw, graph, inputs).rounding

    def _runtime(self) -> Runtime:
        image = self.image
        with about(self.name):
            return _RUNTIMES[self.harness.runtime](image, self.harness)

    def _booted(self) -> Booted[Ready]:
        image = self.image
        with about(self.name):
            return _booted(image, self.harness)

    def _names(self, addresses: frozenset[int]) -> tuple[str, ...]:
        return tuple(sorted({function_name(self.image.program, each) for each in addresses}))


@contextmanager
def about(name: str) -> Iterator[None]:
    """Put a file's name before each error, which calls the file "it"."""
    try:
        yield
    except (InputError, EmulationError) as error:
        is_named = str(error).startswith(f"{name}: ")
        raise InputError(str(error) if is_named else f"{name}: {error}") from error


def _skips(image: Image, harness: Harness) -> set[int]:
    found = set[int]()
    for pattern in harness.skip:
        if not (functions := functions_matching(image.program, pattern)):
            raise InputError(f"--skip {pattern} fits none of its functions; check the spelling")
        found.update(each.address for each in functions)
    return found


@lru_cache(maxsize=8)
def _booted(image: Image, harness: Harness) -> Booted[Ready]:
    runtime = _RUNTIMES[harness.runtime](image, harness)
    skips = _skips(image, harness)
    for goal in runtime.goals:
        if goal.address in skips:
            raise InputError(f"--skip fits {source_name(goal.name)}, which has to run; skip less")

    def steps(attempt: Boot) -> Ready:
        ready = runtime.start(attempt)
        attempt.machine.restore(ready.snapshot)
        attempt.ensure_stack()
        return ready

    return boot(image, runtime.goals, skips, harness.route, steps)
