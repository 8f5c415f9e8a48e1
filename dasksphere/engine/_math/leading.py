"""The leading eigenpairs of a Hermitian matrix that is held whole, to float64's rounding."""

from contextlib import suppress

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from dasksphere._math.tile_sizes import row_tiles
from dasksphere._math.tolerances import EPS

# Sizes for which SciPy's partial solvers are used: they are quicker, but stop all other threads.
_PARTIAL_SIZES = range(256, 2049)
_FEW, _SOME = 1 / 25, 1 / 4  # of the size: the most that Lanczos, and bisection, are quicker for
_LANCZOS_WORK, _BISECTION_WORK, _FULL_WORK = 1, 3, 7  # operations, over the cube of the size
_MARGIN = 1e-5  # a relative gap, far above what the rounding of a float32 factor could fake


def operations(size: int, count: int, is_complex: bool) -> float:
    """Of a float64 matrix product that takes as long as `leading_eigenpairs`."""
    work = _BISECTION_WORK if _suits_bisection(size, count) else _FULL_WORK
    work = _LANCZOS_WORK if _suits_lanczos(size, count, is_complex) else work
    return work * size**3 * (4 if is_complex else 1)


def leading_eigenpairs(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At least `count` eigenvalues, rising, and their vectors as columns."""
    size = len(matrix)
    is_usable = 0 < np.trace(matrix).real < np.inf
    if is_usable and _suits_lanczos(size, count, np.iscomplexobj(matrix)):
        with suppress(ArpackError, linalg.LinAlgError):
            values, vectors = _lanczos(matrix, count)
            _require_none_missed(matrix, values, vectors)
            return values, vectors
    if is_usable and _suits_bisection(size, count):
        with suppress(linalg.LinAlgError):
            wanted = size - count, size - 1
            values, vectors = linalg.eigh(matrix, subset_by_index=wanted, check_finite=False)
            if len(values) == count:  # bisection also gives up where many eigenvalues are equal
                return values, vectors
    return np.linalg.eigh(matrix)


def _suits_lanczos(size: int, count: int, is_complex: bool) -> bool:
    return size in _PARTIAL_SIZES and count < _FEW * size and not is_complex


def _suits_bisection(size: int, count: int) -> bool:
    return size in _PARTIAL_SIZES and count < _SOME * size


def _lanczos(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """It gives up after about as long as LAPACK would take."""
    size, spare = len(matrix), count + 20
    scale = 1 / np.trace(matrix)  # ARPACK's test of convergence depends on the units
    by_columns = np.asfortranarray(matrix.T)
    product = LinearOperator(
        matrix.shape, lambda vector: linalg.blas.dsymv(scale, by_columns, vector), dtype=float
    )
    start = np.random.default_rng(0).standard_normal(size)
    restarts = size // (2 * spare) + 2
    _, vectors = eigsh(product, count, which="LA", v0=start, ncv=count + spare, maxiter=restarts)
    values = np.vecdot(vectors.T, vectors.T @ matrix)  # free of the restarts' rounding
    order = np.argsort(values)
    return values[order], vectors[:, order]


def _require_none_missed(matrix: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> None:
    """Lanczos can miss copies of an eigenvalue. This factor exists only if all others are less.

    Once the found ones are taken out in float64, what is left is small enough for float32.
    """
    if not values[0] > EPS * values[-1]:
        raise linalg.LinAlgError("The rank is too low.")
    shifted, weighted = np.zeros(matrix.shape, np.float32), vectors * values
    for rows in row_tiles(*matrix.shape):
        # By SciPy's BLAS, as Lanczos was: the idle threads of two would spin against each other.
        found = linalg.blas.dgemm(1, vectors[: rows.stop], weighted[rows], trans_b=True).T
        shifted[rows, : rows.stop] = (found - matrix[rows, : rows.stop]) / values[0]
    shifted[np.diag_indices_from(shifted)] += 1 - _MARGIN
    linalg.cholesky(shifted.T, overwrite_a=True, check_finite=False)
