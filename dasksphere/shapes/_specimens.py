"""Which landmarks have a shape, and which of them slide."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dasksphere._landmarks import Specimens
from dasksphere.errors import InputError
from dasksphere.labels.axes import Features, index_of, positions
from dasksphere.shapes._math.sliding import PLANE_POINTS, Semilandmarks

CURVE = "curve"  # the coordinate that numbers each landmark's curve, and is negative off them
ALIGNED_MARK = "dasksphere_aligned"  # an attribute: the curves have had their chance to slide
PAIRS_REMEDY = (
    "Check that no pair is left out, and how the numbers count: from 1 where the landmarks are "
    "labelled so, as those of a TPS file are, and otherwise from 0."
)


def as_shapes(landmarks: Any, sample_dim: Hashable | None) -> Specimens:
    specimens = Specimens.of(landmarks, sample_dim)
    k, m = specimens.shape
    if k < max(m, 3) or m < 2:
        raise InputError(
            f"The data have {k} landmarks with {m} coordinates each. A shape needs at least two "
            "coordinates, and as many landmarks but at least three. Check that the axes are "
            "(specimen, landmark, coordinate)."
        )
    return specimens


def require_one_unit(sample_coords: Mapping[Any, Any], features: Features) -> None:
    """Refuse sizes from a file whose scales differ, and were not applied."""
    if features.attrs.get("scaling") != "none" or "scale" not in sample_coords:
        return
    if len(pd.unique(np.ravel(sample_coords["scale"]))) > 1:
        raise InputError(
            "The specimens' scales differ or are missing, and were not applied, so their sizes "
            "share no unit. Read the specimens that have a scale with scale=True. If the "
            "coordinates are in one unit already, analyse x.drop_vars('scale')."
        )


def landmark_positions(features: Features, **given: np.ndarray) -> list[np.ndarray]:
    """Where the landmarks that each argument names stand among the unmasked ones.

    They are labels if all of them are, and otherwise positions from 0.
    """
    k, labels = features.shape[0], index_of(features.coords, features.dims[0])
    is_used = np.ones(k, bool) if features.mask is None else features.mask[:, 0]
    labels = pd.Index(labels if labels is not None and labels.is_unique else [], object)
    found = {name: labels.get_indexer(each.ravel().astype(object)) for name, each in given.items()}
    by_label = all((each >= 0).all() for each in found.values())
    for name, each in given.items():
        if not by_label and each.dtype.kind in "iuf":
            found[name] = pd.RangeIndex(k).get_indexer(each.ravel())
        for unknown in each.ravel()[found[name] < 0][:1].tolist():
            raise InputError(
                f"{name} names {unknown!r}, which is neither a landmark's label nor a position "
                f"from 0 to {k - 1}. If the numbers count from 1, as in R, subtract 1."
            )
        for masked in each.ravel()[~is_used[found[name]]][:1].tolist():
            raise InputError(f"{name} names the masked landmark {masked!r}. Leave it out.")
    return [(is_used.cumsum() - 1)[found[name]].reshape(given[name].shape) for name in given]


def has_numbered_landmarks(features: Features) -> bool:
    """Whether some labels are numbers, and so say where the count starts."""
    labels = index_of(features.coords, features.dims[0])
    return labels is not None and any(map(pd.api.types.is_integer, labels))


def as_table(name: str, rows: Any, columns: tuple[str, ...]) -> np.ndarray:
    """Rows of landmarks, from anything like a list of tuples."""
    if isinstance(rows, pd.DataFrame):  # the middle column goes by many names
        places = {columns[0]: -1, columns[-1]: 1}
        rows = rows.iloc[:, np.argsort([places.get(str(c).lower(), 0) for c in rows], stable=True)]
    table = np.array(rows if hasattr(rows, "shape") else list(rows), object)
    if table.size and (table.ndim > 2 or table.shape[-1] != len(columns)):
        raise InputError(f"Each row of {name} must name the landmarks ({', '.join(columns)}).")
    return np.array(table.tolist()).reshape(-1, len(columns))


def semilandmarks_of(specimens: Specimens, curves: Any, surface: Any) -> Semilandmarks:
    """Those that the arguments name. Without `curves`, the data's own curves slide."""
    features, (k, m) = specimens.features, specimens.shape
    triples = as_table("curves", [] if curves is None else curves, ("before", "sliding", "after"))
    points = np.array([] if surface is None else list(np.asarray(surface).flat))
    if points.dtype == bool:
        (triples,) = landmark_positions(features, curves=triples)
        points = _chosen(features, surface)
    else:
        triples, points = landmark_positions(features, curves=triples, surface=points)
    if curves is None and CURVE in features.coords and ALIGNED_MARK not in features.attrs:
        triples = _along_curves(features)
    if len(points) and (m != 3 or k < PLANE_POINTS):
        raise InputError(
            f"A surface needs three coordinates and at least {PLANE_POINTS} landmarks. Give the "
            "points of an outline as curves."
        )
    for row in np.flatnonzero((triples == np.roll(triples, 1, axis=1)).any(axis=1))[:1]:
        raise InputError(f"Row {row} of curves repeats a landmark; it needs three different ones.")
    semilandmarks = Semilandmarks(triples, points)
    for position in np.flatnonzero(np.bincount(semilandmarks.sliding) > 1)[:1]:
        raise InputError(
            f"The landmark at position {position} is made to slide twice. Name it once, in the "
            "middle of one row of curves or in surface."
        )
    return semilandmarks


def _chosen(features: Features, surface: Any) -> np.ndarray:
    """Where a boolean for each landmark is true, among the unmasked ones."""
    surface = surface.to_series() if isinstance(surface, xr.DataArray) else surface
    labels, chosen = index_of(features.coords, features.dims[0]), np.ravel(surface).astype(bool)
    is_labelled = isinstance(surface, pd.Series) and not isinstance(surface.index, pd.RangeIndex)
    given = surface.index if is_labelled and labels is not None else None
    if len(chosen) != (k := features.shape[0]):
        raise InputError(f"surface is a mask of {len(chosen)} landmarks, and the data have {k}.")
    order = positions(given, k, labels, k, "surface")
    chosen = chosen if order is None else chosen[order]
    return np.flatnonzero(chosen if features.mask is None else chosen[features.mask[:, 0]])


def _along_curves(features: Features) -> np.ndarray:
    """Every point with a neighbour on each side along its curve. The ends stay fixed."""
    numbers = np.asarray(features.coords[CURVE])
    if numbers.dtype.kind != "i" or features.coords[CURVE].dims != features.dims[:1]:
        return np.empty((0, 3), int)
    numbers = numbers if features.mask is None else numbers[features.mask[:, 0]]
    order = np.argsort(numbers, kind="stable")
    triples = np.column_stack([order[:-2], order[1:-1], order[2:]])
    return triples[(numbers[triples[:, 0]] == numbers[triples[:, 2]]) & (numbers[order[2:]] >= 0)]
