"""A dask array as a source whose chunks are computed inside the tasks that use them.

Left in the graph, a chunk that feeds two passes would stay in memory between them. So each chunk's
own tasks travel with its reader, and only what many chunks share (data, futures, reductions) stays
behind as a dependency.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key
from dask.utils import ensure_dict

from dasksphere import _compat
from dasksphere._math import compressed
from dasksphere._tokens import tokenize
from dasksphere.engine._passes.grid import Box, Grid, Index, extent
from dasksphere.engine._sources.base import (
    Data,
    Source,
    as_index,
    assemble,
    assemble_sparse,
    dense_chunks,
    dense_values,
    require_known_format,
)
from dasksphere.engine._sources.graph_division import DividedGraph, Recipe, divide
from dasksphere.engine._sources.sparse_chunks import made_dense, taken
from dasksphere.engine.lazy import Layer, evaluate, reading
from dasksphere.errors import InputError


class DaskSource(Data):
    """Any dask array.

    `contents` has a token for each key whose name hides what it holds. `stores` are those that the
    graph reads. With a `density`, the chunks are sparse.
    """

    def __init__(
        self,
        array: da.Array,
        contents: Mapping[Key, str] | None = None,
        stores: Sequence[Source] = (),
        density: float | None = None,
    ) -> None:
        if np.isnan(array.shape).any():
            raise InputError(
                "The dask array's chunk sizes are unknown; call compute_chunk_sizes()."
            )
        if any(0 in sizes for sizes in array.chunks):
            array = array.rechunk(tuple(tuple(filter(None, sizes)) for sizes in array.chunks))
        self._array, self._contents, self.chunks = array, contents or {}, Grid.of(array.chunks)
        self._stores, self._is_persisted, self.density = stores, False, density
        empty_chunk = _compat.empty_chunk(array)
        require_known_format(empty_chunk)
        masked = isinstance(empty_chunk, np.ma.MaskedArray)
        self.dtype = np.result_type(array.dtype, np.float32) if masked else array.dtype

    def __dask_tokenize__(self) -> object:
        return tokenize(self._array.name, list(dict.fromkeys(self._contents.values())))

    def require_unchanged(self) -> None:
        for store in self._stores:
            store.require_unchanged()

    def take(self, axis: int, positions: np.ndarray) -> "DaskSource":
        if self.density is not None:
            return self._of(taken(self._checked_array(), axis, positions))
        return self._of(self._array[(*(slice(None),) * axis, as_index(positions))])

    def transpose(self, order: Sequence[int]) -> "DaskSource":
        if list(order) == sorted(order):
            return self
        if self.density is None:
            return self._of(self._array.transpose(order))
        array = self._checked_array()
        return self._of(da.blockwise(attrgetter("T"), "ji", array, "ij", meta=array))

    def _of(self, derived: da.Array) -> "DaskSource":
        return DaskSource(derived, self._contents, self._stores, self.density)

    def as_array(self) -> da.Array:
        if self.density is not None:
            return made_dense(self._checked_array(), dense_chunks(self))
        return self._checked_array() if self._contents else self._array

    def _checked_array(self) -> da.Array:
        layer, indices = Layer("read-dask", self), list(np.ndindex(*self.chunks.counts))
        boxes = list(map(self.chunks.box, indices))
        for index, box, read in zip(
            indices, boxes, self.readers(layer, [[b] for b in boxes]), strict=True
        ):
            layer.task(index, _ChunkReader.__call__, read, box)
        return layer.array(self._array.chunks, self.dtype)

    def persist(self) -> Self:
        recipes, shared, names = self._graph
        if self._is_persisted or not names:
            return self
        layer = Layer("shared", self)
        layer.borrow(shared)
        keys = [layer.task((i,), _same, TaskRef(name)).key for i, name in enumerate(names.values())]
        (held,) = evaluate(layer.array(((1,) * len(keys),), object), keep=True)
        persisted = copy.copy(self)
        persisted._is_persisted = True
        persisted._graph = DividedGraph(
            recipes, dict(held.dask), dict(zip(names, keys, strict=True))
        )
        return persisted

    def readers(self, layer: Layer, tasks: Sequence[Sequence[Box]]) -> list[Any]:
        recipes, shared, names = self._graph
        layer.borrow(shared)
        readers = []
        for boxes in tasks:
            needed = {i: recipes[i] for box in boxes for i, _ in self.chunks.overlaps(box)}
            reader = _ChunkReader(self.chunks, self.dtype, needed, self.density is not None)
            inputs = List(*(TaskRef(names[key]) for key in reader.inputs))
            readers.append(Task(None, reader.given, inputs))
        # Where each task takes inputs of its own, it should run beside them.
        are_alike = len(readers) > 1 and len({frozenset(r.dependencies) for r in readers}) == 1
        return list(map(reading, readers)) if are_alike else readers

    @cached_property
    def _graph(self) -> DividedGraph:
        chunks: dict[Index, Any] = {
            i: (self._array.name, *i) for i in np.ndindex(*self.chunks.counts)
        }
        return divide(ensure_dict(self._array.__dask_graph__()), chunks, self._contents)


def _same(value: Any) -> Any:
    return value


class _ChunkReader:
    """A `Reader` of some chunks, once it is `given` the values of its `inputs`."""

    def __init__(
        self, grid: Grid, dtype: np.dtype, recipes: dict[Index, Recipe], is_sparse: bool
    ) -> None:
        self._grid, self._dtype, self._recipes, self._is_sparse = grid, dtype, recipes, is_sparse
        self.inputs = {key: None for recipe in recipes.values() for key in recipe.inputs}

    def given(self, values: Sequence[Any]) -> Self:
        ready = copy.copy(self)
        ready.inputs = dict(zip(self.inputs, values, strict=True))
        return ready

    def __call__(self, box: Box) -> np.ndarray:
        join = assemble_sparse if self._is_sparse else assemble
        return join(box, self._grid, self._dtype, self._chunk)

    def _chunk(self, index: Index) -> np.ndarray:
        """dask itself never checks that a chunk is what its array declares."""
        values = self._recipes[index].run(self.inputs)
        values = compressed.canonical(values) if self._is_sparse else dense_values(values)
        shape, dtype = extent(self._grid.box(index)), self._dtype
        if values.shape != shape:
            raise InputError(
                f"Chunk {index} of the dask array has shape {values.shape}, but the array declares "
                f"{shape}. Give the right chunks= where it is made."
            )
        if not np.can_cast(values.dtype, dtype, "same_kind" if dtype.kind in "fc" else "safe"):
            raise InputError(
                f"Chunk {index} of the dask array holds {values.dtype}, but the array declares "
                f"{dtype}. Give the right dtype= where it is made."
            )
        return values.astype(dtype, copy=False)
