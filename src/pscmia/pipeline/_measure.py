"""The second stage on a physical board: capture record by record, and lose none."""

from collections.abc import Callable, Collection, MutableMapping
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias, final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import CaptureError, InputError
from pscmia._parallel import parallel_map
from pscmia._progress import track
from pscmia.boards import BOARDS
from pscmia.data import TARGET
from pscmia.models import masked_labels, predicted_labels
from pscmia.pipeline._cache import content_key
from pscmia.pipeline._capture import drop_emulated_traces
from pscmia.pipeline._folder import RunFolder, firmware_file, hex_file
from pscmia.pipeline._manifest import Capture
from pscmia.pipeline._records import Rows
from pscmia.sources import MARGIN, MOST_TRIES, Shot, Task, TraceSource, connect, retried
from pscmia.traces import SingleCaptures, TraceStore

Connect: TypeAlias = Callable[[MutableMapping[str, float]], AbstractContextManager[TraceSource]]

_TRIALS = 6
# So many clipped records in a row mean that the bench has changed.
_MOST_CLIPPED = 5


def chipwhisperer(folder: RunFolder, *, whole: bool, serial_number: str | None) -> Connect:
    """Return how to connect to a ChipWhisperer for this run."""
    board, trials = BOARDS[folder.manifest.settings.board], Rows.of(folder).inputs[:_TRIALS]
    cycles = folder.prepared.target.cycles
    return lambda gains: connect(Task(board, trials, cycles, gains, whole), serial_number)


def capture_measured(folder: RunFolder, open_source: Connect, models: Collection[str]) -> None:
    """Capture what the folder lacks of `models`. The scope is opened only if something is lacking.

    Emulated traces are dropped once a board has been programmed.
    """
    rows, prepared, held = Rows.of(folder), folder.prepared, folder.manifest.capture
    jobs = {m: _Job(folder, m, rows.inputs[rows.model == m]) for m in prepared.models}
    capture = Capture(
        source="measured",
        prepared_key=prepared.key,
        repeats=folder.manifest.settings.repeats,
        stores={model: job.key for model, job in jobs.items()},
        gains=held.gains if held else {},
        flashed=held.flashed if held else 0,
    )
    lacking = {model: needed for model in models if (needed := jobs[model].lacking())}
    if lacking:
        try:
            with open_source(capture.gains) as source:
                for model, needed in lacking.items():
                    retried(partial(source.program, folder.path / hex_file(model)))
                    capture.flashed += 1
                    _adopt(folder, capture)
                    jobs[model].capture(source, needed)
        except CaptureError as error:
            raise InputError(
                f"the capture stopped: {error}; check the cables and run the same command "
                "again, which keeps every finished trace"
            ) from error
    _adopt(folder, capture)
    for model in models:
        jobs[model].average()


def _adopt(folder: RunFolder, capture: Capture) -> None:
    drop_emulated_traces(folder)
    folder.manifest.capture = capture
    folder.save_manifest()


@final
class _Job:
    """One model's captures. Their key has no digest of code: no upgrade may orphan them."""

    def __init__(self, folder: RunFolder, model: str, inputs: Array) -> None:
        settings = folder.manifest.settings
        self._folder, self._model, self._inputs = folder, model, inputs
        self._repeats, self._before = settings.repeats, BOARDS[settings.board].window + MARGIN
        self.key = content_key(folder.read(firmware_file(model)), inputs, self._repeats)
        self._path = folder.store_path(model, self.key)
        self._singles = SingleCaptures(self._path.with_suffix(".singles.zarr"), len(inputs))

    def lacking(self) -> list[int]:
        """Return the rows that are neither averaged nor captured."""
        self._folder.read(hex_file(self._model))
        if self._singles.samples is None:
            return list(range(len(self._inputs)))
        blocks = self._store().lacking()
        return self._singles.lacking(row for b in blocks for row in range(b.start, b.stop))

    def capture(self, source: TraceSource, rows: list[int]) -> None:
        """Capture and store each of `rows`."""
        answers = (
            masked_labels if self._folder.manifest.settings.hardening.mask else predicted_labels
        )
        labels = answers(self._folder.graph(self._model), self._inputs[rows])
        waiting: list[tuple[int, Array]] = []
        pairs = zip(rows, labels.tolist(), strict=True)
        for row, label in track(pairs, f"Capturing {self._model}", len(rows), unit="traces"):
            shots: list[Shot] = []
            while len(shots) < self._repeats:
                shots.append(self._unclipped(partial(self._shot, source, row, label, shots)))
            captures = np.array([shot.trace for shot in shots], np.float32)
            waiting.append((row, captures))
            # A clipped record is stored only once a later one shows that the bench still works.
            if np.isfinite(captures).all() or row == rows[-1]:
                while waiting:
                    self._singles.write(*waiting.pop(0), shots[0].end)
            elif len(waiting) > _MOST_CLIPPED:
                raise CaptureError("record after record clips, so the signal has grown")

    def average(self) -> None:
        """Sum the captures of the blocks that the store lacks."""
        store, end = self._store(), self._singles.end

        def sum_block(rows: slice) -> None:
            sums = np.array([self._singles.sum(row) for row in range(rows.start, rows.stop)])
            store.write(rows, sums, np.full(len(sums), end) if store.has_ends else None)

        blocks = store.lacking()
        list(track(parallel_map(sum_block, blocks), f"Averaging {self._model}", len(blocks)))

    def _store(self) -> TraceStore:
        assert self._singles.samples is not None
        return TraceStore.ensure(
            self._path,
            traces=len(self._inputs),
            samples=self._singles.samples,
            with_ends=self._model != TARGET and self._singles.end is not None,
            dtype="float32",
        )

    @staticmethod
    def _unclipped(shoot: Callable[[], Shot]) -> Shot:
        """A record that always clips is stored as it is, and left out of the analysis."""
        shots = (retried(shoot) for _ in range(MOST_TRIES))
        for shot in shots:
            if np.isfinite(shot.trace).all():
                break
        return shot

    def _shot(self, source: TraceSource, row: int, expected: int, earlier: list[Shot]) -> Shot:
        trace, label, end = source.capture(self._inputs[row].copy())
        if label != expected:
            raise CaptureError(f"the board answered {label}, and {self._model} gives {expected}")
        # A copy, since a scope may use its buffer again.
        trace = np.array(trace, np.float32)
        if trace.ndim != 1 or len(trace) < 2 or np.isnan(trace).any() or trace.min() == trace.max():
            raise CaptureError("the trace is flat, has NaN, or is not one row of samples")
        if end is not None:
            if not self._before <= end <= len(trace) - MARGIN:
                raise CaptureError(
                    f"the trace lacks {self._before:,} samples before its end, or {MARGIN} after"
                )
            trace, end = trace[end - self._before : end + MARGIN], self._before
        samples = self._singles.samples or len(earlier[0].trace if earlier else trace)
        if len(trace) != samples:
            raise CaptureError(
                f"the trace has {len(trace):,} samples, and earlier ones {samples:,}"
            )
        return Shot(trace, label, end)
