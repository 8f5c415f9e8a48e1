"""A cohort: data together with its labels, mask and weights."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from dasksphere import views
from dasksphere.engine import extension
from dasksphere.engine.lazy import constant, evaluate
from dasksphere.engine.operator import Operator
from dasksphere.engine.passes import Matrix
from dasksphere.errors import InputError, require_choice
from dasksphere.labels import inputs, stores
from dasksphere.labels.axes import Features, coords_on
from dasksphere.labels.inputs import Parts
from dasksphere.numerics.sums import Summary

SPACES = ("sphere", "euclidean")


class Cohort:
    """Samples by features, with what every analysis of them shares. Nothing is read to make one.

    `data` is a zarr store or its path, a DataArray, a dask or NumPy array, or a DataFrame.
    `mask` is True at the features to use. `feature_weights`, such as vertex areas, weight the inner
    product. `weights` weight the samples. Each is the name of a coordinate or an array, which is
    matched by label where both have labels.

    NaN and infinity are errors by default. `nan="drop"` leaves out the samples that have any, and
    `nan="mask"` the features; both read the data at once to find them.
    """

    def __init__(
        self,
        data: Any,
        *,
        sample_dim: Hashable | None = None,
        mask: Any = None,
        feature_weights: Any = None,
        weights: Any = None,
        nan: str = "error",
    ) -> None:
        require_choice("nan", nan, ("error", "drop", "mask"))
        self._parts: Parts
        self.weights: np.ndarray | None = None
        self._gram: Summary | None = None
        if isinstance(data, Cohort):
            inputs.find_sample_dim((data.sample_dim,), sample_dim or data.sample_dim)
            self._parts, self.weights, self._gram = data._parts, data.weights, data._gram
        elif isinstance(data, Parts):
            self._parts = data
        elif stores.is_store(data):
            self._parts = stores.open_parts(data, sample_dim=sample_dim)
        else:
            self._parts = inputs.parts_of(data, sample_dim)
        if weights is not None:
            self.weights = _checked_weights(self.samples.match(weights, "weights"), "weights", 1)
        if mask is not None or feature_weights is not None:
            self._parts, self._gram = self._restricted(mask, feature_weights), None
        if nan != "error":
            complete = self._complete(nan)
            self._parts, self.weights, self._gram = complete._parts, complete.weights, None

    @property
    def samples(self) -> inputs.Samples:
        return self._parts.samples

    @property
    def features(self) -> Features:
        return self._parts.features

    @property
    def sample_dim(self) -> Hashable:
        return self.samples.dim

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return (self.sample_dim, *self.features.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._parts.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self._parts.source.dtype

    @property
    def is_lazy(self) -> bool:
        return self._parts.source.lazy

    @cached_property
    def data(self) -> xr.DataArray:
        """The values as stored, with the samples first; lazy unless they came from NumPy."""
        return self._on_labels(self._parts.source.as_array())

    def operator(self, space: str = "sphere") -> Operator:
        """The cohort as a matrix, on which statistics are written."""
        require_choice("space", space, SPACES)
        index = self.samples.index
        frame = self.features.frame
        if index is not None:
            frame = replace(frame, names=index)
        matrix = Matrix.of(self._parts.source, frame)
        cached = constant(self._gram, matrix) if self._gram and self.is_lazy else self._gram
        return Operator(matrix, space == "sphere", self.weights, cached)

    def isel(self, indexers: Mapping[Any, Any] | None = None, **by_dim: Any) -> Self:
        """Select by position, as xarray does. A single position keeps its dimension."""
        return self._select("isel", {**(indexers or {}), **by_dim})

    def sel(self, indexers: Mapping[Any, Any] | None = None, **by_dim: Any) -> Self:
        """Select by label, as xarray does. A single label keeps its dimension."""
        return self._select("sel", {**(indexers or {}), **by_dim})

    def cache(self, previous: Any = None) -> Self:
        """Form the Gram matrix now and keep it, so that later calls need not form it again.

        `previous` is a cached cohort that holds some or all of these samples, or what its
        `save_cache` wrote. Only the rows of the new samples are then computed.
        """
        from dasksphere.labels.gram_cache import known_part

        if self._gram is not None:
            return self
        op = self.operator("euclidean")
        known = None if previous is None else known_part(previous, self.samples)
        return self._changed(self._parts, self.weights, extension.gram_summary(op, known))

    def save_cache(self, path: Any, overwrite: bool = False, **options: Any) -> None:
        """Save the Gram matrix, for `cache(previous=path)` in a later session."""
        from dasksphere.labels.gram_cache import GramCache

        gram = self.cache()._gram
        assert gram is not None
        GramCache.of(gram, self.samples, self.features).save(path, overwrite, **options)

    def conformed(self, features: Features) -> Self:
        """With its features in the order of `features`, and their mask and weights."""
        own, sizes = self.features, dict(zip(self.dims, self.shape, strict=True))
        cohort, order = self, tuple(range(len(self.dims)))
        if own.named:
            dims, picks = features.correspondence(own.dims, sizes, own.coords, "The new data")
            cohort, order = self.isel(picks), (0, *map(self.dims.index, dims))
        if (
            len(order) != len(self.dims)
            or tuple(self.shape[i] for i in order[1:]) != features.shape
        ):
            raise InputError(
                f"New samples have shape {self.shape[1:]}, but {features.shape} is needed."
            )
        source = cohort._parts.source.transpose(order)
        parts = cohort._parts._replace(source=source, features=replace(features, origin=own.origin))
        return cohort._changed(parts, cohort.weights, None)

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self) -> dict[str, str]:
        """The cohort in words, one row for each fact."""
        source, features = self._parts.source, self.features
        used = "" if features.mask is None else f", {features.p:,} unmasked"
        sizes = ", ".join(
            f"{dim}: {size:,}" for dim, size in zip(self.dims[1:], self.shape[1:], strict=True)
        )
        chunks = f"chunks of {' x '.join(f'{side:,}' for side in source.chunks.sides)}"
        held = chunks if source.lazy else "in memory"
        facts = {
            "samples": f"{self.sample_dim}: {len(self):,}"
            + ", weighted" * (self.weights is not None),
            "features": f"{sizes}{used}{'' if features.weights is None else ', weighted'}",
            "values": f"{self.dtype}, {format_bytes(source.nbytes)}, {held}",
            "coordinates": ", ".join(map(str, [*self.samples.coords, *features.coords])),
            "store": features.origin.name if features.origin else "",
            "Gram matrix": "cached" if self._gram else "",
        }
        return {name: fact for name, fact in facts.items() if fact}

    def __repr__(self) -> str:
        return "\n".join(
            ["Cohort", *(f"  {name:<12} {fact}" for name, fact in self.rows().items())]
        )

    def _repr_html_(self) -> str:
        facts = (row for row in self.rows().items() if row[0] != "coordinates")
        coords = {**self.samples.coords, **self.features.coords}
        return views.card("Cohort", views.table(facts), views.labels(coords))

    def _changed(self, parts: Parts, weights: np.ndarray | None, gram: Summary | None) -> Self:
        changed = copy.copy(self)
        changed.__dict__ = {"_parts": parts, "weights": weights, "_gram": gram}
        return changed

    def _on_labels(self, values: Any) -> xr.DataArray:
        array = xr.DataArray(
            values, dims=self.dims, name=self._parts.name, attrs=self.features.attrs
        )
        return array.assign_coords(self.samples.coords).assign_coords(self.features.coords)

    def _select(self, method: str, indexers: Mapping[Any, Any]) -> Self:
        if not indexers:
            return self
        places = {f"_place_{i}": (dim, np.arange(self.shape[i])) for i, dim in enumerate(self.dims)}
        labels = self._on_labels(np.broadcast_to(np.int8(0), self.shape)).assign_coords(places)
        try:
            chosen = getattr(labels, method)(indexers)
        except (KeyError, IndexError, ValueError) as error:
            raise InputError(f"Cannot select {', '.join(map(str, indexers))}: {error}") from None
        if any(chosen[name].ndim > 1 for name in places) or not set(chosen.dims) <= set(self.dims):
            raise InputError(
                "Select along each dimension separately; use a mask for single points."
            )
        cohort = self
        for axis, name in enumerate(places):
            picked = np.atleast_1d(chosen[name].values)
            if not np.array_equal(picked, places[name][1]):
                cohort = cohort._take(axis, picked)
        return cohort

    def _take(self, axis: int, picked: np.ndarray) -> Self:
        dim, weights, gram = self.dims[axis], self.weights, None
        if not len(picked):
            raise InputError(f"The selection leaves dimension {dim!r} empty.")
        source, samples, features, name = self._parts
        source = source.take(axis, picked)
        if axis == 0:
            samples = replace(
                samples, size=len(picked), coords=_picked(samples.coords, dim, picked)
            )
            weights = None if weights is None else _checked_weights(weights[picked], "weights", 1)
            gram = self._gram and self._gram.of_rows(picked)
        else:
            mask, feature_weights = (
                None if each is None else each.take(picked, axis - 1)
                for each in (features.mask, features.weights)
            )
            coords = _picked(features.coords, dim, picked)
            features = replace(
                features, shape=source.shape[1:], coords=coords, weights=feature_weights
            )
            features = _masked(replace(features, mask=None), mask)
        return self._changed(Parts(source, samples, features, name), weights, gram)

    def _restricted(self, mask: Any, weights: Any) -> Parts:
        features = self.features
        if mask is not None:
            mask = self._per_feature(mask, "mask")
            if not np.isin(mask, (0, 1)).all():
                raise InputError("mask must hold only True (use the feature) and False.")
            features = _masked(features, mask.astype(bool))
        if weights is not None:
            weights = self._per_feature(weights, "feature_weights")
            if features.mask is not None:
                weights = np.where(features.mask, weights, 0)
            weights = _checked_weights(weights, "feature_weights", len(features.shape))
            features = _masked(replace(features, weights=weights), weights > 0)
        return self._parts._replace(features=features)

    def _per_feature(self, values: Any, name: str) -> np.ndarray:
        features = self.features
        if isinstance(values, str):
            if values not in features.coords:
                raise InputError(f"{name}={values!r} is not a coordinate of the features.")
            values = features.coords[values]
        if isinstance(values, xr.DataArray) and set(values.dims) < set(features.dims):
            sizes = zip(features.dims, features.shape, strict=True)
            values = values.expand_dims(
                {dim: size for dim, size in sizes if dim not in values.dims}
            )
        values = np.asarray(features.arrange(values, name))
        if values.shape != features.shape:
            raise InputError(
                f"{name} has shape {values.shape}, but a sample has shape {features.shape}."
            )
        return values

    def _complete(self, remedy: str) -> Self:
        """Without the samples, or the features, that hold NaN or infinity."""
        gaps = evaluate(self.operator("euclidean").gaps(axis=0 if remedy == "drop" else 1))[0] > 0
        if not gaps.any():
            return self
        if gaps.all():
            raise InputError(f"nan={remedy!r} leaves nothing: NaN or infinity is in every one.")
        if remedy == "drop":
            return self._take(0, np.flatnonzero(~gaps))
        complete = replace(self.features, weights=None).label(gaps.astype(float)).values == 0
        return self._changed(
            self._parts._replace(features=_masked(self.features, complete)), self.weights, None
        )


def _picked(coords: Any, dim: Hashable, picked: np.ndarray) -> Any:
    if not len(coords):
        return coords
    dataset = coords.to_dataset().isel({dim: picked}, missing_dims="ignore")
    return coords_on(dataset.coords, tuple(dataset.dims))


def _masked(features: Features, mask: np.ndarray | None) -> Features:
    if mask is None or mask.all():
        return features
    mask = mask if features.mask is None else mask & features.mask
    if not mask.any():
        raise InputError("The mask leaves no features; it must be True at those to use.")
    return replace(features, mask=mask)


def _checked_weights(weights: np.ndarray, name: str, ndim: int) -> np.ndarray:
    if weights.dtype.kind not in "biuf" or weights.ndim != ndim:
        raise InputError(
            f"{name} must be one real number each, not {weights.dtype} of shape {weights.shape}."
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError(f"{name} must be finite, not negative, and not all zero.")
    return weights.astype(float)


def as_cohort(x: Any, sample_dim: Hashable | None = None) -> Cohort:
    """Any input that the public functions take, as a `Cohort`."""
    if isinstance(x, Cohort) and sample_dim in (None, x.sample_dim):
        return x
    return Cohort(x, sample_dim=sample_dim)


def as_new_samples(y: Any, features: Features, sample_dim: Hashable | None = None) -> Cohort:
    """New data, matched by label to a result's `features`, and given their mask and weights.

    One sample may come without a sample dimension, and then `samples.label` gives it none.
    """
    if hasattr(y, "to_xarray") and y.ndim == 1:
        y = xr.DataArray(y, dims=features.dims[:1])
    plain = not (isinstance(y, Cohort) or stores.is_store(y))
    single = plain and np.ndim(y) == len(features.shape) and not hasattr(y, "columns")
    if single:
        y = np.asanyarray(y) if isinstance(y, list | tuple) else y
        y, sample_dim = (
            (y.expand_dims("_one"), "_one") if isinstance(y, xr.DataArray) else (y[None], None)
        )
    elif isinstance(y, xr.DataArray) and sample_dim is None:
        others = [dim for dim in y.dims if dim not in features.dims]
        sample_dim = others[0] if len(others) == 1 else None
    cohort = as_cohort(y, sample_dim).conformed(features)
    parts = cohort._parts._replace(samples=replace(cohort.samples, single=single))
    return cohort._changed(parts, cohort.weights, None)


def open(
    source: stores.StoreLike,
    *,
    variable: str | None = None,
    sample_dim: Hashable | None = None,
    storage_options: Mapping[str, Any] | None = None,
    missing_chunks: str = "error",
) -> Cohort:
    """A `Cohort` over a zarr array, or over one `variable` of a group. Only labels are read.

    `source` is a path, an fsspec URL (with `storage_options`), or a zarr store, group or array.
    A chunk that is absent is an error, unless `missing_chunks="fill"` calls the store sparse.
    """
    require_choice("missing_chunks", missing_chunks, ("error", "fill"))
    if not stores.is_store(source):
        raise InputError(
            f"open takes a zarr store or its path; use Cohort for a {type(source).__name__}."
        )
    return Cohort(
        stores.open_parts(source, variable, sample_dim, storage_options, missing_chunks == "fill")
    )
