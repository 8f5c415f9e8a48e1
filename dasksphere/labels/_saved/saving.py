"""Saving a result, where that harms nothing else."""

import json
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import dasksphere
from dasksphere._storage import buckets, replacing
from dasksphere._storage.identity import new_identity
from dasksphere._storage.urls import Location
from dasksphere.engine._passes.resources import active_client
from dasksphere.engine.lazy import is_lazy
from dasksphere.errors import StoreError
from dasksphere.labels._saved import writing
from dasksphere.labels._saved.format import FORMAT_VERSION, Contents, checksum, encode, entries_of
from dasksphere.labels._saved.stored_arrays import (
    StoredArray,
)
from dasksphere.labels._stores import RESULT_HEADER

_SMALL_BYTES = 2**26  # of a result that goes to a bucket from this process


def save(contents: Contents, target: Location, overwrite: bool) -> None:
    origin = contents.features.origin if contents.features else None
    check = partial(require_target, target, overwrite, origin)
    arrays: dict[str, StoredArray] = {}
    groups: dict[str, dict[str, Any]] = {}
    header: dict[str, Any] = {"format": FORMAT_VERSION, "written_by": dasksphere.__version__}
    header |= encode(contents, "", arrays, groups)
    header["checksum"] = checksum(header)
    attrs = groups.pop("") | new_identity() | {RESULT_HEADER: header}
    values = [array.values for array in arrays.values()]
    small = sum(each.nbytes for each in values) <= _SMALL_BYTES
    if target.is_local or not small or is_lazy(*values):
        check()  # before the work, as well as at the last moment
    shared = not small or (is_lazy(*values) and active_client() is not None)
    with replacing.replacing_group(target, check=check, shared=shared) as draft:
        writing.write_group(draft, arrays, attrs, groups, consolidated=True)


def require_target(target: Location, overwrite: bool, origin: Location | None) -> None:
    """Refuse a place where saving would harm the data at `origin`, or anything else."""
    if origin is not None and target.holds(origin):
        raise StoreError(
            f"{target.name} overlaps the data's own store, {origin.name}. Save elsewhere."
        )
    with target.errors("write"):
        target.all_of(
            partial(_require_free, target, overwrite), partial(_require_outside_stores, target)
        )


def _require_outside_stores(target: Location) -> None:
    def exists(path: str) -> bool:
        with suppress(PermissionError):  # a bucket's key may be confined to one prefix
            return buckets.stamp(target.fs, path) is not None
        return False

    folders = list(PurePosixPath(target.path).parents)[:-1]
    names = (replacing.ROOT_METADATA, *replacing.FORMAT_2_ROOTS)
    checks = (partial(exists, f"{folder}/{name}") for folder in folders for name in names)
    if any(target.all_of(*checks)):
        raise StoreError(f"{target.name} lies inside another zarr store. Save beside it.")


def _require_free(target: Location, overwrite: bool) -> None:
    is_file, entries, (existing, root) = target.all_of(
        target.stamp, target.entries, partial(replacing.read_root, target)
    )
    if is_file:
        raise StoreError(f"{target.name} is a file, and no part of a saved result. Save elsewhere.")
    entries = entries if existing is target else existing.entries()
    if not entries:
        return
    try:
        header = json.loads(root)["attributes"][RESULT_HEADER]
        ours = {replacing.ROOT_METADATA, *(e["path"].partition("/")[0] for e in entries_of(header))}
    except (ValueError, KeyError, TypeError):  # another kind of store, or a later format
        ours = set()
    if entries - ours:
        raise StoreError(
            f"{target.name} holds files that are no part of a saved result, and saving would "
            "delete them. Save to another path."
        )
    if not overwrite:
        raise StoreError(f"{target.name} holds a result already; overwrite=True replaces it.")
