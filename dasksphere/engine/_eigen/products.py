"""Passes that multiply the data with themselves: M M*, or a few vectors times it.

The eigenvectors lie along one side of the data. On the side of the samples M is X as stored, and
M M* is the Gram matrix. On that of the features M is X transposed, with each sample scaled and
weighted, and M M* is the scatter matrix. Each tile spans the side, so one read gives a product.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import prod
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from dasksphere._math.arrays import double, reference_vector
from dasksphere.engine._math.byte_tiles import BYTE_SPEEDUP, ByteTile
from dasksphere.engine._math.scratch import Scratch
from dasksphere.engine._math.sparse_tiles import CROWDED
from dasksphere.engine._math.spectra import EigenProblem, RefinementRequest
from dasksphere.engine._math.sums import CrossProduct, CrossProductSum
from dasksphere.engine._math.tiles import LeftFactor, Tile
from dasksphere.engine._passes.blocks import Block, Positions, SparseBlock
from dasksphere.engine._passes.grid import Grid
from dasksphere.engine._passes.jobs import combine
from dasksphere.engine._passes.kernels import exhaust
from dasksphere.engine._passes.layout import Layout, bytes_per_entry
from dasksphere.engine._passes.matrix import Matrix
from dasksphere.engine._passes.model import DOUBLE_RATE, SPARSE_RATE, Demand
from dasksphere.engine.lazy import Deferred, is_lazy

T = TypeVar("T")
Side = Literal["samples", "features"]
THICKEST_TILE = 8192
_LEAST_FILLED = 0.3  # what the common words of any text come to


class SpanningTile(NamedTuple):
    """Some columns of M. Features' tiles are scaled only when a kernel needs them so."""

    tile: Tile
    positions: Positions  # along the other side
    probe: np.ndarray  # the reference vector there or, to give the mean, the roots of the shares
    lengths: np.ndarray | None = None  # that the samples are divided by, if they are the columns
    squares: np.ndarray | None = None  # then also theirs, as `sample_squares` gives them

    @property
    def factors(self) -> np.ndarray | None:
        """What the tile's columns are still to be multiplied by."""
        return None if self.lengths is None else self.probe / self.lengths


def sample_squares(rows: Tile) -> np.ndarray:
    """(2, m): the squared lengths, and the parts of them that are multiplied in float32."""
    return np.stack([rows.squared_lengths(), rows.rounded_squares()])


