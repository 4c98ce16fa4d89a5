"""A model as two files of C for the user's own project."""

import math
import re
import textwrap

import numpy as np

from pscmia.firmware._build import kernel_files
from pscmia.firmware._calls import config, model_code
from pscmia.firmware._compile import SOURCES
from pscmia.firmware._hardening import Hardening
from pscmia.firmware._storage import label_bits, packed_weights, stored_layers, with_levels
from pscmia.models import Graph, Int8Scheme

_LOCAL_INCLUDES = re.compile(r'^(#include "|#pragma once).*\n', re.MULTILINE)
_LAB_ONLY = re.compile(r"(MARK\(\w+\)|board_raise_trigger\(\)); |extern const FLASH .*\n")


def exported_files(graph: Graph, hardening: Hardening) -> dict[str, bytes]:
    """Return a header and one source file, whose only public names are the header's."""
    graph, names = with_levels(graph) if hardening.mask else graph, kernel_files(graph, hardening)
    numbers: dict[str, object] = {
        "INPUTS": math.prod(graph.input_shape),
        "CLASSES": graph.classes,
        "LABEL_WORDS": 3 * label_bits(graph) if hardening.mask else 1,
    }
    if isinstance(graph.scheme, Int8Scheme):
        scale = graph.scheme.input_scale
        numbers |= {
            "INPUT_SCALE": f"{scale.step:.9e}f",
            "INPUT_ZERO_POINT": f"({scale.zero_point})",
        }
    defines = "".join(f"#define PSCMIA_{name} {value}\n" for name, value in numbers.items())
    template = (SOURCES / "export/pscmia_model.h").read_text()
    header = template.replace("/* The model's numbers. */\n", defines)
    kernels = ((SOURCES / f"{name}.{ending}").read_text() for ending in "hc" for name in names)
    weights = (
        f"WEIGHTS({name},\n{_initialiser(packed_weights(layer))});\n"
        for name, layer in stored_layers(graph).items()
    )
    parts = [
        (SOURCES / "export/start.c").read_text(),
        config(graph, hardening),
        *(_LOCAL_INCLUDES.sub("", text) for text in kernels),
        *weights,
        _LAB_ONLY.sub("", model_code(graph, hardening)),
        (SOURCES / "export/end.c").read_text(),
    ]
    return {"pscmia_model.h": header.encode(), "pscmia_model.c": "\n".join(parts).encode()}


def _initialiser(content: bytes) -> str:
    numbers = np.frombuffer(content, np.int8)
    rows = (",".join(map(str, numbers[at : at + 20])) for at in range(0, len(numbers), 20))
    return textwrap.indent(",\n".join(rows), "    ")
