"""Where features lie in an image or on a surface, and matching new samples to a model by that.

`ingest` records the geometry in attributes, which docs/files.md lists. Features inside a mask lie
along one dimension, and have their positions on the whole grid as coordinates.
"""

from collections.abc import Hashable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dasksphere._math.geometry import (
    GEOMETRY_REMEDIES,
    same_geometry,
    same_labels,
    side_of,
    voxel_map,
)
from dasksphere.errors import InputError
from dasksphere.labels._inputs import CohortData, parts_of
from dasksphere.labels.axes import Features, variables_of

VOLUME_DIMS = ("i", "j", "k")
SURFACE_DIMS = ("vertex", "ray", "grayordinate")
_PLACE_COORDS = {*VOLUME_DIMS, "x", "y", "z", "vertex", "structure", "hemisphere"}


def unmasked(array: xr.DataArray, fill: float = np.nan) -> xr.DataArray:
    """`array` on its whole grid, whose dimensions come last, with `fill` outside its mask."""
    dims, grid = _grid_of(array.dims)
    array = array.transpose(..., *dims)
    whole = tuple(array.attrs.get("unmasked_shape", array.shape[-len(dims) :]))
    if not ("unmasked_shape" in array.attrs and all(name in array.coords for name in grid)):
        if array.shape[-len(dims) :] != whole:
            raise InputError(f"The array is only part of its grid of shape {whole}; use all of it.")
        return array
    lead = array.shape[: -len(dims)]
    sizes = {dim: array.sizes[dim] for dim in dims}
    places = [array[name].variable.set_dims(sizes).values.ravel() for name in grid]
    offsets = np.ravel_multi_index(places, whole, order="F")
    # Each map is in Fortran order, as NIfTI files are, so that writing it transposes nothing.
    maps = np.full((prod(lead), prod(whole)), fill, np.result_type(array.dtype, np.float32))
    maps[:, offsets] = array.values.reshape(len(maps), -1)
    reversed_grid = maps.reshape(*lead, *whole[::-1])
    coords = {name: c for name, c in array.coords.items() if not set(c.dims) & set(dims)}
    order = (*array.dims[: len(lead)], *grid[::-1])
    return xr.DataArray(reversed_grid, coords, order, array.name, array.attrs).transpose(..., *grid)


