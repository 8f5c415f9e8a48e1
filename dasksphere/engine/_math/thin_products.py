"""A few rows times a large matrix.

BLAS copies the matrix before it multiplies it, which for so few rows takes as long as the
arithmetic does. OpenBLAS's kernels for AVX-512 leave that out of small products.
"""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from dasksphere._math.tile_sizes import row_tiles
from dasksphere.engine._math.scratch import by_rows

_BAND = 128  # columns that memory can stream side by side, for each 16 rows that multiply them
_LONG_COLUMN = 1024  # from which BLAS goes through columns in several sweeps
_SMALL_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")
_SMALL_PRODUCT = 10**6  # the most multiplications that one has


class _Cut(NamedTuple):
    """How to cut a matrix for small products."""

    order: Literal["C", "F"]
    depth: int  # of each piece
    unrolled: int  # columns that the kernel takes at once
    most_rows: int  # for which that is quicker


_BY_ROWS, _BY_COLUMNS = _Cut("C", 256, 64, 20), _Cut("F", _LONG_COLUMN, 12, 48)


@cache
def _with_small_kernels() -> list[LibController]:
    libraries = ThreadpoolController().lib_controllers
    return [each for each in libraries if each.info().get("architecture") in _SMALL_KERNELS]


def small_products_pay() -> bool:
    """They run on one thread, so not where BLAS may use more."""
    return any(library.num_threads == 1 for library in _with_small_kernels())


def rows_times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix."""
    if len(rows) < 2 or matrix.shape[1] <= _BAND:
        return rows @ matrix
    cut = _BY_ROWS if by_rows(matrix) else _BY_COLUMNS
    if len(rows) <= cut.most_rows and not np.iscomplexobj(matrix) and small_products_pay():
        return _in_small_products(rows, matrix, cut)
    if cut is _BY_COLUMNS and len(matrix) >= _LONG_COLUMN:
        return _in_bands(rows, matrix)
    return rows @ matrix


def _in_bands(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Left to itself, BLAS would hop across all of a matrix that is stored by columns."""
    product = np.empty((len(rows), matrix.shape[1]), np.result_type(rows, matrix))
    for band in row_tiles(matrix.shape[1], 1, size=_BAND * max(len(rows) // 16, 1)):
        np.matmul(rows, matrix[:, band], out=product[:, band])
    return product


def _in_small_products(rows: np.ndarray, matrix: np.ndarray, cut: _Cut) -> np.ndarray:
    step = _SMALL_PRODUCT // (len(rows) * cut.depth) // cut.unrolled * cut.unrolled
    count, left_over = divmod(matrix.shape[1], step)
    rest = slice(matrix.shape[1] - left_over, None)

    def stacked(array: np.ndarray) -> np.ndarray:
        return array[:, : rest.start].reshape(len(array), count, step).swapaxes(0, 1)

    rows = np.asarray(rows, order=cut.order)
    product = np.zeros((len(rows), matrix.shape[1]), np.result_type(rows, matrix), cut.order)
    term = np.empty_like(product)
    for part in row_tiles(len(matrix), 1, size=cut.depth):
        np.matmul(rows[:, part], stacked(matrix[part]), out=stacked(term))
        np.matmul(rows[:, part], matrix[part, rest], out=term[:, rest])
        product += term
    return product
