"""The saved form of a result: a zarr group with a version, and checksums on all that it holds."""

import hashlib
import json
import warnings
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypeVar

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from dasksphere.engine.locations import Location, PathLike
from dasksphere.engine.resources import Resources
from dasksphere.engine.zarr_source import StrictStore
from dasksphere.errors import StoreError
from dasksphere.labels import escaping, replacing
from dasksphere.labels.axes import Features, coords_on
from dasksphere.labels.stores import open_node, strict_source
from dasksphere.labels.writing import uninterrupted, write_group

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

FORMAT_VERSION = 1
_APART = "_coordinate"
_HEADER = "dasksphere"
_FEATURE_ARRAYS = {"mask": "feature_mask", "weights": "feature_weights"}
_STORE_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_CHUNK_BYTES = 2**24
_LOADED_SHARE = 0.25  # of the memory budget; larger results stay lazy


class Contents(NamedTuple):
    kind: str
    variables: dict[str, xr.DataArray]
    settings: dict[str, Any]
    features: Features | None


def set_apart(labelled: Labelled, variables: Container[Any]) -> Labelled:
    """Rename the coordinates, such as a user's "weights", whose names `variables` have taken."""
    return _renamed(
        labelled, {name: f"{name}{_APART}" for name in labelled.coords if name in variables}
    )


def _put_back(labelled: Labelled, variables: Iterable[str]) -> Labelled:
    return _renamed(
        labelled, {name + _APART: name for name in variables if name + _APART in labelled.coords}
    )


def _renamed(labelled: Labelled, names: Mapping[Any, str]) -> Labelled:
    return labelled.rename(names) if names else labelled


def save(
    kind: str,
    dataset: xr.Dataset,
    features: Features | None,
    path: PathLike,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
) -> None:
    target = Location.of(path, storage_options)
    require_target(target, overwrite, features.origin if features else None)
    dataset, header = _encode(kind, dataset, features)
    with replacing.draft_of(target) as draft:
        uninterrupted(_seal, write_group(dataset, draft), header)
        _require_free(target, overwrite)


def require_target(target: Location, overwrite: bool, origin: Location | None) -> None:
    """Refuse a place where saving would harm the data at `origin`, or anything else."""
    if origin is not None and target.holds(origin):
        raise StoreError(
            f"{target.name} overlaps the data's own store, {origin.name}. Save elsewhere."
        )
    with target.errors("write"):
        _require_free(target, overwrite)
        _require_outside_stores(target)


def _require_outside_stores(target: Location) -> None:
    for folder in list(PurePosixPath(target.path).parents)[:-1]:
        with suppress(PermissionError):  # a bucket's key may be confined to one prefix
            if any(target.fs.exists(f"{folder}/{name}") for name in _STORE_MARKERS):
                raise StoreError(f"{target.name} lies inside another zarr store. Save beside it.")


def _require_free(target: Location, overwrite: bool) -> None:
    fs = target.fs
    if fs.isfile(target.path):
        raise StoreError(f"{target.name} is a file, and no part of a saved result. Save elsewhere.")
    listed = fs.ls(target.path, detail=False) if fs.exists(target.path) else []
    entries = {entry.rstrip("/").rpartition("/")[2] for entry in listed}
    existing = replacing.latest_whole(target)
    if not entries and existing is target:
        return
    try:
        ours = {replacing.MARKER, *_open(existing)[1]["arrays"]}
    except StoreError:
        ours = set()
    if not ours or (existing is target and entries - ours):
        raise StoreError(
            f"{target.name} holds files that are no part of a saved result, and saving would "
            "delete them. Save to another path."
        )
    if not overwrite:
        raise StoreError(f"{target.name} holds a result already; overwrite=True replaces it.")


def _encode(
    kind: str, dataset: xr.Dataset, features: Features | None
) -> tuple[xr.Dataset, dict[str, Any]]:
    settings = dataset.attrs
    header: dict[str, Any] = {"format": FORMAT_VERSION, "kind": kind, "settings": settings}
    header["variables"] = list(dataset.data_vars)
    ours = {}
    if features is not None:
        dataset = dataset.assign_coords(
            set_apart(xr.Dataset(coords=features.coords), dataset.data_vars).coords
        )
        header["features"] = {
            "dims": features.dims,
            "shape": features.shape,
            "named": features.named,
            "attrs": features.attrs,
        }
        for field, name in _FEATURE_ARRAYS.items():
            if getattr(features, field) is not None:
                ours[name] = xr.Variable(features.dims, getattr(features, field))
    stacked = {
        d: i.names
        for d, i in dataset.indexes.items()
        if d in dataset.dims and isinstance(i, pd.MultiIndex)
    }
    dataset = dataset.reset_index(list(stacked))
    reserved = (*header["variables"], *_FEATURE_ARRAYS.values(), replacing.MARKER)
    stored = escaping.stored_names(dataset.coords, reserved)
    arrays = {stored.get(name, name): each for name, each in dataset.variables.items()} | ours
    header |= {"stacked": stacked, "arrays": list(arrays)}
    header["renamed"] = {new: name for name, new in stored.items() if new != name}
    header["attrs"] = {name: escaping.decoding_attrs(each.attrs) for name, each in arrays.items()}
    variables = {name: _storable(variable) for name, variable in arrays.items()}
    dataset = xr.Dataset(variables, attrs=_plain(settings)).set_coords(list(stored.values()))
    return dataset, _plain(header)


