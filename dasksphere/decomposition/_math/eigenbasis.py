"""Every eigenvalue of a cohort, and its samples' scores, from a matrix that fits in memory."""

import numpy as np
from scipy import linalg

from dasksphere._math.arrays import centered_gram
from dasksphere._math.tolerances import EPS, TINY

_LARGE = 1024


def from_gram(gram: np.ndarray, shares: np.ndarray, center: bool) -> tuple[np.ndarray, np.ndarray]:
    """The falling eigenvalues (n,), and the scores (n, n) of the samples that have a share."""
    magnitude, roots = shares @ gram.diagonal().real, np.sqrt(shares)
    matrix = centered_gram(gram, shares) if center else gram.copy()
    matrix *= roots
    matrix *= roots[:, None]
    values, scores = _falling(matrix, magnitude)
    scores *= np.sqrt(values)
    scores *= (roots / np.maximum(shares, TINY))[:, None]
    return values, scores


def from_scatter(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The falling eigenvalues (p,), and the eigenvectors as rows."""
    values, vectors = _falling(scatter.copy(), np.trace(scatter).real)
    return values, (vectors * (values > 0)).T


def from_rows(rows: np.ndarray, shares: np.ndarray, center: bool) -> tuple[np.ndarray, np.ndarray]:
    """As `from_gram`, for tall `rows`."""
    rows = rows - shares @ rows if center else rows
    scatter = (rows.T * shares) @ rows.conj()
    values, vectors = from_scatter(scatter)
    return values, rows @ vectors.conj().T


def eigh_in_place(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As NumPy's `eigh`, but in half the memory where that matters. It uses up `matrix`."""
    if len(matrix) < _LARGE:  # SciPy has its own BLAS, whose threads would spin against NumPy's
        return np.linalg.eigh(matrix)
    values, vectors = linalg.eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    return values, np.conj(vectors, out=vectors)  # LAPACK was given the transpose


def _falling(matrix: np.ndarray, magnitude: float) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues that are only rounding become zero. The most negative shows how large that is."""
    values, vectors = eigh_in_place(matrix)
    values[values <= max(-2 * values[0], 4 * EPS * magnitude)] = 0
    return values[::-1], vectors[:, ::-1]
