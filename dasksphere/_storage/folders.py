"""The files of a zarr store, wherever it lies, read without zarr.

zarr hides whether a file was absent, and makes its requests a few at a time.
"""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.buffer import cpu
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath

from dasksphere import _compat
from dasksphere._storage import buckets
from dasksphere._storage.buckets import Stamp, together
from dasksphere._storage.buffers import empty_block
from dasksphere._storage.urls import Location

_MOST_LOCAL_STAMPS = 10_000  # about 0.1 s
_MOST_LISTED_STAMPS = 4_000  # four pages of a listing


class FileRequest(NamedTuple):
    key: str
    span: slice = slice(None)  # all, a range, or the last bytes


class Reply(NamedTuple):
    data: np.ndarray | None  # bytes; None where there is no such file
    stamp: Stamp | None = None  # if it came with them


@dataclass(frozen=True)
class Folder(ABC):
    """A folder of a store. Keys are paths from it."""

    name: str  # of the whole store; safe to print
    path: str  # within the store
    location: Location | None = field(repr=False)  # of the whole store, if that is known

    @property
    def is_remote(self) -> bool:
        """Whether each request is a wait."""
        return not (self.location and self.location.is_local)

    @property
    def replies_with_stamps(self) -> bool:
        return False

    @property
    @abstractmethod
    def store_path(self) -> StorePath: ...

    def child(self, name: str) -> Self:
        return replace(self, path=self.full_key(name.strip("/")))

    def full_key(self, key: str) -> str:
        return f"{self.path}/{key}".strip("/")

    @abstractmethod
    def read(self, requests: Sequence[FileRequest]) -> Iterable[Reply]: ...

    def names(self) -> set[str]:
        """Those of its files and folders."""
        return self._at("").entries()

    def stamps(self, keys: Sequence[str]) -> list[Stamp | None]:
        """For each file, None if it is absent or the store tells nothing of it."""
        if self.location is None:
            return [None] * len(keys)
        if not self.location.is_local:
            return together(Location.stamp, map(self._at, keys))
        folder = self._at("").path
        return [_local_stamp(f"{folder}/{key}") for key in keys]

    def most_stamps(self) -> int:
        """How many files can be stamped without a noticeable wait."""
        if self._is_listable:
            return _MOST_LISTED_STAMPS
        return buckets.REQUESTS_AT_ONCE if self.is_remote else _MOST_LOCAL_STAMPS

    def all_stamps(self, keys: Sequence[str]) -> list[Stamp | None]:
        """As `stamps`, where `keys` are all or most of the folder's files."""
        return list(map(self._at("").files().get, keys)) if self._is_listable else self.stamps(keys)

    @property
    def _is_listable(self) -> bool:
        """Whether a listing gives the same stamps as asking for each does."""
        return bool(self.location and buckets.is_s3(self.location.fs) and not self.location.detours)

    def _at(self, key: str) -> Location:
        assert self.location is not None
        return self.location.child(key) if (key := self.full_key(key)) else self.location


def folder_at(location: Location) -> Folder:
    return (_LocalFolder if location.is_local else _RemoteFolder)(location.name, "", location)


def folder_in(store: Store, path: str = "") -> Folder:
    """The folder `path` of a store that the user opened."""
    location = Location.of_store(_compat.unwrapped_store(store))
    if location and type(store) in (LocalStore, FsspecStore):  # a subclass may change the bytes
        return folder_at(location).child(path)
    return _StoreFolder(
        location.name if location else f"the {type(store).__name__}", path, location, store
    )


class _RemoteFolder(Folder):
    @property
    def store_path(self) -> StorePath:
        assert self.location is not None
        return StorePath(self.location.store(read_only=True), self.path)

    @property
    def replies_with_stamps(self) -> bool:
        return self._is_listable

    def read(self, requests: Sequence[FileRequest]) -> Iterable[Reply]:
        return together(self._reply, requests)

    def _reply(self, request: FileRequest) -> Reply:
        data, stamp = self._at(request.key).fetch(request.span)
        return Reply(None if data is None else np.frombuffer(data, np.uint8), stamp)


class _LocalFolder(_RemoteFolder):
    def read(self, requests: Sequence[FileRequest]) -> Iterator[Reply]:
        """One at a time, so that each buffer can be reused for the next."""
        folder = self._at("").path
        return (Reply(_read_file(f"{folder}/{key}", span)) for key, span in requests)


def _read_file(path: str, span: slice) -> np.ndarray | None:
    """Into NumPy's memory, which gets huge pages where `bytes` would fault in each small one."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            start, stop, _ = span.indices(os.fstat(file.fileno()).st_size)
            file.seek(start)
            data, done = empty_block([max(stop - start, 0)], np.dtype(np.uint8)), 0
            while done < len(data) and (count := file.readinto(data[done:].data)):
                done += count
            return data[:done]
    except buckets.ABSENCES:
        return None


def _local_stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except buckets.ABSENCES:
        return None
    return Stamp(status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class _StoreFolder(Folder):
    """Of any other zarr store, such as Icechunk's."""

    store: Store = field(repr=False)

    @property
    def is_remote(self) -> bool:
        return super().is_remote and not isinstance(self.store, MemoryStore)

    @property
    def store_path(self) -> StorePath:
        return StorePath(self.store, self.path)

    def read(self, requests: Sequence[FileRequest]) -> list[Reply]:
        gets = (
            self.store.get(self.full_key(key), cpu.buffer_prototype, _byte_request(span))
            for key, span in requests
        )
        found = _compat.run_on_zarr_loop(gets, buckets.REQUESTS_AT_ONCE)
        return [Reply(None if data is None else data.as_numpy_array()) for data in found]

    def names(self) -> set[str]:
        async def listed() -> set[str]:
            return {name async for name in self.store.list_dir(self.path)}

        return _compat.run_on_zarr_loop([listed()])[0]

    def stamps(self, keys: Sequence[str]) -> list[Stamp | None]:
        if isinstance(self.store, MemoryStore):
            files = (data for data, _ in self.read([FileRequest(key) for key in keys]))
            return [None if f is None else Stamp(len(f), zlib.crc32(f.data)) for f in files]
        return super().stamps(keys)


def _byte_request(span: slice) -> ByteRequest | None:
    if span.stop is not None:
        return RangeByteRequest(span.start or 0, span.stop)
    return SuffixByteRequest(-span.start) if span.start else None
