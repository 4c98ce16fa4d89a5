"""The first stage: split the data, train the models and build their firmware."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import EmulationError, InputError
from pscmia._parallel import parallel_map
from pscmia._progress import track
from pscmia._seeds import derive_seed
from pscmia.boards import BOARDS
from pscmia.data import Dataset, Partition, Source, load_dataset, model_inputs, split
from pscmia.firmware import Firmware, build_firmware, intel_hex
from pscmia.models import ARCHITECTURES, Graph, integer_logits, recipe_for
from pscmia.pipeline._cache import Cache, code_key, content_key, npz_bytes
from pscmia.pipeline._folder import (
    INPUTS,
    RECORDS,
    RESULTS,
    RunFolder,
    firmware_file,
    hex_file,
    model_file,
)
from pscmia.pipeline._manifest import Prepared
from pscmia.pipeline._records import Rows, records_csv
from pscmia.pipeline._settings import Settings
from pscmia.report import TargetFigures
from pscmia.sources import inference_profile

# So many of the target's records run on the emulated chip, to check and time the firmware.
_PROFILED_RECORDS = 200


def load_inputs(source: str) -> Dataset:
    """Return a data set whose records are the int8 inputs that the chip receives."""
    dataset = load_dataset(source)
    return replace(dataset, x=model_inputs(dataset.x))


@final
@dataclass(frozen=True)
class Plan:
    """All that can be settled, and refused, before anything is written."""

    settings: Settings
    classes: tuple[str, ...]
    inputs: Array
    labels: Array
    partitions: list[Partition]
    graph: Graph

    @classmethod
    def of(cls, settings: Settings, load: Callable[[str], Dataset] = load_inputs) -> Self:
        """Read and split the data, and check that the model fits the chip."""
        dataset = load(settings.data)
        inputs = dataset.x
        partitions = split(
            inputs,
            dataset.labels,
            dataset.classes,
            shadows=settings.shadows,
            train_size=settings.train_size,
            seed=settings.seed,
        )
        graph = ARCHITECTURES[settings.arch](
            inputs.shape[1:], settings.hidden, len(dataset.classes)
        )
        build_firmware(graph, BOARDS[settings.board].chip)
        recipe = recipe_for(Source.parse(settings.data).name, settings.arch, settings.training)
        members = int(partitions[0].member.sum())
        settings = settings.model_copy(update={"train_size": members, "training": recipe})
        return cls(settings, dataset.classes, inputs, dataset.labels, partitions, graph)

    def model_key(self, partition: Partition) -> str:
        """Return the key of all that a model and its logits depend on."""
        settings, records = self.settings, partition.records
        shape = settings.arch, settings.hidden, len(self.classes)
        training = settings.training, settings.seed, partition.model, code_key("models")
        data = self.inputs[records], self.labels[records], partition.member
        return content_key(shape, training, *data)

    def key(self) -> str:
        """Return the key of all that the stage's files depend on."""
        models = [self.model_key(partition) for partition in self.partitions]
        records = (partition.records for partition in self.partitions)
        return content_key(
            models, self.classes, self.settings.board, code_key("firmware"), *records
        )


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
    names = [RECORDS, INPUTS]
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
        folder.write({name: files[name] for name in needed})
        manifest.prepared = prepared
    manifest.settings = plan.settings
    folder.save_manifest()


def _build(plan: Plan, key: str, cache: Cache) -> tuple[dict[str, bytes], Prepared]:
    partitions, chip = plan.partitions, BOARDS[plan.settings.board].chip

    def trained(partition: Partition) -> Mapping[str, Array]:
        return cache.fetch("model", plan.model_key(partition), lambda: _train(plan, partition))

    models = list(track(parallel_map(trained, partitions), "Training", len(partitions)))
    graphs = [Graph.from_arrays(arrays) for arrays in models]
    firmware = [build_firmware(graph, chip) for graph in graphs]
    records = np.concatenate([each.records for each in partitions])
    rows = Rows(
        record=records,
        model=np.concatenate([[each.model] * len(each.records) for each in partitions]),
        label=plan.labels[records],
        inputs=plan.inputs[records],
        logits=np.concatenate([arrays["logits"] for arrays in models]),
    )
    member = np.concatenate([each.member for each in partitions])
    files = {RECORDS: records_csv(rows, plan.classes, member), INPUTS: npz_bytes(vars(rows))}
    for partition, graph, built in zip(partitions, graphs, firmware, strict=True):
        files[model_file(partition.model)] = npz_bytes(graph.to_arrays())
        files[firmware_file(partition.model)] = built.elf
        files[hex_file(partition.model)] = intel_hex(built.elf)
    target, layer_cycles = _examine_target(plan, graphs[-1], firmware[-1])
    prepared = Prepared(
        key=key,
        classes=plan.classes,
        models={each.model: len(each.records) for each in partitions},
        target=target,
        layer_cycles=layer_cycles,
    )
    return files, prepared


def _train(plan: Plan, partition: Partition) -> dict[str, Array]:
    # JAX takes a second to load, and the other stages must run without it.
    from pscmia.models.training import float_logits, train

    members = partition.records[partition.member]
    seed = derive_seed(plan.settings.seed, partition.model)
    recipe = plan.settings.training
    graph = train(plan.graph, plan.inputs[members], plan.labels[members], recipe, seed=seed)
    return graph.to_arrays() | {"logits": float_logits(graph, plan.inputs[partition.records])}


def _examine_target(
    plan: Plan, graph: Graph, firmware: Firmware
) -> tuple[TargetFigures, dict[str, int]]:
    """Return the target's figures, and the median cycles of each of its layers."""
    target = plan.partitions[-1]
    inputs = plan.inputs[target.records]
    reference = integer_logits(graph, inputs)
    board = BOARDS[plan.settings.board]
    logits, cycles = inference_profile(board, firmware.elf, inputs[:_PROFILED_RECORDS])
    if not np.array_equal(logits, reference[:_PROFILED_RECORDS]):
        raise EmulationError("the firmware's logits differ from the integer reference's")
    correct = reference.argmax(axis=1) == plan.labels[target.records]
    figures = TargetFigures(
        train_accuracy=correct[target.member].mean(),
        test_accuracy=correct[~target.member].mean(),
        members=int(target.member.sum()),
        cycles=cycles.sum(axis=1).mean(),
        flash_bytes=firmware.flash_bytes,
        ram_bytes=firmware.ram_bytes,
    )
    medians = zip(graph.layers, np.median(cycles, axis=0), strict=True)
    return figures, {layer.name: int(median) for layer, median in medians}
