"""Fewer threads for BLAS while tasks run side by side.

Some builds of BLAS have one limit for the process, and others one for each thread. From version
3.8, threadpoolctl ignores all changes to the first kind but those of the thread that set it. Tasks
end in any order, so a thread of its own sets that limit and lifts it.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


class _SharedLimit:
    """Set by the first task, and lifted after the last."""

    def __init__(self) -> None:
        self._owner = ThreadPoolExecutor(1, "dasksphere-blas")
        self._lock, self._lifting = threading.Lock(), ExitStack()
        self._tasks = 0
        self._limit: int | None = None

    @cached_property
    def _blas(self) -> ThreadpoolController:
        """Finding the libraries takes longer than a small pass, which needs no limit."""
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def during_task(self, threads: int | None) -> Iterator[None]:
        try:
            with self._lock:
                self._tasks += 1
                if threads and not self._limit:
                    self._lower_to(threads)
                limit = self._limit
            with ExitStack() as in_this_thread:
                if limit:
                    in_this_thread.enter_context(self._blas.limit(limits=limit))
                yield
        finally:
            with self._lock:
                self._tasks -= 1
                if self._limit and not self._tasks:
                    self._limit = None
                    self._owner.submit(self._lifting.close).result()

    def _lower_to(self, threads: int) -> None:
        allowed = [pool.num_threads for pool in self._blas.lib_controllers]
        if threads < max(allowed, default=0):
            self._limit = limit = min(threads, *allowed)
            self._owner.submit(
                lambda: self._lifting.enter_context(self._blas.limit(limits=limit))
            ).result()


_making = threading.Lock()


@cache
def _limit_of(process: int) -> _SharedLimit:
    """A forked process inherits no threads, and so needs its own."""
    return _SharedLimit()


@contextmanager
def blas_limited(threads: int | None) -> Iterator[None]:
    """A task that asks for no limit still keeps one that others have set."""
    with _making:
        shared = _limit_of(os.getpid())
    with shared.during_task(threads):
        yield


@dataclass(frozen=True)
class Limited(Generic[T]):
    """A function that runs with so many threads of BLAS, also as a task."""

    function: Callable[..., T]
    threads: int | None

    @property
    def __name__(self) -> str:
        return self.function.__name__

    def __call__(self, *args: Any) -> T:
        with blas_limited(self.threads):
            return self.function(*args)
