"""The paper's data sets: where they are published, and their download."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia._progress import track
from pscmia.data._cifar import read_cifar10, read_cinic10
from pscmia.data._idx import read_idx_folder

FOLDER_VARIABLE = "PSCMIA_DATA"
_TIMEOUT_SECONDS = 30


class Published(NamedTuple):
    """A data set's `files` under `url`, with their SHA-256 sums, and the reader of a copy."""

    url: str
    files: dict[str, str]
    read: Callable[[Path], tuple[Array, Array]]


# The paper splits the training part alone, so the test files are not needed.
PUBLISHED = {
    "mnist": Published(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "train-images-idx3-ubyte.gz": (
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
            ),
            "train-labels-idx1-ubyte.gz": (
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
            ),
        },
        read_idx_folder,
    ),
    "fashion-mnist": Published(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": (
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
            ),
            "train-labels-idx1-ubyte.gz": (
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
            ),
        },
        read_idx_folder,
    ),
    "cifar10": Published(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": (
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            ),
        },
        read_cifar10,
    ),
    "cinic10": Published(
        "https://datashare.is.ed.ac.uk/bitstream/handle/10283/3192/",
        {
            "CINIC-10.tar.gz": ("31b095acf6d75e25a9e028bae82a07a0f94ff6b00671be2802d34ac4efa81a9e"),
        },
        read_cinic10,
    ),
}


def read_originals(name: str, path: Path) -> tuple[Array, Array]:
    """Read a data set from its archive, or from a folder that holds it packed or unpacked."""
    _, files, read = PUBLISHED[name]
    archives = [path / file for file in files if file.endswith(".tar.gz")]
    return read(next((archive for archive in archives if archive.is_file()), path))


def download(name: str) -> Path:
    """Return the folder that holds a data set's files, after fetching those that it lacks."""
    import pooch  # It is slow to import, and most audits need no download.

    url, files, _ = PUBLISHED[name]
    folder = pooch.create(pooch.os_cache("pscmia"), url, env=FOLDER_VARIABLE).abspath / name
    for file, digest in track(files.items(), f"Fetching {name}", len(files)):
        path = folder / file
        # Pooch would replace such a file, and the user may have put it there.
        if path.exists() and pooch.file_hash(path) != digest:
            raise InputError(
                f"{path} is not the published file; remove it, or give --data {name}={folder}"
            )
        try:
            if not path.exists():
                fetch = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
                pooch.retrieve(url + file, f"sha256:{digest}", file, folder, downloader=fetch)
        except (OSError, ValueError) as error:
            cause = "has the wrong SHA-256 sum" if isinstance(error, ValueError) else "failed"
            missing = " and ".join(url + each for each in files if not (folder / each).exists())
            raise InputError(
                f"the download of {name} {cause} ({type(error).__name__}); put {missing} in "
                f"{folder}, or give your copy with --data {name}=PATH"
            ) from error
    return Path(folder)
