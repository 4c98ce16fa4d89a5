"""The user's cache folder, which keeps compiled code between commands.

It never holds trained weights or a record. Code may hold a model's scales, and so the folder is
private. Any file in it can be deleted.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import final

import platformdirs

from pscmia._arrays import Array
from pscmia._cache import Cache, code_key, content_key

_VARIABLE = "PSCMIA_CACHE"
_MOST_BYTES = 512 << 20
_OTHERS_MAY_WRITE = 0o022


@final
class UserCache:
    """The subfolder `name`, for code that the `packages` of pscmia make with some `libraries`.

    A file is found again only by the same versions of both.
    """

    def __init__(self, name: str, packages: tuple[str, ...], libraries: tuple[str, ...]) -> None:
        self._name, self._packages, self._libraries = name, packages, libraries

    def load(self, kind: str, key: object) -> Mapping[str, Array] | None:
        """Return what is stored under `key`, if that is intact."""
        if not self._is_private():
            return None
        return Cache(self._folder).get(kind, content_key(key, self._versions))

    def store(self, kind: str, key: object, arrays: Mapping[str, Array]) -> None:
        """Keep `arrays`, if the folder can be written. The oldest files make room."""
        with suppress(OSError):
            if self._is_private():
                files = Cache(self._folder)
                files.put(kind, content_key(key, self._versions), arrays)
                total = 0
                for file in sorted(files.files(), key=lambda each: -each.stat().st_mtime):
                    if (total := total + file.stat().st_size) > _MOST_BYTES:
                        file.unlink()

    @property
    def _folder(self) -> Path:
        root = os.environ.get(_VARIABLE) or platformdirs.user_cache_path("pscmia")
        return Path(root) / self._name

    def _is_private(self) -> bool:
        """Return whether no other user can have written there, since its code will be run."""
        try:
            found = self._folder.stat()
        except OSError:
            return True
        if os.name != "posix":
            return True
        return found.st_uid == os.getuid() and not found.st_mode & _OTHERS_MAY_WRITE

    @cached_property
    def _versions(self) -> tuple[str, ...]:
        return code_key(*self._packages), *map(version, self._libraries)
