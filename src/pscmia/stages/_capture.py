"""The second stage: record a trace for each row, block by block."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pscmia._arrays import Array
from pscmia._cache import code_key, content_key
from pscmia._errors import InputError
from pscmia._files import OWNER_ALONE
from pscmia._progress import track
from pscmia._seeds import generator
from pscmia.acquisition import EmulatedSource, stored_samples
from pscmia.chips import BOARDS
from pscmia.data import TARGET
from pscmia.experiment import attribute_leak
from pscmia.firmware.external import Place
from pscmia.run import Capture, Executor, Rows, RunFolder, StoredFirmware
from pscmia.traces import TraceStore


class _Job(NamedTuple):
    """What the emulator is given for some of a model's traces: no label, and no membership."""

    firmware: StoredFirmware
    window_end: Place | None
    repeats: int
    profiling: bool
    inputs: Array
    seeds: Array


def capture_emulated(
    folder: RunFolder, executor: Executor, models: Collection[str] | None = None
) -> None:
    """Emulate the traces that the folder lacks, of all models or of `models`.

    Emulated traces that the folder has outgrown are dropped.
    """
    manifest, prepared = folder.manifest, folder.prepared
    if manifest.capture and manifest.capture.source == "measured":
        raise InputError(
            f"{folder.path} holds measured traces, which emulated ones will not replace; "
            "run `pscmia analyze` on it, or use another run folder"
        )
    known = Rows.of(folder)
    # pscmia's own kernels keep the paper's window, before the end of the inference.
    is_attributed = prepared.harness and prepared.has_shadow_firmware
    window_end = attribute_leak(folder, executor).window_end if is_attributed else None
    jobs = {
        m: _job(folder, m, known.inputs[known.model == m], window_end)
        for m in prepared.with_firmware
    }
    code = code_key("emulator", "leakage", "chips", "firmware", "sca", "acquisition", "traces")
    keys = {model: content_key(*job.firmware, *job[1:], code) for model, job in jobs.items()}
    drop_emulated_traces(folder, keep=keys.values())
    manifest.capture = Capture(
        source="emulated",
        prepared_key=prepared.key,
        repeats=manifest.settings.repeats,
        stores=keys,
        window_end=window_end,
        bench=manifest.settings.bench,
    )
    folder.save_manifest()
    (folder.path / "traces").mkdir(OWNER_ALONE, exist_ok=True)
    blocks = []
    for model in jobs if models is None else models:
        job = jobs[model]
        path = folder.store_path(model, keys[model]).absolute()
        store = TraceStore.ensure(
            path,
            traces=len(job.inputs),
            samples=stored_samples(BOARDS[job.firmware.board]),
            with_ends=job.profiling,
        )
        for rows in store.lacking():
            blocks.append(
                (job._replace(inputs=job.inputs[rows], seeds=job.seeds[rows]), path, rows)
            )
    list(track(executor.map(_capture_block, blocks), "Emulating traces", len(blocks)))


def drop_emulated_traces(folder: RunFolder, keep: Collection[str] = ()) -> None:
    """Delete the folder's emulated trace stores, except those whose keys are in `keep`."""
    capture = folder.manifest.capture
    if capture and capture.source == "emulated":
        for model, key in capture.stores.items():
            if key not in keep:
                shutil.rmtree(folder.store_path(model, key), ignore_errors=True)


def _job(folder: RunFolder, model: str, inputs: Array, window_end: Place | None) -> _Job:
    settings = folder.manifest.settings
    seeds = generator(settings.seed, "bench", model).integers(2**63, size=len(inputs))
    firmware = folder.stored_firmware(model)
    return _Job(firmware, window_end, settings.repeats, model != TARGET, inputs, seeds)


def _capture_block(task: tuple[_Job, Path, slice]) -> None:
    job, store, rows = task
    source = EmulatedSource(job.firmware.opened(job.window_end), profiling=job.profiling)
    TraceStore(store).write(rows, *source.capture_end(job.inputs, job.seeds, job.repeats))
