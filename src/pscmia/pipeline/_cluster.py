"""Where tasks run: on the workers of a Dask cluster, or on the local cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

from pscmia._errors import InputError
from pscmia._extras import optional
from pscmia._parallel import parallel_map
from pscmia.pipeline._cache import code_key

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_PATIENCE_SECONDS = 30


class _Cluster(NamedTuple):
    client: Any
    folder: Path


_CURRENT: ContextVar[_Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def using_cluster(address: str | None, folder: Path) -> Iterator[None]:
    """Send `spread`'s tasks to any scheduler at `address`. Its workers must see `folder`."""
    if address is None:
        yield
        return
    library = optional("distributed", "cluster")
    try:
        client = library.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address!r}; start one with `dask scheduler`, and give "
            "the address that it prints"
        ) from error
    token = _CURRENT.set(_Cluster(client, folder.absolute()))
    try:
        yield
    finally:
        _CURRENT.reset(token)
        client.close()


def has_cluster() -> bool:
    """Return whether `spread` leaves this process."""
    return _CURRENT.get() is not None


def spread(task: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yield `task(item)` in order. Both must pickle, and a task may run twice if a worker dies."""
    if (cluster := _CURRENT.get()) is not None:
        yield from _on_workers(cluster, task, items)
        return
    # A task a core, as on Dask's workers.
    with threadpool_limits(1):
        yield from parallel_map(task, items)


def _on_workers(
    cluster: _Cluster, task: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[_Result]:
    library, client = optional("distributed", "cluster"), cluster.client
    # Bound, since Dask would look for tasks of its own inside a tuple.
    jobs = (partial(_checked, code_key("."), cluster.folder, task, item) for item in items)
    futures = [client.submit(job, pure=False) for job in jobs]
    lost = library.KilledWorker, library.comm.CommClosedError, CancelledError, TimeoutError
    try:
        for future in futures:
            while not _is_done(library, future):
                client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
            yield future.result()
    except lost as error:
        raise InputError(
            f"the cluster has no workers, or lost them ({type(error).__name__}); start some with "
            "`dask worker ADDRESS`, and run the same command again"
        ) from error


def _is_done(library: Any, future: Any) -> bool:
    try:
        future.exception(timeout=1)
    except library.TimeoutError:
        return False
    return True


def _checked(code: str, folder: Path, task: Callable[[_Item], _Result], item: _Item) -> _Result:
    if code_key(".") != code:
        raise InputError("a Dask worker has another release of pscmia; install the same on all")
    if not folder.is_dir():
        raise InputError(f"a Dask worker cannot see {folder}; share it under the same path")
    return task(item)
