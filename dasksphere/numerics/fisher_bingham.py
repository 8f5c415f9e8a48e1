"""Exact maximum likelihood for models with both a linear and a quadratic term.

Unlike Bingham's, their axes are not eigenvectors of anything observed. On given axes the likelihood
is concave in the other parameters, and Newton's method finds those. The axes then climb that
profile likelihood by L-BFGS. The data enter as their mean and covariance, in any orthonormal basis
of a subspace that holds them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import minimize

from dasksphere.errors import ConvergenceError
from dasksphere.numerics.constants import Contour, axes_contour
from dasksphere.numerics.spectra import EPS


class Fit(NamedTuple):
    """The density exp(sum a_j (axes_j . x)^2 + linear . x)."""

    axes: np.ndarray
    a: np.ndarray
    linear: np.ndarray
    loglik: float  # per sample, against the uniform measure


Profile = Callable[[np.ndarray], tuple[Fit, np.ndarray]]


class Framed(NamedTuple):
    """The same density as exp(sum a_j t_j^2 + g_j t_j), with t = frame @ x."""

    frame: np.ndarray
    a: np.ndarray
    g: np.ndarray


def framed(axes: np.ndarray, a: np.ndarray, linear: np.ndarray) -> Framed:
    """Unless the axes span the space, one more row takes the rest of the linear term."""
    if len(axes) < linear.size:
        last = np.linalg.qr(np.vstack([axes, linear]).T).Q[:, -1]
        axes, a = np.vstack([axes, last]), np.append(a, 0)
    return Framed(axes, a, axes @ linear)


def normal_fisher_bingham(mean: np.ndarray, covariance: np.ndarray, p: int, rank: int) -> Fit:
    """The parameters for which N(kappa Sigma nu / sqrt(p), Sigma / p) has the sample's moments."""
    principal = _principal_axes(covariance)
    precisions = 1 / np.vecdot(principal[: rank + 1] @ covariance, principal[: rank + 1])
    axes, floor = principal[:rank], precisions[-1] if rank == p - 1 else p
    a = (floor - precisions[:rank]) / 2
    return _scored(axes, a, floor * mean - 2 * a * (axes @ mean) @ axes, mean, covariance, p)


def normal_kent(mean: np.ndarray, covariance: np.ndarray) -> Fit:
    """Near the mode, the major and minor coordinates have precisions kappa -+ 2 beta."""
    axes = _tangent_axes(mean, covariance)[[2, 0, 1]]
    axes[0] *= np.copysign(1, axes[0] @ mean)
    major, minor = 1 / np.vecdot(axes[1:] @ covariance, axes[1:])
    a = (minor - major) / 4 * np.array([0, 1, -1])
    return _scored(axes, a, (minor + major) / 2 * axes[0], mean, covariance, 3)


def _scored(
    axes: np.ndarray,
    a: np.ndarray,
    linear: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    p: int,
) -> Fit:
    squares = np.vecdot(axes @ covariance, axes) + (axes @ mean) ** 2
    constant = axes_contour(p, *framed(axes, a, linear)[1:]).log_constant
    return Fit(axes, a, linear, float(a @ squares + linear @ mean - constant))


def fit_kent(mean: np.ndarray, covariance: np.ndarray) -> Fit:
    """Kent's model in three dimensions: `a` is (0, beta, -beta), and `linear` is kappa axes[0].

    It climbs from Kent's moment axes and, in case the data are axial, from the principal ones.
    """
    design = np.array([[0.0, 1, -1, 0, 0, 0], [0, 0, 0, 1, 0, 0]]).T  # (beta, kappa) to (a, g)
    scatter = covariance + np.outer(mean, mean)

    def profile(axes: np.ndarray) -> tuple[Fit, np.ndarray]:
        squares, along = np.vecdot(axes @ scatter, axes), axes @ mean
        starts = [np.zeros(2), np.array([0, along[0] * 2 / squares[1:].sum()])]
        moments = np.append(squares, along)
        (beta, kappa), loglik = _newton(design, np.ones(3), moments, starts, np.full(2, -np.inf))
        a = np.array([0, beta, -beta])
        gradient = 2 * a[:, None] * axes @ scatter + np.outer([kappa, 0, 0], mean)
        return Fit(axes, a, kappa * axes[0], loglik), gradient

    def peak(basis: np.ndarray) -> Fit:
        first, _ = profile(basis)
        curvature = _turning_curvature(first.a, np.vecdot(basis @ scatter, basis))
        curvature[0] += first.linear @ mean
        return _climb(profile, basis, curvature)

    starts = _tangent_axes(mean, covariance)[[2, 0, 1]], _principal_axes(scatter)[[1, 0, 2]]
    fit = max(map(peak, starts), key=lambda fit: fit.loglik)
    order = [0, 1, 2] if fit.a[1] >= 0 else [0, 2, 1]
    signs = np.array([np.copysign(1, fit.linear @ fit.axes[0]), 1, 1])
    return fit._replace(axes=fit.axes[order] * signs[:, None], a=fit.a[order])


