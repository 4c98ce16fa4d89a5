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

_OWN_LINES = re.compile(r'^(#include "|#pragma once).*\n', re.MULTILINE)
_BENCH = re.compile(r"(MARK\(\w+\)|board_raise_trigger\(\)); |extern const FLASH .*\n")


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
    header = _source("export/pscmia_model.h", whole=True).replace(
        "/* The model's numbers. */\n", defines
    )
    weights = (
        f"WEIGHTS({name},\n{_listed(packed_weights(layer))});\n"
        for name, layer in stored_layers(graph).items()
    )
    parts = [
        _source("export/start.c", whole=True),
        config(graph, hardening),
        *(_source(f"{name}.{ending}") for ending in "hc" for name in names),
        *weights,
        _BENCH.sub("", model_code(graph, hardening)),
        _source("export/end.c"),
    ]
    return {"pscmia_model.h": header.encode(), "pscmia_model.c": "\n".join(parts).encode()}


def _source(name: str, *, whole: bool = False) -> str:
    text = (SOURCES / name).read_text()
    return text if whole else _OWN_LINES.sub("", text)


def _listed(content: bytes) -> str:
    numbers = np.frombuffer(content, np.int8)
    rows = (",".join(map(str, numbers[at : at + 20])) for at in range(0, len(numbers), 20))
    return textwrap.indent(",\n".join(rows), "    ")
