"""Time whole audits beside those of an earlier commit, and print a Markdown table.

Usage: python benchmarks/release.py COMMIT [FASHION_MNIST_FOLDER]

Each side first runs with no compiled code at all, as after an installation, and then again with a
new seed. With the folder, the Keras example follows. Both sides use the installed libraries.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import duration, process

ROOT = Path(__file__).parents[1]


def audit(tree, seed, *words):
    os.environ.update(PYTHONPATH=str(tree / "src"), PSCMIA_CACHE=str(tree / "cache"))
    seconds = process("-m", "pscmia", "audit", *words, "--seed", seed, cwd=tree).seconds
    shutil.rmtree(tree / "pscmia-run")
    return seconds


def main(commit, fashion=None):
    audits = {"The default audit": []}
    if fashion:
        data = f"fashion-mnist={Path(fashion).absolute()}"
        audits["The Keras example"] = ["examples/keras_fashion/audit.toml", "--data", data]
    print(f"| | pscmia | Commit {commit} | Ratio |\n|---|--:|--:|--:|")
    with TemporaryDirectory() as ours, TemporaryDirectory() as theirs:
        for folder, version in ((ours, "HEAD"), (theirs, commit)):
            archive = subprocess.check_output(["git", "archive", version], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name, words in audits.items():
            for seed, run in enumerate(("first", "second")):
                new, old = (audit(Path(tree), seed, *words) for tree in (ours, theirs))
                cells = f"{name}, {run} run", duration(new), duration(old), f"{old / new:.2f}x"
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
