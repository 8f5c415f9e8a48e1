"""The store: a zarr group with the array `data` and its coordinates, every chunk checksummed."""

import itertools
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from dasksphere.errors import StoreError
from dasksphere.io.ingestion.layout import Layout
from dasksphere.io.ingestion.rows import StagedRows
from dasksphere.io.samples import free_name

VARIABLE = "data"
RECIPE = "dasksphere_ingest"
CHUNK_BYTES = 2**24
ROWS_PER_CHUNK = 512
# Shuffled LZ4 packs measured values about as well as zstd, and is several times faster both ways.
_CODECS = (BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec())
Region = tuple[slice, ...]


@dataclass(frozen=True)
class Stored:
    """A store that is there already."""

    path: Path
    data: zarr.Array
    layout: Layout
    ids: list[str]
    columns: dict[str, list]
    recipe: Mapping[str, Any]


def open_stored(path: Path) -> Stored:
    try:
        group = zarr.open_group(path, mode="r", use_consolidated=False)
        recipe: Any = group.attrs[RECIPE]
        array = xr.open_zarr(path, consolidated=False, chunks=None)[VARIABLE]
        coords = {str(name): (str(c.dims[0]), c.values) for name, c in array.coords.items()}
    except (KeyError, ValueError, OSError, IndexError) as error:
        raise StoreError(
            f"{path} was not made by ingest, or is damaged, so it cannot be extended ({error!r})."
        ) from error
    for name in [VARIABLE, *coords]:
        member = zarr.open_array(path / name, mode="r")
        if member.nchunks_initialized != member.nchunks:
            raise StoreError(f"Chunks of {name!r} are missing from {path}; ingest it anew.")
    dims = tuple(map(str, array.dims))
    features = {name: coord for name, coord in coords.items() if coord[0] != dims[0]}
    columns = {name: coords[stored][1].tolist() for name, stored in recipe["columns"].items()}
    layout = Layout(dims, array.shape[1:], features, array.attrs, str(path))
    data = zarr.open_array(path / VARIABLE, mode="r")
    return Stored(path, data, layout, coords[dims[0]][1].tolist(), columns, recipe)


