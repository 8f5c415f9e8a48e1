"""Everything that leans on private parts of dask, distributed, xarray or zarr.

Each name has a test in tests/test_compat.py that fails when upstream moves.
"""

import asyncio
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import dask.array as da
from dask.array.core import concatenate3 as concatenate3
from dask.array.core import getter, getter_nofancy
from dask.local import get_async
from dask.task_spec import Task
from dask.utils import parse_bytes

_C = TypeVar("_C")
_XARRAY_WRAPPERS = (  # that change no value
    "ImplicitToExplicitIndexingAdapter",
    "MemoryCachedArray",
    "CopyOnWriteArray",
    "LazilyIndexedArray",
    "ZarrArrayWrapper",
)


# Reading: what the sources need of dask, xarray and zarr.


def empty_chunk(array: da.Array) -> Any:
    """An array of no values, of the type of `array`'s chunks."""
    return array._meta


def is_shuffle_barrier(task: object) -> bool:
    """Whether a graph's entry is the middle of a peer-to-peer shuffle or rechunk."""
    shuffles = sys.modules.get("distributed.shuffle")
    return shuffles is not None and isinstance(task, shuffles._core.P2PBarrierTask)


def is_named_by_xarray(layer_name: str) -> bool:
    """Whether `DataArray.chunk` made a layer."""
    return layer_name.startswith("xarray-")


def sole_input(array: da.Array) -> object:
    """The object whose values `array` only reads, without xarray's wrappers; or else None.

    Nothing rests on this but speed.
    """
    layers: Any = array.dask.layers
    read = getattr(layers[array.name], "task", None)
    key = f"original-{array.name}"
    if key not in layers or getattr(read, "func", None) not in (getter, getter_nofancy):
        return None
    value = layers[key][key]
    while type(value).__name__ in _XARRAY_WRAPPERS:
        sides = value.key.tuple if hasattr(value, "key") else ()
        if not all(isinstance(side, slice) and side.step in (None, 1) for side in sides):
            return None
        value = value.array if hasattr(value, "array") else value.get_array()
    return value if value.shape == array.shape else None


def is_unread(variable: Any) -> bool:
    """Whether an xarray variable's values are still in their file, and no dask array."""
    return (
        variable.chunks is None and not variable._in_memory and not hasattr(variable._data, "nnz")
    )


def unread_array(variable: Any) -> object:
    """What xarray would read such a variable from."""
    return variable._data


def decode_fill_value(text: str | list[str], dtype: Any) -> Any:
    """The `_FillValue` that xarray wrote as `text` in zarr's format 3."""
    from xarray.backends.zarr import FillValueCoder

    return FillValueCoder.decode(text, dtype)


def unwrapped_store(store: Any) -> Any:
    """The zarr store inside any `WrapperStore`s."""
    from zarr.storage import WrapperStore

    return unwrapped_store(store._store) if isinstance(store, WrapperStore) else store


def run_on_zarr_loop(calls: Iterable[Awaitable[_C]], at_once: int = 1) -> list[_C]:
    """Await a store's methods on the event loop to which zarr has tied its connections."""
    from zarr.core.sync import sync

    async def gathered() -> list[_C]:
        waiting, done = iter(calls), []
        while batch := list(islice(waiting, at_once)):
            done += await asyncio.gather(*batch)
        return done

    return sync(gathered())


# Scheduling: what a lazy iteration needs of dask and distributed.


def optimised_as_arrays(collection: type[_C]) -> type[_C]:
    """Let a dask collection share its tasks, and its place in the results, with dask arrays."""
    for name in ("__dask_optimize__", "__dask_scheduler__"):
        setattr(collection, name, da.Array.__dict__[name])
    return collection


class UnfusedTask(Task):
    """A task that keeps its own key when a graph is optimised."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


def data_producer(key: Any, function: Callable[..., Any], *args: Any) -> Task:
    """A task that a cluster gives to any idle worker, as it does dask's own reads."""
    return Task(key, function, *args, _data_producer=True)


def while_computing() -> Callable[[], bool]:
    """A test of whether a local scheduler that is running now still runs.

    When it is interrupted, or another task fails, it leaves without telling its running tasks.
    """

    def schedulers() -> set[FrameType]:
        stacks = map(traceback.walk_stack, sys._current_frames().values())
        return {f for stack in stacks for f, _ in stack if f.f_code is get_async.__code__}

    waiting = schedulers()
    return lambda: not waiting or not waiting.isdisjoint(schedulers())


def is_cancelled(key: str) -> bool:
    """Whether the scheduler has withdrawn this task from the worker that is running it."""
    from distributed import get_worker

    task = get_worker().state.tasks.get(key)
    return task is None or task.state == "cancelled"


def hold_for(client: Any, owner: str, key: str) -> None:
    """Keep a key in the cluster's memory until the client `owner` calls `release`, or leaves."""
    client.run_on_scheduler(_hold, owner, key)


def _hold(owner: str, key: str, dask_scheduler: Any) -> None:
    if owner in dask_scheduler.clients and key in dask_scheduler.tasks:
        dask_scheduler.client_desires_keys([key], owner)


def release(client: Any, key: str) -> None:
    """Undo `hold_for`. It does not block, so any thread or finalizer may call it."""
    if client.status == "running" and key not in client.futures:
        client._send_to_scheduler({"op": "client-releases-keys", "keys": [key]})


def count_tasks(client: Any) -> tuple[int, int]:
    """How many tasks are pending, and how many there are, behind what a client waits for."""
    return client.run_on_scheduler(_count_tasks, client.id)


def _count_tasks(client_id: str, dask_scheduler: Any) -> tuple[int, int]:
    states = ("waiting", "queued", "no-worker", "processing")
    wanted = dask_scheduler.clients[client_id].wants_what
    new = {task.group for task in wanted if task.state in states}
    groups: set[Any] = set()
    while new:
        groups |= new
        new = {needed for group in new for needed in group.dependencies} - groups
    pending = sum(group.states[state] for group in groups for state in states)
    return pending, sum(sum(group.states.values()) for group in groups)


class SpecifiedWorkers(NamedTuple):
    number: float  # that were asked for, or that an adaptive cluster may grow to
    threads: int
    memory: int | None


def specified_workers(cluster: Any) -> SpecifiedWorkers | None:
    """The workers that a local or job-queue cluster will start."""
    options = (getattr(cluster, "new_spec", None) or {}).get("options", {})
    if job := getattr(cluster, "_dummy_job", None):
        threads, memory = job.worker_process_threads, job.worker_memory // job.worker_processes
    elif "nthreads" in options:
        threads, memory = options["nthreads"], options.get("memory_limit")
    else:
        return None
    adaptive = getattr(cluster, "_adaptive", None)
    most = adaptive.maximum if adaptive and adaptive.state != "stopped" else 0
    limit = None if memory in (None, "auto") else parse_bytes(memory)
    return SpecifiedWorkers(max(len(cluster.plan), most), threads, limit)
