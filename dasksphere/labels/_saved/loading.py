"""Loading one save of a result, whole, or raising an error."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import zarr

from dasksphere._storage import replacing
from dasksphere._storage.buckets import Stamp, together
from dasksphere._storage.identity import IDENTITY
from dasksphere._storage.nodes import Node, read_nodes, read_root_node
from dasksphere._storage.urls import Location
from dasksphere.engine._passes.resources import Resources
from dasksphere.engine._sources.zarr_arrays import ZarrSource
from dasksphere.engine._sources.zarr_chunks import ZarrChunks
from dasksphere.engine.lazy import Array
from dasksphere.errors import StoreError
from dasksphere.labels._containers.files import not_found
from dasksphere.labels._saved import writing
from dasksphere.labels._saved.format import (
    FORMAT_VERSION,
    Contents,
    array_layout,
    checksum,
    decode,
    entries_of,
)
from dasksphere.labels._stores import RESULT_HEADER

_LOADED_SHARE = 0.25  # of the memory budget; larger results stay lazy


def load(location: Location) -> Contents:
    root = read_root_node(location)
    if root is None:
        raise not_found(location.name)
    header = _header(root)
    written = root.folder.stamps([replacing.ROOT_METADATA])
    try:
        values = _read_arrays(root, header)
    except (ValueError, RuntimeError) as error:
        _require_same_save(location, root, written)
        raise StoreError(f"The result at {location.name} is damaged: {error}") from error
    _require_same_save(location, root, written)
    return decode(header, values)


def _header(root: Node) -> dict[str, Any]:
    name, header = root.folder.name, root.attrs.get(RESULT_HEADER)
    if root.array is not None or not isinstance(header, dict):
        raise StoreError(f"{name} is not a saved result. To analyse a store, use open.")
    if header.get("format") not in range(1, FORMAT_VERSION + 1):
        raise StoreError(
            f"{name} has format {header.get('format')}, and this version of dasksphere reads up "
            f"to format {FORMAT_VERSION}. Upgrade dasksphere."
        )
    header = dict(header)
    if header.pop("checksum", None) != checksum(header):
        raise StoreError(
            f"The result at {name} is damaged: its header does not match its checksum."
        )
    return header


def _require_same_save(location: Location, root: Node, written: list[Stamp | None]) -> None:
    """Results of format 1 have no identity, but their files have stamps."""
    now, stamps = location.all_of(
        partial(read_root_node, location), partial(root.folder.stamps, [replacing.ROOT_METADATA])
    )
    if now is None or now.attrs != root.attrs or stamps != written:
        raise StoreError(f"{location.name} was replaced while it was being loaded. Load it again.")


def _read_arrays(root: Node, header: Mapping[str, Any]) -> dict[str, Array]:
    entries = {entry["path"]: entry for entry in entries_of(header)}
    nodes = read_nodes(root.folder, entries, [root.zarr_format])
    arrays = {path: _checked(nodes.get(path), entries[path], root) for path in entries}
    total = sum(array.nbytes for array in arrays.values())
    crowded = total > _LOADED_SHARE * Resources.local().memory

    def read(path: str) -> Array:
        array, folder = arrays[path], nodes[path].folder
        is_large = array.dtype.kind in "biufc" and array.nbytes > writing.CHUNK_BYTES
        if crowded and is_large and entries[path]["role"] == "variable":
            return ZarrSource.of(array, folder).as_array()
        return ZarrChunks(array, folder, sparse=False).read_all()

    needs_threads = root.folder.is_remote or total > writing.CHUNK_BYTES
    return dict(zip(arrays, (together if needs_threads else map)(read, arrays), strict=True))


def _checked(node: Node | None, entry: Mapping[str, Any], root: Node) -> zarr.Array:
    if node is None or (array := node.array) is None:
        raise ValueError(f"its array {entry['path']!r} is missing")
    if not array_layout(array.shape, array.chunks, array.dtype).items() <= entry.items():
        raise ValueError(f"its array {entry['path']!r} does not match the header")
    if node.attrs.get(IDENTITY) != root.attrs.get(IDENTITY):
        raise ValueError(f"its array {entry['path']!r} is from another save")
    return array
