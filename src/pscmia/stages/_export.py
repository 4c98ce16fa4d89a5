"""Write a model as C for the user's own project."""

import os
from collections.abc import Sequence
from pathlib import Path

from pscmia._errors import InputError
from pscmia._files import write_atomically
from pscmia.data import TARGET
from pscmia.firmware import exported_files
from pscmia.run import Settings, open_folder, resolve_settings
from pscmia.shadows import load_classifier


def export(
    source: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    harden: str | Sequence[str] | None = None,
) -> list[Path]:
    """Write the target of a run folder, or the model in a file, and return the files.

    A run's model is hardened as it was audited, unless `harden` says otherwise.
    """
    if Path(source).is_dir():
        with open_folder(Path(source)) as folder:
            _ = folder.prepared
            graph, settings = folder.graph(TARGET), folder.manifest.settings
    else:
        graph, settings = load_classifier(Path(source)), Settings()
    hardening = resolve_settings(settings, {"harden": harden}).hardening
    files = {Path(out, name): text for name, text in exported_files(graph, hardening).items()}
    for path, text in files.items():
        if path.exists() and path.read_bytes() != text:
            raise InputError(f"{path} holds something else; move it away, or choose another --out")
    for path, text in files.items():
        write_atomically(path, text)
    return list(files)
