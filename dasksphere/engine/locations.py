"""Paths and URLs of stores, and naming them without their secrets."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from dasksphere.errors import StoreError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    """A place on any fsspec file system."""

    fs: fsspec.AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)
    name: str  # safe to print

    @classmethod
    def of(cls, where: PathLike, storage_options: Mapping[str, Any] | None = None) -> Self:
        text = os.fspath(where)
        name = re.sub(r"(?<=://)[^/]*@|\?.*", "", text) if "://" in text else text
        try:
            fs, path = fsspec.url_to_fs(text, **(storage_options or {}))
        except (ImportError, ValueError) as error:
            raise StoreError(f"Cannot reach {name}: {error}") from None
        if isinstance(fs, LocalFileSystem):
            path = os.path.realpath(path)  # workers may start in another folder
        fs.invalidate_cache()
        return cls(fs, path.rstrip("/") or "/", name)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def beside(self, suffix: str) -> Self:
        return type(self)(self.fs, self.path + suffix, self.name + suffix)

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies inside it."""
        same_kind = self.fs.protocol == other.fs.protocol
        return same_kind and f"{other.path}/".startswith(f"{self.path}/")

    def store(self, *, read_only: bool) -> Store:
        if self.is_local:
            return LocalStore(self.path, read_only=read_only)
        return FsspecStore.from_mapper(self.fs.get_mapper(self.path), read_only=read_only)
