"""ChipWhisperer projects, `.cwp`, and their exported `.zip`.

The library's own loader unpickles side files, so only the settings and the traces are read.
"""

import configparser
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath

from pscmia._errors import InputError
from pscmia.readers._file import ReadContext, TraceFile
from pscmia.readers._numpy import read_member, read_npy
from pscmia.readers._zarr import MARKERS, read_zarr

_MAX_SETTINGS_BYTES = 1 << 20


def read_cwp(path: Path, context: ReadContext) -> TraceFile:
    """Return the traces of the project's enabled segments."""
    if path.is_dir():
        return read_zarr(path, context)

    def content(name: PurePosixPath) -> bytes:
        with (path.parent / name).open("rb") as file:
            return file.read(_MAX_SETTINGS_BYTES)

    return _project(PurePosixPath(path.name), content, lambda n: read_npy(path.parent / n, context))


def read_zip(path: Path, context: ReadContext) -> TraceFile:
    """Return the traces of an exported project, without extracting files to their own paths."""
    with zipfile.ZipFile(path) as archive:
        names = {_posix(name): name for name in archive.namelist()}
        if any(PurePosixPath(marker) in names for marker in MARKERS):
            return read_zarr(path, context)
        projects = [name for name in names if name.suffix == ".cwp" and name.name[0] != "."]
        if len(projects) != 1:
            raise InputError(f"it holds {len(projects)} .cwp files, expected 1; unpack it")

        def member(name: PurePosixPath) -> str:
            if name not in names:
                raise InputError(f"it lacks {name}; export the project again")
            return names[name]

        def content(name: PurePosixPath) -> bytes:
            with archive.open(member(name)) as file:
                return file.read(_MAX_SETTINGS_BYTES)

        return _project(projects[0], content, lambda n: read_member(archive, member(n), context))


def _project(
    project: PurePosixPath,
    content: Callable[[PurePosixPath], bytes],
    array: Callable[[PurePosixPath], TraceFile],
) -> TraceFile:
    def settings(name: PurePosixPath, section: str) -> configparser.SectionProxy:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(content(name).decode("utf-8-sig"))
        return parser[section]

    listing, segments = settings(project, "Trace Management"), {}
    for key, value in listing.items():
        number = key.removeprefix("tracefile")
        if number != key and listing.getboolean(f"enabled{number}", True):
            name = project.parent / _posix(value.strip("\"'"))
            segment = settings(name, "Trace Config")
            # The array has spare rows of zeros.
            if count := int(segment["numTraces"]):
                file = name.parent / (segment["prefix"].strip("\"'") + "traces.npy")
                traces = array(file)
                if not 0 < count <= traces.traces:
                    raise InputError(f"{file} has {traces.traces:,} traces, expected {count:,}")
                segments[str(file)] = traces._replace(traces=count)
    if not segments:
        raise InputError("it holds no traces")
    return TraceFile.joined(segments)


def _posix(name: str) -> PurePosixPath:
    return PurePosixPath(PureWindowsPath(name).as_posix())
