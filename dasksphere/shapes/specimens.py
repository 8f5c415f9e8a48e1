"""Landmark data as a cohort, and passes over its specimens that check each one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from dasksphere.engine.blocks import Frame
from dasksphere.engine.lazy import Array, evaluate
from dasksphere.engine.operator import Operator
from dasksphere.errors import InputError
from dasksphere.labels.axes import Features
from dasksphere.labels.cohort import Cohort, as_cohort, as_new_samples

_CANDIDATE_VALUES = 2**16  # how much is read to choose a start


@dataclass(frozen=True)
class Specimens:
    """A cohort of (specimen, landmark, coordinate), in which NaN marks a missing landmark."""

    cohort: Cohort
    op: Operator

    @classmethod
    def of(cls, landmarks: Any, sample_dim: Hashable | None = None) -> Self:
        """From a cohort, or from one configuration (landmark, coordinate)."""
        landmarks = _unframed(landmarks)
        if np.ndim(landmarks) != 2:
            cohort = as_cohort(landmarks, sample_dim)
            return cls._checked(cohort.conformed(_as_landmarks(cohort.features)))
        if isinstance(landmarks, xr.DataArray):
            features = as_cohort(landmarks.expand_dims("_one"), "_one").features
        else:
            features = Features.plain(np.shape(landmarks))
        return cls.matching(landmarks, _as_landmarks(features))

    @classmethod
    def matching(
        cls, landmarks: Any, features: Features, sample_dim: Hashable | None = None
    ) -> Self:
        """New specimens, with their landmarks in the order of `features`."""
        return cls._checked(as_new_samples(_unframed(landmarks), features, sample_dim))

    @classmethod
    def _checked(cls, cohort: Cohort) -> Self:
        if cohort.dtype.kind == "c":
            raise InputError("Landmarks must be real: give np.stack([z.real, z.imag], axis=-1).")
        return cls(cohort, cohort.operator("euclidean"))

    def persist(self) -> Self:
        return replace(self, op=self.op.persist())

    def map(
        self,
        function: Callable[..., np.ndarray],
        *shared: Any,
        shape: tuple[int, ...] = (),
        dtype: DTypeLike = float,
        complete: bool = False,
    ) -> Array:
        """(n, *shape): function(specimens, *shared). `complete` refuses missing landmarks."""
        each = _Checked(function, complete)
        frame, numbers = self.op.matrix.frame, range(self.op.n)
        return self.op.map_rows(
            each, frame, *shared, per_sample=[numbers], raw=True, shape=shape, dtype=dtype
        )

    def sum(self, function: Callable[..., Any], *shared: Any) -> Any:
        """The sum over blocks of function(specimens, their shares, *shared), computed now."""
        op = self.op
        each = _Checked(function, complete=False, sliced=1)
        per_sample = [range(op.n), op.shares]
        total = op.sum_rows(
            each, op.matrix.frame, *shared, per_sample=per_sample, raw=True, sum_size=op.p
        )
        return evaluate(total)[0]

    def fullest_of_the_first(self) -> np.ndarray:
        """The first specimen or, where that has gaps, the most complete of its neighbours."""
        op = self.op
        numbers = range(min(op.n, 16, max(1, _CANDIDATE_VALUES // op.p)))
        first = np.asarray(evaluate(op.matrix.source.take(0, np.array(numbers)).as_array())[0])  # type: ignore[attr-defined]
        specimens = _usable(first, numbers, op.matrix.frame, complete=False)
        return specimens[np.isnan(specimens).sum(axis=(1, 2)).argmin()]


def _unframed(landmarks: Any) -> Any:
    """A table is one configuration, with a row for each landmark."""
    if isinstance(landmarks, pd.DataFrame):
        return xr.DataArray(landmarks, dims=("landmark", "coordinate"))
    return landmarks


def _as_landmarks(features: Features) -> Features:
    if len(features.shape) != 2:
        raise InputError(
            f"Each specimen has shape {features.shape}; landmark data have the dimensions "
            "(specimen, landmark, coordinate)."
        )
    if features.mask is not None or features.weights is not None:
        raise InputError("Shapes take no mask or feature weights; select landmarks with isel.")
    if not features.named:
        features = replace(features, dims=("landmark", "coordinate"))
    elif features.dims[0] == "coordinate" or features.dims[1] == "landmark":
        features = replace(features, dims=features.dims[::-1], shape=features.shape[::-1])
    k, m = features.shape
    if k < max(m, 3) or m < 2:
        raise InputError(
            f"The data have {k} landmarks with {m} coordinates each. A shape needs at least two "
            "coordinates, and as many landmarks but at least three. Check that the axes are "
            "(specimen, landmark, coordinate)."
        )
    return features


@dataclass(frozen=True)
class _Checked:
    function: Callable[..., Any]
    complete: bool
    sliced: int = 0  # how many per-sample arguments come before the frame

    def __call__(self, rows: np.ndarray, numbers: range, *args: Any) -> Any:
        own, (frame, *shared) = args[: self.sliced], args[self.sliced :]
        return self.function(_usable(rows, numbers, frame, self.complete), *own, *shared)


def _usable(rows: np.ndarray, numbers: range, frame: Frame, complete: bool) -> np.ndarray:
    """The specimens (n, k, m). A landmark that lacks one coordinate lacks all."""

    def refuse(bad: Any, problem: str) -> None:
        if bad.any():
            raise InputError(f"{frame.sample(numbers[bad.argmax()])} {problem}.")

    specimens = rows.reshape(-1, *frame.shape)
    anchors = specimens[:, :1]
    if not np.isfinite(specimens).all():
        refuse(np.isinf(specimens).any(axis=(1, 2)), "holds infinity; mark a gap with NaN")
        gaps = np.isnan(specimens).any(axis=2)
        if complete:
            refuse(gaps.any(axis=1), "lacks a landmark; use procrustes(landmarks).aligned")
        specimens = np.where(gaps[..., None], np.nan, specimens)
        anchors = specimens[np.arange(len(specimens)), gaps.argmin(axis=1), None]
        offsets = np.nan_to_num(specimens - anchors).astype(float)
        flat = np.linalg.matrix_rank(offsets.mT @ offsets, hermitian=True) < frame.shape[1] - 1
        refuse(
            flat & gaps.any(axis=1),
            "has too few landmarks, or only collinear ones, to place the missing ones; remove it",
        )
    differs = (specimens > anchors) | (specimens < anchors)
    refuse(~differs.any(axis=(1, 2)), "has zero size, and so no shape; remove it")
    return specimens
