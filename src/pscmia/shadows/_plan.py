"""What an audit will do: the inputs, the split and the model, before anything is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, final

from pscmia._cache import code_key, content_key, file_digest
from pscmia.chips import BOARDS
from pscmia.data import (
    PAPER_SIDE,
    TARGET,
    Dataset,
    Partition,
    Reading,
    SetAside,
    Source,
    load_dataset,
    model_inputs,
    picture_size,
    set_aside,
    split,
    standard_inputs,
)
from pscmia.firmware import build_firmware
from pscmia.firmware.external import Opened, read_elf
from pscmia.models import ARCHITECTURES, Graph, Recipe, custom, recipe_for
from pscmia.run import Settings
from pscmia.shadows._data_fit import (
    check_class_order,
    check_learned,
    check_members,
    check_parts,
    check_scale,
    check_split,
)
from pscmia.shadows._imported import given_inputs, load_classifier, load_users_shadow
from pscmia.shadows._shipped import open_target, shadow_count

type Load = Callable[[str, Reading, tuple[int, ...] | None, bool], Dataset]

# So many records show, before any shadow is trained, that a firmware runs its model.
_FIRST_CHECKS = 8


def load_inputs(source: str, reading: Reading, shape: tuple[int, ...] | None, own: bool) -> Dataset:
    """Return a data set whose records are the int8 inputs of a preset, or of one's `own` layers."""
    if shape:
        reading = reading._replace(size=picture_size(shape))
    elif not own:
        reading = reading._replace(size=(PAPER_SIDE, PAPER_SIDE), only_shrink=True)
    dataset = load_dataset(source, reading)
    return replace(dataset, x=(standard_inputs if own else model_inputs)(dataset.x, shape))


@final
@dataclass(frozen=True)
class Plan:
    """An audit's data, split and architecture, all checked before anything is written.

    `data` holds the int8 inputs. `given` are the models that came trained, and `aside` is the split
    around such a target. `opened` is the user's firmware that holds it, and `shadow_elfs` are the
    shadows that they have built.
    """

    settings: Settings
    data: Dataset
    partitions: list[Partition]
    graph: Graph
    given: Mapping[str, Graph] = field(default_factory=dict)
    aside: SetAside | None = None
    opened: Opened | None = None
    shadow_elfs: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, settings: Settings, load: Load = load_inputs) -> Self:
        """Read and split the data, and check that the model fits the chip."""
        if settings.trained_file:
            return cls._around_model(settings, settings.trained_file)
        settings = settings.with_hardened_defaults()
        data = load(settings.source, settings.reading, settings.input_shape, bool(settings.layers))
        data = data.in_order(settings.classes) if settings.classes else data
        partitions = split(
            data.x,
            data.labels,
            data.classes,
            shadows=settings.shadows,
            train_size=settings.train_size,
            seed=settings.seed,
            groups=data.groups,
        )
        shape, classes, arch = data.x.shape[1:], len(data.classes), settings.arch
        if settings.layers:
            graph, arch = custom(shape, settings.layers, classes), "int8"
        else:
            graph = ARCHITECTURES[arch](shape, settings.hidden, classes)
        build_firmware(graph, BOARDS[settings.board], settings.hardening)
        recipe = recipe_for(Source.parse(settings.source).name, arch, settings.training)
        members = len(partitions[0].training)
        settings = settings.model_copy(update={"train_size": members, "training": recipe})
        return cls(settings, data, partitions, graph)

    @classmethod
    def _around_model(cls, settings: Settings, file: Path) -> Self:
        opened, elfs = None, tuple(map(read_elf, settings.shadow_firmware))
        if settings.firmware:
            opened, graph = open_target(settings, settings.firmware)
            harden, board = settings.harden or opened.harden, opened.application.nearest_board
            settings = settings.model_copy(update={"harden": harden, "board": board})
        else:
            graph = load_classifier(file)
            build_firmware(graph, BOARDS[settings.board], settings.hardening)
        settings = settings.with_hardened_defaults()
        data = given_inputs(settings, graph)
        if opened:
            opened.application.checked(graph, data.x[:_FIRST_CHECKS])
        member = data.member
        assert member is not None
        # The most telling cause comes first.
        check_class_order(file, graph, data, member.nonzero()[0])
        if settings.members:
            check_members(settings.members, graph, data, member)
        else:
            check_parts(graph, data, member)
        check_scale(file, graph, data, member.nonzero()[0])
        check_learned(file, graph, data, member.nonzero()[0])
        shadows = shadow_count(settings)
        aside = set_aside(
            data, member, shadows=shadows, captured=settings.train_size, seed=settings.seed
        )
        given = {TARGET: graph}
        for path, partition in zip(settings.shadow_models, aside.partitions, strict=False):
            given[partition.model] = load_users_shadow(path, given)
            check_class_order(path, given[partition.model], data, partition.training)
            check_learned(path, given[partition.model], data, partition.training)
            check_split(path, given[partition.model], data, partition, aside.partitions[:-1])
        settings = settings.model_copy(update={"shadows": shadows})
        return cls(settings, data, aside.partitions, graph, given, aside, opened, elfs)

    @property
    def searches_epochs(self) -> bool:
        """Whether the shadows' epochs are still to be chosen."""
        return bool(self.given) and "epochs" not in self.settings.training.model_fields_set

    @property
    def may_double_rate(self) -> bool:
        """Whether the search may also try half the epochs at twice the learning rate."""
        recipe, is_set = self.recipe, "learning_rate" in self.settings.training.model_fields_set
        is_stable = 2 * recipe.learning_rate * recipe.weight_decay < 1
        return self.searches_epochs and is_stable and not is_set

    @property
    def recipe(self) -> Recipe:
        """The training recipe. If the plan `searches_epochs`, its epochs are not final."""
        return recipe_for(None, self.graph.scheme.name, self.settings.training)

    def digests(self) -> dict[str, str]:
        """Return the SHA-256 sum of each of the user's files, by its setting."""
        settings = self.settings
        sources = {name: getattr(settings, name) for name in ("data", "train", "test")}
        paths = {name: Source.parse(each).path for name, each in sources.items() if each}
        paths |= {name: getattr(settings, name) for name in ("model", "firmware", "members")}
        # An ONNX file may keep its weights in another.
        paths["weights"] = settings.model and Path(f"{settings.model}.data")
        return {name: file_digest(path) for name, path in paths.items() if path and path.is_file()}

    def data_key(self) -> str:
        """Return the key of the data set, whatever is drawn from it."""
        members = self.partitions[-1].training if self.given else None
        return content_key(self.data.x, self.data.labels, self.data.units, members)

    def key(self) -> str:
        """Return the key of all that the stage's files depend on."""
        data, parts = self.data, list[object](self.graph.to_arrays().values())
        parts += self.recipe, self.settings.seed, code_key("models")
        for each in self.partitions:
            for rows in (each.records, each.training):
                parts += rows, data.x[rows], data.labels[rows], data.units[rows]
        for graph in self.given.values():
            parts += graph.to_arrays().values()
        for rows in (self.aside.pool, self.aside.outsiders) if self.aside else ():
            parts += data.x[rows], data.labels[rows], data.units[rows]
            parts += self.searches_epochs, self.may_double_rate
        if self.opened:
            application = self.opened.application
            parts += application.elf, application.harness, *self.opened.model, *self.shadow_elfs
            parts.append(Path(application.name).name)
        return content_key(
            *parts,
            data.classes,
            data.ids,
            data.group_names,
            self.settings.board,
            self.settings.hardening,
            code_key("firmware"),
        )
