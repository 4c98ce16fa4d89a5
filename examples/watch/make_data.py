"""Cut smartwatch recordings of seven shoulder exercises into windows, and save them for an audit.

Usage: python make_data.py [OUT.npz]

The recordings (David Burns) come with the package `seglearn`: three axes of acceleration and three
of rotation, at 50 Hz. The windows of one recording are much alike, so each recording is a group.
"""

import sys
from pathlib import Path

import numpy as np
from seglearn.datasets import load_watch

WINDOW, STEP = 64, 16
BESIDE = Path(__file__).with_name("watch.npz")


def main(out=BESIDE):
    watch, x, y, groups = load_watch(), [], [], []
    for number, (recording, exercise) in enumerate(zip(watch["X"], watch["y"], strict=True)):
        for start in range(0, len(recording) - WINDOW + 1, STEP):
            x.append(recording[start : start + WINDOW])
            y.append(watch["y_labels"][exercise])
            groups.append(number)
    # The two sensors have units of their own.
    x = (x - np.mean(x, axis=(0, 1))) / np.std(x, axis=(0, 1))
    np.savez(out, x=np.float32(x), y=y, groups=groups)


if __name__ == "__main__":
    main(*sys.argv[1:])
