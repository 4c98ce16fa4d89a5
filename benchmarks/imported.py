"""Time each stage that a trained model adds to an audit, beside its peer where it has one.

Usage: python benchmarks/imported.py MODEL.tflite

Inputs and labels are random. That is our slowest case: training passes over no record as learnt.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import peer_keras
import peer_torch
import torch
from tflite_micro import runtime
from timing import duration, in_turn, once, timed

from pscmia.acquisition import EmulatedSource
from pscmia.chips import BOARDS
from pscmia.firmware import build_firmware
from pscmia.models import Recipe, integer_logits
from pscmia.models.importers import load_model
from pscmia.models.training import train

RECORDS, TRACES = 512, 20


def report(stage, ours, peer="", theirs=None):
    beside = f"; {peer} {duration(theirs)}, {theirs / ours:.1f}x" if peer else ""
    print(f"{stage}: {duration(ours)}{beside}", flush=True)


def main(path):
    board, graph = BOARDS["cortex-m4"], load_model(Path(path))
    report("Import", timed(lambda: load_model(Path(path))))
    seconds, firmware = once(lambda: build_firmware(graph, board))
    report("Firmware, once", seconds)
    rng = np.random.default_rng(0)
    x = rng.integers(-128, 128, (RECORDS, *graph.input_shape), np.int8)
    y, recipe = rng.integers(graph.classes, size=RECORDS), Recipe(epochs=4, batch_size=64)

    floats, passes = graph.scheme.input_scale.values(x), recipe.epochs * RECORDS
    planes = np.moveaxis(floats, -1, 1)
    peers = {
        "PyTorch": partial(peer_torch.train, peer_torch.Twin(graph), planes),
        "torch.compile": partial(peer_torch.train, torch.compile(peer_torch.Twin(graph)), planes),
        "Keras": partial(peer_keras.train, peer_keras.twin(graph, recipe), floats),
    }
    ours, *others = in_turn(
        lambda: train(graph, x, y, recipe, seed=0),
        *(partial(each, y, recipe) for each in peers.values()),
        rounds=3,
    )
    for name, theirs in zip(peers, others, strict=True):
        report("Training, a record an epoch", ours / passes, name, theirs / passes)

    interpreter = runtime.Interpreter.from_file(path)

    def peer():
        for record in x[:TRACES]:
            interpreter.set_input(record.reshape(interpreter.get_input_details(0)["shape"]), 0)
            interpreter.invoke()

    ours = timed(lambda: integer_logits(graph, x))
    report("Outputs, a record", ours / RECORDS, "tflite-micro", timed(peer) / TRACES)
    scope = EmulatedSource(firmware, profiling=True)
    ours = timed(lambda: scope.capture_end(x[:TRACES], np.arange(TRACES), 5), runs=3)
    report("Capture, a trace", ours / TRACES)


if __name__ == "__main__":
    main(*sys.argv[1:])
