"""The product A A* of a matrix with itself, summed in float64 over tiles of its columns."""

from typing import NamedTuple

import numpy as np

from dasksphere._math.tile_sizes import row_tiles
from dasksphere.engine._math.thin_products import rows_times
from dasksphere.engine._math.tiles import Tile

_SENTINELS = 16  # rows whose float32 products are checked against float64
_MOST_WAITING = 64  # terms of low rank, which are added together since each sweeps the whole sum


class CrossProduct(NamedTuple):
    """All that one read keeps of A, or of a band of its rows. Those of its tiles add up."""

    product: np.ndarray  # A A*; of a band, only up to the band's own last row
    probe: np.ndarray  # A times a known vector
    rounded: np.ndarray  # the diagonal of the part of A A* that was multiplied in float32
    drift: np.ndarray  # that part's measured error, among a few sentinel rows
    sentinels: np.ndarray  # `rounded` at those rows

    def of_rows(self, rows: np.ndarray) -> "CrossProduct":
        product = self.product[np.ix_(rows, rows)]
        return self._replace(product=product, probe=self.probe[rows], rounded=self.rounded[rows])

    def rounding(self) -> "Rounding":
        scale = np.sqrt(np.outer(self.sentinels, self.sentinels))
        relative = np.abs(self.drift[scale > 0]) / scale[scale > 0]
        return Rounding(self.rounded, float(relative.max(initial=0.0)))


class Rounding(NamedTuple):
    """How much of A A* was multiplied in float32, and how well."""

    squares: np.ndarray  # of that part of each row
    relative_error: float  # the largest measured, over the lengths of its two rows


class CrossProductSum:
    """Builds the `CrossProduct` of a band of rows, from tiles that lie side by side."""

    def __init__(self, rows: slice, dtype: np.dtype) -> None:
        height = rows.stop - rows.start
        count = min(height, _SENTINELS)
        self._rows, self._sentinels = rows, np.arange(count) * height // count
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._sum = CrossProduct(
            product=np.zeros((height, rows.stop), dtype),
            probe=np.zeros(height, dtype),
            rounded=np.zeros(height),
            drift=np.zeros((count, count), dtype),
            sentinels=np.zeros(count),
        )

    def add(self, tile: Tile, probed: np.ndarray) -> None:
        rows, earlier = self._rows, slice(0, self._rows.start)
        product, probe, rounded, drift, sentinels = self._sum
        square = tile.row_products(rows, rows)
        product[:, rows] += square
        product[:, earlier] += tile.row_products(rows, earlier)
        probe += probed[rows]
        if tile.is_single:
            exact = tile.exact_row_products(rows.start + self._sentinels)
            rounded += square.diagonal().real
            drift += square[np.ix_(self._sentinels, self._sentinels)] - exact
            sentinels += exact.diagonal().real
        if len(tile.right):
            self._waiting.append(tile.outer_terms)
        if len(self._waiting) > min(_MOST_WAITING, len(product) // 8):
            self._add_waiting()

    def total(self) -> CrossProduct:
        if self._waiting:
            self._add_waiting()
        return self._sum

    def _add_waiting(self) -> None:
        product = self._sum.product
        firsts = np.hstack([first[self._rows] for first, _ in self._waiting])
        seconds = np.hstack([second[: self._rows.stop] for _, second in self._waiting]).conj().T
        for rows in row_tiles(len(product), product.shape[1], least=len(product) // 8 + 1):
            product[rows] += firsts[rows] @ seconds
        self._waiting = []


def band_times(band: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """Add what a band of a Hermitian H, and its mirror image, give to H v for each row v."""
    stop = band.shape[1]
    start = stop - len(band)
    out[:, start:stop] += rows_times(vectors[:, :stop], band.T)
    out[:, :start] += (vectors[:, start:stop].conj() @ band[:, :start]).conj()
