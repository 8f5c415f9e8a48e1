"""Where an iteration runs, and how it gets its passes computed from there."""

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import dask
from dask.base import is_dask_collection
from dask.sizeof import sizeof
from dask.task_spec import DataNode, TaskRef

from dasksphere import _compat
from dasksphere.engine._passes.resources import active_client, local_threads
from dasksphere.engine._progress import Convergence, IterationBars, Step

TOPIC = "dasksphere-iterations"  # of the events by which a worker reports to the user's client
_POLL_SECONDS = 0.25
_REPORT_SECONDS = 0.25  # a graph that follows a report waits for the next batch of messages
_COPIED_BYTES = 2**18  # of an argument, times the threads whose tasks each carry a copy of it
_SCATTERED_BYTES = 2**18  # larger arguments go from worker to worker, not through the scheduler


class Abandoned(BaseException):
    """Nobody waits for the iteration any longer."""


class Driver:
    """Runs an iteration in this process."""

    def __init__(self, key: str, name: str, is_wanted: Callable[[], bool] = lambda: True) -> None:
        self.convergence, self._is_wanted = Convergence(key, name), is_wanted

    @contextmanager
    def driving(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)
            self.show(self.convergence.ended())

    def stop_if_abandoned(self, *_: object) -> None:
        if not self._is_wanted():
            raise Abandoned

    def show(self, step: Step) -> None:
        IterationBars.show(step)

    def share(self, value: object) -> TaskRef | DataNode | None:
        """A pass's argument, where there is a better way than a key of its graph."""
        return None

    def evaluate(self, values: tuple[Any, ...], keep: bool) -> tuple[Any, ...]:
        # The user asked for this process although there is a cluster, so the passes stay here too.
        scheduler = "threads" if active_client() else None
        before_each_task = (None, None, self.stop_if_abandoned, None, None)
        run = dask.persist if keep else dask.compute
        return run(
            *values, traverse=False, scheduler=scheduler, callbacks=[before_each_task],
            num_workers=local_threads(),  # outside the main thread, dask would start four more
        )  # fmt: skip


class ClusterDriver(Driver):
    """Runs an iteration on a worker, which submits the passes through its own client."""

    def __init__(self, key: str, name: str, client: Any) -> None:
        super().__init__(key, name, lambda: not _compat.is_cancelled(key))
        self._client = client
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()
        self._most_copied = _COPIED_BYTES // max(sum(client.nthreads().values()), 1)
        self._next_report = 0.0

    @contextmanager
    def driving(self) -> Iterator[None]:
        """An error's traceback would otherwise keep the data on the cluster."""
        try:
            with super().driving():
                yield
        finally:
            for future in list(self._futures):
                future.release()

    def show(self, step: Step) -> None:
        if step.ended or time.monotonic() >= self._next_report:
            self._client.log_event(TOPIC, step._asdict())
            self._next_report = time.monotonic() + _REPORT_SECONDS

    def share(self, value: object) -> TaskRef | DataNode | None:
        """A key of its own would cost a small argument a trip to a worker, and from there on."""
        from distributed.protocol.pickle import dumps

        if sizeof(value) <= _SCATTERED_BYTES:  # which counts nothing that an object holds
            size = len(dumps(value))
            if size <= _SCATTERED_BYTES:
                return DataNode(None, value) if size <= self._most_copied else None
        # Scattered data stay on this worker, so they are lost only with the iteration itself.
        (future,) = self._client.scatter([value], hash=False)
        self._futures.add(future)
        return future

    def evaluate(self, values: tuple[Any, ...], keep: bool) -> tuple[Any, ...]:
        from distributed import futures_of, wait

        lazy = [value for value in values if is_dask_collection(value)]
        sent = self._client.persist(lazy) if keep else self._client.compute(lazy, traverse=False)
        futures = futures_of(sent)
        self._futures.update(futures)
        while not all(future.done() for future in futures):
            self.stop_if_abandoned()
            with suppress(TimeoutError):
                wait(futures, timeout=_POLL_SECONDS)
        done = iter(sent if keep else self._client.gather(sent))
        return tuple(next(done) if is_dask_collection(value) else value for value in values)


current: ContextVar[Driver | None] = ContextVar("dasksphere driver", default=None)
