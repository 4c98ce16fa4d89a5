"""An audit's settings, and the rules that they must obey."""

import math
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self, final

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    StrictBool,
    StrictInt,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_core.core_schema import ValidationInfo

from pscmia._errors import InputError, unknown_name
from pscmia.attacks import (
    ATTACKS,
    BY_VALIDATION,
    CLASSIFIERS,
    DEFAULT_ATTACKS,
    AnyAttack,
    Attack,
    Pscmia,
    Sees,
)
from pscmia.chips import BOARDS
from pscmia.data import Features, Reading, Source
from pscmia.firmware import HARDENINGS, Hardening
from pscmia.leakage import BENCHES, DEFAULT_BENCH, FITTED_BENCHES, FittedBench
from pscmia.models import ARCHITECTURES, LayerSettings, Recipe
from pscmia.traces import MOST_REPEATS

_CHOICES: dict[str, Collection[str]] = {
    "arch": ARCHITECTURES,
    "board": BOARDS,
    "classifier": (*CLASSIFIERS, BY_VALIDATION),
}
# The other columns of `scores.csv`, and what the cache keeps beside the scores.
_RESERVED = ("record", "records", "label", "member", "id", "group")
# The settings that mean something where pscmia trained nothing.
_WITHOUT_MODELS = ("seed", "attack", "attack_parameters", "classifier", "max_auc", "name_records")
# Where the model comes from, and the settings that mean something only there.
_PRESET, _OWN = ("arch", "hidden"), ("layers", "input_shape")
_GIVEN = ("model", "members", "scale", "offset", "standardise", "shadow_models")
_OF_FIRMWARE = ("firmware", "entry", "input", "output", "skip", "shadow_firmware")
PATHS = ("model", "members", "shadow_models", "firmware", "shadow_firmware", "out")
SOURCES = ("data", "train", "test")
_LARGEST_INPUT = 1 << 19
# The attacker of hardened firmware takes so many captures of a record, unless told otherwise.
HARDENED_CAPTURES = 20
_Length = Annotated[StrictInt, Field(ge=1)]