def fit_fisher_bingham(mean: np.ndarray, covariance: np.ndarray, p: int, rank: int) -> Fit:
    """The model with any mean direction and `rank` axes, whose concentrations are not negative.

    It climbs from the better of two starts, which hold the von Mises-Fisher and the Bingham fit.
    """
    profile = _fisher_bingham_profile(mean, covariance, p, rank)
    bases = _tangent_axes(mean, covariance), _principal_axes(covariance + np.outer(mean, mean))
    starts = [(profile(basis[:rank])[0], basis) for basis in bases]
    first, basis = max(starts, key=lambda start: start[0].loglik)

    variances = np.vecdot(basis @ covariance, basis)
    a = np.append(first.a, np.zeros(len(basis) - rank))
    curvature = _turning_curvature(a, variances)
    # Tilting an axis towards the mean acts only through third moments.
    pole = np.abs(basis @ mean).argmax()
    gap = np.abs(a - a[pole])
    curvature[pole] = curvature[:, pole] = 2 * gap * variances[pole] * (1 + 2 * gap * variances)
    fit = _climb(profile, basis, curvature[:rank])

    axes, a = fit.axes, fit.a
    if rank == p - 1:  # any direction may serve as the zero, so let the least one
        axes, a = np.vstack([axes, null_space(axes).T]), np.append(a, 0)
        a = a - a.min()
    order = np.argsort(-a, kind="stable")[:rank]
    return fit._replace(axes=axes[order], a=a[order])


def _fisher_bingham_profile(mean: np.ndarray, covariance: np.ndarray, p: int, rank: int) -> Profile:
    """The directions off the axes are one group, at a = 0, with its linear term along the mean."""
    m = np.append(np.ones(rank), p - rank)
    design = np.delete(np.eye(2 * rank + 2), rank, axis=1)
    lower = np.append(np.full(rank, 0 if rank < p - 1 else -np.inf), np.full(rank + 1, -np.inf))
    previous: list[np.ndarray] = []

    def profile(axes: np.ndarray) -> tuple[Fit, np.ndarray]:
        along, spread = axes @ mean, axes @ covariance
        across = mean - along @ axes
        means = np.append(along, np.linalg.norm(across))
        variances = np.vecdot(spread, axes)
        variances = np.append(variances, np.trace(covariance) - variances.sum())
        precisions = 1 / np.maximum(variances / m, variances[-1] / m[-1])
        starts = [np.append((precisions[-1] - precisions[:-1]) / 2, precisions * means)]
        starts += [np.append(old[:rank], old[rank:] * means) for old in previous]
        theta, loglik = _newton(design, m, np.append(variances + means**2, means), starts, lower)
        a, g = theta[:rank], theta[rank:]
        pull = np.divide(g, means, out=precisions, where=np.abs(means) > 1e-8)
        previous[:] = [np.append(a, pull)]
        on_mean = 2 * a * along + g[:-1] - pull[-1] * along
        gradient = 2 * a[:, None] * spread + np.outer(on_mean, mean)
        return Fit(axes, a, g[:-1] @ axes + pull[-1] * across, loglik), gradient

    return profile


