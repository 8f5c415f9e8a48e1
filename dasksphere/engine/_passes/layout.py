"""How a source is cut into blocks and tasks within a memory budget.

A layout does not depend on what is computed, so that different results share their reads.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod

import numpy as np
from dask.utils import format_bytes

from dasksphere.engine._passes.grid import Grid
from dasksphere.engine._passes.resources import Resources
from dasksphere.errors import InputError

BLOCK_BYTES = 2**25  # large enough that a block's overhead vanishes
SLACK = 2**26  # so little memory is never worth refusing or rereading for
KEPT_SHARE = 0.6  # of the budget, for data that are read once and kept
_CROWDED_SHARE = 0.2
_THICKNESS = 1024  # BLAS needs a block to be about this thick, across the side that it spans
_ROOM, _ROOM_ALONE = 2.6, 1.8  # a task's memory over its block's: among others, and on its own
_SMALL_BYTES = 2**22  # not worth a second thread
GRAM_COPIES = 6  # of the matrix while it is factored: scaled, its eigenvectors, LAPACK's workspace
_FEW_LANES = 16
_LONGEST_TASK = 2**30  # bytes read; also the most that a dying worker loses
_MOST_AHEAD = 3
_INDEX_BYTES = 4  # beside each stored value of a sparse matrix


def bytes_per_entry(dtype: np.dtype, density: float | None) -> float:
    """On average, where only a share of the entries is stored."""
    return dtype.itemsize if density is None else density * (dtype.itemsize + _INDEX_BYTES)


def blocks_ahead(block_bytes: float) -> int:
    """How many blocks a task fetches from afar while it works: more where each is soon done."""
    return int(np.clip(2 * BLOCK_BYTES // max(block_bytes, 1), 1, _MOST_AHEAD))


@dataclass(frozen=True)
class Layout:
    """Grids over one source: blocks of whole rows, of whole columns, and of any shape."""

    chunks: Grid
    dtype: np.dtype
    chunk_bytes: int  # of the largest piece that is decoded whole; 0 for an array in memory
    p: int
    resources: Resources
    keep: bool | None = None  # whether to read the data once and keep them; by default, if they fit
    reads_ahead: bool = False  # whether a task fetches its next blocks while it works on one
    reserved: int = 0  # bytes of each process's budget that are not for blocks and sums
    density: float | None = None  # the share of entries that is stored, if the blocks are sparse
    keeps_columns: bool = False  # whether spread data are kept in bands of whole features

    def __post_init__(self) -> None:
        if self.chunk_bytes > self.resources.memory + SLACK:
            raise InputError(
                f"One chunk holds {format_bytes(self.chunk_bytes)}, more than the memory budget of "
                f"{format_bytes(self.resources.memory)}, and has to be decoded whole. Raise "
                "dasksphere.memory, or write the data in smaller chunks."
            )

    @property
    def n(self) -> int:
        return self.chunks.shape[0]

    @property
    def itemsize(self) -> float:
        return bytes_per_entry(self.dtype, self.density)

    @property
    def wide(self) -> bool:
        return self.n <= self.p

    @cached_property
    def nbytes(self) -> int:
        return ceil(prod(self.chunks.shape) * self.itemsize)

    @cached_property
    def keeps(self) -> bool:
        """Whether the data are read once and kept, in one process or across a cluster."""
        fit = self.nbytes <= KEPT_SHARE * self.resources.memory * self._keepers
        return self.chunk_bytes > 0 and (fit if self.keep is None else self.keep)

    @property
    def spread(self) -> bool:
        """Whether the data are kept, but are too many to gather in one process."""
        return self.keeps and self._keepers > 1 and self.nbytes > KEPT_SHARE * self.resources.memory

    @property
    def in_memory(self) -> bool:
        """Whether blocks of any shape are to be had without reading."""
        return not self.chunk_bytes or (self.keeps and not self.spread)

    def draws_on_kept(self, grid: Grid) -> bool:
        """Where data are spread, a block that would gather them from several workers is read."""
        return self.keeps and (not self.spread or grid.subdivides(self.stored))

    @property
    def kept_bytes(self) -> int:
        """In the busiest process."""
        if not self.spread:
            return self.nbytes if self.keeps else 0
        return min(self.nbytes // self._keepers + self.bytes_of(self.stored), self.nbytes)

    @property
    def is_crowded(self) -> bool:
        """Whether kept data take so much of the budget that freed memory has to be handed back."""
        return self.kept_bytes > _CROWDED_SHARE * self.resources.memory

    @cached_property
    def working_memory(self) -> int:
        """What is left of a process's budget for blocks and sums."""
        even_share = self.nbytes // (self._keepers if self.spread else 1) if self.keeps else 0
        return max(self.resources.memory - even_share - self.reserved, SLACK)

    @property
    def _keepers(self) -> int:
        return max(self.resources.present, 1)

    @cached_property
    def slots(self) -> int:
        """The tasks that a process lets read at once. Fewer, each with more BLAS threads, if that
        leaves room to decode a large chunk, or to span a side without decoding chunks again."""
        if self.in_memory:
            return self.resources.threads
        spans = (self.chunks.spanning(axes) for axes in [(0,), self._feature_axes])
        band = min(map(self.bytes_of, spans))
        band = band if band <= self.working_memory / self._room(_ROOM_ALONE) else 0
        affordable = self.working_memory // max(4 * self.chunk_bytes, int(self._room(_ROOM) * band))
        return min(self.resources.threads, affordable or 1)

    @property
    def lanes(self) -> int:
        """The tasks that it takes to keep every thread busy."""
        return (
            self.resources.threads if self.resources.workers else self.slots
        ) * self.resources.processes

    @cached_property
    def task_bytes(self) -> float:
        """More where each task has a cost of its own: a cluster's one scheduler handles them all,
        and from afar nothing hides the wait for a task's first block."""
        is_costly = self.reads_ahead or self.resources.workers
        least = min(4 * BLOCK_BYTES, self.nbytes / self.lanes) if is_costly else 0
        if self.resources.workers and self.lanes <= _FEW_LANES:
            # With one task a lane, the worker that drives an iteration looks busy and gets none.
            least = min(least, max(BLOCK_BYTES, self.nbytes / (2 * self.lanes)))
        return max(self._task_share, least)

    @property
    def _task_share(self) -> float:
        """A few tasks a lane even out the load and move the progress bar."""
        return min(_LONGEST_TASK, self.nbytes / (4 * self.lanes))

    @cached_property
    def block_bytes(self) -> float:
        enough_to_share = max(self.nbytes / (4 * self.lanes), _SMALL_BYTES)
        return min(BLOCK_BYTES, enough_to_share, self.resources.memory / (16 * self.slots))

    @cached_property
    def largest_block(self) -> float:
        """Chunks are cut, and so decoded more than once, only to stay below this."""
        room = self._room(_ROOM if self.slots > 1 else _ROOM_ALONE)
        return self.working_memory / (room * self.slots)

    def _room(self, blocks: float) -> float:
        return blocks + 1 if self.reads_ahead else blocks

    @cached_property
    def rows(self) -> Grid:
        """Thick enough for products of a block with itself, as are `columns`."""
        return self._spanning(self._feature_axes, (0,), _THICKNESS)

    @cached_property
    def slim_rows(self) -> Grid:
        """For functions of single samples, whose blocks become the chunks of their results."""
        return self._spanning(self._feature_axes, (0,), 1)

    def rows_for(self, tile_size: int) -> Grid:
        """`slim_rows`, joined in an array in memory for a function that asks for larger tiles.
        Its threads would otherwise spend their time waiting for the interpreter."""
        grid = self.slim_rows
        if self.chunk_bytes or self.density or tile_size <= prod(grid.sides):
            return grid
        share = prod(grid.sides) * ceil(len(grid) / self.lanes)
        return grid.merged([0], min(tile_size, share))

    @cached_property
    def columns(self) -> Grid:
        return self._spanning((0,), self._feature_axes, _THICKNESS)

    @cached_property
    def cells(self) -> Grid:
        """Blocks that follow the chunks, and span the shorter side where that costs nothing."""
        if self.spread:
            return self._within_kept(self._axes[::-1], 2 * self.block_bytes / self.itemsize)
        if self.in_memory and self._stored_spans is not None:
            return self.columns if self.wide else self.rows
        if self.in_memory:
            return self.stored.cut(self._axes[::-1], 2 * self.block_bytes / self.itemsize)
        return self.stored.cut(self._axes[::-1], self.largest_block / self.itemsize)

    @cached_property
    def stored(self) -> Grid:
        """Whole chunks in groups: the form in which kept data are read and held."""
        if self.reserved and self.keeps:
            return replace(self, reserved=0).stored
        if self.exchanges:
            band = min(self.nbytes / self.lanes, self.largest_block) / self.itemsize
            return Grid.whole(self.chunks.shape).cut(self._feature_axes, band)
        spanned = self._stored_spans
        if spanned is None:
            return self.chunks.merged(self._axes, self.block_bytes / self.itemsize)
        free = [axis for axis in self._axes if axis not in spanned]
        return self.chunks.spanning(spanned).merged(free, self._target(spanned, _THICKNESS))

    @cached_property
    def exchanges(self) -> bool:
        """Whether the chunks are too wide for bands of whole features to be read, so that the
        workers cut those from what each has read and send them to one another."""
        if self.reserved and self.keeps:
            return replace(self, reserved=0).exchanges
        is_wanted = self.keeps_columns and self.spread and self.density is None
        return is_wanted and not self._can_keep_bands((0,))

    @cached_property
    def before_exchange(self) -> Grid:
        """Few blocks, since each is cut once for every band."""
        return self.chunks.merged(self._axes[::-1], self.bytes_of(self.stored) / self.itemsize)

    def reads(self, grid: Grid) -> float:
        """How many times one pass over `grid` reads the source."""
        unread = not self.chunk_bytes or self.draws_on_kept(grid)
        return 0.0 if unread else grid.reads_of(self.chunks)

    def uncut(self, grid: Grid) -> Grid:
        """Blocks of whole chunks that span what those of `grid` do, however large that is."""
        return self.chunks.spanning([axis for axis, count in enumerate(grid.counts) if count == 1])

    def bytes_of(self, grid: Grid) -> int:
        return ceil(prod(grid.sides) * self.itemsize)

    def for_results(self, grid: Grid, axis: int, result_bytes: int) -> Grid:
        """Sparse blocks are cut along `axis` where the dense results, of so many bytes for each
        row or column, would be far larger than they are."""
        if self.density is None:
            return grid
        return grid.cut([axis], BLOCK_BYTES / max(result_bytes, 1) * grid.sides[1 - axis])

    @property
    def _feature_axes(self) -> tuple[int, ...]:
        return tuple(range(1, len(self.chunks.edges)))

    @property
    def _axes(self) -> tuple[int, ...]:
        """The order in which to join chunks: the shorter side first, inner axes before outer."""
        inner_first = self._feature_axes[::-1]
        return (0, *inner_first) if self.wide else (*inner_first, 0)

    @cached_property
    def _stored_spans(self) -> tuple[int, ...] | None:
        """The axes that stored blocks span: the shorter side, where that is affordable.

        Spread data serve only passes along the side that they span. If the Gram matrix is out of
        reach, most passes are over whole samples.
        """
        if self.reserved and self.keeps:
            return replace(self, reserved=0)._stored_spans
        gram_fits = GRAM_COPIES * 8 * self.n**2 <= self.resources.memory
        by_columns = self.keeps_columns or (self.wide and (gram_fits or not self.spread))
        spanned = (0,) if by_columns else self._feature_axes
        return spanned if self.exchanges or self._can_keep_bands(spanned) else None

    def _can_keep_bands(self, spanned: tuple[int, ...]) -> bool:
        band = self.chunks.spanning(spanned)
        if self.spread:  # a worker's share is then up to twice the mean
            small = self.bytes_of(band) <= min(
                self.working_memory / _ROOM, 2 * self.nbytes / self._keepers
            )
        else:
            small = self.bytes_of(band) <= min(self.largest_block, self.nbytes / self.lanes)
        return small or band == self.chunks

    def _target(self, spanned: tuple[int, ...], thickness: int) -> float:
        """The elements that a block should have."""
        span = prod(self.chunks.shape[axis] for axis in spanned)
        thick = min(thickness * span * self.itemsize, self.largest_block / 2, self._task_share)
        return max(self.block_bytes, thick) / self.itemsize

    def _spanning(self, spanned: tuple[int, ...], free: tuple[int, ...], thickness: int) -> Grid:
        target = self._target(spanned, thickness)
        if self.spread and self._stored_spans == spanned:
            return self._within_kept(free, target)
        grid = self.chunks.spanning(spanned).merged(free[::-1], target)
        if self.in_memory:
            return grid.cut(free, target) if prod(grid.sides) > 2 * target else grid
        grid = grid.cut(free, self.largest_block / self.itemsize)
        if self.resources.workers > 1 and len(grid) < self.lanes:
            # Threads that would be idle decode the same chunks again, and share the arithmetic.
            return grid.cut(free, max(self.nbytes / self.lanes, BLOCK_BYTES) / self.itemsize)
        return grid

    def _within_kept(self, axes: tuple[int, ...], target: float) -> Grid:
        return self.stored.cut(axes, min(2 * target, self.nbytes / self.lanes / self.itemsize))
