"""A zarr array as a source, which gives the values that it held when it was opened, or an error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any, Self

import dask.array as da
import numpy as np
import zarr
from dask.task_spec import Task

from dasksphere._storage.buckets import all_of
from dasksphere._storage.buffers import empty_block
from dasksphere._storage.folders import Folder, folder_at, folder_in
from dasksphere._storage.urls import Location
from dasksphere._tokens import tokenize
from dasksphere.engine._passes.blocks import Positions
from dasksphere.engine._passes.grid import Box, Grid, extent
from dasksphere.engine._sources.base import Data, ReadAhead, as_index
from dasksphere.engine._sources.snapshots import Snapshot
from dasksphere.engine._sources.zarr_chunks import READ_BYTES, ZarrChunks
from dasksphere.engine.lazy import Layer, reading
from dasksphere.errors import StoreError

_FEWEST_PIECES = 8  # so that threads can share a store of middling size
_SMALLEST_PIECE = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class ZarrSource(Data):
    """A selection from a zarr array."""

    stored: ZarrChunks
    snapshot: Snapshot
    axes: tuple[int, ...]  # the stored axis of each of ours
    picks: tuple[np.ndarray | None, ...]  # positions on each of ours, or all
    unpack: Callable[[np.ndarray], np.ndarray] | None = None  # scaled or masked values

    @classmethod
    def of(
        cls,
        array: zarr.Array,
        where: Folder | Location | None = None,
        sparse: bool = False,
        opening: object = None,
    ) -> Self:
        """All of `array`, in a folder, in the store at a location, or by default in its own."""
        if where is None:
            where = folder_in(array.store, array.path)
        elif isinstance(where, Location):
            where = folder_at(where).child(array.path)
        stored = ZarrChunks(array, where, sparse)
        snapshot = Snapshot.take(array, where, opening)
        return cls(stored, snapshot, tuple(range(array.ndim)), (None,) * array.ndim)

    @property
    def array(self) -> zarr.Array:
        """For its metadata."""
        return self.stored.array

    @property
    def location(self) -> Location | None:
        """That of the store."""
        return self.stored.folder.location

    def __repr__(self) -> str:
        return f"ZarrSource({self.stored.folder.name})"

    def take(self, axis: int, positions: np.ndarray) -> Self:
        before = self.picks[axis]
        picked = positions if before is None else before[positions]
        return replace(self, picks=(*self.picks[:axis], picked, *self.picks[axis + 1 :]))

    def transpose(self, order: Sequence[int]) -> Self:
        axes, picks = tuple(self.axes[i] for i in order), tuple(self.picks[i] for i in order)
        return replace(self, axes=axes, picks=picks)

    @cached_property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        stored = np.empty((0,) * self.array.ndim, self.stored.dtype)
        return (stored if self.unpack is None else self.unpack(stored)).dtype

    @cached_property
    def chunks(self) -> Grid:  # type: ignore[override]
        return Grid(tuple(map(self._edges, self.axes, self.picks)))

    @property
    def chunk_bytes(self) -> int:
        return prod(self.array.chunks) * self.array.dtype.itemsize

    @property
    def reads_ahead(self) -> bool:
        return self.stored.folder.is_remote

    @property
    def is_local_store(self) -> bool:
        return self.location is not None and self.location.is_local

    def _edges(self, axis: int, picked: np.ndarray | None) -> tuple[int, ...]:
        step, size = self.array.chunks[axis], self.array.shape[axis]
        if picked is None:
            return (*range(0, size, step), size)
        chunk = picked // step
        starts = np.flatnonzero(np.diff(chunk)) + 1
        # In shuffled order no part of the axis can be read without most of its chunks.
        shuffled = len(starts) >= 2 * len(np.unique(chunk))
        return (0, *([] if shuffled else starts.tolist()), len(picked))

    @cached_property
    def _token(self) -> str:
        view = self.stored.sparse, self.unpack is None, self.axes, self.picks
        return tokenize(self.snapshot.token, view)

    def __dask_tokenize__(self) -> object:
        return self._token

    def require_unchanged(self) -> None:
        self.snapshot.require_unchanged()

    def readers(self, layer: Layer, tasks: Sequence[Sequence[Box]]) -> list[Any]:
        me = reading(layer.argument(self))
        if not self.reads_ahead:
            return [me] * len(tasks)
        return [Task(None, ReadAhead, me, list(boxes), self.dtype.itemsize) for boxes in tasks]

    def __call__(self, box: Box) -> np.ndarray:
        order, shape = np.argsort(self.axes), extent(box)
        values = empty_block([shape[i] for i in order], self.stored.dtype)
        self.read_into(values, [self._stored_positions(i, box[i]) for i in order])
        return (values if self.unpack is None else self.unpack(values)).transpose(self.axes)

    def read_into(self, out: np.ndarray, selection: Sequence[Positions]) -> None:
        """Fill `out` with an orthogonal selection of the array as it is stored."""
        read, snapshot = partial(self.stored.read_into, out, selection), self.snapshot
        try:
            if snapshot.is_complete and self.stored.folder.replies_with_stamps:
                files, _ = all_of(read, snapshot.require_same_metadata)
            else:
                files = read()
                snapshot.require_same_metadata()
        except StoreError:
            snapshot.require_same_metadata()  # which would explain it better
            raise
        snapshot.require_same_chunks(files)

    def _stored_positions(self, axis: int, side: slice) -> Positions:
        picked = self.picks[axis]
        return side if picked is None else as_index(picked[side])

    def as_array(self) -> da.Array:
        size = min(READ_BYTES, max(self.nbytes // _FEWEST_PIECES, _SMALLEST_PIECE))
        pieces = self.chunks.merged(reversed(range(len(self.axes))), size / self.dtype.itemsize)
        layer = Layer("read-zarr", self)
        me = layer.argument(self)
        for index in np.ndindex(*pieces.counts):
            layer.task(index, ZarrSource.__call__, me, pieces.box(index))
        return layer.array(pieces.sizes, self.dtype)
