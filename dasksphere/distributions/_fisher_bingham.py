"""The Fisher-Bingham distribution (Dryden 2005, section 4.4)."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import xarray as xr

from dasksphere._math.bases import oriented, orthonormal_rows
from dasksphere._math.sphere import unit
from dasksphere.distributions import _parameters as parameters
from dasksphere.distributions._base import METHODS, FittedData, Refit, Terms
from dasksphere.distributions._bingham import WithConcentrations, quadratic_parameters
from dasksphere.distributions._existence import (
    require_rank,
    require_spread,
    sample_count,
)
from dasksphere.distributions._math.fisher_bingham import (
    Framed,
    SampleMoments,
    fit_fisher_bingham,
    framed,
    normal_fisher_bingham,
)
from dasksphere.distributions._math.null_samples import NullSample
from dasksphere.distributions._math.profile_likelihood import AxesFit
from dasksphere.distributions._moments import moments_of_rows, moments_on_basis, moments_on_features
from dasksphere.engine.iteration import iterate, report
from dasksphere.engine.lazy import Array, Deferred, as_array, defer
from dasksphere.engine.operator import GRAM_SAMPLES, Operator
from dasksphere.engine.products import product_error
from dasksphere.engine.span import gram_span
from dasksphere.engine.spectrum import spectrum
from dasksphere.errors import ConvergenceError, InputError, require_choice
from dasksphere.labels.result import Variable

MOST_AXES = 200
_USUAL_STEPS, _MOST_STEPS = 3, 100
_LEAST_GAIN = 1e-8  # in the log-likelihood of a sample


class FisherBingham(WithConcentrations):
    """The density exp(kappa mu . x + sum of concentration_j (axis_j . x)^2).

    Parameters
    ----------
    mu : array
        Any unit vector. Dryden's results take it to be one of the `axes`.
    kappa : float
        From 0 up.
    axes, concentrations : array
        As for `Bingham`.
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
        """The fit with any `mu`, and `rank` axes above a common floor.

        On concentrated data the two kinds of term offset each other, so `mu` can lie far from the
        samples: `mean()` locates them.

        Parameters
        ----------
        x : cohort, array or path
            The samples. Each is scaled to unit length.
        rank : int, optional
            The number of axes, at most 200. Left out it is p - 1, which needs n > p.
        method : {"exact", "normal"}
            Maximum likelihood, or Dryden's normal distribution with the samples' mean and
            covariance.
        weights : str or array, optional
            Of the samples, or the name of a coordinate.
        sample_dim : str, optional
            The dimension of the samples, unless its name says so.

        Returns
        -------
        FisherBingham

        Examples
        --------
        >>> model = dsp.FisherBingham.fit(dsp.datasets.sandstone(), rank=1)
        >>> model.mean().values.round(2)
        array([ 0.33,  0.71, -0.52])

        References
        ----------
        Dryden (2005). Statistical analysis on high-dimensional spheres and shape spaces. Annals of
        Statistics 33, 1643-1665.
        """
        require_choice("method", method, METHODS)
        response = cls._to_fit(x, weights, sample_dim)
        op = response.op
        rank = require_rank(rank, sample_count(op), op.p, spare=2)
        if rank > MOST_AXES:
            raise InputError(
                f"A Fisher-Bingham fit takes a rank of at most {MOST_AXES}, not {rank}."
            )
        found = _fit(op, rank, method)
        return cls._fitted(
            FittedData.of(response),
            as_array(found, field=lambda found: found.loglik),
            op.p + quadratic_parameters(op.p, rank, 1),
            mu=as_array(found, (op.p,), field=_direction),
            kappa=as_array(found, field=lambda found: np.linalg.norm(found.linear)),
            axes=as_array(found, (rank, op.p), field=lambda found: oriented(found.axes)),
            concentrations=as_array(found, (rank,), field=lambda found: found.a),
            method=method,
        )

    @property
    def dryden_kappa(self) -> xr.DataArray:
        """The linear term on Dryden's scale: kappa / sqrt(p)."""
        return (self.kappa / np.sqrt(self.p)).rename("dryden_kappa")

    def _refit(self) -> Refit:
        return partial(_loglik, self.rank)

    def terms(self) -> Terms:
        return self._terms

    @cached_property
    def _terms(self) -> Terms:
        """Kept, since they cost a product with the axes."""
        found, shape = self._framed(), (min(self.rank + 1, self.p),)
        a = as_array(found, shape, field=lambda found: found.a)
        return Terms(a, as_array(found, shape, field=lambda found: found.g))

    def frame(self) -> Array:
        shape = min(self.rank + 1, self.p), self.p
        return as_array(self._framed(), shape, field=lambda found: found.frame)

    def _framed(self) -> Deferred[Framed]:
        axes, mu = self.features.flatten(self.axes), self.features.flatten(self.mu)
        return defer(framed, axes, self.concentrations.data, self.kappa.data * mu)


