"""Time each command as a process and as a call, and print a Markdown table.

Usage: python benchmarks/commands.py FASHION_MNIST_FOLDER MODEL.tflite

The calls share one process, and have folders of their own: they reuse imports and compiled code,
and nothing else.
"""

import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import duration, once, process

import pscmia

KERAS = Path(__file__).parents[1] / "examples/keras_fashion/audit.toml"
# The members of each model, and the records for `infer`.
SIZES = {"small": (200, 10), "large": (2000, 2000)}


def rows(data, model, members):
    """Yield each row's name, function, arguments and keywords. A row may need those before it."""
    own = {"data": data, "train_size": members}
    yield "`prepare`", "prepare", [], own | {"out": "run"}
    yield "`capture`", "capture", ["run"], {}
    yield "`analyze`", "analyze", ["run"], {}
    yield "`audit`, again", "audit", [], own | {"out": "run"}
    yield "`analyze`, another classifier", "analyze", ["run"], {"classifier": "logistic"}
    yield "`export`", "export", ["run"], {"out": "c"}
    for flags in ({}, {"board": "xmega"}, {"arch": "cnn"}, {"harden": "full"}):
        name = " ".join(["audit", *options(flags)])
        yield f"`{name}`", "audit", [], own | flags | {"out": "other"}
    yield "`audit --model`, the Keras example", "audit", [KERAS], own | {"out": "other"}
    for flags in ({}, {"board": "cortex-m4"}):
        name = " ".join(["infer", *options(flags)])
        yield f"`{name}`", "infer", [model, "inputs.npy"], flags | {"out": "outputs.npy"}
    yield "`traces info`", "trace_info", ["traces.npy"], {}


def options(keywords):
    return [word for k, v in keywords.items() for word in (f"--{k.replace('_', '-')}", str(v))]


def write_inputs(folder, model, members, records):
    import numpy as np

    from pscmia.models.importers import load_model

    rng, shape = np.random.default_rng(0), load_model(Path(model)).input_shape
    np.save(folder / "inputs.npy", rng.integers(-128, 128, (records, *shape), np.int8))
    np.save(folder / "traces.npy", rng.integers(400, 600, (10 * members, 20_000), np.int16))


def call(folder, function, arguments, keywords):
    with chdir(folder):
        return once(lambda: getattr(pscmia, function)(*arguments, **keywords))[0]


def main(data, model):
    data, model, cells = Path(data).absolute(), Path(model).absolute(), {}
    with ProcessPoolExecutor(1, get_context("spawn")) as python:
        for members, records in SIZES.values():
            with TemporaryDirectory() as first, TemporaryDirectory() as second:
                for folder in (first, second):
                    python.submit(write_inputs, Path(folder), model, members, records).result()
                for name, function, arguments, keywords in rows(data, model, members):
                    words = function.replace("trace_", "traces ").split()
                    words += [*arguments, *options(keywords)]
                    command = process("-m", "pscmia", *words, cwd=first)
                    seconds = python.submit(call, second, function, arguments, keywords).result()
                    row = [duration(command.seconds), duration(seconds)]
                    cells[name] = [*cells.get(name, [])[:2], *row, f"{command.gigabytes:.1f} GB"]
                    print(name, members, *row, command.gigabytes, file=sys.stderr)
                    for folder in (first, second):
                        shutil.rmtree(Path(folder) / "other", ignore_errors=True)
    print("| | Small: command | Call | Large: command | Call | Peak memory |\n|---|" + "--:|" * 5)
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
