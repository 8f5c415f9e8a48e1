"""Lending the direct decoder to the local zarr arrays that a user's dask graph reads from."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.storage import FsspecStore, LocalStore

from dasksphere.engine.grid import extent
from dasksphere.engine.local_chunks import LocalChunks


class _QuickArray(zarr.Array):
    """The same array. Whatever the direct decoder declines is read as it would have been."""

    def __getitem__(self, selection: Any) -> Any:
        sides = selection if isinstance(selection, tuple) else ()
        plain = all(isinstance(side, slice) and side.step in (None, 1) for side in sides)
        if plain and len(sides) == self.ndim and (root := _local_root(self.store)):
            chunks = LocalChunks.of(self, root / self.path)
            region = tuple(slice(*s.indices(n)[:2]) for s, n in zip(sides, self.shape, strict=True))
            if chunks is not None and min(extent(region), default=0) > 0:
                out = np.empty(extent(region), self.dtype)
                if chunks.read_into(out, region):
                    return out
        return super().__getitem__(selection)


def _local_root(store: Any) -> Path | None:
    if isinstance(store, LocalStore):
        return store.root
    # dask opens even a local path through fsspec.
    wrapped = getattr(store.fs, "sync_fs", None) if isinstance(store, FsspecStore) else None
    return Path(store.path) if isinstance(wrapped, LocalFileSystem) else None


def quickened(value: Any) -> Any:
    """A copy of a graph's input that reads faster, if it is a zarr array, bare or in xarray's lazy
    wrappers. Anything else comes back as it is."""
    if type(value) is zarr.Array:
        return _QuickArray(value.async_array) if value.dtype.kind in "biufc" else value
    if not type(value).__module__.startswith("xarray."):
        return value
    slot = "_array" if type(value).__name__ == "ZarrArrayWrapper" else "array"
    inner = getattr(value, slot, None)
    if (quick := quickened(inner)) is inner:
        return value
    wrapper = copy.copy(value)
    setattr(wrapper, slot, quick)
    return wrapper
