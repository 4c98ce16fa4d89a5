"""Time each reader beside its library's plain read, and print a Markdown table.

Usage: python benchmarks/readers.py           (a small file and a large one of each kind)
       python benchmarks/readers.py --huge    (whole analyses of 8 GB files, with their memory)

The files are in the system's cache, and written by the tests' writers.
"""

import os
import sys
import zipfile
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import lecroyscope
import numpy as np
import pandas as pd
import scipy.io
import trsfile
import zarr
from timing import duration, once, process

from pscmia._parallel import parallel_map
from pscmia.readers import open_traces

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from trace_files import WRITERS

SAMPLES = 20_000


def hdf5(path, name="campaign/power"):
    with h5py.File(path) as file:
        return file[name][()]


def trs(path):
    with trsfile.open(str(path)) as file:
        return np.array([trace.samples for trace in file])


def segments(path):
    return [np.load(path.parent / f"project_data/traces/{n}_traces.npy") for n in (0, 2)]


def zipped_segments(path):
    with zipfile.ZipFile(path) as archive:
        return [np.load(archive.open(f"project_data/traces/{n}_traces.npy")) for n in (0, 2)]


def each_file(read):
    return lambda path: np.array([read(file) for file in path.glob("trace*")])


# The traces of the large file, and the plain read.
PEERS = {
    "plain.npy": (8000, "`numpy.load`", np.load),
    "stored.npz": (8000, "`numpy.load`", lambda path: np.load(path)["power"]),
    "compressed.npz": (1000, "`numpy.load`", lambda path: np.load(path)["power"]),
    "zarr-project": (4000, "`zarr`", lambda path: zarr.open(path, mode="r")["traces"][:]),
    "plain.h5": (8000, "`h5py`", hdf5),
    "chunked.HDF5": (1000, "`h5py`", hdf5),
    "set.ets": (4000, "`h5py`", lambda path: hdf5(path, "traces")),
    "set.trs": (4000, "`trsfile`", trs),
    "project.cwp": (8000, "`numpy.load`", segments),
    "project.zip": (1000, "`zipfile`, `numpy.load`", zipped_segments),
    "version-5.mat": (4000, "`scipy.io.loadmat`", scipy.io.loadmat),
    "version-7.3.mat": (4000, "`h5py`", lambda path: hdf5(path, "power").T.copy()),
    "sequence.trc": (4000, "`lecroyscope`", lambda path: lecroyscope.Trace(str(path)).voltage),
    "rows.csv": (500, "`pandas.read_csv`", lambda path: pd.read_csv(path, header=None)),
    "npy-files": (4000, "`numpy.load`", each_file(np.load)),
    "csv-files": (100, "`pandas.read_csv`", each_file(lambda f: pd.read_csv(f, skiprows=[1]))),
}


def ours(path):
    with open_traces(path) as file:
        return sum(parallel_map(lambda span: len(file.read(*span)), file.spans()))


def read_and_free(read, path):
    """Ours gives its memory back before it returns, so that counts on both sides."""
    read(path)


def compare(names):
    print("| File | Plain read | Large: ours | Theirs | Ratio | Small: ours | Theirs |")
    print("|---|---|--:|--:|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for name in names:
        (large, library, peer), times = PEERS[name], []
        for shape in ((large, SAMPLES), (50, 5000)):
            with TemporaryDirectory() as folder:
                WRITERS[name](path := Path(folder) / name, rng.integers(400, 600, shape, np.int16))
                os.sync()
                rounds = [
                    [once(partial(read_and_free, r, path))[0] for r in (ours, peer)]
                    for _ in range(6)
                ]
                times += np.median(rounds[1:], axis=0).tolist()
        cells = [
            *map(duration, times[:2]),
            f"{times[1] / times[0]:.1f}x",
            *map(duration, times[2:]),
        ]
        print(f"| `{name}` | {library} | {' | '.join(cells)} |", flush=True)


def huge_traces(count, samples, member):
    """Yield blocks of jittered noise on a waveform, with a short leak."""
    rng = np.random.default_rng(0)
    noise, wave = rng.normal(0, 20, 4 * samples + 10**6), rng.normal(0, 60, samples + 64)
    noise, wave = noise.astype(np.int16), wave.astype(np.int16)
    for start in range(0, count, 200):
        block = np.empty((200, samples), np.int16)
        for row, leaks in zip(block, member[start:], strict=False):
            shift = rng.integers(64)
            row[:] = wave[shift:][:samples] + noise[rng.integers(len(noise) - samples) :][:samples]
            row[samples // 2 - shift :][:8] += 8 * leaks
        yield start, block


def write_huge(path, shape, member):
    blocks = huge_traces(*shape, member)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            data = file.create_dataset("traces", shape, np.int16, chunks=(10, shape[1]))
            for start, block in blocks:
                data[start : start + len(block)] = block
    elif path.suffix == ".trs":
        with trsfile.trs_open(str(path), "w", use_mmap=False) as file:
            for _, block in blocks:
                file.extend([trsfile.Trace(trsfile.SampleCoding.SHORT, row) for row in block])
    else:
        with path.open("wb") as file:
            header = {"descr": "<i2", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for _, block in blocks:
                block.tofile(file)


def write_case(path, shape):
    """Write the traces and their records. Return the command that analyses them."""
    at, member = np.arange(shape[0]), np.random.default_rng(1).integers(2, size=shape[0])
    models = np.where(at < 0.8 * len(at), "shadow", "target")
    table = {"record": at, "model": models, "label": at % 10, "member": member}
    pd.DataFrame(table).to_csv(records := path.with_name("records.csv"), index=False)
    write_huge(path, shape, member)
    os.sync()
    return ["analyze", "--traces", path, "--records", records]


def huge():
    print("| File | Traces x samples | Time | Peak memory | Verdict |\n|---|---|--:|--:|---|")
    shapes = {"a.npy": (100_000, 40_000), "a.trs": (20_000, 200_000), "a.h5": (4000, 1_000_000)}
    for name, shape in shapes.items():
        with TemporaryDirectory() as folder:
            run = process("-m", "pscmia", *write_case(Path(folder) / name, shape), cwd=folder)
        verdict = run.output.split("Verdict: ")[1].split(" (")[0]
        cells = ["{:,} x {:,}".format(*shape), f"{run.seconds:.0f} s", f"{run.gigabytes:.2f} GB"]
        print(f"| `{name[1:]}` | {' | '.join(cells)} | {verdict} |", flush=True)


if __name__ == "__main__":
    huge() if sys.argv[1:] == ["--huge"] else compare(sys.argv[1:] or PEERS)
