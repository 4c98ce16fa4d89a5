"""An audit's settings, from a TOML file and from flags or keywords."""

import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, final

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ValidationInfo

from pscmia._errors import InputError, unknown_name
from pscmia.attacks import ATTACKS, BY_VALIDATION, CLASSIFIERS, DEFAULT_ATTACKS
from pscmia.boards import BOARDS
from pscmia.data import Source
from pscmia.models import ARCHITECTURES, Recipe
from pscmia.traces import MOST_REPEATS

_CHOICES: dict[str, Collection[str]] = {
    "arch": ARCHITECTURES,
    "board": BOARDS,
    "classifier": (*CLASSIFIERS, BY_VALIDATION),
}


@final
class Settings(BaseModel):
    """What to audit, and how. `docs/usage.md` explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: str = "digits"
    arch: str = "fc"
    hidden: tuple[Annotated[StrictInt, Field(ge=1)], ...] = (128, 64, 32)
    board: str = "stm32f3"
    train_size: StrictInt | None = Field(default=None, ge=1)
    shadows: StrictInt = Field(default=4, ge=1)
    repeats: StrictInt = Field(default=5, ge=1, le=MOST_REPEATS)
    seed: StrictInt = Field(default=0, ge=0)
    attack: tuple[str, ...] = Field(default=DEFAULT_ATTACKS, min_length=1)
    classifier: str = "extra_trees"
    references: StrictInt | None = Field(default=None, ge=2)
    thumbnails: StrictBool = False
    training: Recipe = Recipe()
    out: Path = Field(default=Path("pscmia-run"), exclude=True)

    @field_validator("data", mode="before")
    @classmethod
    def _path_as_text(cls, value: object) -> object:
        # As text, `Path("mnist")` would be the data set's name.
        return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value

    @field_validator(*_CHOICES)
    @classmethod
    def _known_choice(cls, value: str, info: ValidationInfo) -> str:
        kind = str(info.field_name)
        if value not in _CHOICES[kind]:
            raise InputError(unknown_name(kind, value, _CHOICES[kind]))
        return value

    @field_validator("attack", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("attack")
    @classmethod
    def _known_attacks(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in ATTACKS:
                raise InputError(unknown_name("attack", name, ATTACKS))
        return tuple(name for name in ATTACKS if name in names)

    @model_validator(mode="after")
    def _shadows_to_validate_on(self) -> Self:
        if self.classifier == BY_VALIDATION and self.shadows < 2:
            raise InputError("choosing a classifier needs 2 shadows or more; raise --shadows")
        return self


def resolve_settings(
    base: Settings | str | os.PathLike[str] | None, overrides: Mapping[str, object]
) -> Settings:
    """Return `base`, a TOML file or settings, with those of `overrides` that are not `None`."""
    if isinstance(base, Settings):
        values: dict[str, object] = {name: getattr(base, name) for name in base.model_fields_set}
    else:
        values = {} if base is None else _read_toml(Path(base))
    values |= {name: value for name, value in overrides.items() if value is not None}
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        values = _with_underscores(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text; save the settings as UTF-8, and give data with --data"
        ) from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}; mend that line") from error
    # Paths in a file count from the file, wherever the command is run.
    folder = path.absolute().parent
    if isinstance(values.get("data"), str):
        values["data"] = str(Source.parse(values["data"]).within(folder))
    if isinstance(values.get("out"), str):
        values["out"] = folder / Path(values["out"]).expanduser()
    return values


def _with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    """Take `train-size`, as the flag is spelled, for `train_size`."""
    values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name in values:
            raise InputError(f"the setting {name} is given twice; remove one")
        values[name] = _with_underscores(value) if isinstance(value, dict) else value
    return values


def _explain(problem: ErrorDetails) -> str:
    place = [part for part in problem["loc"] if isinstance(part, str)]
    if problem["type"] == "extra_forbidden":
        known = [name for name in Settings.model_fields if name != "training"]
        known += [f"training.{name}" for name in Recipe.model_fields]
        return unknown_name("setting", ".".join(place), known)
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    remedy = problem["msg"].replace("Input should", "it should").replace("valid tuple", "list")
    return f"the setting {'.'.join(place)} has {problem['input']!r}; {remedy}"
