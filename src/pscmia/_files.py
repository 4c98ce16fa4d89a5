"""Writing that a crash cannot leave half done."""

import os
import uuid
from pathlib import Path

# The end of the name of a file that is being written, by us or by Zarr.
UNFINISHED = f"*.{'[0-9a-f]' * 32}.partial"


def write_atomically(path: Path, content: bytes) -> None:
    """Leave `path` with its old content or with all of the new, whatever happens meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