@dataclass(frozen=True)
class Tiling(ABC):
    """How blocks become tiles of M."""

    side: ClassVar[Side]
    single: bool
    in_bytes: bool = False  # whether integers are multiplied as stored, in place of float32
    overwrite: bool = False  # whether the blocks are the task's own

    @abstractmethod
    def grid(self, layout: Layout) -> Grid: ...

    @abstractmethod
    def _spanning(self, block: Block, tile: Tile) -> SpanningTile: ...

    def size(self, layout: Layout) -> int:
        return layout.n if self.side == "samples" else layout.p

    def of(self, matrix: Matrix) -> "Tiling":
        return replace(self, overwrite=matrix.may_overwrite(self.grid(matrix.layout)))

    def tiles(
        self,
        blocks: Iterable[Block],
        scratch: Scratch | None,
        thickness: int | None = None,
        dense: bool = False,
    ) -> Iterator[SpanningTile]:
        """Each overwrites the one before in `scratch`. Without one, they can be kept.

        A sparse block is one tile, unless they are to be made `dense`.
        """
        axis = 1 if self.side == "samples" else 0

        def cut(block: Block) -> Iterator[Block]:
            if isinstance(block, SparseBlock) and not dense:
                return iter([block])
            return block.tiles(axis, 0, thickness or self._thickness(block.values.shape[1 - axis]))

        def prepare(part: Block) -> SpanningTile:
            if self.in_bytes:
                return self._spanning(part, ByteTile.stored(part.values))
            tile = part.tile(self.single, scratch or Scratch(), self.overwrite)
            return self._spanning(part, tile)

        return map(prepare, chain.from_iterable(map(cut, blocks)))

    def scratch_bytes(self, layout: Layout) -> int:
        size = self.size(layout)
        if layout.density:  # a block in double precision, in both formats
            return 4 * layout.bytes_of(self.grid(layout))
        across = prod(self.grid(layout).sides) // size
        return size * across // max(across // self._thickness(size), 1) * self.itemsize(layout)

    def held_bytes(self, layout: Layout) -> int:
        """Of all the tiles."""
        if self.in_bytes:  # in both orders
            return 2 * layout.n * layout.p
        sparse = bytes_per_entry(double(layout.dtype), layout.density)
        return int(layout.n * layout.p * (sparse if layout.density else self.itemsize(layout)))

    def itemsize(self, layout: Layout) -> int:
        return double(layout.dtype).itemsize // (2 if self.single else 1)

    def relative_work(self, layout: Layout) -> float:
        """On each stored value in M M*, over that on dense floats. Sparse columns fill unevenly."""
        if (density := layout.density) is None:
            return 1 / BYTE_SPEEDUP if self.in_bytes else 1.0
        return min(_LEAST_FILLED + density / CROWDED, SPARSE_RATE / DOUBLE_RATE / density)

    def _thickness(self, size: int) -> int:
        """Each tile costs a sweep of the sum, but also a copy of itself."""
        usual = min(max(12 * size, 2048), max(2**23 // size, 512), THICKEST_TILE)
        worth_a_call = min(2**19 // size, THICKEST_TILE) if self.single else 2**18 // size
        return max(usual, worth_a_call)


class SampleTiling(Tiling):
    side = "samples"

    def grid(self, layout: Layout) -> Grid:
        return layout.columns

    def _spanning(self, block: Block, tile: Tile) -> SpanningTile:
        return SpanningTile(tile, block.columns, reference_vector(block.column_numbers()))


@dataclass(frozen=True, kw_only=True)
class FeatureTiling(Tiling):
    side = "features"
    problem: EigenProblem
    n: int

    def grid(self, layout: Layout) -> Grid:
        return layout.rows

    def _spanning(self, block: Block, tile: Tile) -> SpanningTile:
        rows, squares, ones = block.rows, sample_squares(tile), np.ones(block.values.shape[0])
        shares = ones / self.n if self.problem.shares is None else self.problem.shares[rows]
        lengths = block.frame.lengths(squares[0], rows.start) if self.problem.unit else ones
        return SpanningTile(tile.T, rows, np.sqrt(shares), lengths, squares)


def cross_product(matrix: Matrix, tiling: Tiling) -> Deferred[CrossProduct]:
    """M M*, whole."""
    return _cross_product(matrix, tiling, RefinementRequest(None))


def refined_product(
    matrix: Matrix, tiling: Tiling, request: Deferred[RefinementRequest | None]
) -> Deferred[CrossProduct | None]:
    """With a float64 `tiling`. Its tasks read nothing if `request` turns out to be None."""
    if request is None:
        return None
    return _cross_product(matrix, tiling, request)


def _cross_product(matrix: Matrix, tiling: Tiling, request: object) -> Any:
    # The Gram matrix is of unscaled samples, so it can be shared with results that check lengths.
    matrix = (matrix.unchecked if tiling.side == "samples" else matrix).seldom_read
    layout = matrix.layout
    demand = replace(product_demand(layout, tiling), optional=is_lazy(request))
    kernel = partial(_self_product, size=tiling.size(layout), dtype=double(layout.dtype))
    return matrix.total(tiling.grid(layout), kernel, tiling.of(matrix), request, demand=demand)


def product_demand(layout: Layout, tiling: Tiling) -> Demand:
    size = tiling.size(layout)
    scratch = tiling.scratch_bytes(layout) + size**2 * tiling.itemsize(layout)
    sum_bytes, work = size**2 * double(layout.dtype).itemsize, size * tiling.relative_work(layout)
    return Demand(sum_bytes, scratch, work, tiling.single, skips_zeros=True)


def _self_product(
    blocks: Iterable[Block],
    tiling: Tiling,
    request: RefinementRequest | None,
    *,
    size: int,
    dtype: np.dtype,
) -> CrossProduct | None:
    if request is None:
        return None
    total, scratch = CrossProductSum(slice(0, size), dtype), Scratch()

    def add(part: SpanningTile) -> None:
        tile = _scaled(part, None if tiling.overwrite else scratch)
        if request.origin is not None:
            tile = Tile.of(tile.minus_outer(request.origin, part.probe).dense())
        if request.basis is not None:
            tile = Tile.of(request.basis @ tile.dense())
        total.add(tile, tile.probed(part.probe))

    dense = request.origin is not None or request.basis is not None
    exhaust(map(add, tiling.tiles(blocks, scratch, dense=dense)))
    return total.total()


def _scaled(part: SpanningTile, scratch: Scratch | None) -> Tile:
    factors = part.factors
    return part.tile if factors is None else part.tile.scaled(factors, scratch)


def multiply_tiles(
    kernel: Callable[..., T], blocks: Iterable[Block], tiling: Tiling, *args: Any
) -> T:
    """Run one of the kernels below on blocks."""
    return kernel(tiling.tiles(blocks, Scratch()), *args)


def thin_product(
    tiles: Iterable[SpanningTile], vectors: np.ndarray, origin: np.ndarray | None
) -> np.ndarray:
    """M M* v for each row v of `vectors`, with the samples taken about an `origin` if any."""
    factor, total = LeftFactor(vectors.conj()), np.zeros_like(vectors)

    def add(part: SpanningTile) -> None:
        tile, factors = part.tile, part.factors
        if origin is not None and part.lengths is not None:
            tile = tile.minus_outer(origin, part.lengths)
        images = tile.times(factor).conj()
        tile.T.add_times(LeftFactor(images if factors is None else images * factors**2), total)

    exhaust(map(add, tiles))
    return total


def images(
    tiles: Iterable[SpanningTile], rows: np.ndarray, may_round: bool
) -> list[tuple[Positions, np.ndarray]]:
    """`rows` times the unscaled data, piece by piece: in float64, or as the tiles are."""
    factor = LeftFactor(rows)
    return [
        (part.positions, part.tile.times(factor) if may_round else part.tile.exact_times(rows))
        for part in tiles
    ]


def triangle_bands(
    tiles: Iterable[SpanningTile], bands: Sequence[slice], dtype: np.dtype
) -> tuple[CrossProduct, ...]:
    """Some bands of the lower triangle of M M*."""
    sums, scratch = [CrossProductSum(rows, dtype) for rows in bands], Scratch()

    def add(part: SpanningTile) -> None:
        tile = _scaled(part, scratch)
        probed = tile.probed(part.probe)
        for band in sums:
            band.add(tile, probed)

    exhaust(map(add, tiles))
    return tuple(band.total() for band in sums)


class Survey(NamedTuple):
    """What the first pass learns of the data. Those of tiles add up."""

    probe: np.ndarray  # the samples against the reference vector, or their mean
    squares: np.ndarray  # `sample_squares`, where each tile has a part of every sample
    pieces: list[tuple[Positions, np.ndarray]]  # of them, where each tile has a few whole samples


def surveyed(
    kernel: Callable[..., T], tiles: Iterable[SpanningTile], *args: Any
) -> tuple[T, Survey]:
    """A kernel's result, and the `Survey` of its tiles."""
    total: Any = None

    def noted(part: SpanningTile) -> SpanningTile:
        nonlocal total
        factors = part.factors
        probe = part.probe if factors is None else part.probe * factors
        (probed,) = part.tile.T.times(LeftFactor(probe[None]))
        if part.squares is None:
            own = Survey(probed, sample_squares(part.tile), [])
        else:
            own = Survey(probed, np.empty(0), [(part.positions, part.squares)])
        total = combine(np.add, total, own)
        return part

    result = kernel(map(noted, tiles), *args)
    return result, total
