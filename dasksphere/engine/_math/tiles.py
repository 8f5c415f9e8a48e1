"""A tile of data as the kernels multiply it: in float64, or in float32 at nearly that accuracy.

On concentrated data a float32 product loses the small components under the rounding of the large
common one. `single_tile` therefore splits that direction off, as a term of rank one that stays in
float64, and only the rest is multiplied in float32.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dasksphere._math.arrays import double, hermitian_product, squared_lengths
from dasksphere._math.tile_sizes import row_tiles
from dasksphere._math.tolerances import TINY
from dasksphere.engine._math.scratch import Scratch, by_rows
from dasksphere.engine._math.thin_products import rows_times

_LEAD_ROWS = 32  # that estimate the common direction
_LEAST_DEPTH = 32  # of a product, for BLAS to be efficient
_WORTH_SPLITTING = 0.5  # the common direction's share of the sum of squares
_SAFE_SQUARES = (1e-16, 1e30)  # of a row; outside this, float32 products underflow or overflow


@dataclass(frozen=True)
class LeftFactor:
    """Rows that multiply one tile after another, and so are rounded to float32 only once."""

    exact: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        lengths = np.sqrt(squared_lengths(self.exact))[:, None]
        return np.where(lengths > 0, lengths, 1.0)

    @cached_property
    def single(self) -> np.ndarray:
        """At unit length, which is within float32's range whatever the data's units."""
        out = np.empty(self.exact.shape, np.complex64 if self.exact.dtype.kind == "c" else "f4")
        return np.multiply(self.exact, 1 / self.sizes, out=out, casting="same_kind")


@dataclass(frozen=True)
class Tile:
    """The matrix values + left @ right. Only `values` may be in single precision.

    The kernels use nothing but these methods, so another form of `values` needs only a subclass.
    """

    values: np.ndarray  # (m, c)
    left: np.ndarray  # (m, r), where r is at most 2
    right: np.ndarray  # (r, c)

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        (height, width), dtype = values.shape, double(values.dtype)
        return cls(values, np.empty((height, 0), dtype), np.empty((0, width), dtype))

    @property
    def T(self) -> Self:
        return replace(self, values=self.values.T, left=self.right.T, right=self.left.T)

    @property
    def is_single(self) -> bool:
        return self.values.dtype != self.left.dtype

    def minus_outer(self, column: np.ndarray, row: np.ndarray) -> Self:
        left, right = np.column_stack([self.left, -column]), np.vstack([self.right, row])
        return replace(self, left=left, right=right)

    def scaled(self, factors: np.ndarray, scratch: Scratch | None) -> Self:
        """Each column times its factor: in `scratch`, where the values may lie now, or in place."""
        out = self.values if scratch is None else scratch.like(self.values, self.values.dtype)
        np.multiply(self.values, factors.astype(out.real.dtype), out=out)
        return type(self)(out, self.left, self.right * factors)

    def dense(self) -> np.ndarray:
        return self.values + self.left @ self.right if len(self.right) else self.values

    def times(self, factor: LeftFactor) -> np.ndarray:
        """factor @ self."""
        product = self._values_times(factor)
        if len(self.right):
            product += np.dot(factor.exact @ self.left, self.right)
        return product

    def exact_times(self, rows: np.ndarray) -> np.ndarray:
        """rows @ self in float64, a few of the tile's rows at a time."""
        product, scratch = rows @ self.left @ self.right, Scratch()
        height, width = self.values.shape
        for part in row_tiles(height, width, least=max(len(rows), _LEAST_DEPTH)):
            product += rows[:, part] @ scratch.converted(self.values[part], self.left.dtype)
        return product

    def add_times(self, factor: LeftFactor, out: np.ndarray) -> None:
        """out += factor @ self, with no float64 temporary as large as `out`."""
        product = self._rows_times(factor.single if self.is_single else factor.exact)
        along = factor.exact @ self.left
        for rows in row_tiles(*out.shape):
            out[rows] += product[rows] * factor.sizes[rows] if self.is_single else product[rows]
            if len(self.right):
                out[rows] += np.dot(along[rows], self.right)

    def row_products(self, rows: slice, others: slice) -> np.ndarray:
        """Between rows of `values`. `outer_terms` holds the rest of self @ self*."""
        if rows == others:
            return hermitian_product(self.values[rows])
        return self.values[rows] @ self.values[others].conj().T

    def exact_row_products(self, rows: np.ndarray) -> np.ndarray:
        return hermitian_product(self.values[rows].astype(self.left.dtype))

    @cached_property
    def outer_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """A and B, with self @ self* = values @ values* + A B*."""
        partner = self._overlap + self.left @ hermitian_product(self.right) / 2
        return np.hstack([self.left, partner]), np.hstack([partner, self.left])

    def probed(self, vector: np.ndarray) -> np.ndarray:
        """self @ vector, rounded as `outer_terms` is, so that the errors cancel about a mean."""
        along = self.right @ vector
        shares = along / np.maximum(squared_lengths(self.right), TINY)
        rest = LeftFactor((vector - shares @ self.right.conj())[None])
        return self.T._values_times(rest)[0] + self._overlap @ shares + self.left @ along

    @cached_property
    def value_squares(self) -> np.ndarray:
        """The squared length of each row of `values`."""
        return squared_lengths(self.values).astype(np.float64, copy=False)

    def squared_lengths(self) -> np.ndarray:
        if not len(self.right):
            return self.value_squares
        first, second = self.outer_terms
        return self.value_squares + (first * second.conj()).real @ np.ones(first.shape[1])

    def rounded_squares(self) -> np.ndarray:
        """The part of each squared length that is multiplied in single precision."""
        return self.value_squares if self.is_single else np.zeros(len(self.left))

    @cached_property
    def _overlap(self) -> np.ndarray:
        """values @ right*."""
        return self.T._values_times(LeftFactor(self.right.conj())).T

    def _values_times(self, factor: LeftFactor) -> np.ndarray:
        if self.is_single:
            return self._rows_times(factor.single) * factor.sizes
        return self._rows_times(factor.exact)

    def _rows_times(self, rows: np.ndarray) -> np.ndarray:
        return rows_times(rows, self.values)


