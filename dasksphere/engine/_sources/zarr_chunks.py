"""Reading a selection of a zarr array, so that damage is an error rather than a fill value."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice, product
from math import prod
from typing import NamedTuple

import numpy as np
import zarr

from dasksphere._storage.buckets import Stamp
from dasksphere._storage.buffers import empty_block
from dasksphere._storage.folders import FileRequest, Folder
from dasksphere._storage.urls import reported_as
from dasksphere.engine._passes.blocks import Positions
from dasksphere.engine._passes.grid import Index
from dasksphere.engine._sources.base import as_index
from dasksphere.engine._sources.chunk_decoding import ABSENT, ChunkDecoder, Sharding
from dasksphere.errors import StoreError

READ_BYTES = 2**25  # of chunks that are fetched together

# Each file that was read, by its index, with the stamp that came with its bytes, if any.
FilesRead = set[tuple[Index, Stamp | None]]


class _Part(NamedTuple):
    """What a selection takes of one chunk, and where that goes."""

    chunk: Index
    inside: tuple[Positions, ...]
    place: tuple[Positions, ...]


class ZarrChunks:
    """The chunks of `array`, in `folder`. If it is `sparse`, an absent one holds the fill value."""

    def __init__(self, array: zarr.Array, folder: Folder, sparse: bool) -> None:
        try:
            self.chunk_shape = array.chunks
        except NotImplementedError:
            raise StoreError(
                f"{folder.name} has chunks of uneven size, which dasksphere cannot read. Write it "
                "again with one chunk shape."
            ) from None
        self.array, self.folder, self.sparse = array, folder, sparse
        self.dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        self.dtype = np.dtype(object) if self.dtype.kind == "T" else self.dtype
        self._decoder, self._sharding = ChunkDecoder.of(array), Sharding.of(array)

    def read_all(self) -> np.ndarray:
        """Text comes as Python's strings, which pandas and xarray need."""
        out = np.empty(self.array.shape, self.dtype)
        self.read_into(out, [slice(0, size) for size in out.shape])
        return out

    def read_into(self, out: np.ndarray, selection: Sequence[Positions]) -> FilesRead:
        """Fill `out` with an orthogonal selection."""
        files: FilesRead = set()
        scratch = cache(partial(empty_block, self.chunk_shape, self.dtype))
        chunk_bytes = prod(self.chunk_shape) * self.dtype.itemsize
        parts = _parts(selection, self.chunk_shape)
        with reported_as(f"A chunk of {self.folder.name} cannot be fetched"):
            while batch := list(islice(parts, max(READ_BYTES // chunk_bytes, 1))):
                fetched = self._fetch([part.chunk for part in batch], files)
                for part, encoded in zip(batch, fetched, strict=True):
                    self._place(part, encoded, out, scratch)
                del encoded  # so that its memory serves the next batch
        return files

    def _place(
        self,
        part: _Part,
        encoded: np.ndarray | None,
        out: np.ndarray,
        scratch: Callable[[], np.ndarray],
    ) -> None:
        chunk, inside, place = part
        if encoded is None:
            if not self.sparse:
                raise self._missing(chunk)
            fill = self.array.fill_value
            out[_orthogonal(place)] = np.zeros((), self.dtype) if fill is None else fill
            return
        plain = all(isinstance(side, slice) for side in (*inside, *place))
        target = out[(*place, ...)] if plain else scratch()
        is_direct = plain and target.shape == self.chunk_shape and target.flags.c_contiguous
        if not is_direct:
            target = scratch()
        with reported_as(f"{self._describe(chunk)} is truncated or corrupt"):
            self._decoder.decode(encoded, target)
        if (
            self._decoder.is_shard
            and not self.sparse
            and self._decoder.gaps(encoded)[_orthogonal(inside)].any()
        ):
            raise self._missing(chunk)
        if not is_direct:
            out[_orthogonal(place)] = target[_orthogonal(inside)]

    def _fetch(self, chunks: list[Index], files: FilesRead) -> Iterable[np.ndarray | None]:
        """The bytes of each chunk, or None where it is absent."""
        if self._sharding is None:
            return self._read([(chunk, slice(None)) for chunk in chunks], files)
        spans = self._spans(chunks, self._sharding, files)
        if self.folder.is_remote:
            return self._read_joined(spans, chunks, files)
        present = self._read(list(spans.values()), files)
        return (next(present) if chunk in spans else None for chunk in chunks)

    def _read(
        self, spans: list[tuple[Index, slice]], files: FilesRead
    ) -> Iterator[np.ndarray | None]:
        key = self.array.metadata.encode_chunk_key
        replies = self.folder.read([FileRequest(key(file), span) for file, span in spans])
        for (file, _), (data, stamp) in zip(spans, replies, strict=True):
            files.add((file, stamp))
            yield data

    def _spans(
        self, chunks: list[Index], sharding: Sharding, files: FilesRead
    ) -> dict[Index, tuple[Index, slice]]:
        """The shard that holds each chunk that is present, and where in it."""
        homes = {
            chunk: tuple(zip(*map(divmod, chunk, sharding.counts), strict=True)) for chunk in chunks
        }
        shards = list({shard for shard, _ in homes.values()})
        indexes = {}
        found = self._read([(shard, sharding.index_span) for shard in shards], files)
        for shard, index in zip(shards, found, strict=True):
            if index is not None:
                with reported_as(f"{self._describe_file(shard)} is truncated or corrupt"):
                    indexes[shard] = sharding.entries(index)
        spans = {}
        for chunk, (shard, inner) in homes.items():
            start, length = indexes[shard][inner].tolist() if shard in indexes else (ABSENT, 0)
            if start != ABSENT:
                spans[chunk] = shard, slice(start, start + length)
        return spans

    def _read_joined(
        self, spans: dict[Index, tuple[Index, slice]], chunks: list[Index], files: FilesRead
    ) -> list[np.ndarray | None]:
        """With one request for the chunks of a shard, if they fill half of what they span."""
        by_shard = defaultdict(list)
        for shard, span in spans.values():
            by_shard[shard].append(span)
        covers = {}
        for shard, own in by_shard.items():
            cover = slice(min(span.start for span in own), max(span.stop for span in own))
            if cover.stop - cover.start <= 2 * sum(span.stop - span.start for span in own):
                covers[shard] = cover
        joined = {chunk: (shard, covers.get(shard, span)) for chunk, (shard, span) in spans.items()}
        requests = {(shard, span.start): (shard, span) for shard, span in joined.values()}
        replies = dict(zip(requests, self._read(list(requests.values()), files), strict=True))
        encoded = {}
        for chunk, (shard, span) in spans.items():
            first = joined[chunk][1].start
            if (data := replies[shard, first]) is not None:
                encoded[chunk] = data[span.start - first : span.stop - first]
        return list(map(encoded.get, chunks))

    def _describe_file(self, file: Index) -> str:
        key = self.folder.full_key(self.array.metadata.encode_chunk_key(file))
        return f"{'Shard' if self._sharding else 'Chunk'} {key} of {self.folder.name}"

    def _describe(self, chunk: Index) -> str:
        if self._sharding is None:
            return self._describe_file(chunk)
        return f"Chunk {chunk} of {self.folder.name}/{self.folder.path}".rstrip("/")

    def _missing(self, chunk: Index) -> StoreError:
        return StoreError(
            f"{self._describe(chunk)} is missing. If the store leaves out chunks that hold only "
            "its fill value, open it with missing_chunks='fill'; for an xarray or dask array, set "
            "dask's dasksphere.missing_chunks to 'fill'."
        )


def _parts(selection: Sequence[Positions], chunk_shape: Sequence[int]) -> Iterator[_Part]:
    for sides in product(*map(_by_chunk, selection, chunk_shape)):
        yield _Part(*(tuple(side[i] for side in sides) for i in range(3)))  # type: ignore[arg-type]


def _by_chunk(side: Positions, step: int) -> Iterator[tuple[int, Positions, Positions]]:
    """Each chunk that one axis of a selection meets, what to take of it, and where that goes."""
    if isinstance(side, slice):
        for chunk in range(side.start // step, -(-side.stop // step)):
            start, stop = max(side.start, chunk * step), min(side.stop, (chunk + 1) * step)
            inside = slice(start - chunk * step, stop - chunk * step)
            yield chunk, inside, slice(start - side.start, stop - side.start)
        return
    order = np.argsort(side // step, kind="stable")
    chunks, starts = np.unique(side[order] // step, return_index=True)
    for chunk, places in zip(chunks.tolist(), np.split(order, starts[1:]), strict=True):
        yield chunk, as_index(side[places] - chunk * step), as_index(places)


def _orthogonal(sides: Sequence[Positions]) -> tuple[Positions, ...]:
    """NumPy would pair two index arrays up, rather than cross them."""
    if sum(isinstance(side, np.ndarray) for side in sides) < 2:
        return tuple(sides)
    return np.ix_(*(np.r_[side] for side in sides))
