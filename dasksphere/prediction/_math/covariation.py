"""Two-block partial least squares: the singular pairs of C = X'Y / n, for centred X and Y."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dasksphere._math.arrays import reference_vector
from dasksphere._math.tolerances import EPS
from dasksphere.errors import ConvergenceError
from dasksphere.prediction._math.variation import require_variation

TOL = 1e-8  # of a pair's residual, relative to the first singular value
_NULL = 1e-11  # a singular value below this share of the first is rounding
_SPARE_VECTORS, _BLOCKS_IN_BASIS, _MOST_STEPS = 4, 6, 500


class Pairs(NamedTuple):
    """Pairs past the rank of C are zero throughout."""

    values: np.ndarray  # (k,)
    left: np.ndarray  # (k, p)
    right: np.ndarray  # (k, q)


class Principal(NamedTuple):
    """A block's centred samples on its principal axes, in falling order of variance."""

    scores: np.ndarray  # (n, rank)
    squares: np.ndarray  # (rank,): the sum of squares on each axis

    def weights(self, points: np.ndarray) -> np.ndarray:
        """(k, n): the sums of the samples that give the vectors with these coordinates."""
        weights = (points / self.squares) @ self.scores.T
        return weights - weights.mean(axis=1, keepdims=True)


def principal_of_gram(gram: np.ndarray, name: str) -> Principal:
    require_variation(np.trace(gram), name)
    values, vectors = np.linalg.eigh(gram)
    # The most negative eigenvalue shows how large rounding has made the null ones.
    kept = np.flatnonzero(values > max(-2 * values[0], 16 * EPS * values[-1]))[::-1]
    return Principal(vectors[:, kept] * np.sqrt(values[kept]), values[kept])


def principal_of_rows(rows: np.ndarray, name: str) -> Principal:
    centred = rows - rows[0]
    centred -= centred.mean(axis=0)
    require_variation(np.vdot(centred, centred), name)
    vectors, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    kept = sizes > len(rows) * EPS * sizes[0]
    return Principal(vectors[:, kept] * sizes[kept], sizes[kept] ** 2)


def pairs_of_scores(x: Principal, y: Principal, k: int) -> Pairs:
    """The leading pairs, in the coordinates of the two blocks."""
    left, values, right = np.linalg.svd(x.scores.T @ y.scores, full_matrices=False)
    return _leading(values / len(x.scores), left.T, right, k)


def pairs_by_iteration(
    times: Callable[[np.ndarray], np.ndarray],
    transposed_times: Callable[[np.ndarray], np.ndarray],
    q: int,
    k: int,
    report: Callable[[float, float], None],
) -> Pairs:
    """Restarted block Golub-Kahan, given C times each row (m, q), and C' times each row (m, p)."""
    width = basis_size(k, q)[0]
    basis = _orthonormal(np.random.default_rng(0).normal(size=(width, q)), np.empty((0, q)))
    images = times(basis)
    for _ in range(_MOST_STEPS):
        mixing, values, left = np.linalg.svd(images, full_matrices=False)
        right = mixing.T @ basis
        pairs = _leading(values, left, right, k)
        if len(basis) == q or not values[0]:
            return pairs
        residuals = transposed_times(left[:width]) - values[:width, None] * right[:width]
        residuals /= values[0]
        sizes = np.linalg.norm(residuals, axis=1)
        report(sizes[:k].max(), TOL)
        if sizes[:k].max() <= TOL:
            return pairs
        if len(basis) + width > _BLOCKS_IN_BASIS * width:
            kept = slice(_BLOCKS_IN_BASIS // 2 * width)
            basis, images = right[kept], values[kept, None] * left[kept]
        block = _orthonormal(residuals[sizes > TOL][: q - len(basis)], basis)
        basis, images = np.vstack([basis, block]), np.vstack([images, times(block)])
    raise ConvergenceError(
        f"Partial least squares did not converge in {_MOST_STEPS} steps. Ask for fewer components."
    )


def basis_size(k: int, q: int) -> tuple[int, int]:
    """The vectors in a block of the iteration, and the most in its basis."""
    width = min(q, k + _SPARE_VECTORS)
    return width, min(q, _BLOCKS_IN_BASIS * width)


def _orthonormal(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    for _ in range(2):  # once leaves too much of a row that lay close to the others
        rows = np.linalg.qr((rows - rows @ basis.T @ basis).T)[0].T
    return rows


def _leading(values: np.ndarray, left: np.ndarray, right: np.ndarray, k: int) -> Pairs:
    rank = min(k, int(np.count_nonzero(values > _NULL * values[0])))
    found = values[:rank], left[:rank], right[:rank]
    return Pairs(*(np.concatenate([a, np.zeros((k - rank, *a.shape[1:]))]) for a in found))


def signs(y_scores: np.ndarray) -> np.ndarray:
    """(k,): the signs that turn each pair's scores along a fixed vector, on every route alike."""
    return np.where(reference_vector(np.arange(len(y_scores))) @ y_scores < 0, -1.0, 1.0)


def correlations(x_scores: np.ndarray, y_scores: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(x_scores, axis=0) * np.linalg.norm(y_scores, axis=0)
    products = np.einsum("ik,ik->k", x_scores, y_scores)
    return np.divide(products, sizes, out=np.zeros_like(sizes), where=sizes > 0)
