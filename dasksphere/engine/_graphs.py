"""Building dask graphs by hand: a key that holds any object, and a layer of tasks."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from dask.typing import Key
from numpy.typing import DTypeLike

from dasksphere import _compat
from dasksphere._tokens import tokenize
from dasksphere.engine import _driver
from dasksphere.errors import InputError

T_co = TypeVar("T_co", covariant=True)
Tasks = Mapping[Key, Any]
_WORTH_PACKING = 2**12  # values


@_compat.optimised_as_arrays
class Lazy(Generic[T_co]):
    """One key of a dask graph, holding any object.

    Unlike a `Delayed` it is optimised together with dask arrays, so computing both at once shares
    their tasks and keeps their order.
    """

    def __init__(self, key: Key, graph: HighLevelGraph, layer: str) -> None:
        self.key, self._graph, self._layer = key, graph, layer

    def __dask_graph__(self) -> HighLevelGraph:
        return self._graph

    def __dask_layers__(self) -> tuple[str]:
        return (self._layer,)

    def __dask_keys__(self) -> list[Key]:
        return [self.key]

    def __dask_tokenize__(self) -> Key:
        return self.key

    def __dask_postcompute__(self) -> tuple[Callable[..., T_co], tuple[()]]:
        return _only, ()

    def __dask_postpersist__(self) -> tuple[Callable[..., "Lazy[T_co]"], tuple[Key]]:
        return _persisted, (self.key,)


def _only(results: list[Any]) -> Any:
    return results[0]


def _persisted(graph: Tasks, key: Key, rename: object = None) -> Lazy[Any]:
    layer = f"held-{tokenize(key)}"
    return Lazy(key, HighLevelGraph.from_collections(layer, {key: graph[key]}), layer)


def is_lazy(*values: object) -> bool:
    return any(isinstance(value, Lazy | da.Array) for value in values)


class Layer:
    """Collects the tasks of one step, and what they depend on."""

    def __init__(self, label: str, *identity: object) -> None:
        if da.array_expr_enabled():
            raise InputError(
                "dask's array.query-planning is on, and dasksphere builds its own graphs. "
                "Set it to False before importing dask.array."
            )
        self.name = f"{label}-{tokenize(*identity)}"
        self._tasks: dict[Key, Any] = {}
        self._needs: dict[object, Any] = {}

    def task(self, index: tuple[int, ...], function: Callable[..., Any], *args: Any) -> TaskRef:
        """One that reads a store goes to any idle worker, unless it carries on another's sum.

        A cluster would otherwise run them all on the worker that holds their arguments.
        """
        key: Any = (self.name, *index)
        inputs = (arg.key for arg in args if isinstance(arg, TaskRef))
        carries_on = any(isinstance(each, tuple) and each[0] == self.name for each in inputs)
        make = _compat.data_producer if _reads(args) and not carries_on else Task
        self._tasks[key] = make(key, function, *args)
        return TaskRef(key)

    def borrow(self, tasks: Tasks) -> None:
        """Take over tasks of another graph, under their own keys."""
        self._tasks.update(tasks)

    def data(self, value: Any) -> TaskRef:
        """A plain value under one key, so that it is sent once however many tasks use it."""
        key = f"argument-{tokenize(self.name, len(self._tasks))}"
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def depend_on(self, value: "Lazy[Any] | da.Array") -> None:
        """Let tasks refer to the keys of `value`."""
        self._needs[value.__dask_layers__()] = value

    def argument(self, value: Any) -> TaskRef | GraphNode:
        """A task's argument for any value, plain or lazy."""
        if value is None or isinstance(value, str | int | float):
            return DataNode(None, value)
        if not is_lazy(value):
            return self._plain_argument(value)
        self.depend_on(value)
        if isinstance(value, Lazy):
            return TaskRef(value.key)
        if value.npartitions == 1:
            return TaskRef((value.name, *(0,) * value.ndim))
        key = f"whole-{value.name}"
        self._tasks[key] = Task(key, _compat.concatenate3, _references(value.__dask_keys__()))
        return TaskRef(key)

    def _plain_argument(self, value: Any) -> TaskRef | GraphNode:
        if _is_uniform(value):  # such as the equal weights of a million samples
            return Task(None, np.full, value.shape, value.flat[0], value.dtype)
        driver = _driver.current.get()
        shared = None if driver is None else driver.share(value)
        return self.data(value) if shared is None else shared

    def graph(self, wrap: Callable[[Tasks], Tasks] = lambda tasks: tasks) -> HighLevelGraph:
        needs = list(self._needs.values())
        return HighLevelGraph.from_collections(self.name, wrap(self._tasks), needs)

    def values(self, references: Iterable[TaskRef]) -> list[Lazy[Any]]:
        graph = self.graph()
        return [Lazy(reference.key, graph, self.name) for reference in references]

    def array(self, chunks: tuple[tuple[int, ...], ...], dtype: DTypeLike) -> da.Array:
        """The array whose chunks are this layer's tasks."""
        meta = np.empty((0,) * len(chunks), dtype)
        return da.Array(self.graph(), self.name, chunks, meta=meta)


def reading(reader: Any) -> Task:
    """A task's argument, marked as one that reads its data wherever it runs."""
    return _compat.data_producer(None, _only, List(reader))


def _reads(args: Iterable[object]) -> bool:
    return any(isinstance(arg, Task) and (arg.data_producer or _reads(arg.args)) for arg in args)


def _is_uniform(value: object) -> bool:
    if type(value) is not np.ndarray or value.size < _WORTH_PACKING:
        return False
    first = value.flat[0]
    return bool(first == value.flat[-1] and (value == first).all())


def _references(keys: Any) -> Any:
    return List(*map(_references, keys)) if isinstance(keys, list) else TaskRef(keys)
