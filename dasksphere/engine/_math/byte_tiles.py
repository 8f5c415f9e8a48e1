"""A tile of 8-bit integers, such as genotypes or pixels, which is multiplied as it is stored.

Its products with itself are exact. Vectors are rounded to 32 bits, and multiplied a byte at a time.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numkong
import numpy as np

from dasksphere._math.tile_sizes import row_tiles
from dasksphere.engine._math.scratch import Scratch
from dasksphere.engine._math.tiles import LeftFactor, Tile

# Whether the processor has AVX-512 VNNI. With AVX2 alone, float32 is quicker.
HAS_BYTE_PRODUCTS = numkong.get_capabilities()["icelake"]
BYTE_SPEEDUP = 4  # of a product of bytes, over one in float32
_DEEPEST = 2**17 - 1  # products that add up within int32
_PLACES = 256.0 ** np.arange(4)
_LARGEST_DIGITS = 2**30
_HALVES = np.uint32(0x80808080)  # half the range of each byte
_FINER = 2.0**-6  # the rounding of a vector, over that of float32
_TURNED_AT_ONCE = 64  # rows, whose cache lines stay at hand


def suits_bytes(dtype: np.dtype) -> bool:
    return HAS_BYTE_PRODUCTS and dtype.itemsize == 1


@dataclass(frozen=True)
class ByteTile(Tile):
    """Here `values` are int8, and count `step` each."""

    step: float = 1.0
    # The values in the other order in memory, once they are needed. Transposes share the list.
    _turned: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def stored(cls, values: np.ndarray) -> Self:
        """Of int8, uint8 or bool."""
        values = values if 1 in values.strides and min(values.strides) > 0 else values.copy()
        if values.dtype.kind != "u" or values.max() < 128:
            return cls.of(values.view(np.int8))
        height, width = values.shape
        return cls((values ^ 128).view(np.int8), np.full((height, 1), 128.0), np.ones((1, width)))

    @property
    def is_single(self) -> bool:
        return False

    def scaled(self, factors: np.ndarray, scratch: Scratch | None) -> Self:
        """The factors are all equal."""
        return replace(self, step=self.step * factors[0], right=self.right * factors)

    def dense(self) -> np.ndarray:
        return self.step * self.values + self.left @ self.right

    def exact_times(self, rows: np.ndarray) -> np.ndarray:
        return self.times(LeftFactor(rows))

    def row_products(self, rows: slice, others: slice) -> np.ndarray:
        values = self._by_rows(self.values)
        if rows != others:
            return self.step**2 * _dots(values[others], values[rows]).T
        upper = _dots(values[rows])
        return self.step**2 * np.where(np.tri(len(upper), dtype=bool), upper.T, upper)

    @cached_property
    def value_squares(self) -> np.ndarray:
        values = self._by_rows(self.values)
        pieces = (values[:, part] for part in _shallow(values))
        return self.step**2 * np.sum(
            [np.asarray(numkong.dot(piece, piece)) for piece in pieces], axis=0
        )

    def rounded_squares(self) -> np.ndarray:
        return _FINER * self.value_squares

    def _rows_times(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty((0, self.values.shape[1]))
        sizes = np.abs(rows).max(axis=1, keepdims=True)
        whole = np.rint(rows / np.where(sizes > 0, sizes, 1.0) * _LARGEST_DIGITS)
        products = _dots(self._by_rows(self.values.T), _digits(whole))
        by_place = products.reshape(-1, len(_PLACES)) @ _PLACES
        return by_place.reshape(-1, len(rows)).T * (sizes * (self.step / _LARGEST_DIGITS))

    def _by_rows(self, values: np.ndarray) -> np.ndarray:
        """The values or their transpose, with each row in one piece of memory."""
        if values.strides[1] == 1:
            return values
        if not self._turned:
            turned = np.empty(values.shape, np.int8)
            for part in row_tiles(values.shape[1], 1, size=_TURNED_AT_ONCE):
                turned[:, part] = values[:, part]
            self._turned.append(turned)
        return self._turned[0]


def _digits(whole: np.ndarray) -> np.ndarray:
    """(4 k, m): each row of whole numbers in base 256, with digits from -128 to 127."""
    balanced = (whole.astype(np.int32, order="C").view(np.uint32) + _HALVES) ^ _HALVES
    digits = balanced.astype("<u4", copy=False).view(np.int8).reshape(*whole.shape, -1)
    return np.ascontiguousarray(digits.swapaxes(1, 2)).reshape(-1, whole.shape[1])


def _shallow(rows: np.ndarray) -> list[slice]:
    return list(row_tiles(rows.shape[1], 1, size=_DEEPEST))


def _dots(many: np.ndarray, few: np.ndarray | None = None) -> np.ndarray:
    """many @ few.T, exactly. Without `few`, the upper triangle of many @ many.T."""
    if not len(many):
        return np.empty((0, len(many if few is None else few)))
    parts = [
        np.asarray(
            numkong.dots_symmetric(many[:, part])
            if few is None
            else numkong.dots_packed(many[:, part], numkong.dots_pack(few[:, part]))
        )
        for part in _shallow(many)
    ]
    return parts[0] if len(parts) == 1 else np.add.reduce(parts, dtype=np.int64)
