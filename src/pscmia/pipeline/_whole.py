"""The whole of each inference for an attack that surveys it: emulated afresh, or as measured."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia.attacks import LONGEST_WINDOW, Whole
from pscmia.boards import BOARDS
from pscmia.data import TARGET
from pscmia.emulator import SAMPLES_A_CYCLE
from pscmia.pipeline._folder import RunFolder, firmware_file
from pscmia.pipeline._records import Rows
from pscmia.pipeline._settings import Settings
from pscmia.sources import Sweep
from pscmia.traces import Traces

_TRIALS = 16
_PARTS = 8


def emulated_whole(folder: RunFolder, settings: Settings, rows: Rows) -> Whole:
    """Return single captures of `rows`, in which each model's lie together."""
    graph, first = folder.graph(TARGET), next(iter(folder.prepared.models))
    # The convolutions take turns channel by channel, so they count as one layer.
    firsts = sorted({0, *range(len(graph.chain), len(graph.layers))})
    names = [
        graph.layers[at].name if at or not graph.chain else "the convolutions" for at in firsts
    ]
    trials, elf = Rows.of(folder).inputs[:_TRIALS], folder.read(firmware_file(first))
    sweep = Sweep(BOARDS[settings.board], elf, trials, firsts)

    def read(spans: Sequence[slice], chosen: Array) -> Traces:
        parts = []
        for model in dict.fromkeys(rows.model[chosen].tolist()):
            own = rows.model == model
            seeds = generator(settings.seed, "sweep", model).integers(2**63, size=own.sum())
            given = folder.read(firmware_file(model)), rows.inputs[own & chosen], seeds[chosen[own]]
            parts.append(sweep.traces(*given, spans, profiling=model != TARGET))
        return Traces.concatenate(parts)

    return Whole(sweep.layers, names, read, sweep.cycles, LONGEST_WINDOW // SAMPLES_A_CYCLE)


def measured_whole(traces: Traces) -> Whole:
    """Return all samples of aligned traces, in equal parts, since their layers are unknown."""
    edges = np.unique(np.linspace(0, traces.samples, _PARTS + 1, dtype=int)).tolist()
    parts = [slice(*pair) for pair in pairwise(edges)]

    def read(spans: Sequence[slice], chosen: Array) -> Traces:
        samples = sum(span.stop - span.start for span in spans)
        return traces.take(chosen).changed(
            lambda b, _: np.hstack([b[:, s] for s in spans]), samples
        )

    names = [f"samples {part.start:,} to {part.stop:,}" for part in parts]
    return Whole(parts, names, read, traces.samples, LONGEST_WINDOW)
