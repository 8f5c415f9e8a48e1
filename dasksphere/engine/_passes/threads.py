"""Running jobs in this process, on threads that last from one pass to the next."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
# Each caller has its own, so a job may run jobs in turn. They end when the caller's thread does.
_pools = threading.local()


def in_threads(jobs: Sequence[Callable[[], T]], threads: int) -> Iterator[T]:
    """The results in order. After an error no job starts, and none is left running."""
    if len(jobs) == 1:
        yield jobs[0]()
        return
    futures = deque(map(_pool(threads).submit, jobs))
    try:
        while futures:
            futures[0].exception()  # it stays in line while it runs, in case of Ctrl-C
            yield futures.popleft().result()
    finally:
        wait([future for future in futures if not future.cancel()])


def _pool(threads: int) -> ThreadPoolExecutor:
    """Starting threads anew would take as long as a small pass does."""
    wanted = threads, os.getpid()  # a forked process inherits a pool without its threads
    if getattr(_pools, "made_for", None) != wanted:
        _pools.made_for, _pools.pool = wanted, ThreadPoolExecutor(threads, "dasksphere")
    return _pools.pool
