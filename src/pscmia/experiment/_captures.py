"""The traces that an attack may look at, and the further captures that it may take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia._parallel import lock_for
from pscmia._seeds import generator
from pscmia.acquisition import EmulatedSource
from pscmia.attacks import Unaveraged
from pscmia.data import TARGET
from pscmia.emulator import USUAL_EVENTS
from pscmia.experiment._trace_set import TraceSet
from pscmia.leakage import SAMPLES_A_CYCLE, Switching
from pscmia.run import Executor, LocalExecutor, Rows, RunFolder, StoredFirmware
from pscmia.sca import LONGEST_WINDOW, LoopReader, ProgramModel, clock_periods
from pscmia.shadows import Pool
from pscmia.traces import BLOCK_TRACES, Block, Traces

_SAMPLES_A_BLOCK = 24_000_000
_EXAMPLES = 16


class View(NamedTuple):
    """A study's change to the window, `change(traces, is_target)`, and its `key` in the cache."""

    key: object = None
    change: Callable[[Traces, bool], Traces] = lambda traces, _: traces


UNCHANGED = View()


@final
@dataclass(frozen=True)
class Laboratory:
    """What the attacker has beside the stored `traces`: the binary, and in emulation the device.

    `budget` is the number of fresh captures that may be taken of a record. The `executor` emulates
    and reads them.
    """

    folder: RunFolder
    seed: int
    traces: TraceSet
    budget: int
    executor: Executor = field(default_factory=LocalExecutor)

    @property
    def program(self) -> ProgramModel | None:
        """The binary as the attacker's emulator runs it, with the chip's timing and no more.

        For measured traces of a core that has two timings, the traces decide.
        """
        with lock_for(id(self)):
            return self._program

    @cached_property
    def _program(self) -> ProgramModel | None:
        if not self.folder.manifest.prepared:
            return None
        core = self.folder.firmware(TARGET).board.core
        usual = self._surveyed(core.is_pipelined)
        if self.traces.source == "emulated" or not core.pipelining or self._follows(usual):
            return usual
        other = self._surveyed(not core.is_pipelined)
        return other if self._follows(other) else usual

    def _surveyed(self, pipelined: bool) -> ProgramModel:
        folder, capture = self.folder, self.folder.manifest.capture
        names = dict.fromkeys((TARGET, folder.prepared.with_firmware[0]))
        own = Switching(USUAL_EVENTS, pipelined)
        builds = [folder.stored_firmware(each)._replace(bench=own).opened() for each in names]
        inputs = generator(self.seed, "surveyed inputs").permutation(Pool.of(folder).inputs)
        depth = capture.window_end.depth if capture and capture.window_end else 0
        return ProgramModel.survey(builds, inputs, len(folder.prepared.classes), depth)

    def _follows(self, program: ProgramModel) -> bool:
        examples = self.traces.aligned(self._first_sound, each_normalised=True).read()
        return any(LoopReader.of_window(program, examples, rate) for rate in self.sample_rates)

    @property
    def _first_sound(self) -> Array:
        is_sound = self.traces.problems == 0
        return np.asarray(is_sound & (np.cumsum(is_sound) <= _EXAMPLES))

    @cached_property
    def sample_rates(self) -> tuple[float, ...]:
        """The attacker has set an emulated scope's rate. Another's is usual, or shows as a line."""
        if self.traces.source == "emulated":
            return (self.traces.samples_a_cycle,)
        examples = self.traces.load(self._first_sound).read()
        return tuple(dict.fromkeys((SAMPLES_A_CYCLE, *clock_periods(examples), 1)))

    def capture(self, rows: Rows, stretches: Sequence[range], count: int) -> Unaveraged:
        """Return `count` emulated captures of each of `rows`, which are sorted by model."""
        blocks, lengths = [], list[int]()
        for model in dict.fromkeys(rows.model.tolist()):
            own = rows.take(rows.model == model)
            device = self.folder.stored_firmware(model), model != TARGET
            # By record, so that a record's noise does not depend on which others are captured.
            first = generator(self.seed, "fresh captures", model, count).integers(2**62)
            seeds, lengths = first + own.record, _source(*device).stretch_samples(stretches)
            step = int(np.clip(_SAMPLES_A_BLOCK // (count * sum(lengths)), 1, BLOCK_TRACES))
            for part in (slice(at, at + step) for at in range(0, len(seeds), step)):
                given = own.inputs[part], seeds[part], stretches, count
                blocks.append(Block(len(seeds[part]), partial(_captured, device, *given)))
        edges = np.cumsum([0, *lengths])
        traces = Traces(count * sum(lengths), tuple(blocks), self.executor.map)
        return Unaveraged(traces, count, edges)


def _source(firmware: StoredFirmware, profiling: bool) -> EmulatedSource:
    return EmulatedSource(firmware.opened(), profiling=profiling)


def _captured(device: tuple[StoredFirmware, bool], *given: Any) -> Array:
    """Call `capture_stretches` on a firmware that may have come from another process."""
    return _source(*device).capture_stretches(*given)


@final
@dataclass(frozen=True)
class RowCaptures:
    """The `Captures` of some `rows`, whose stored traces are those at which `chosen` is true.

    In emulation, the attacker's own records have no stored traces. `paper_window()` gives `window`.
    """

    laboratory: Laboratory
    rows: Rows
    chosen: Array
    paper_window: Callable[[], slice]
    change: Callable[[Traces], Traces]

    @property
    def window(self) -> slice:
        return self.paper_window()

    @property
    def long_window(self) -> slice:
        spare = self._traces.length - LONGEST_WINDOW
        if spare <= 0:
            return slice(0, self._traces.length)
        start = min(max((self.window.start + self.window.stop - LONGEST_WINDOW) // 2, 0), spare)
        return slice(start, start + LONGEST_WINDOW)

    @property
    def budget(self) -> int:
        return self.laboratory.budget

    @property
    def sample_rates(self) -> Sequence[float]:
        return self.laboratory.sample_rates

    def in_window(self) -> Traces:
        return self.change(self._traces.for_paper(self.chosen, self.window))

    def in_long_window(self) -> Traces:
        return self._traces.aligned(self.chosen, self.long_window, each_normalised=True)

    def aligned(self) -> Traces:
        return self._traces.aligned(self.chosen, winsorised=True)

    def unclipped(self) -> Traces:
        return self._traces.aligned(self.chosen, each_normalised=True)

    def shifts(self) -> Traces:
        return self._traces.shifts(self.chosen)

    def unaveraged(self) -> Unaveraged:
        singles = self._traces.singles(self.chosen)
        return (
            Unaveraged(singles, self._traces.repeats) if singles else Unaveraged(self.unclipped())
        )

    def fresh(self, stretches: Sequence[range], count: int) -> Unaveraged:
        return self.laboratory.capture(self.rows, stretches, count)

    def program(self) -> ProgramModel | None:
        return self.laboratory.program

    @property
    def _traces(self) -> TraceSet:
        return self.laboratory.traces
