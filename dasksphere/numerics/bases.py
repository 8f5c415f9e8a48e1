"""Orthonormal bases of functions on [0, 1], as rows of values at the middles of p equal cells."""

import numpy as np
from scipy.interpolate import BSpline


def fourier_basis(p: int, count: int) -> np.ndarray:
    """(count, p): the constant, then the sine and cosine of each frequency."""
    order = np.arange(count)[:, None]
    angles = 2 * np.pi * ((order + 1) // 2) * _middles(p)
    waves = np.where(order % 2, np.sin(angles), np.cos(angles))
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


def spline_basis(p: int, count: int) -> np.ndarray:
    """(count, p): B-splines on equal intervals, cubic from four up, made orthonormal in order."""
    degree = min(3, count - 1)
    knots = np.pad(np.linspace(0, 1, count - degree + 1), degree, mode="edge")
    return orthonormal_rows(BSpline.design_matrix(_middles(p), knots, degree).toarray().T)


def orthonormal_rows(rows: np.ndarray) -> np.ndarray:
    """Gram-Schmidt on independent rows (..., k, p). Orthonormal rows stay as they are."""
    q, r = np.linalg.qr(rows.mT)
    return q.mT * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None]


def _middles(p: int) -> np.ndarray:
    return (np.arange(p) + 0.5) / p


BASES = {"fourier": fourier_basis, "spline": spline_basis}
