"""Find out what a user's ELF file holds: which run-time, and which model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pscmia._cache import npz_bytes
from pscmia._errors import InputError
from pscmia.emulator.cores import AVR_XMEGA
from pscmia.firmware._export import Exported
from pscmia.firmware.external._application import Application, about
from pscmia.firmware.external._boot import Route
from pscmia.firmware.external._harness import Harness, ModelFile, RuntimeKind
from pscmia.firmware.external._image import Image, image_of, read_elf
from pscmia.firmware.external._own_export import exported_models, scratch_ram
from pscmia.firmware.external._tflite_micro import invoke_function, stored_models
from pscmia.models import BitNetScheme, Graph
from pscmia.models.importers import compiled_form, parse_model, read_model
from pscmia.models.int8 import UNSCALED

_ALL_FOUR = "--model, --entry, --input and --output"


class Opened(NamedTuple):
    """An `application`, its `model` and where that was found, and how an export was hardened.

    `graph` is the model, or else the reason why pscmia has no reference for it.
    """

    application: Application
    model: ModelFile
    origin: str
    graph: Graph | InputError
    harden: tuple[str, ...] = ()


def open_application(
    path: Path,
    *,
    model: Path | None = None,
    entry: str | None = None,
    input: str | None = None,
    output: str | None = None,
    skip: Sequence[str] = (),
) -> Opened:
    """Read an ELF file, with the user's flags. It is data, and only ever runs in the emulator."""
    elf, harden = read_elf(path), tuple[str, ...]()
    given = ModelFile(read_model(model), model.suffix.lower()) if model else None
    compiled = ModelFile(*compiled_form(*given, name=str(model))) if given else None
    harness = Harness(RuntimeKind.OTHER, entry, input, output, tuple(skip))
    with about(str(path)):
        image = image_of(elf)
        if input or output:
            if not (model and given and entry and input and output):
                raise InputError(f"a run-time of your own needs all of {_ALL_FOUR}")
            found, origin = given, f"the model {model.name}"
        elif image.core is AVR_XMEGA:
            raise InputError(f"it is built for an XMEGA, whose run-times need {_ALL_FOUR}")
        elif exports := exported_models(image):
            number = _export_number(exports, entry, given and parse_model(*given, name=str(model)))
            exported = list(exports.values())[number]
            found, origin = (
                ModelFile(npz_bytes(exported.graph.to_arrays()), ".npz"),
                "its own model",
            )
            harness = replace(harness, runtime=RuntimeKind.EXPORT, model_number=number)
            harden = exported.harden
        else:
            number = _tflite_model(image, compiled)
            stored = stored_models(image)[number]
            found, origin = ModelFile(stored.content, ".tflite"), f"a model at {stored.address:#x}"
            # Shadows are written in the user's format, so that the user's build can take them.
            if given and compiled and stored.content.startswith(compiled.content):
                found = found if given.suffix == found.suffix else given
            harness = replace(harness, runtime=RuntimeKind.TFLITE_MICRO, model_number=number)
    try:
        graph = parse_model(*found, name=str(model or f"the model in {path}"))
    except InputError as error:
        if harness.runtime is not RuntimeKind.TFLITE_MICRO:
            raise
        return Opened(Application(elf, harness, str(path)), found, origin, error)
    if given and not graph.has_weights_of(parse_model(*given, name=str(model))):
        raise InputError(f"{path} holds another model than {model}; leave out --model")
    scheme = graph.scheme
    harness = replace(
        harness,
        input_size=math.prod(graph.input_shape),
        input_type=scheme.input_type.__name__,
        input_scale=UNSCALED if isinstance(scheme, BitNetScheme) else scheme.input_scale,
    )
    if harness.runtime is RuntimeKind.EXPORT:
        harness = replace(harness, route=Route(more_ram=(scratch_ram(graph),)))
    return Opened(Application(elf, harness, str(path)), found, origin, graph, harden)


def _export_number(exports: Mapping[str, Exported], entry: str | None, given: Graph | None) -> int:
    """Return the number of the export to audit, among those that the file holds."""
    names = [f"{prefix}_infer" for prefix in exports]
    if entry in names:
        return names.index(entry)
    fitting = [
        at for at, e in enumerate(exports.values()) if given and e.graph.has_weights_of(given)
    ]
    if len(names) > 1 and len(fitting) != 1:
        raise InputError(
            f"it holds several exports; choose one of {', '.join(names)} with --entry, or give its "
            "model's file as --model"
        )
    return fitting[0] if fitting else 0


def _tflite_model(image: Image, given: ModelFile | None) -> int:
    """Return the number of the model to audit, among those that the file holds."""
    models = stored_models(image)
    if invoke_function(image) is None:
        raise InputError(
            "it has neither TFLite Micro's Invoke nor an export of this pscmia. For another "
            f"run-time, give {_ALL_FOUR}"
        )
    if not models:
        raise InputError(
            "it has TFLite Micro, and no sound model with one input and one output. A model that "
            f"is compressed or loaded later needs {_ALL_FOUR}"
        )
    if len(models) == 1:
        return 0
    for number, each in enumerate(models):
        if given and each.content.startswith(given.content):
            return number
    places = ", ".join(f"{each.address:#x}" for each in models)
    raise InputError(f"it holds models at {places}; choose one by giving its file as --model")