def _grid_of(dims: tuple[Hashable, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Which of `dims` lie on a grid, and the dimensions of that grid; none for other data."""
    if "voxel" in dims:
        return ("voxel",), VOLUME_DIMS
    if set(VOLUME_DIMS) <= set(dims):
        return VOLUME_DIMS, VOLUME_DIMS
    along = tuple(dim for dim in SURFACE_DIMS if dim in dims)[:1]
    return along, along


def is_one_volume(data: object) -> bool:
    return isinstance(data, xr.DataArray) and set(data.dims) - {"vector"} == set(VOLUME_DIMS)


def on_grid_of(parts: CohortData, model: Features) -> CohortData:
    """New samples on a model's grid and within its mask, or an error if that cannot be exact."""
    own = parts.features
    (own_dims, grid), (model_dims, model_grid) = _grid_of(own.dims), _grid_of(model.dims)
    if not grid or grid != model_grid:
        return parts
    _require_same_side(own, model)
    to_own = _index_map(own, model, grid)
    shapes = _whole_shape(own, grid), _whole_shape(model, grid)
    have_affines = grid == VOLUME_DIMS and "affine" in own.attrs and "affine" in model.attrs
    if have_affines or shapes[0] == shapes[1]:
        wanted, held = _places(model, grid), _places(own, grid)
        if wanted is not None and (held is not None or _is_whole(own)):
            return _picked(parts, model_dims[0], to_own[:, :-1] @ wanted + to_own[:, -1:])
        if own_dims == model_dims == VOLUME_DIMS and _is_whole(own) and _is_whole(model):
            return _reoriented(parts, model, to_own)
    elif "unmasked_shape" in own.attrs and "unmasked_shape" in model.attrs:
        _refuse("whole shape", *shapes, GEOMETRY_REMEDIES["surface_sizes"])
    _require_covered(np.array_equal(to_own, np.eye(*to_own.shape)))
    return parts


def _require_same_side(own: Features, model: Features) -> None:
    theirs, ours = _sides(own), _sides(model)
    if theirs and ours and theirs != ours:
        raise InputError(
            f"The new samples are of the {theirs}, but the model is of the {ours}. If their "
            "vertices do correspond, pass the bare values, as in x.data.data."
        )


def _sides(features: Features) -> str | None:
    labels = variables_of(features.coords).get("hemisphere")
    sides = {side_of(features.attrs)} if labels is None else set(labels.values.tolist())
    if sides == {"L", "R"}:
        return "two hemispheres"
    return "left side" if sides == {"L"} else "right side" if sides == {"R"} else None


def _index_map(own: Features, model: Features, grid: tuple[str, ...]) -> np.ndarray:
    """The matrix that takes positions on the model's grid to those on the new samples' grid."""
    stated = [name for name in GEOMETRY_REMEDIES if name in own.attrs and name in model.attrs]
    to_own = np.eye(len(grid), len(grid) + 1, dtype=int)
    for name in stated:
        theirs, ours = own.attrs[name], model.attrs[name]
        if name == "affine" and grid == VOLUME_DIMS:
            found = voxel_map(ours, theirs)
            # A file does not say whether its vectors turn with the grid.
            has_vectors = "vector" in own.dims
            if found is not None and not (has_vectors and (found.diagonal() != 1).any()):
                to_own = found
                continue
        if not same_geometry(name, theirs, ours):
            _refuse(name, theirs, ours, GEOMETRY_REMEDIES[name])
    return to_own


def _refuse(name: str, theirs: Any, ours: Any, remedy: str) -> None:
    raise InputError(
        f"The {name} of the new samples is {theirs}, but the model's is {ours}. {remedy}"
    )


def _whole_shape(features: Features, grid: tuple[str, ...]) -> tuple[int, ...]:
    sizes = dict(zip(features.dims, features.shape, strict=True))
    return tuple(features.attrs.get("unmasked_shape", [sizes.get(dim) for dim in grid]))


def _is_whole(features: Features) -> bool:
    """Whether no part of an unmasked grid has been cut off, which would outdate its affine."""
    sizes = dict(zip(features.dims, features.shape, strict=True))
    dims, grid = _grid_of(features.dims)
    is_labelled = any(dim in features.coords for dim in dims)
    return not is_labelled and tuple(sizes[dim] for dim in dims) == _whole_shape(features, grid)


def _places(features: Features, grid: tuple[str, ...]) -> np.ndarray | None:
    """(grid dimension, feature): where masked features lie. None for others."""
    coords = variables_of(features.coords)
    if "unmasked_shape" not in features.attrs or not all(name in coords for name in grid):
        return None
    if len({coords[name].dims for name in grid}) > 1 or coords[grid[0]].dtype.kind not in "iu":
        return None
    return np.stack([coords[name].values for name in grid])


def _reoriented(parts: CohortData, model: Features, to_own: np.ndarray) -> CohortData:
    source, dims = parts.source, list(parts.dims)
    for dim, (*steps, start) in zip(VOLUME_DIMS, to_own, strict=True):
        axis, along = parts.dims.index(dim), int(np.flatnonzero(steps)[0])
        dims[axis] = VOLUME_DIMS[along]
        picked = start + steps[along] * np.arange(model.shape[model.dims.index(dims[axis])])
        _require_covered((picked >= 0) & (picked < source.shape[axis]))
        if not np.array_equal(picked, np.arange(source.shape[axis])):
            source = source.take(axis, picked)
    features = replace(parts.features, dims=tuple(dims[1:]), shape=source.shape[1:])
    return parts._replace(source=source, features=features)


def _picked(parts: CohortData, masked_dim: str, wanted: np.ndarray) -> CohortData:
    """The features at the positions `wanted` of their own grid, along `masked_dim`."""
    own = parts.features
    dims, grid = _grid_of(own.dims)
    whole, held = _whole_shape(own, grid), _places(own, grid)
    _require_covered((wanted.T >= 0) & (whole > wanted.T))
    picked = np.ravel_multi_index(tuple(wanted), whole)
    if held is not None:
        picked = pd.Index(np.ravel_multi_index(tuple(held), whole)).get_indexer(picked)
        _require_covered(picked >= 0)
    others = [dim for dim in own.dims if dim not in dims]
    source = parts.source.transpose([0, *map(parts.dims.index, (*dims, *others))])
    if len(dims) > 1:
        shape = (source.shape[0], prod(whole), *source.shape[1 + len(dims) :])
        source = parts_of(source.as_array().reshape(shape), None).source
    if not np.array_equal(picked, np.arange(source.shape[1])):
        source = source.take(1, picked)
    labels = xr.Dataset(coords=own.coords).drop_vars(grid, errors="ignore")
    labels = labels.isel({masked_dim: picked}, missing_dims="ignore")
    features = replace(
        own, dims=(masked_dim, *others), shape=source.shape[1:], coords=labels.coords
    )
    return parts._replace(source=source, features=features)


def _require_covered(is_held: ArrayLike) -> None:
    if not np.all(is_held):
        raise InputError(
            "The new samples do not cover all of the model's features. Ingest them on the same "
            "grid, with the same mask or with none."
        )


def require_same_places(own: Features, model: Features) -> None:
    """Refuse features that have been matched by position, but whose coordinates disagree."""
    theirs, ours = variables_of(own.coords), variables_of(model.coords)
    for name in (name for name in ours if name in theirs and name not in model.dims):
        first, second = theirs[name], ours[name]
        in_a_mask = second.dims == ("voxel",) and second.dtype.kind == "i"
        on_a_surface = name in _PLACE_COORDS and set(second.dims) <= set(SURFACE_DIMS)
        are_at_hand = first.chunks is None and second.chunks is None
        if (
            (in_a_mask or on_a_surface)
            and are_at_hand
            and not same_labels(first.values, second.values)
        ):
            raise InputError(
                f"The new samples lie at other places than the model's: their coordinate {name!r} "
                "differs. Make them with the same options, such as the mask or the rays."
            )
