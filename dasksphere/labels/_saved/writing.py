"""Writing a zarr group into a draft, so that nothing is left there once the draft is discarded."""

import uuid
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore, StorePath

from dasksphere._storage import replacing
from dasksphere._storage.identity import IDENTITY
from dasksphere._storage.urls import Location
from dasksphere.engine.lazy import Array, evaluate
from dasksphere.errors import StoreError
from dasksphere.labels._saved.stored_arrays import StoredArray

CHUNK_BYTES = 2**24


def uninterrupted(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Make Ctrl-C wait for a call to zarr, whose own thread would go on writing after it."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args, **options).result()


def write_group(
    draft: Location,
    arrays: Mapping[str, StoredArray],
    attrs: Mapping[str, Any],
    inner_groups: Mapping[str, Mapping[str, Any]] | None = None,
    consolidated: bool = False,
) -> None:
    """Write every chunk of every array with a checksum, computing the lazy ones together.

    The arrays are given the identity that `attrs` holds. `inner_groups` has the attributes of
    each folder in the arrays' paths.
    """
    documents: dict[str, Buffer] = {}  # zarr's own writes to a bucket would go one by one
    group = zarr.create_group(MemoryStore(documents), zarr_format=3, attributes=dict(attrs))
    for path, inner in (inner_groups or {}).items():
        group.create_group(path, attributes=dict(inner))
    identity = {IDENTITY: attrs[IDENTITY]} if IDENTITY in attrs else {}
    store, writes, lazy = draft.store(read_only=False), [], []
    for path, stored in arrays.items():
        metadata: Any = _create(group, path, stored, identity).metadata
        config: Any = {"write_empty_chunks": True}
        array = zarr.Array(zarr.AsyncArray(metadata, StorePath(store, path), config))
        if isinstance(stored.values, da.Array):
            lazy.append(_chunk_writes(stored.values.rechunk(array.chunks), array, draft))
        else:
            writes.append(partial(array.set_basic_selection, ..., stored.values))
    if consolidated:
        with warnings.catch_warnings():
            # Not yet in zarr's specification, but xarray warns of every store that lacks it.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(group.store)
    writes += [partial(draft.child(key).write, data.to_bytes()) for key, data in documents.items()]
    uninterrupted(draft.all_of, *writes)
    evaluate(*lazy)


def chunks_of(values: Array) -> tuple[int, ...]:
    """Even chunks: for a lazy array, one to a task."""
    if isinstance(values, da.Array):
        return tuple(max(int(side), 1) for side in values.chunksize)
    return even_chunks(values.shape, CHUNK_BYTES // values.dtype.itemsize)


def even_chunks(shape: tuple[int, ...], room: int) -> tuple[int, ...]:
    """Chunks of at most `room` elements that are consecutive in C order."""
    chunks = []
    for length in reversed(shape):
        chunks.append(even_step(max(length, 1), room))
        room = max(room // max(length, 1), 1)
    return tuple(reversed(chunks))


def even_step(length: int, most: int) -> int:
    """The step of at most `most` that leaves the least padding in the last chunk."""
    return -(-length // -(-length // most))


def _create(
    group: zarr.Group, path: str, stored: StoredArray, identity: Mapping[str, str]
) -> zarr.Array:
    values, kind = stored.values, stored.values.dtype.kind
    # Computed floats barely compress, and trying would take longer than writing them.
    compressors = [Crc32cCodec()] if kind in "fc" else [ZstdCodec(), Crc32cCodec()]
    return group.create_array(
        path,
        shape=values.shape,
        dtype=str if kind == "O" else values.dtype,
        chunks=chunks_of(values),
        compressors=compressors,
        dimension_names=stored.dims,
        attributes={**stored.attrs, **identity},
    )


def _chunk_writes(values: da.Array, array: zarr.Array, draft: Location) -> da.Array:
    """A dask array with one task for each chunk, which writes that chunk of `array`."""
    return values.map_blocks(
        _ChunkWriter(array, draft),
        chunks=tuple((1,) * count for count in values.numblocks),
        meta=np.empty((0,) * values.ndim, bool),
        name=f"write-{uuid.uuid4().hex}",
    )


class _ChunkWriter:
    def __init__(self, array: zarr.Array, draft: Location) -> None:
        self._array, self._draft = array, draft

    def __call__(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        # A worker that cannot see the folder would make one of its own, and lose the chunk in it.
        if not replacing.has_root(self._draft):
            raise StoreError(
                f"This worker cannot see {self._draft.name}. Save to a shared folder or a bucket, "
                "or compute first."
            )
        try:
            self._array[tuple(slice(*span) for span in block_info[0]["array-location"])] = chunk
        finally:
            # Running tasks outlive a failed save, and writing brings its deleted folder back.
            if not replacing.has_root(self._draft):
                replacing.discard(self._draft)
                raise StoreError(f"{self._draft.name} was deleted while it was being written.")
        return np.ones((1,) * chunk.ndim, bool)
