"""Maximising a likelihood on the sphere over its concentrations and its axes.

On given axes the likelihood is concave in the other parameters, and Newton's method finds those.
The axes then climb that profile likelihood by L-BFGS.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from dasksphere.errors import ConvergenceError
from dasksphere.numerics.constants import Contour
from dasksphere.numerics.spectra import EPS

_STEPS_IN_A_LEG = 60
_MOST_LEGS = 50


class Fit(NamedTuple):
    """The density exp(sum a_j (axes_j . x)^2 + linear . x)."""

    axes: np.ndarray
    a: np.ndarray
    linear: np.ndarray
    loglik: float  # per sample, against the uniform measure


Profile = Callable[[np.ndarray], tuple[Fit, np.ndarray]]
Survey = Callable[[Fit], tuple[np.ndarray, np.ndarray]]


def _noise(parameters: np.ndarray, p: float) -> float:
    """The rounding error of a log-likelihood, which is a difference of large terms."""
    return 4 * EPS * (np.abs(parameters).sum() + p)


def newton(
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
    for _ in range(500):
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


def climb(profile: Profile, survey: Survey, axes: np.ndarray) -> Fit:
    """Maximise over orthonormal `axes` (k, r), of which `profile` gives the best fit and gradient.

    `survey` extends a fit's axes to a basis (r, r), and gives the likelihood's curvature (k, r) as
    axis i turns towards row j. That sets the units of the search, and is renewed as the axes move.
    """
    fit, _ = profile(axes)
    for _ in range(_MOST_LEGS):
        fit, arrived = _leg(profile, fit, *survey(fit))
        if arrived:
            return fit
    raise ConvergenceError("The axes did not converge.", fit)


def _leg(profile: Profile, best: Fit, basis: np.ndarray, curvature: np.ndarray) -> tuple[Fit, bool]:
    k = len(curvature)
    turns = np.triu_indices(k, 1, len(basis))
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

    options = {
        "ftol": 0,
        "gtol": max(1e-9, np.sqrt(noise) / 10),
        "maxcor": 30,
        "maxiter": _STEPS_IN_A_LEG,
    }
    found = minimize(descent, np.zeros(scale.size), jac=True, method="L-BFGS-B", options=options)
    return best, found.status != 1
