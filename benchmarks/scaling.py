"""Time an audit and an analysis at the paper's size and at ten times that, with their memory.

Usage: python benchmarks/scaling.py FASHION_MNIST_FOLDER [COMMAND ...]

The larger audit needs 200,000 records, so both draw from the images and three shifted copies.
It needs 13 GB of disk. The attacks run one after another, so that each has a time of its own.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import once, process

TRACES = (20_000, 200_000)
MARK = "--timed"


def audit(folder, traces, data):
    import numpy as np

    from pscmia.data import load_dataset

    images = load_dataset(data)
    x = np.concatenate([np.roll(images.x, shift, axis=2) for shift in range(4)])
    np.savez(folder / "data.npz", x=x, y=np.tile(images.labels, 4))
    return ["audit", "--data", "data.npz", "--train-size", traces // 10]


def hardened(folder, traces, data):
    return [*audit(folder, traces, data), "--harden", "full"]


def analyze(folder, traces, _):
    from readers import write_case

    return write_case(folder / "traces.npy", (traces, 20_000))


COMMANDS = {"analyze": analyze, "audit": audit, "audit --harden full": hardened}


def timed_command(words):
    """Run a command in this process, and print the seconds of each attack as JSON."""
    from pscmia.cli import main as command
    from pscmia.experiment import Experiment

    def all_scores(experiment, attacks):
        runs = {name: once(partial(experiment.scores, each)) for name, each in attacks.items()}
        print(MARK, json.dumps({name: seconds for name, (seconds, _) in runs.items()}))
        return {name: scores for name, (_, scores) in runs.items()}

    Experiment.all_scores, sys.argv[1:] = all_scores, words
    command()


def row(name, small, large, *more):
    cells = name, f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}x", *more
    print(f"| {' | '.join(cells)} |", flush=True)


def main(data, *names):
    print("| | 20,000 traces | 200,000 | Growth | Peak memory | At 200,000 |\n|---|" + "--:|" * 5)
    for name in names or COMMANDS:
        runs, write = [], COMMANDS[name]
        for traces in TRACES:
            with TemporaryDirectory() as folder:
                with ProcessPoolExecutor(1, get_context("spawn")) as other:
                    words = other.submit(write, Path(folder), traces, data).result()
                runs.append(process(Path(__file__).absolute(), MARK, *words, cwd=folder))
        memory = (f"{run.gigabytes:.2f} GB" for run in runs)
        row(f"`{name}`", *(run.seconds for run in runs), *memory)
        small, large = (json.loads(run.output.split(MARK)[1].splitlines()[0]) for run in runs)
        for attack in small:
            row(f"of that, `{attack}`", small[attack], large[attack], "", "")


if __name__ == "__main__":
    if sys.argv[1:2] == [MARK]:
        timed_command(sys.argv[2:])
    else:
        main(*sys.argv[1:])
