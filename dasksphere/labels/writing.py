"""Writing a dataset into a draft, so that nothing is left there once the draft is discarded."""

import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from dasksphere.engine.lazy import evaluate
from dasksphere.engine.locations import Location
from dasksphere.errors import StoreError
from dasksphere.labels import replacing


def uninterrupted(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Make Ctrl-C wait for a call to zarr, whose own thread would go on writing after it."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args, **options).result()


def write_group(dataset: xr.Dataset, draft: Location) -> zarr.Group:
    """Write every variable, computing the lazy ones together."""
    store = draft.store(read_only=False)
    uninterrupted(
        dataset.to_zarr, store,
        mode="w-", zarr_format=3, consolidated=False, write_empty_chunks=True, compute=False,
    )  # fmt: skip
    group = zarr.open_group(store, mode="r+", use_consolidated=False)
    lazy = {str(name): v.data for name, v in dataset.variables.items() if v.chunks is not None}
    evaluate(*(_write_chunks(values, group[name], draft) for name, values in lazy.items()))
    return group


def _write_chunks(values: da.Array, array: Any, draft: Location) -> da.Array:
    """An array of nothing, whose tasks each write one whole chunk of `array`."""
    return values.map_blocks(
        _ChunkWriter(array.with_config({"write_empty_chunks": True}), draft),
        chunks=tuple((1,) * count for count in values.numblocks),
        meta=np.empty((0,) * values.ndim, bool),
        name=f"write-{uuid.uuid4().hex}",
    )


class _ChunkWriter:
    def __init__(self, array: zarr.Array, draft: Location) -> None:
        self._array, self._draft = array, draft

    def __call__(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        # A worker that cannot see the folder would make one of its own, and lose the chunk in it.
        if not replacing.is_whole(self._draft):
            raise StoreError(
                f"This worker cannot see {self._draft.name}. Save to a shared folder or a bucket, "
                "or compute first."
            )
        try:
            self._array[tuple(slice(*span) for span in block_info[0]["array-location"])] = chunk
        finally:
            # Running tasks outlive a failed save, and writing brings its deleted folder back.
            if not replacing.is_whole(self._draft):
                replacing.discard(self._draft)
                raise StoreError(f"{self._draft.name} was deleted while it was being written.")
        return np.ones((1,) * chunk.ndim, bool)
