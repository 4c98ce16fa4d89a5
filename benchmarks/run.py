"""Time each stage beside its peer, in one run, and print a Markdown table.

Usage: python benchmarks/run.py DATA.npz [STAGE ...]

It needs the `benchmark` extra, and makes a venv for donjon-rainbow beside this file. Each side runs
once untimed, so that no import or compilation counts, and then the median of its runs counts.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import venv
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import peer_recipe
import peer_torch
import torch
from distributed import LocalCluster
from peer_unicorn import Unicorn
from scalib.metrics import Ttest
from sklearn.metrics import roc_auc_score
from timing import duration, in_turn, once, process, timed

import pscmia
from pscmia._parallel import parallel_map, worker_count
from pscmia.attacks import COMPONENTS, PerClass
from pscmia.chips import BOARDS
from pscmia.emulator import Program
from pscmia.experiment import TraceSet
from pscmia.firmware import Firmware, symbols
from pscmia.models import ARCHITECTURES, Recipe
from pscmia.models.training import train
from pscmia.run import RunFolder
from pscmia.run._records import folder_records
from pscmia.sca import PrincipalComponents, moments
from pscmia.traces import Traces

HERE = Path(__file__).parent
BOARD = BOARDS["stm32f3"]
TRIGGER_PORT = (0x4800_0000, 0x1000)
# A peer gets whichever is faster.
THREADS = {1, worker_count()}


class Result(NamedTuple):
    stage: str
    peer: str
    our_seconds: float
    peer_seconds: float
    remark: str = ""


class Benchmark:
    """A method a stage, all on the models and traces of one audit at the paper's size."""

    def __init__(self, data, scratch):
        self.data, self.scratch = data, scratch
        self.run = pscmia.capture(pscmia.prepare(data=data, out=scratch / "run"))
        folder = RunFolder(self.run)
        self.records = folder_records(self.run / "records.csv", folder)
        self.rows, self.classes, membership, *_ = self.records
        self.member = membership == 1
        self.is_target = self.rows.model == "target"
        self.elf = self.run / "firmware/target.elf"

    @cached_property
    def rainbow(self):
        """The seconds and the logits of one inference."""
        python = HERE / ".venv-rainbow/bin/python"
        if not python.exists():
            venv.create(python.parents[1], with_pip=True)
        packages = ["donjon-rainbow>=2,<3", "bitstring<4.3"]
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        record, names = self.scratch / "input.bin", self.scratch / "symbols.json"
        record.write_bytes(self.rows.inputs[0].tobytes())
        table = Program.from_elf(self.elf.read_bytes()).symbol_table
        names.write_text(json.dumps({each.name: (each.address, each.size) for each in table}))
        command = [python, HERE / "peer_rainbow.py", self.elf, record, names]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
        return statistics.median(each["seconds"] for each in runs), runs[0]["logits"]

    @cached_property
    def windows(self):
        """The aligned profiling and target traces, in memory for both sides."""
        folder = RunFolder(self.run)
        recording = TraceSet.of_run(folder, folder.manifest.settings, self.records)
        sets = (recording.aligned(side) for side in (~self.is_target, self.is_target))
        profiling, target = (np.concatenate([b.read() for b in each.blocks]) for each in sets)
        return profiling.round().astype(np.int16), target

    def emulation(self):
        device = Firmware(BOARD, self.elf.read_bytes()).boot()
        machine, inputs = device.machine, self.rows.inputs[999::-1]

        def ours():
            for record in inputs:
                device.load(record)
                machine.record(symbols.END)

        seconds = timed(ours) / len(inputs)
        peer_seconds, logits = self.rainbow
        assert machine.variable(symbols.LOGITS).tobytes().hex() == logits
        stage = "Emulation, leakage recorded throughout"
        yield Result(stage, "`donjon-rainbow`", seconds, peer_seconds, "one core each")
        device.start(inputs[0])
        peer, names = Unicorn(machine), machine.program.symbols
        source, end, result = (names[e] for e in (symbols.INPUT, symbols.END, symbols.LOGITS))
        peer.core.mem_map(*TRIGGER_PORT)
        peer_seconds = timed(lambda: [peer.run(source.address, e, end.address) for e in inputs])
        assert peer.core.mem_read(result.address, result.size).hex() == logits
        yield Result(stage, "Unicorn with no hooks", seconds, peer_seconds / len(inputs))

    def training(self):
        yield from self.train("fc", Recipe())
        yield from self.train("cnn", Recipe(epochs=10))

    def train(self, arch, recipe):
        chosen = self.member & self.is_target
        inputs, labels = self.rows.inputs[chosen], self.rows.label[chosen]
        hidden = pscmia.Settings().hidden
        graph = ARCHITECTURES[arch](inputs.shape[1:], hidden, len(self.classes))
        widths = [256, *hidden, len(self.classes)]

        def ours(seed):
            return train(graph, inputs, labels, recipe, seed=seed)

        def peer(threads, layout, wrap=lambda network: network):
            torch.set_num_threads(threads)
            network = wrap(peer_torch.NETWORKS[arch](widths).to(memory_format=layout))
            return timed(lambda: peer_torch.train(network, inputs, labels, recipe), runs=2)

        tried = {(threads, torch.contiguous_format) for threads in THREADS}
        if arch == "cnn":
            tried.add((worker_count(), torch.channels_last))
        plain, fastest = min(((peer(*each), each) for each in tried), key=lambda run: run[0])
        peer_seconds, name = min(
            (plain, "a plain PyTorch loop"), (peer(*fastest, torch.compile), "`torch.compile`")
        )
        stage = f"Training the {arch.upper()} for {recipe.epochs} epochs, per model"
        yield Result(stage, name, timed(lambda: ours(0)), peer_seconds, "one model alone")
        five = timed(lambda: list(parallel_map(ours, range(5))), runs=3) / 5
        yield Result(stage, name, five, peer_seconds, "an audit's five together")

    def statistics(self):
        traces, groups = self.windows[0], self.member[~self.is_target].astype(np.uint16)

        def peer():
            test = Ttest(d=1)
            test.fit_u(traces, groups)
            return test.get_ttest()[0]

        def ours():
            return moments(Traces.from_array(traces), groups)

        size, mean, variance = ours()
        welch = (mean[0] - mean[1]) / np.sqrt((variance / size[:, None]).sum(axis=0))
        np.testing.assert_allclose(welch, peer(), rtol=1e-3, atol=1e-3)
        yield Result("Per-sample statistics", "SCALib's t-test", timed(ours), timed(peer))

    def components(self):
        profiling, target = self.windows
        pca = PrincipalComponents(COMPONENTS, seed=0)
        features = pca.fit_transform(Traces.from_array(profiling))
        return features, pca.projection.transform(Traces.from_array(target))

    def scores(self, profiling, target):
        labels, is_target = self.rows.label, self.is_target
        model = PerClass("extra_trees", seed=0)
        model.fit(profiling, labels[~is_target], self.member[~is_target])
        return model.probability(target, labels[is_target])

    def compared(self, *scores):
        ours, theirs = (roc_auc_score(self.member[self.is_target], each) for each in scores)
        return f"AUC {ours:.3f} against {theirs:.3f}"

    def pca(self):
        scores, peer = self.scores(*self.components()), peer_recipe.randomised_components
        runs = {n: once(partial(peer, *self.windows, n)) for n in THREADS}
        threads = min(runs, key=lambda n: runs[n][0])
        seconds = in_turn(self.components, partial(peer, *self.windows, threads), rounds=2)
        remark = self.compared(scores, self.scores(*runs[threads][1]))
        yield Result("Scaling and PCA", "`StandardScaler`, randomised `PCA`", *seconds, remark)

    def incremental(self):
        scores = self.scores(*self.components())
        runs = (once(partial(peer_recipe.components, *self.windows, n)) for n in THREADS)
        seconds, features = min(runs, key=lambda run: run[0])
        remark, peer = (
            self.compared(scores, self.scores(*features)),
            "`StandardScaler`, `IncrementalPCA`",
        )
        yield Result("Scaling and PCA", peer, timed(self.components, runs=3), seconds, remark)

    def trees(self):
        features, labels, is_target = self.components(), self.rows.label, self.is_target
        ours = partial(self.scores, *features)
        known = labels[~is_target], self.member[~is_target]
        peer = partial(peer_recipe.scores, *features, *known, labels[is_target])
        seconds = timed(ours), timed(peer, runs=2)
        yield Result("Extra Trees", "scikit-learn's", *seconds, self.compared(ours(), peer()))

    def processes(self):
        """Whole processes, with their imports and compilation: one run each."""
        profiling, target = self.windows
        traces, records = self.scratch / "traces.npy", self.run / "records.csv"
        np.save(traces, np.concatenate([profiling, target.round().astype(np.int16)]))

        os.sync()
        peer = min(process(HERE / "peer_recipe.py", traces, records, n) for n in THREADS)
        analysis = ["analyze", "--traces", traces, "--records", records]
        audit = ["audit", "--data", f"cifar10={self.data}", "--attack", "pscmia"]
        for stage, words in (("`analyze` on an `.npy`", analysis), ("A whole `audit`", audit)):
            run = process("-m", "pscmia", *words, "--out", out := self.scratch / words[0])
            ours = json.loads((out / "report.json").read_text())["attacks"]["pscmia"]["auc"]
            remark = f"AUC {ours:.3f} against {float(peer.output):.3f}" if words is analysis else ""
            yield Result(stage, "the paper's analysis", run.seconds, peer.seconds, remark)

    def cluster(self):
        def seconds(workers):
            options = {"threads_per_worker": 1, "memory_limit": 0, "dashboard_address": None}
            with LocalCluster(n_workers=workers, host="127.0.0.1", **options) as cluster:
                with cluster.get_client() as client:
                    for core, worker in enumerate(client.nthreads()):
                        client.run(pin, core, workers=[worker])

                def capture():
                    shutil.rmtree(self.run / "traces")
                    pscmia.capture(self.run, cluster=cluster.scheduler_address)

                return timed(capture, runs=2)

        yield Result("Capture on two one-core Dask workers", "one worker", seconds(2), seconds(1))


def pin(core):
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


STAGES = [
    "emulation",
    "training",
    "statistics",
    "pca",
    "incremental",
    "trees",
    "processes",
    "cluster",
]


def main(data, *stages):
    with TemporaryDirectory() as scratch:
        benchmark = Benchmark(data, Path(scratch))
        results = [result for stage in stages or STAGES for result in getattr(benchmark, stage)()]
    print("| Stage | Peer | pscmia | Peer's time | Ratio | |\n|---|---|--:|--:|--:|---|")
    for stage, peer, ours, theirs, remark in results:
        ratio = f"{theirs / ours:,.{0 if theirs > 100 * ours else 1}f}x"
        print(f"| {stage} | {peer} | {duration(ours)} | {duration(theirs)} | {ratio} | {remark} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
