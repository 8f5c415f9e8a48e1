"""The sampling error of the leading eigenvalues and eigenvectors of a scatter matrix.

Everything is in the matrix's own eigenbasis, where it is diag(values), eigenvector j is the jth
unit vector, and the samples are their scores. So wide data need only their Gram matrix.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

_DENSE_SIZE = 80
_SPARE_COLUMNS = 4
_KRYLOV_DEPTH = 3


def anderson_variances(values: np.ndarray, k: int) -> np.ndarray:
    """(k, r): n times the variance of eigenvector j along each other one; V_j of Dryden's (16)."""
    gaps = np.subtract.outer(values[:k], values) ** 2
    variances = np.divide(
        np.outer(values[:k], values), gaps, out=np.full(gaps.shape, np.inf), where=gaps > 0
    )
    np.fill_diagonal(variances, 0)
    return variances


def corrected_eigenvalues(
    values: np.ndarray, scores: np.ndarray, n: int, k: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first `k` eigenvalues without their bias, and their standard errors.

    Sample eigenvalues repel each other: each is too large by the factor 1 + mean of
    w_i / (w_j - w_i). That stays true when p is comparable to n, where the bootstrap's estimate of
    the bias fails. The same terms add to the variance that the scores' fourth moments give.
    """
    gaps = np.subtract.outer(values[:k], values)
    # A gap within its own sampling error says nothing, and must not blow up the sum.
    repulsion = values * gaps / (gaps**2 + np.outer(values[:k], values) / n)
    mean = repulsion.sum(axis=1) / n
    added = 2 / width * ((repulsion**2).sum(axis=1) / n - mean**2) / (1 + mean) ** 2
    spread = (np.abs(scores[:, :k]) ** 2).var(axis=0) / values[:k] ** 2
    corrected = values[:k] / (1 + mean)
    return corrected, corrected * np.sqrt((spread + added) / n)


def resample_weights(m: int, n: int, count: int, seed: int) -> Iterator[np.ndarray]:
    """The weights of `m` rows in each of `count` resamples of size `n`."""
    rng, equal = np.random.default_rng(seed), np.full(m, 1 / m)
    return (rng.multinomial(n, equal) / n for _ in range(count))


def unbounded(values: Any, unit: bool) -> tuple[Any, Any]:
    """Eigenvalues on the log scale, or the logit scale for unit data; and that map's slope."""
    room = 1 - values if unit else 1.0
    return np.log(values / room), 1 / (values * room)


def eigenvalue_pivots(scores: np.ndarray, weights: np.ndarray, n: int, unit: bool) -> np.ndarray:
    """(k,): one resample's studentised error in the mean of each column's squares."""
    squares = np.abs(scores) ** 2
    mean = weights @ squares
    error = np.sqrt(weights @ (squares - mean) ** 2 / n)
    (moved, slope), (original, _) = unbounded(mean, unit), unbounded(squares.mean(axis=0), unit)
    return (moved - original) / np.maximum(slope * error, np.finfo(float).eps)


def resampled_eigenvectors(
    values: np.ndarray, scores: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """(k, r): one resample's eigenvectors, each turned towards its original.

    If `scores` (m, r) are only a random part of the data, their resampling error is added to the
    scatter matrix of the whole.
    """
    vectors = _leading_vectors(values, scores, weights - 1 / len(scores), k)
    turn = np.sign(vectors.diagonal()).conj()
    return (vectors * np.where(turn == 0, 1, turn)).T


def _leading_vectors(
    values: np.ndarray, scores: np.ndarray, change: np.ndarray, k: int
) -> np.ndarray:
    """The leading eigenvectors, as columns, of diag(values) + sum change_i z_i z_i*.

    A large matrix is never formed: they lie close to the first unit vectors, and are taken
    from a few Krylov steps that start there.
    """
    width = k + _SPARE_COLUMNS
    if values.size <= max(_DENSE_SIZE, (_KRYLOV_DEPTH + 1) * width):
        matrix = np.diag(values) + (scores.T * change) @ scores.conj()
        return np.linalg.eigh(matrix).eigenvectors[:, : -k - 1 : -1]

    def times(block: np.ndarray) -> np.ndarray:
        return values[:, None] * block + scores.T @ (
            change[:, None] * (scores @ block.conj()).conj()
        )

    basis = np.eye(values.size, width, dtype=scores.dtype)
    images = times(basis)
    for _ in range(_KRYLOV_DEPTH):
        block = np.linalg.qr(np.hstack([basis, images[:, -width:]])).Q[:, -width:]
        basis, images = np.hstack([basis, block]), np.hstack([images, times(block)])
    return basis @ np.linalg.eigh(basis.conj().T @ images).eigenvectors[:, : -k - 1 : -1]
