"""Paths and URLs of stores, and naming them without their secrets."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from dasksphere._storage import buckets
from dasksphere.errors import InputError, StoreError

PathLike = str | os.PathLike[str]

WORKING = ".dasksphere-"  # starts the names of drafts, backups and locks
# user:password@ or token@. Keys often hold a slash, which ends the host only after a port.
_LOGIN = re.compile(r"(?<=://)(?:[^/:\s]*:(?!\d+/)(?:(?!://)\S)*|[^/\s]*)@")
_QUERY = re.compile(r"(://[^?\s]*)\?[^\s'\"]*")


def without_secrets(text: str) -> str:
    """`text`, with the logins and queries taken out of its URLs."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def reason(error: BaseException) -> str:
    """A file system's error, safe to print. Raise `from None`, or a traceback shows it whole."""
    return without_secrets(f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Location:
    """A place on any fsspec file system."""

    fs: fsspec.AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)
    name: str  # safe to print
    # For a group whose replacement was cut short: where its files are now, or None for new ones.
    detours: Mapping[str, str | None] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, where: PathLike, storage_options: Mapping[str, Any] | None = None) -> Self:
        if not isinstance(where, str | os.PathLike) or not (text := os.fspath(where)):
            raise InputError(f"Expected a path or a URL, not {where!r:.40}.")
        name = without_secrets(text)
        try:
            fs, path = fsspec.url_to_fs(text, **(storage_options or {}))
        except Exception as error:  # some file systems connect at once
            raise StoreError(f"Cannot reach {name} ({reason(error)}).") from None
        if any(":" in login and login in path for login in _LOGIN.findall(text)):
            raise StoreError(
                f"The URL of {name} holds a password, which would be taken for part of the path. "
                "Put credentials in the environment or in storage_options."
            )
        return cls.on(fs, path, name)

    @classmethod
    def on(cls, fs: fsspec.AbstractFileSystem, path: str, name: str) -> Self:
        """The place `path` of a file system that is already open."""
        if isinstance(fs, LocalFileSystem):
            path = os.path.realpath(path)  # workers may start in another folder
        elif fs.async_impl:
            fs = _for_shared_use(fs)
        fs.invalidate_cache()
        return cls(fs, path.rstrip("/") or "/", name)

    @classmethod
    def of_store(cls, store: Store) -> Self | None:
        """Where a zarr store lies, if we can reach that without the store."""
        if isinstance(store, LocalStore):
            return cls.of(store.root)
        if not isinstance(store, FsspecStore):
            return None
        fs = getattr(store.fs, "sync_fs", store.fs)  # dask opens even a local path through fsspec
        if buckets.is_s3(fs):
            options = {
                k: v for k, v in fs.storage_options.items() if k not in ("asynchronous", "loop")
            }
            fs = type(fs)(*fs.storage_args, **options)
        if fs.async_impl and not buckets.is_s3(fs):
            return None
        path = store.path.rpartition("://")[2]
        name = (
            path if isinstance(fs, LocalFileSystem) else without_secrets(fs.unstrip_protocol(path))
        )
        return cls.on(fs, path, name)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def has_parent(self) -> bool:
        """False at the root of a disk, a bucket or a server."""
        path = self.path.rpartition("://")[2]
        return "/" in path and path != "/"

    def beside(self, suffix: str) -> Self:
        return replace(self, path=self.path + suffix, name=self.name + suffix)

    def child(self, name: str) -> Self:
        return self.beside(f"/{name}")

    def all_of(self, *calls: Callable[[], Any]) -> list[Any]:
        """The result of each call: at the same time, where each is a wait for a request."""
        return [call() for call in calls] if self.is_local else buckets.all_of(*calls)

    def read(self, span: slice = slice(None)) -> bytes | None:
        """The bytes `span` of this file, or None if there is no such file."""
        return self.fetch(span)[0]

    def fetch(self, span: slice) -> tuple[bytes | None, buckets.Stamp | None]:
        """As `read`, with the stamp of those very bytes if the file system gives it."""
        path = self.detours.get(self.path, self.path)
        return (None, None) if path is None else buckets.fetch(self.fs, path, span)

    def write(self, contents: bytes) -> None:
        if self.is_local:  # on S3 this would create a misspelt bucket
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        self.fs.pipe_file(self.path, contents)

    def stamp(self) -> buckets.Stamp | None:
        """None if there is no such file."""
        path = self.detours.get(self.path, self.path)
        return None if path is None else buckets.stamp(self.fs, path)

    def files(self) -> dict[str, buckets.Stamp]:
        """Every file below this folder, by its path from here. Detours are not followed."""
        return buckets.files_under(self.fs, self.path)

    def entries(self) -> set[str]:
        """The names in this folder, except a writer's own; none if it does not exist."""
        if self.detours:
            prefix = f"{self.path}/"
            paths = {prefix + name for name in self.files()} | self.detours.keys()
            inside = (p for p in paths if p.startswith(prefix) and self.detours.get(p, p))
            names = {path.removeprefix(prefix).partition("/")[0] for path in inside}
        else:
            names = buckets.names_in(self.fs, self.path)
        return {name for name in names if not name.startswith(WORKING)}

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies inside it."""
        same_kind = self.fs.protocol == other.fs.protocol
        return same_kind and f"{other.path}/".startswith(f"{self.path}/")

    def store(self, *, read_only: bool) -> Store:
        if self.is_local:
            return LocalStore(self.path, read_only=read_only)
        # zarr would make the asynchronous twin through JSON, which cannot hold every option.
        fs = self.fs
        if fs.async_impl:
            fs = type(fs)(*fs.storage_args, **fs.storage_options | {"asynchronous": True})
        return FsspecStore.from_mapper(fs.get_mapper(self.path), read_only, buckets.ABSENCES)

    def delete(self) -> None:
        """Remove this folder, with all that it holds."""
        if not self.is_local:
            buckets.delete(self.fs, [f"{self.path}/{name}" for name in self.files()])
        elif self.fs.exists(self.path):
            shutil.rmtree(self.path)

    def errors(self, verb: str) -> AbstractContextManager[None]:
        """Report any failure of the file system as "Cannot `verb` this place"."""
        return reported_as(f"Cannot {verb} {self.name}")


@contextmanager
def reported_as(failure: str) -> Iterator[None]:
    """Turn any error of a file system or codec into a `StoreError` that starts with `failure`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each has errors of its own
        raise StoreError(f"{failure} ({reason(error)}).") from None


def _for_shared_use(fs: fsspec.AbstractFileSystem) -> fsspec.AbstractFileSystem:
    """Other processes write to a bucket too, so a listing that one remembers goes stale."""
    options = {"use_listings_cache": False} | fs.storage_options
    if buckets.is_s3(fs):
        pool = {"max_pool_connections": buckets.REQUESTS_AT_ONCE}
        options["config_kwargs"] = pool | (fs.config_kwargs or {})
    return type(fs)(*fs.storage_args, **options)
