"""The first stage: provide the models, build their firmware, and write the files."""

import numpy as np

from pscmia._errors import EmulationError, InputError
from pscmia.boards import BOARDS
from pscmia.data import members_text
from pscmia.firmware import Firmware, build_firmware, intel_hex
from pscmia.models import integer_logits, masked_labels
from pscmia.pipeline._cache import Cache, npz_bytes
from pscmia.pipeline._folder import (
    INPUTS,
    POOL,
    RECORDS,
    RESULTS,
    RunFolder,
    firmware_file,
    hex_file,
    model_file,
    split_file,
)
from pscmia.pipeline._manifest import Prepared
from pscmia.pipeline._models import Models, provide_models
from pscmia.pipeline._plan import Plan
from pscmia.pipeline._records import Rows, records_csv
from pscmia.pipeline._references import Pool
from pscmia.report import TargetFigures
from pscmia.sources import inference_profile

# So many of the target's records run on the emulated chip, to check and time the firmware.
_PROFILED_RECORDS = 200


def prepare_folder(folder: RunFolder, plan: Plan) -> None:
    """Bring the folder to the state of `plan`, doing only what is missing."""
    manifest, key = folder.manifest, plan.key()
    unchanged = manifest.prepared is not None and manifest.prepared.key == key
    capture = manifest.capture
    if capture and capture.source == "measured" and not capture.fits(key, plan.settings):
        raise InputError(
            f"{folder.path} holds measured traces from other settings or another release, which "
            "this would orphan; go on with `pscmia capture` or `analyze`, or use another run folder"
        )
    splits = _splits(folder, plan)
    names = [RECORDS, INPUTS, *splits, *([POOL] if plan.aside else [])]
    names += [
        name(each.model)
        for each in plan.partitions
        for name in (model_file, firmware_file, hex_file)
    ]
    needed = [name for name in names if not (unchanged and folder.is_own(name))]
    if unchanged and RECORDS in needed and (folder.path / RECORDS).exists():
        needed.remove(RECORDS)  # Its membership is the user's to edit.
    folder.check_replaceable([*needed, *RESULTS])
    if needed:
        files, prepared = _build(plan, key, folder.cache)
        if not unchanged:
            manifest.prepared = None
            folder.save_manifest()
            folder.remove(name for name in manifest.written if name not in names)
        folder.write({name: (files | splits)[name] for name in needed})
        manifest.prepared = prepared
    manifest.settings = plan.settings
    folder.save_manifest()


def _splits(folder: RunFolder, plan: Plan) -> dict[str, bytes]:
    """Return the lists on which users train shadows of their own."""
    shadows = plan.partitions[:-1] if plan.aside else []
    splits = {split_file(each.model): members_text(each.training, plan.data) for each in shadows}
    for name, content in splits.items() if plan.settings.shadow_models else ():
        if folder.is_own(name) and folder.read(name) != content:
            raise InputError(
                f"these settings give another {name} than the one in {folder.path}, on which the "
                "shadows were trained; use the data, members, --train-size and --seed of `prepare`"
            )
    return splits


def _build(plan: Plan, key: str, cache: Cache) -> tuple[dict[str, bytes], Prepared]:
    partitions, data, chip = plan.partitions, plan.data, BOARDS[plan.settings.board].chip
    models = provide_models(plan, cache)
    firmware = [
        build_firmware(each.graph, chip, plan.settings.hardening) for each in models.trained
    ]
    records = np.concatenate([each.records for each in partitions])
    rows = Rows(
        record=records,
        model=np.concatenate([[each.model] * len(each.records) for each in partitions]),
        label=data.labels[records],
        inputs=data.x[records],
        logits=np.concatenate([each.logits for each in models.trained]),
        group=data.units[records],
    )
    member = np.concatenate([each.member for each in partitions])
    files = {RECORDS: records_csv(rows, data.classes, member), INPUTS: npz_bytes(vars(rows))}
    if plan.aside:
        own = (values[plan.aside.pool] for values in (data.x, data.labels, data.units))
        files[POOL] = npz_bytes(Pool(*own, plan.aside.wanted)._asdict())  # type: ignore[call-arg]
    for partition, model, built in zip(partitions, models.trained, firmware, strict=True):
        files[model_file(partition.model)] = npz_bytes(model.graph.to_arrays())
        files[firmware_file(partition.model)] = built.elf
        files[hex_file(partition.model)] = intel_hex(built.elf)
    target, layer_cycles = _examine_target(plan, models, firmware[-1])
    prepared = Prepared(
        key=key,
        classes=data.classes,
        models={each.model: len(each.records) for each in partitions},
        target=target,
        shadows=models.match,
        layer_cycles=layer_cycles,
    )
    return files, prepared


def _examine_target(
    plan: Plan, models: Models, firmware: Firmware
) -> tuple[TargetFigures, dict[str, int]]:
    """Return the target's figures, and the median cycles of each of its layers."""
    target = plan.partitions[-1]
    graph = models.trained[-1].graph
    board = BOARDS[plan.settings.board]
    inputs = plan.data.x[target.records[:_PROFILED_RECORDS]]
    logits, cycles = inference_profile(board, firmware.elf, inputs, graph.output_type)
    expected = masked_labels if plan.settings.hardening.mask else integer_logits
    if not np.array_equal(logits.ravel(), expected(graph, inputs).ravel()):
        raise EmulationError("the firmware's outputs differ from the integer reference's")
    train, test = models.target
    figures = TargetFigures(
        train_accuracy=train[0],
        train_accuracy_ci=train[1],
        test_accuracy=test[0],
        test_accuracy_ci=test[1],
        members=len(target.training),
        cycles=cycles.sum(axis=1).mean(),
        flash_bytes=firmware.flash_bytes,
        ram_bytes=firmware.ram_bytes,
    )
    medians = zip(graph.layers, np.median(cycles, axis=0), strict=True)
    return figures, {layer.name: int(median) for layer, median in medians}