def single_tile(
    values: np.ndarray, column_scale: np.ndarray | None, scratch: Scratch, overwrite: bool
) -> Tile | None:
    """`values` times `column_scale`; None if they are not finite, or beyond float32's range."""
    single = scratch.converted(values, np.result_type(values, np.float32))
    tile = Tile.of(single)
    if not _is_in_range(tile, column_scale):
        return None
    direction = _common_direction(single)
    if direction is not None:
        out = single if overwrite or single is not values else scratch.like(single, single.dtype)
        tile = _split(single, direction, out)
    return (
        tile if column_scale is None else tile.scaled(column_scale, None if overwrite else scratch)
    )


def _is_in_range(tile: Tile, column_scale: np.ndarray | None) -> bool:
    low, high = _SAFE_SQUARES
    if column_scale is not None:
        low /= column_scale.min(initial=1.0, where=column_scale > 0) ** 2
        high /= column_scale.max(initial=1.0) ** 2
    squares = tile.value_squares
    return bool(squares.max() < high) and not tile.values[squares < low].any()


def _common_direction(values: np.ndarray) -> np.ndarray | None:
    """One power step on a few rows. Unlike their mean, it survives mixed signs and phases."""
    count = min(max(len(values) // 16, 4), _LEAD_ROWS)
    rows = values[:: -(-len(values) // count)].astype(double(values.dtype))
    squares = squared_lengths(rows)
    direction = (rows @ rows[np.argmax(squares)].conj()).conj() @ rows
    direction /= np.linalg.norm(direction) or 1.0
    along = np.linalg.norm(rows @ direction.conj()) ** 2
    return direction.astype(values.dtype) if along > _WORTH_SPLITTING * squares.sum() else None


def _split(values: np.ndarray, direction: np.ndarray, out: np.ndarray) -> Tile:
    left, right = _short(values @ direction.conj()), _short(direction)
    if by_rows(values):
        _subtract_outer(values, left, right, out)
    else:
        _subtract_outer(values.T, right, left, out.T)
    dtype = double(values.dtype)
    return Tile(out, left.astype(dtype)[:, None], right.astype(dtype)[None])


def _short(vector: np.ndarray) -> np.ndarray:
    """Round to 11 bits, so that the product of two such numbers is exact in float32."""
    step = np.ldexp(1.0, np.frexp(np.abs(vector))[1] - 11)
    return (np.round(vector / step) * step).astype(vector.dtype)


def _subtract_outer(
    values: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    outer = Scratch()
    for rows in row_tiles(*values.shape):
        piece = np.dot(left[rows, None], right[None], out=outer.like(out[rows], out.dtype))
        np.subtract(values[rows], piece, out=out[rows])