def choose_chunks(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Chunks span the shorter side of the n x p matrix where they can, or else are near square.

    A chunk's features are consecutive when a sample is flattened.
    """
    n, p = shape[0], math.prod(shape[1:])
    size = CHUNK_BYTES // itemsize
    rows = n if n <= 2 * ROWS_PER_CHUNK else _even_step(n, max(ROWS_PER_CHUNK, size // p))
    chunks, room = [], max(size // rows, 1)
    for length in reversed(shape[1:]):
        chunks.append(_even_step(length, room))
        room = max(room // length, 1)
    return (rows, *reversed(chunks))


def _even_step(length: int, most: int) -> int:
    """The step of at most `most` that leaves the least padding in the last chunk."""
    return math.ceil(length / math.ceil(length / most))


@dataclass(frozen=True)
class Draft:
    """A new store: the samples of `stored`, if any, and then `rows`."""

    data: zarr.Array
    rows: StagedRows
    old: zarr.Array | None
    first_row: int  # chunks before it are the old store's own files

    @classmethod
    def create(
        cls, path: Path, layout: Layout, names: list[str], rows: StagedRows, stored: Stored | None
    ) -> "Draft":
        old = stored.data if stored else None
        n_old = 0 if old is None else old.shape[0]
        shape = (n_old + len(rows), *layout.shape)
        dtype = rows.dtype if old is None else np.result_type(rows.dtype, old.dtype)
        chunks, first_row = choose_chunks(shape, dtype.itemsize), 0
        # Rechunking when the best height has doubled keeps many small appends linear in all.
        if old is not None and old.dtype == dtype and chunks[0] < min(2 * old.chunks[0], shape[0]):
            chunks, first_row = old.chunks, n_old - n_old % old.chunks[0]
        data = zarr.create_array(
            path / VARIABLE,
            shape=shape,
            chunks=chunks,
            dtype=dtype,
            compressors=_CODECS,
            dimension_names=layout.dims,
            attributes={**layout.attrs, **({"coordinates": " ".join(names)} if names else {})},
            config={"write_empty_chunks": True},
        )
        if stored:
            _link_unchanged(stored, path, first_row // chunks[0])
        return cls(data, rows, old, first_row)

    def regions(self) -> Iterator[Region]:
        """What is still to be written, in pairs of chunks: that halves the reads of each sample."""
        shape, steps = self.data.shape, list(self.data.chunks)
        if cut := [axis for axis in range(1, len(shape)) if steps[axis] < shape[axis]]:
            steps[cut[-1]] *= 2
        starts = (self.first_row, *[0] * (len(shape) - 1))
        sides = [
            [slice(at, min(at + step, length)) for at in range(start, length, step)]
            for start, length, step in zip(starts, shape, steps, strict=True)
        ]
        return itertools.product(*sides)

    def write(self, region: Region) -> list[int]:
        """Write one region, and return the samples that have a value in it that is not finite."""
        block = np.empty([side.stop - side.start for side in region], self.data.dtype)
        n_old = self.data.shape[0] - len(self.rows)
        kept = min(max(n_old - region[0].start, 0), len(block))
        if kept and self.old is not None:
            try:
                block[:kept] = self.old[
                    (slice(region[0].start, region[0].start + kept), *region[1:])
                ]
            except (ValueError, RuntimeError) as error:
                raise StoreError(f"A chunk of {self.old.store} is corrupt: {error}") from error
        column = np.ravel_multi_index([side.start for side in region[1:]], self.data.shape[1:])
        flat = block.reshape(len(block), -1)
        self.rows.read_into(flat[kept:], region[0].start + kept - n_old, int(column))
        self.data[region] = block
        return (
            region[0].start + kept + np.flatnonzero(~np.isfinite(flat[kept:]).all(axis=1))
        ).tolist()


def _link_unchanged(stored: Stored, draft: Path, n_chunk_rows: int) -> None:
    """Carry over the chunks that stay, and whatever else the user keeps in the store's folder."""
    ours = {"zarr.json", VARIABLE, stored.layout.dims[0], *stored.layout.coords}
    ours |= set(stored.recipe["columns"].values())
    foreign = [entry.name for entry in stored.path.iterdir() if entry.name not in ours]
    for name in [*foreign, *(f"{VARIABLE}/c/{row}" for row in range(n_chunk_rows))]:
        if (stored.path / name).is_dir():
            shutil.copytree(stored.path / name, draft / name, symlinks=True, copy_function=_link)
        else:
            _link(stored.path / name, draft / name)


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # The file system has no hard links.
        shutil.copy2(source, target)


def write_labels(
    path: Path, layout: Layout, ids: list[str], columns: Mapping[str, np.ndarray], recipe: dict
) -> list[str]:
    """Start a store with its coordinates, and return the names of those that index nothing."""
    sample_dim = layout.dims[0]
    coords = {sample_dim: (sample_dim, np.array(ids, dtype=object))}
    for name, (dim, values) in layout.coords.items():
        coords[name] = dim, values.astype(object) if values.dtype.kind in "UT" else values
    stored_names = {}
    for name, values in columns.items():
        # Each coordinate is a folder, and is listed in an attribute that spaces divide.
        safe = re.sub(r"\W+", "_", name)[:100].strip("_") or "column"
        stored_names[name] = free_name(safe, {VARIABLE, *layout.dims, *coords})
        coords[stored_names[name]] = sample_dim, values
    labels = xr.Dataset(coords=coords, attrs={RECIPE: {**recipe, "columns": stored_names}})
    encoding = {name: {"compressors": _CODECS} for name in coords}
    labels.to_zarr(
        path, zarr_format=3, consolidated=False, encoding=encoding, write_empty_chunks=True
    )
    return [name for name in coords if name not in layout.dims]
