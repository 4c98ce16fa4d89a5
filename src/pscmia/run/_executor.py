"""Where tasks run: on the workers of a Dask cluster, or on the local cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, final

from threadpoolctl import threadpool_limits

from pscmia._cache import code_key
from pscmia._errors import InputError
from pscmia._extras import optional
from pscmia._parallel import parallel_map

_PATIENCE_SECONDS = 30


class Executor(Protocol):
    """Runs the tasks of training and of the emulated capture."""

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `task(item)` in order. Both must pickle, and a task may run twice."""


@final
class LocalExecutor:
    """Runs a task on each of the local cores."""

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        with threadpool_limits(1):
            yield from parallel_map(task, items)


@contextmanager
def open_executor(address: str | None, folder: Path) -> Iterator[Executor]:
    """Connect to the Dask scheduler at `address`, if any. Its workers must see `folder`."""
    if address is None:
        yield LocalExecutor()
        return
    library = optional("distributed", "cluster")
    try:
        client = library.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address!r}; start one with `dask scheduler`, and give "
            "the address that it prints"
        ) from error
    try:
        yield _DaskExecutor(client, folder.absolute())
    finally:
        client.close()


class _DaskExecutor(NamedTuple):
    client: Any
    folder: Path

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        library = optional("distributed", "cluster")
        # Bound, since Dask would look for tasks of its own inside a tuple.
        jobs = (partial(_checked, code_key("."), self.folder, task, item) for item in items)
        futures = deque(self.client.submit(job, pure=False) for job in jobs)
        lost = library.KilledWorker, library.comm.CommClosedError, CancelledError, TimeoutError
        try:
            while futures:
                # A worker keeps a result for as long as we hold its future.
                future = futures.popleft()
                while not _is_done(library, future):
                    self.client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
                yield future.result()
        except lost as error:
            raise InputError(
                f"the cluster has no workers, or lost them ({type(error).__name__}); start some "
                "with `dask worker ADDRESS`, and run the same command again"
            ) from error


def _is_done(library: Any, future: Any) -> bool:
    try:
        future.exception(timeout=1)
    except library.TimeoutError:
        return False
    return True


def _checked[Item, Result](
    code: str, folder: Path, task: Callable[[Item], Result], item: Item
) -> Result:
    if code_key(".") != code:
        raise InputError("a Dask worker has another release of pscmia; install the same on all")
    if not folder.is_dir():
        raise InputError(f"a Dask worker cannot see {folder}; share it under the same path")
    with threadpool_limits(1):
        return task(item)
