"""The Fisher-Bingham distribution (Dryden 2005, section 4.4), and Kent's case of it."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from dasksphere.distributions import parameters
from dasksphere.distributions.base import (
    LEAST_SHARE,
    Distribution,
    Estimate,
    Terms,
    require_rank,
    require_variation,
    sample_count,
)
from dasksphere.distributions.bingham import WithConcentrations, quadratic_parameters
from dasksphere.engine import planner
from dasksphere.engine.coordinates import coordinates
from dasksphere.engine.lazy import Array, as_array, defer
from dasksphere.engine.operator import SINGLE_TOL, Operator
from dasksphere.errors import InputError
from dasksphere.labels.result import Variable
from dasksphere.numerics import fisher_bingham as likelihood
from dasksphere.numerics.bases import orthonormal_rows
from dasksphere.numerics.spectra import reference_vector
from dasksphere.numerics.sphere import unit

MOST_AXES = 200


class FisherBingham(WithConcentrations):
    """The density exp(kappa mu . x + sum of concentration_j (axis_j . x)^2).

    `mu` is any unit vector. Dryden's results take it to be one of the `axes`.
    """

    mu = Variable("The direction of the linear term")
    kappa = Variable("The size of the linear term")

    def __init__(self, mu: Any, kappa: Any, axes: Any, concentrations: Any) -> None:
        features, rows = parameters.orthonormal_axes(axes)
        own, vector = parameters.direction("mu", mu)
        if features.named:
            vector = np.asarray(features.flatten(own.label(vector) if own.named else mu, "mu"))
        elif own.shape != features.shape:
            raise InputError(f"mu has shape {own.shape}, but an axis has shape {features.shape}.")
        self._define(
            features if features.named else own,
            mu=vector,
            kappa=parameters.concentration("kappa", kappa, signed=False),
            axes=rows,
            concentrations=parameters.concentration("concentrations", concentrations, len(rows)),
        )

    @classmethod
    def fit(
        cls,
        x: Any,
        rank: int | None = None,
        *,
        method: str = "exact",
        weights: Any = None,
        sample_dim: Hashable | None = None,
    ) -> Self:
        """The maximum-likelihood fit with any `mu`, and `rank` axes above a common floor.

        It needs the whole Gram or scatter matrix. Left out, `rank` is p - 1, which needs n > p.
        `method="normal"` takes Dryden's normal distribution from the sample mean and covariance.
        """
        return cls._fit(x, method, weights, sample_dim, rank=rank)

    @property
    def dryden_kappa(self) -> xr.DataArray:
        """The linear term on Dryden's scale: kappa / sqrt(p)."""
        return (self.kappa / np.sqrt(self.p)).rename("dryden_kappa")

    @classmethod
    def _estimate(cls, op: Operator, p: int, method: str, **options: Any) -> Estimate:
        rank = require_rank(options["rank"], sample_count(op), p, spare=2)
        if rank > MOST_AXES:
            raise InputError(
                f"A Fisher-Bingham fit takes a rank of at most {MOST_AXES}, not {rank}."
            )
        moments, lift = _moments(op)
        found = defer(_solve, moments, p, rank, method)
        shape = (rank + 1, min(op.n, op.p))
        vectors = defer(_oriented, lift(as_array(found, shape, field="vectors")))
        vectors = as_array(vectors, (rank + 1, op.p))
        fields = {
            "mu": vectors[-1],
            "kappa": as_array(found, field="kappa"),
            "axes": vectors[:-1],
            "concentrations": as_array(found, (rank,), field="a"),
        }
        count = p + quadratic_parameters(p, rank, 1)
        return Estimate(as_array(found, field="loglik"), count, fields)

    def terms(self) -> Terms:
        framed, shape = self._framed(), (min(self.rank + 1, self.p),)
        return Terms(*(as_array(framed, shape, field=name) for name in Terms._fields))

    def frame(self) -> Array:
        return as_array(self._framed(), (min(self.rank + 1, self.p), self.p), field="frame")

    def _framed(self) -> Any:
        axes, mu = self.features.flatten(self.axes), self.features.flatten(self.mu)
        return defer(likelihood.framed, axes, self.concentrations.data, self.kappa.data * mu)


