"""Choose the reader for a path, and turn its failures into `InputError`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from natsort import natsorted, ns

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._parallel import parallel_map
from pscmia.readers._chipwhisperer import read_cwp, read_zip
from pscmia.readers._csv import read_csv
from pscmia.readers._file import ReadContext, TraceFile
from pscmia.readers._hdf5 import read_hdf5
from pscmia.readers._lecroy import read_trc
from pscmia.readers._matlab import read_mat
from pscmia.readers._numpy import read_npy, read_npz
from pscmia.readers._trs import read_trs
from pscmia.readers._zarr import MARKERS, read_zarr

READERS: dict[str, Callable[[Path, ReadContext], TraceFile]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".zarr": read_zarr,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".ets"), read_hdf5),
    ".trs": read_trs,
    ".cwp": read_cwp,
    ".zip": read_zip,
    ".mat": read_mat,
    ".trc": read_trc,
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),
}


@contextmanager
def open_traces(
    path: Path, select: str | None = None, *, skip: Collection[Path] = ()
) -> Iterator[TraceFile]:
    """Open a file, or a folder of files but for those in `skip`. Failures raise `InputError`.

    `select` names the array or the channel, where a file has several.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    with ExitStack() as stack:
        context = ReadContext(select, stack)
        if not path.is_dir():
            yield _open_file(path, path.suffix.lower(), context)
        elif any((path / marker).exists() for marker in MARKERS):
            yield _open_file(path, ".zarr", context)
        else:
            suffix, files = _trace_files(path, skip)
            # Only text takes long to open, and its parser releases the GIL.
            map_files = parallel_map if READERS[suffix] is read_csv else map
            opened = map_files(lambda file: _open_file(file, suffix, context), files)
            yield TraceFile.joined(dict(zip(map(str, files), opened, strict=True)))


def _open_file(path: Path, suffix: str, context: ReadContext) -> TraceFile:
    if suffix not in READERS:
        raise InputError(f"{path} is of an unknown kind; use a folder, or {', '.join(READERS)}")
    try:
        opened = READERS[suffix](path, context)
    except Exception as error:
        raise _input_error(path, error) from error

    def read(start: int, stop: int) -> Array:
        try:
            return opened.read(start, stop)
        except Exception as error:
            raise _input_error(path, error) from error

    return opened._replace(read=read)


def _input_error(path: Path, error: Exception) -> InputError:
    """Return any `error` of a reader as an `InputError`. Libraries raise many kinds."""
    if isinstance(error, InputError):
        return InputError(f"{path}: {error}")
    cause = f"{type(error).__name__}: {str(error)[:200]}"
    return InputError(f"{path} cannot be read ({cause}); check that it is whole and of that kind")


def _trace_files(folder: Path, skip: Collection[Path]) -> tuple[str, list[Path]]:
    """Return the commonest kind of file, and those files in natural order: 2 before 10."""
    skipped = {"records.csv"} | {p.name for p in skip if p.absolute().parent.samefile(folder)}
    kinds = defaultdict(list)
    for path in folder.iterdir():
        if path.suffix.lower() in READERS and path.name not in skipped and path.name[0] != ".":
            kinds[path.suffix.lower()].append(path)
    if not kinds:
        raise InputError(f"{folder} holds no trace file; expected {', '.join(READERS)}")
    suffix, *others = sorted(kinds, key=lambda kind: -len(kinds[kind]))
    if others and len(kinds[others[0]]) == len(kinds[suffix]):
        raise InputError(
            f"{folder} holds as many {suffix} as {others[0]} files; keep one kind, or name a file"
        )
    return suffix, natsorted(kinds[suffix], key=lambda path: path.name, alg=ns.IGNORECASE)
