"""Results that are kept under a key made of all that they depend on."""

import hashlib
import io
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._files import write_atomically
from pscmia._parallel import lock_for

_PACKAGE = Path(__file__).parent
_KEY_LENGTH = 24
_SOURCE_SUFFIXES = (".py", ".c", ".h", ".S", ".ld", ".html")


def content_key(*parts: object) -> str:
    """Return a digest of arrays, bytes, and values whose `repr` says all about them."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr((part.dtype.str, part.shape)).encode())
            part = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
        content = part if isinstance(part, bytes | memoryview) else repr(part).encode()
        digest.update(len(content).to_bytes(8, "little"))
        digest.update(content)
    return digest.hexdigest()[:_KEY_LENGTH]


def file_digest(path: Path) -> str:
    """Return what `sha256sum` gives for a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_key(*packages: str) -> str:
    """Return a digest of subpackages' source, so that a result never outlives its code."""
    paths = (path for name in packages for path in sorted((_PACKAGE / name).rglob("*")))
    return content_key(*(path.read_bytes() for path in paths if path.suffix in _SOURCE_SUFFIXES))


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """Return an `.npz` file. Equal arrays give equal bytes."""
    file = io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()


def npz_arrays(content: bytes) -> dict[str, Array]:
    """Undo `npz_bytes`."""
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


@final
class Cache:
    """A folder of results. Any of them can be deleted, and will be computed again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def fetch(
        self, kind: str, key: str, compute: Callable[[], Mapping[str, Array]]
    ) -> Mapping[str, Array]:
        """Return the arrays kept under `key`. If they are missing or damaged, compute them."""
        with lock_for((self._folder, kind, key)):
            if (arrays := self.get(kind, key)) is None:
                self.put(kind, key, arrays := compute())
        return arrays

    def get(self, kind: str, key: str) -> Mapping[str, Array] | None:
        """Return the arrays kept under `key`, unless they are missing or fail their checksum."""
        try:
            return npz_arrays((self._folder / f"{kind}-{key}.npz").read_bytes())
        except Exception:  # NumPy's parser raises errors of many kinds for a damaged header.
            return None

    def put(self, kind: str, key: str, arrays: Mapping[str, Array]) -> None:
        """Keep `arrays` under `key`."""
        path = self._folder / f"{kind}-{key}.npz"
        write_atomically(path, npz_bytes(arrays), private=True, durable=False)

    def files(self) -> list[Path]:
        """Return the results that are there."""
        return list(self._folder.glob(f"*-{'[0-9a-f]' * _KEY_LENGTH}.npz"))