class Kent(Distribution):
    """The density exp(kappa g1 . x + beta ((g2 . x)^2 - (g3 . x)^2)) in three dimensions.

    The rows of `axes` are g1, g2 and g3: the mean direction, and the major and minor axes.
    """

    axes = Variable("The mean direction, the major axis and the minor axis")
    kappa = Variable("The concentration")
    beta = Variable("The ovalness")

    def __init__(self, axes: Any, kappa: Any, beta: Any) -> None:
        features, axes = parameters.orthonormal_axes(axes)
        if axes.shape != (3, 3):
            raise InputError(f"Kent takes 3 axes in 3 dimensions, not the shape {axes.shape}.")
        kappa = parameters.concentration("kappa", kappa, signed=False)
        beta = parameters.concentration("beta", beta, signed=False)
        self._define(features, axes=axes, kappa=kappa, beta=beta)

    @classmethod
    def fit(
        cls,
        x: Any,
        *,
        method: str = "exact",
        weights: Any = None,
        sample_dim: Hashable | None = None,
    ) -> Self:
        """The maximum-likelihood fit, over the axes too. It may have two modes: see `unimodal`.

        `method="normal"` takes the tangent coordinates to be normal, as for concentrated data.
        """
        return cls._fit(x, method, weights, sample_dim)

    @property
    def unimodal(self) -> xr.DataArray:
        """Whether 2 beta <= kappa, so that the one mode is the mean direction."""
        return (2 * self.beta <= self.kappa).rename("unimodal")

    @classmethod
    def _estimate(cls, op: Operator, p: int, method: str, **options: Any) -> Estimate:
        if p != 3:
            raise InputError(f"Kent is for 3 dimensions, and the data have {p}. Use FisherBingham.")
        found = defer(_solve_kent, _scatter_moments(op), method)
        fields = {
            "axes": as_array(found, (3, 3), field="vectors"),
            "kappa": as_array(found, field="kappa"),
            "beta": as_array(found, (3,), field="a")[1],
        }
        return Estimate(as_array(found, field="loglik"), 5, fields)

    def terms(self) -> Terms:
        return Terms(self.beta.data * np.array([0, 1, -1]), self.kappa.data * np.array([1, 0, 0]))

    def frame(self) -> Array:
        return self.features.flatten(self.axes)


class _Moments(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    error: float  # relative, in the covariance


class _Solution(NamedTuple):
    vectors: np.ndarray
    a: np.ndarray
    kappa: float
    loglik: float


def _moments(op: Operator) -> tuple[Any, Any]:
    """The deferred mean and covariance in min(n, p) coordinates, and the way back from those."""
    if not op.wide:
        return _scatter_moments(op), lambda points: points
    found = coordinates(op)
    return defer(_row_moments, found.rows, op.shares, _error(op)), found.lift


def _scatter_moments(op: Operator) -> Any:
    planner.choose(op, 1, "scatter", SINGLE_TOL)  # refuses a matrix beyond the memory budget
    mean = as_array(op.scatter_summary(), (op.p,), field="probe")
    return defer(_Moments, mean, op.scatter(center=True), _error(op))


def _row_moments(rows: np.ndarray, shares: np.ndarray, error: float) -> _Moments:
    return _Moments(shares @ rows, np.cov(rows.T, aweights=shares, ddof=0), error)


def _error(op: Operator) -> float:
    return SINGLE_TOL * op.single(SINGLE_TOL)


def _require_variation(moments: _Moments, rank: int) -> None:
    values = np.linalg.eigvalsh(moments.covariance)
    require_variation(values[:-rank].sum(), rank, LEAST_SHARE + moments.error * values.sum())


def _solve(moments: _Moments, p: int, rank: int, method: str) -> _Solution:
    _require_variation(moments, rank)
    solver = (
        likelihood.fit_fisher_bingham if method == "exact" else likelihood.normal_fisher_bingham
    )
    axes, a, linear, loglik = solver(moments.mean, moments.covariance, p, rank)
    kappa = float(np.linalg.norm(linear))
    return _Solution(np.vstack([axes, linear if kappa else axes[0]]), a, kappa, loglik)


def _solve_kent(moments: _Moments, method: str) -> _Solution:
    _require_variation(moments, 1 if method == "exact" else 2)
    solver = likelihood.fit_kent if method == "exact" else likelihood.normal_kent
    axes, a, linear, loglik = solver(moments.mean, moments.covariance)
    major, mean = _oriented(axes[[1, 0]])
    axes = np.array([mean, major, np.cross(mean, major)])
    return _Solution(axes, a, float(np.linalg.norm(linear)), loglik)


def _oriented(vectors: np.ndarray) -> np.ndarray:
    """Orthonormal axes with the signs that `decompose` would give them, then a unit direction."""
    axes = orthonormal_rows(vectors[:-1])
    axes *= np.copysign(1, axes @ reference_vector(np.arange(axes.shape[1])))[:, None]
    return np.vstack([axes, unit(vectors[-1])])
