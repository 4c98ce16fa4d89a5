"""The second stage: record a trace for each row, block by block."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._parallel import parallel_map
from pscmia._progress import track
from pscmia._seeds import generator
from pscmia.boards import BOARDS
from pscmia.data import TARGET
from pscmia.pipeline._cache import code_key, content_key
from pscmia.pipeline._folder import RunFolder, firmware_file
from pscmia.pipeline._manifest import Capture
from pscmia.pipeline._records import Rows
from pscmia.sources import EmulatedScope
from pscmia.traces import TraceStore


@final
@dataclass(frozen=True)
class _Job:
    """All that one model's traces come from. It has no label and no membership."""

    source: EmulatedScope
    elf: bytes
    inputs: Array
    seeds: Array
    key: str


def capture_emulated(folder: RunFolder, models: Collection[str] | None = None) -> None:
    """Emulate the traces that the folder lacks, of all models or of `models`.

    Emulated traces that the folder has outgrown are dropped.
    """
    manifest, prepared = folder.manifest, folder.prepared
    if manifest.capture and manifest.capture.source == "measured":
        raise InputError(
            f"{folder.path} holds measured traces, which emulated ones will not replace; "
            "run `pscmia analyze` on it, or use another run folder"
        )
    rows = Rows.of(folder)
    jobs = {
        model: _job(folder, model, rows.inputs[rows.model == model]) for model in prepared.models
    }
    keys = {model: job.key for model, job in jobs.items()}
    drop_emulated_traces(folder, keep=keys.values())
    manifest.capture = Capture(
        source="emulated", prepared_key=prepared.key, repeats=manifest.settings.repeats, stores=keys
    )
    folder.save_manifest()
    blocks = []
    for model in jobs if models is None else models:
        job = jobs[model]
        store = TraceStore.ensure(
            folder.store_path(model, job.key),
            traces=len(job.inputs),
            samples=job.source.samples,
            with_ends=model != TARGET,
        )
        blocks += [(job, store, block) for block in store.lacking()]
    list(track(parallel_map(_capture_block, blocks), "Emulating traces", len(blocks)))


def drop_emulated_traces(folder: RunFolder, keep: Collection[str] = ()) -> None:
    """Free the space of traces that `capture_emulated` can make again, but for the keys `keep`."""
    capture = folder.manifest.capture
    if capture and capture.source == "emulated":
        for model, key in capture.stores.items():
            if key not in keep:
                shutil.rmtree(folder.store_path(model, key), ignore_errors=True)


def _job(folder: RunFolder, model: str, inputs: Array) -> _Job:
    settings = folder.manifest.settings
    board = BOARDS[settings.board]
    source = EmulatedScope(board, repeats=settings.repeats, profiling=model != TARGET)
    elf = folder.read(firmware_file(model))
    seeds = generator(settings.seed, "bench", model).integers(
        2**63, size=len(inputs), dtype=np.int64
    )
    code = code_key("emulator", "traces", "boards", "sources")
    key = content_key(elf, inputs, seeds, settings.board, settings.repeats, code)
    return _Job(source, elf, inputs, seeds, key)


def _capture_block(task: tuple[_Job, TraceStore, slice]) -> None:
    job, store, block = task
    store.write(block, *job.source.capture(job.elf, job.inputs[block], job.seeds[block]))