@final
class Settings(BaseModel):
    """What to audit, and how. `docs/usage.md` explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: str = "digits"
    train: str | None = None
    test: str | None = None
    features: Features | None = Field(default=None, exclude=True)
    label: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    input_shape: tuple[_Length, ...] | None = Field(default=None, min_length=1, max_length=3)
    arch: str = "fc"
    hidden: tuple[_Length, ...] = (128, 64, 32)
    layers: tuple[LayerSettings, ...] = Field(default=(), max_length=200)
    model: Path | None = None
    members: Path | None = None
    scale: FiniteFloat | tuple[FiniteFloat, ...] | None = None
    offset: FiniteFloat | tuple[FiniteFloat, ...] | None = None
    standardise: StrictBool = False
    shadow_models: tuple[Path, ...] = ()
    firmware: Path | None = None
    entry: str | None = None
    input: str | None = None
    output: str | None = None
    skip: tuple[str, ...] = ()
    shadow_firmware: tuple[Path, ...] = ()
    board: str = "stm32f3"
    bench: str | FittedBench = DEFAULT_BENCH
    harden: tuple[str, ...] = ()
    train_size: StrictInt | None = Field(default=None, ge=1)
    shadows: StrictInt = Field(default=4, ge=1, le=1000)
    repeats: StrictInt = Field(default=5, ge=1, le=MOST_REPEATS)
    captures: StrictInt | None = Field(default=None, ge=1, le=1000)
    seed: StrictInt = Field(default=0, ge=0)
    attack: tuple[Any, ...] = Field(default=DEFAULT_ATTACKS, min_length=1)
    classifier: str = "extra_trees"
    references: StrictInt | None = Field(default=None, ge=2, le=10_000)
    max_auc: float | None = Field(default=None, ge=0.5, le=1)
    thumbnails: StrictBool = False
    name_records: StrictBool = False
    training: Recipe = Recipe()
    cluster: str | None = Field(default=None, exclude=True)
    out: Path = Field(default=Path("pscmia-run"), exclude=True)

    @field_validator(*SOURCES, mode="before")
    @classmethod
    def _path_as_text(cls, value: object) -> object:
        # As text, `Path("mnist")` would be the data set's name.
        return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value

    @field_validator("scale", "offset", mode="before")
    @classmethod
    def _numbers(cls, value: Any, info: ValidationInfo) -> object:
        """Take a number, a fraction such as 1/255, or one of those for each column."""
        if value is None:
            return None
        listed = (
            value.strip("[] ").split(",") if isinstance(value, str) else np.ravel(value).tolist()
        )
        try:
            numbers = [_fraction(each) if isinstance(each, str) else each for each in listed]
        except ValueError, ZeroDivisionError:
            raise InputError(
                f"the setting {info.field_name} has {value!r:.80}; give a number, a fraction such "
                "as 1/255, or one for each column with commas between"
            ) from None
        return numbers[0] if len(numbers) == 1 else numbers

    @field_validator("bench", mode="before")
    @classmethod
    def _name_or_file(cls, value: object) -> object:
        """Read a bench's file at once, so that a run folder holds its constants."""
        if isinstance(value, os.PathLike) or is_bench_file(value):
            return FittedBench.load(Path(str(value)).expanduser())
        if isinstance(value, str) and value not in BENCHES:
            if value not in FITTED_BENCHES:
                known = (*BENCHES, *FITTED_BENCHES)
                raise InputError(f"{unknown_name('bench', value, known)}, or a .toml file")
            return FittedBench.load(FITTED_BENCHES[value])
        return value

    @field_validator(*_CHOICES)
    @classmethod
    def _known_choice(cls, value: str, info: ValidationInfo) -> str:
        kind = str(info.field_name)
        if value not in _CHOICES[kind]:
            raise InputError(unknown_name(kind, value, _CHOICES[kind]))
        return value

    @field_validator(
        "attack",
        "harden",
        "ignore",
        "keep",
        "skip",
        "shadow_models",
        "shadow_firmware",
        mode="before",
    )
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str | os.PathLike | Attack | type) else value

    @field_validator("classes", mode="before")
    @classmethod
    def _class_names(cls, value: object) -> object:
        if not isinstance(value, list | tuple):
            return value
        names = [str(each) for each in value]
        if len(set(names)) < len(names):
            raise InputError("the setting classes has a name twice; list each class once")
        return names

    @field_validator("harden")
    @classmethod
    def _known_hardenings(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return _in_known_order("hardening", names, HARDENINGS)

    @field_validator("attack")
    @classmethod
    def _names_and_instances(cls, given: tuple[object, ...]) -> tuple[object, ...]:
        instances = [each for each in given if not isinstance(each, str)]
        for each in instances:
            if not isinstance(each, Attack):
                raise InputError(
                    f"the setting attack has {each!r}; give a name, or an instance of a subclass "
                    "of pscmia.Attack, such as MyAttack()"
                )
            if not re.fullmatch(r"\w{1,60}", str(each.name)):
                raise InputError(f"the attack's name {each.name!r} must be letters, digits and _")
            if each.sees not in tuple(Sees):
                raise InputError(unknown_name("value of sees", str(each.sees), tuple(Sees)))
        names = [each for each in given if isinstance(each, str)]
        return (*_in_known_order("attack", names, ATTACKS), *instances)

    @field_serializer("attack")
    def _names_alone(self, given: tuple[object, ...]) -> list[str]:
        """A run folder stores no instance, so that it opens without the user's code."""
        return [each for each in given if isinstance(each, str)] or list(DEFAULT_ATTACKS)

    @model_validator(mode="after")
    def _shadows_to_validate_on(self) -> Self:
        if self.classifier == BY_VALIDATION and self.shadows < 2:
            raise InputError("choosing a classifier needs 2 shadows or more; raise --shadows")
        return self

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        for name in self._unused:
            # A firmware sets the board when it is opened.
            if name != "board" and getattr(self, name) != Settings.model_fields[name].default:
                cause = "and --model, --firmware or layers both say what the model is"
                if name in (*_GIVEN, *_OF_FIRMWARE):
                    cause = f"needs {'--model' if name in _GIVEN else '--firmware'}"
                raise InputError(f"the setting {name} {cause}; change either")
        if self.trained_file and not self.train and "data" not in self.model_fields_set:
            raise self.missing_members
        if self.scale is not None and not np.any(self.scale):
            raise InputError("a scale of 0 leaves nothing of the data; check --scale")
        if self.standardise and (self.scale, self.offset) != (None, None):
            raise InputError("--standardise works out the scale and the offset; leave those out")
        if self.input_shape and math.prod(self.input_shape) > _LARGEST_INPUT:
            raise InputError(f"input_shape has over {_LARGEST_INPUT:,} values, more than any RAM")
        return self

    @model_validator(mode="after")
    def _bench_of_this_core(self) -> Self:
        bench, core = self.bench, BOARDS[self.board].core.name
        if isinstance(bench, FittedBench) and bench.core != core and not self.firmware:
            raise InputError(
                f"the bench {bench} is for the core {bench.core}, and the board {self.board} has "
                f"the {core}; change either"
            )
        return self

    @model_validator(mode="after")
    def _one_data_set(self) -> Self:
        if bool(self.train) != bool(self.test):
            raise InputError("--train and --test belong together; give both")
        if self.train and (self.members or self.data != Settings.model_fields["data"].default):
            raise InputError("--train and --test replace --data and --members; give either pair")
        return self

    @property
    def missing_members(self) -> InputError:
        """The error for a trained target whose training records are unknown."""
        return InputError(
            f"{'--firmware' if self.firmware else '--model'} needs --data, with its training "
            "records and others, and --members, which lists the former; or --train and --test"
        )

    @property
    def source(self) -> str:
        """Where the records are, or else those of the training part."""
        return self.train or self.data

    @property
    def reading(self) -> Reading:
        """How to read the `source`."""
        return Reading(
            self.label,
            self.group,
            self.ignore,
            keep=self.keep,
            features=self.features,
            test=self.test,
        )

    @property
    def trained_file(self) -> Path | None:
        """The file that holds the target, if that came trained."""
        return self.model or self.firmware

    @property
    def attacks(self) -> dict[str, AnyAttack]:
        """The attacks by their names in the report. A name that is taken gets a number."""
        attacks: dict[str, AnyAttack] = {}
        for each in self.attack:
            if isinstance(each, str):
                each = Pscmia(self.classifier) if each == Pscmia.name else ATTACKS[each]()
            taken = {*attacks, *_RESERVED, *(n for n in ATTACKS if ATTACKS[n] is not type(each))}
            names = (each.name, *(f"{each.name}_{n}" for n in range(2, len(taken) + 2)))
            attacks[next(name for name in names if name not in taken)] = each
        return attacks

    @property
    def hardening(self) -> Hardening:
        """The firmware's countermeasures."""
        return Hardening.of(self.harden)

    @property
    def budget(self) -> int:
        """The fresh captures of a record that an attacker may take on the emulated bench."""
        return self.captures or (HARDENED_CAPTURES if self.harden else 1)

    def with_hardened_defaults(self) -> Self:
        """Add `adaptive` for hardened firmware, and average no repeats that would blur."""
        defaults: dict[str, object] = (
            {"attack": ("adaptive", *DEFAULT_ATTACKS)} if self.harden else {}
        )
        in_step = BOARDS[self.board].on_bench(self.bench).leakage.is_synchronous
        defaults |= {"repeats": 1} if self.hardening.is_random or not in_step else {}
        unset = {name: defaults[name] for name in defaults.keys() - self.model_fields_set}
        return self.model_copy(update=unset)

    @property
    def _unused(self) -> tuple[str, ...]:
        if self.firmware:
            return (*_PRESET, *_OWN, "board")
        if self.model:
            return (*_PRESET, *_OWN, *_OF_FIRMWARE)
        return (*_GIVEN, *_OF_FIRMWARE, *(_PRESET if self.layers else ()))

    def for_report(self, training: Recipe, has_models: bool) -> dict[str, Any]:
        """Return the settings that apply. Paths lose their folders, which can name a person."""
        given = zip(self.attacks.items(), self.attack, strict=True)
        parameters = {name: each.parameters for (name, each), own in given if each is own}
        shown = self.model_dump(mode="json") | {
            "attack": list(self.attacks),
            **({"attack_parameters": parameters} if parameters else {}),
            **({"features": getattr(self.features, "__name__", "yes")} if self.features else {}),
            "training": training.model_dump(
                exclude=None if training.dp_epsilon else {"dp_delta", "dp_clip"}
            ),
            "layers": [layer.model_dump(mode="json", exclude_none=True) for layer in self.layers],
        }
        for name in SOURCES:
            shown[name] = (text := getattr(self, name)) and Source.parse(text).without_folders()
        shown["data"] = None if self.train else shown["data"]
        for name in shown.keys() & PATHS:
            paths = getattr(self, name)
            shown[name] = (
                [e.name for e in paths] if isinstance(paths, tuple) else paths and paths.name
            )
        applies = shown.keys() - set(self._unused) if has_models else _WITHOUT_MODELS
        return {name: value for name, value in shown.items() if name in applies}


def is_bench_file(value: object) -> bool:
    """Return whether a value of the setting `bench` is a file's path as text."""
    return isinstance(value, str) and value.lower().endswith(".toml")


def _fraction(text: str) -> float:
    numerator, _, denominator = text.replace("\u2212", "-").partition("/")
    return float(numerator) / float(denominator or 1)


def _in_known_order(kind: str, names: Collection[str], known: Collection[str]) -> tuple[str, ...]:
    for name in names:
        if name not in known:
            raise InputError(unknown_name(kind, name, known))
    return tuple(name for name in known if name in names)