def _storable(variable: xr.Variable) -> xr.Variable:
    """A copy in even chunks, one to a task, and free of the encoding of wherever it came from."""
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind not in "OUT":
        values = variable.data
    else:
        values = np.asarray(variable.values, object)
        if pd.api.types.infer_dtype(values.ravel(), skipna=False) != "string":
            values = np.asarray(pd.Series(values.ravel()).infer_objects()).reshape(values.shape)
        if values.dtype == object:
            values = np.where(pd.isna(values), "", values).astype(np.dtypes.StringDType())
    if hasattr(values, "dask"):
        chunks = values.chunksize
        values = values.rechunk(chunks)
    else:
        chunks = da.core.normalize_chunks("auto", values.shape, _CHUNK_BYTES, np.dtype(float))
        chunks = tuple(max(sizes[0], 1) for sizes in chunks)
    encoding = {"chunks": chunks, "compressors": (*_compression(values.dtype), Crc32cCodec())}
    withheld = escaping.decoding_attrs(variable.attrs)
    attrs = {key: value for key, value in variable.attrs.items() if key not in withheld}
    return xr.Variable(variable.dims, values, _plain(attrs), encoding)


def _compression(dtype: np.dtype) -> tuple[ZstdCodec, ...]:
    """Computed floats barely compress, and trying would take longer than writing them."""
    return () if dtype.kind in "fc" else (ZstdCodec(),)


def _plain(value: Any) -> Any:
    """As JSON will give it back."""
    return json.loads(
        json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    )


def _seal(group: zarr.Group, header: dict[str, Any]) -> None:
    group.attrs[_HEADER] = header | {"checksum": _checksum(group, header)}
    with warnings.catch_warnings():
        # Not yet in zarr's specification, but xarray warns of every store that lacks it.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(group.store)


def _checksum(group: zarr.Group, header: Mapping[str, Any]) -> str:
    """Of the header and the arrays' shapes, types and attributes. Each chunk carries its own."""
    arrays = {
        name: [a.shape, a.chunks, a.metadata.dimension_names, a.attrs.asdict()]  # type: ignore[union-attr]
        for name, a in group.arrays()
    }
    return hashlib.sha256(json.dumps([header, arrays], sort_keys=True).encode()).hexdigest()


def _open(location: Location) -> tuple[zarr.Group, dict[str, Any]]:
    group = open_node(location.store(read_only=True), "", location.name)
    header: Any = group.attrs.get(_HEADER)
    if not (isinstance(group, zarr.Group) and isinstance(header, dict) and "arrays" in header):
        raise StoreError(f"{location.name} is not a saved result. To analyse a store, use open.")
    return group, dict(header)


def load(path: PathLike, storage_options: Mapping[str, Any] | None) -> Contents:
    location = replacing.latest_whole(Location.of(path, storage_options))
    group, header = _open(location)
    if header.get("format") != FORMAT_VERSION:
        raise StoreError(
            f"{location.name} has format {header.get('format')}, and this version of dasksphere "
            f"reads format {FORMAT_VERSION}. Upgrade dasksphere."
        )
    try:
        if header.pop("checksum", None) != _checksum(group, header):
            raise ValueError("its metadata do not match their checksum")
        store = StrictStore(group.store, location.name)
        dataset = xr.open_zarr(store, consolidated=False, chunks=None, mask_and_scale=False)
        if dataset.nbytes > _LOADED_SHARE * Resources.local().memory:
            large = [name for name in header["variables"] if dataset[name].nbytes > _CHUNK_BYTES]
            for name in large:
                source = strict_source(
                    dict(group.arrays())[name], location.name, location, sparse=False
                )
                dataset[name] = dataset[name].copy(data=source.as_array())
        for variable in dataset.variables.values():
            if variable.chunks is None:
                variable.load()
    except (ValueError, KeyError, RuntimeError) as error:
        raise StoreError(f"The result at {location.name} is damaged: {error}") from error
    return _decode(dataset, header)


def _decode(dataset: xr.Dataset, header: Mapping[str, Any]) -> Contents:
    for name, variable in dataset.variables.items():
        variable.encoding = {}
        variable.attrs.pop("_FillValue", None)
        variable.attrs |= header["attrs"][name]
    arrays = {
        field: dataset[name].values for field, name in _FEATURE_ARRAYS.items() if name in dataset
    }
    coords = {header["renamed"].get(name, name): c for name, c in dataset.coords.variables.items()}
    dataset = xr.Dataset({name: dataset.variables[name] for name in header["variables"]}, coords)
    dataset = dataset.set_index(header["stacked"])
    names, features = header["variables"], None
    if (saved := header.get("features")) is not None:
        dims = tuple(saved["dims"])
        labels = coords_on(_put_back(dataset.coords.to_dataset(), names).coords, dims)
        features = Features(
            dims, tuple(saved["shape"]), labels, saved["named"], attrs=saved["attrs"], **arrays
        )
    variables = {name: _put_back(dataset[name], names) for name in names}
    return Contents(header["kind"], variables, header["settings"], features)
