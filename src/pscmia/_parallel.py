"""Spread tasks that release the GIL over the local cores."""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from threading import Event, Lock, RLock
from typing import Any
from weakref import WeakValueDictionary

from pscmia._arrays import Array, aligned_empty

# Each worker holds a block of traces, so this bounds the memory of an audit on a large machine.
_MAX_WORKERS = 8
# One event for each pool that the current task runs under. It is set when that pool ends.
_ENDED = ContextVar[tuple[Event, ...]]("ended", default=())
_LOCKS, _LOCKS_LOCK = WeakValueDictionary[Hashable, RLock](), Lock()


def worker_count() -> int:
    """Return the number of threads that `parallel_map` uses."""
    return min(os.process_cpu_count() or 1, _MAX_WORKERS)


def parallel_map[Item, Result](
    task: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `task(item)` in order, with only a few results waiting at any time.

    The fixed order makes sums over the results independent of the number of cores.
    """
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(task, first)
        return
    waiting, workers = deque[Future[Result]](), worker_count()
    with _threads(workers) as submit:
        for item in chain(first, items):
            stop_if_cancelled()
            waiting.append(submit(task, item))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def two_at_a_time[Result](tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Return the results of long `tasks`, each of which uses all cores for only part of its time.

    The other task fills the gaps. More of them at once would gain little, and take more memory.
    """
    with _threads(min(worker_count(), 2)) as submit:
        futures = [submit(task) for task in tasks]
        for future in as_completed(futures):
            future.result()  # The first error ends all tasks.
        return [future.result() for future in futures]


@contextmanager
def _threads(workers: int) -> Iterator[Callable[..., Future[Any]]]:
    """Give a pool's `submit`. Tasks see the caller's context, and are cancelled when it leaves."""
    pool, ended, context = ThreadPoolExecutor(workers), Event(), copy_context()
    context.run(_ENDED.set, (*_ENDED.get(), ended))
    try:
        yield lambda *call: pool.submit(context.copy().run, *call)
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)
        _trim_heap()


def stop_if_cancelled() -> None:
    """Raise `CancelledError` in a task whose caller has given up, after an error or Ctrl-C."""
    if any(each.is_set() for each in _ENDED.get()):
        raise CancelledError


def lock_for(key: Hashable) -> RLock:
    """Return the lock that all threads share for `key`, so that only one computes its result."""
    with _LOCKS_LOCK:
        return _LOCKS.setdefault(key, RLock())


def _trim_heap() -> None:
    """Return freed memory to the system. glibc keeps it by thread, so peaks would add up."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def joined(parts: Iterator[Array], rows: int) -> Array:
    """Concatenate `parts`, which have `rows` rows in all, without holding them all in memory."""
    first, start = next(parts), 0
    result = aligned_empty((rows, *first.shape[1:]), first.dtype)
    for part in chain([first], parts):
        result[start : start + len(part)] = part
        start += len(part)
    if start != rows:
        raise ValueError(f"the parts have {start} rows, expected {rows}")
    return result