def _fit(op: Operator, rank: int, method: str) -> Deferred[AxesFit]:
    """From the whole scatter or Gram matrix if that is small, and otherwise in a subspace."""
    solve = partial(_solve, op.p, rank, method)
    if min(op.n, op.p) > GRAM_SAMPLES:
        leading = spectrum(op, rank + 1, scores=False)
        return iterate(
            _fit_in_subspace, op, solve, leading.vectors, leading.mean,
            name="Fisher-Bingham", passes=_USUAL_STEPS, work=2 * rank + 16,
        )  # fmt: skip
    if op.p <= op.n:
        return defer(solve, moments_on_features(op))
    span = gram_span(op)
    moments = defer(moments_of_rows, span.rows, op.shares, product_error(op))
    fit = defer(solve, moments)
    basis = as_array(defer(_spanning, moments, fit), (rank + 1, op.n))
    return defer(_moved, fit, basis, span.lift(basis))


def _solve(p: int, rank: int, method: str, moments: SampleMoments) -> AxesFit:
    require_spread(moments, rank)
    return (fit_fisher_bingham if method == "exact" else normal_fisher_bingham)(moments, p, rank)


def _fit_in_subspace(
    op: Operator, solve: Callable[[SampleMoments], AxesFit], leading: np.ndarray, mean: np.ndarray
) -> AxesFit:
    """The likeliest axes lie in the span of the `leading` eigenvectors and of the Krylov space of
    the mean. Each read adds one vector of that, until the likelihood no longer gains."""
    basis, before = orthonormal_rows(np.vstack([leading, mean])), -np.inf
    for _ in range(_MOST_STEPS):
        moments, image = moments_on_basis(op, mean, basis)
        fit = solve(moments)
        gain, before = abs(fit.loglik - before), fit.loglik
        report(gain, _LEAST_GAIN)
        found = fit._replace(axes=fit.axes @ basis, linear=fit.linear @ basis)
        if gain <= _LEAST_GAIN + fit.rounding:
            return found
        basis = orthonormal_rows(np.vstack([basis, image]))
    raise ConvergenceError(
        f"The Fisher-Bingham fit still gained {gain:.1g} a sample after {_MOST_STEPS} reads, as "
        "it does where the last axes are noise. A lower rank should fit as well.",
        found,
    )


def _spanning(moments: SampleMoments, fit: AxesFit) -> np.ndarray:
    """Orthonormal rows that span the mean, first, and the axes."""
    return orthonormal_rows(np.vstack([moments.mean, fit.axes]))


def _moved(fit: AxesFit, basis: np.ndarray, lifted: np.ndarray) -> AxesFit:
    """Its terms offset each other, so the model must be moved rigidly and keep its mean."""
    lifted = orthonormal_rows(lifted)
    return fit._replace(axes=fit.axes @ basis.T @ lifted, linear=basis @ fit.linear @ lifted)


def _direction(fit: AxesFit) -> np.ndarray:
    return unit(fit.linear) if fit.linear.any() else fit.axes[0]


def _loglik(rank: int, sample: NullSample) -> float:
    return _solve(sample.p, rank, "exact", sample.moments).loglik