def _principal_axes(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(matrix).eigenvectors.T[::-1]


def _tangent_axes(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Rows: the principal axes across the mean, then the mean's own axis."""
    basis = np.linalg.qr(mean[:, None], mode="complete").Q.T
    across = basis[1:]
    return np.vstack([_principal_axes(across @ covariance @ across.T) @ across, basis[0]])


def _turning_curvature(a: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """How sharply the likelihood falls as direction i turns towards direction j."""
    return 2 * np.abs(np.subtract.outer(a, a) * np.subtract.outer(variances, variances))


def _noise(parameters: np.ndarray, p: float) -> float:
    """The rounding error of a log-likelihood, which is a difference of large terms."""
    return 4 * EPS * (np.abs(parameters).sum() + p)


def _newton(
    design: np.ndarray,
    m: np.ndarray,
    moments: np.ndarray,
    starts: list[np.ndarray],
    lower: np.ndarray,
) -> tuple[np.ndarray, float]:
    """The theta >= `lower` that maximises the likelihood of the terms (a, g) = design @ theta."""

    def at(theta: np.ndarray) -> tuple[float, np.ndarray, Contour]:
        terms = design @ theta
        contour = Contour(terms[: m.size], m, terms[m.size :])
        # Charging for rounding keeps the search from vast parameters that only seem to gain.
        return float(terms @ moments - contour.log_constant - _noise(theta, 0)), theta, contour

    loglik, theta, contour = max(map(at, starts), key=lambda point: point[0])
    for _ in range(200):
        score = (moments - np.append(contour.squares, contour.means)) @ design
        free = (theta > lower) | (score > 0)
        information = (design.T @ contour.covariance @ design)[np.ix_(free, free)]
        step = np.zeros_like(theta)
        step[free] = _solve_semidefinite(information, score[free])
        noise = _noise(theta, m.sum())
        while True:
            trial = at(np.maximum(theta + step, lower))
            if score @ step <= noise:
                return (trial[1], trial[0]) if trial[0] >= loglik - noise else (theta, loglik)
            if trial[0] > loglik:
                break
            step /= 3
        loglik, theta, contour = trial
    raise ConvergenceError("The concentrations did not converge.", theta)


def _solve_semidefinite(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Near a mode x and x^2 are almost collinear, and rounding can make `matrix` indefinite."""
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()) + np.finfo(float).tiny)
    values, vectors = np.linalg.eigh(matrix * scale[:, None] * scale)
    return scale * (vectors @ (vector * scale @ vectors / np.maximum(np.abs(values), 1e-13)))


def _climb(profile: Profile, basis: np.ndarray, curvature: np.ndarray) -> Fit:
    """Maximise over orthonormal axes (k, r), from the first k rows of `basis` (r, r).

    `profile` gives the best fit on given axes, and its gradient in them. Axis i moves by turning
    towards the later rows j of the basis, in units set by `curvature` (k, r).
    """
    k = len(curvature)
    turns = np.triu_indices(k, 1, len(basis))
    best, _ = profile(basis[:k])
    noise = _noise(np.append(best.a, best.linear), len(basis))
    scale = 1 / np.sqrt(np.maximum(curvature[turns], 1e-4))

    def descent(angles: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        tilted = np.eye(k, len(basis))
        tilted[turns] = angles * scale
        q, r = np.linalg.qr(tilted.T)
        q, r = q * np.sign(r.diagonal()), r * np.sign(r.diagonal())[:, None]
        fit, gradient = profile(q.T @ basis)
        if fit.loglik >= best.loglik - noise:
            best = fit
        gradient = basis @ gradient.T
        inner = q.T @ gradient  # the chain rule through the QR factorisation
        gradient += q @ (np.tril(inner - inner.T, -1) - inner)
        return -fit.loglik, -np.linalg.solve(r, gradient.T)[turns] * scale

    options = {"ftol": 0, "gtol": max(1e-9, np.sqrt(noise) / 10), "maxcor": 30, "maxiter": 1000}
    found = minimize(descent, np.zeros(scale.size), jac=True, method="L-BFGS-B", options=options)
    if found.status == 1:
        raise ConvergenceError("The axes did not converge.", best)
    return best
