"""Time an audit and an analysis at the paper's size and at ten times that, with their memory.

Usage: python benchmarks/scaling.py FASHION_MNIST_FOLDER

The larger audit needs 200,000 records, so both draw from the images and three shifted copies.
It needs 13 GB of disk.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import process

TRACES = (20_000, 200_000)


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


def main(data):
    print("| | 20,000 traces | 200,000 | Growth | Peak memory | At 200,000 |\n|---|" + "--:|" * 5)
    for name, write in COMMANDS.items():
        runs = []
        for traces in TRACES:
            with TemporaryDirectory() as folder:
                with ProcessPoolExecutor(1, get_context("spawn")) as other:
                    words = other.submit(write, Path(folder), traces, data).result()
                runs.append(process("-m", "pscmia", *words, cwd=folder))
        cells = [f"{run.seconds:.1f} s" for run in runs]
        cells += [f"{runs[1].seconds / runs[0].seconds:.1f}x"]
        cells += [f"{run.gigabytes:.2f} GB" for run in runs]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
