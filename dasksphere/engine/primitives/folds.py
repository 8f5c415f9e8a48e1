"""Passes in which one call of a function sees all of a task's features, a tile at a time.

They suit work with a costly start, such as drawing permutations, that should not be repeated for
each tile. The function returns what `Operator.sum_rows` allows, and the tasks' results are reduced.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import ceil
from typing import Any, NamedTuple, TypeVar

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from dask.task_spec import List
from dask.utils import funcname

from dasksphere._math.arrays import double
from dasksphere._math.tile_sizes import CACHE_TILE
from dasksphere.engine._costs import Cost
from dasksphere.engine._passes.admission import TaskLimits
from dasksphere.engine._passes.blocks import Block
from dasksphere.engine._passes.jobs import Reduction, chain_count, combine
from dasksphere.engine._passes.model import SINGLE_RATE, Demand
from dasksphere.engine._passes.threads import in_threads
from dasksphere.engine.lazy import Array, Deferred, Layer, Lazy, is_lazy
from dasksphere.engine.operator import Operator

T = TypeVar("T")
Tiles = Iterator[tuple[np.ndarray, np.ndarray]]  # the numbers of some columns, and their values

_NARROWEST = 128  # columns of a tile or a task, for BLAS
_LARGEST_TILE = 8 * CACHE_TILE
_KEPT_SHARE = 0.25  # of the budget, for sums that wait for a second pass
_SHARES_A_LANE = 2


class Effort(NamedTuple):
    """For planning. Bytes are those of one task."""

    flops: float  # in float32, of all tasks together
    scratch: int = 0
    result: int = 0
    held: int = 0  # bytes that each process holds for all its tasks


def fold_columns(
    op: Operator,
    function: Callable[..., T],
    *args: Any,
    together: int = 1,
    reduce: np.ufunc = np.add,
    effort: Effort,
) -> Deferred[T]:
    """function(tiles, *args), where a tile holds whole columns of the operator. One read.

    Each run of `together` columns, such as a landmark's, stays in one tile.
    """
    grid = op.matrix.layout.columns
    grid = grid if together == 1 else grid.spanning(range(2, len(grid.edges)))
    kernel = partial(_on_blocks, function, together)
    tile_bytes = 4 * op.dtype.itemsize * op.n * min(_tile_width(op.n, together), op.p)
    work = effort.flops / (op.n * op.p)
    demand = Demand(effort.result, effort.scratch + tile_bytes, work, single=True)
    lengths = op.lengths() if op.unit else None
    return op.matrix.total(grid, kernel, lengths, *args, demand=demand, reduce=reduce)


def fold_sums(
    op: Operator,
    sums: Array,
    function: Callable[..., T],
    *args: Any,
    together: int = 1,
    reduce: np.ufunc = np.add,
    effort: Effort,
) -> Deferred[T]:
    """As `fold_columns`, over the columns of `sums` (k, p), which a pass over `op` gives."""
    layout, column_bytes = op.matrix.layout, len(sums) * sums.dtype.itemsize
    width = min(max(op.p // layout.lanes, _NARROWEST), layout.block_bytes / column_bytes)
    width = ceil(width / together) * together
    starts = range(0, op.p, width)
    if isinstance(sums, da.Array):
        cut = sums.rechunk((-1, width))
        bands: list[Any] = [Lazy((cut.name, 0, i), cut.dask, cut.name) for i in range(len(starts))]
    else:
        bands = [sums[:, start : start + width] for start in starts]
    kept = int(sums.nbytes) // layout.resources.processes if can_keep(op, sums) else 0
    scratch = effort.scratch + 2 * min(width, op.p) * column_bytes
    effort = effort._replace(scratch=scratch, held=effort.held + kept)
    jobs = list(zip(starts, bands, strict=True))
    return _run(op, partial(_on_band, function, together), jobs, args, reduce, effort)


def can_keep(op: Operator, sums: Array) -> bool:
    """Whether `sums` may wait in memory between two passes, rather than be made again."""
    resources = op.matrix.layout.resources
    return bool(sums.nbytes <= _KEPT_SHARE * resources.memory * resources.processes)


def fold_shares(
    op: Operator, function: Callable[..., T], *args: Any, effort: Effort
) -> Deferred[T]:
    """The sum of function((share, shares), *args), for enough shares to keep every thread busy."""
    resources = op.matrix.layout.resources
    shares = _SHARES_A_LANE * resources.threads * resources.processes
    return _run(op, function, [(share, shares) for share in range(shares)], args, np.add, effort)


def _run(
    op: Operator,
    kernel: Callable[..., Any],
    jobs: Sequence[tuple[int, Any]],
    args: tuple[Any, ...],
    reduce: np.ufunc,
    effort: Effort,
) -> Any:
    """kernel(job, *args) for each job, within the memory budget."""
    layout, memory = op.matrix.layout, max(effort.scratch + 2 * effort.result, 1)
    resources, room = layout.resources, max(layout.working_memory - effort.held, memory)
    running = min(resources.threads, ceil(len(jobs) / resources.processes), room // memory)
    reduction = Reduction(kernel, TaskLimits(memory / room, max(1, CPU_COUNT // running)), reduce)
    if not is_lazy(jobs[0][1], *args):
        runs = [partial(reduction.run, job, None, *args) for job in jobs]
        return combine(reduce, *in_threads(runs, running))
    layer = Layer(funcname(kernel).strip("_"), kernel, jobs, *args)
    lanes = running * resources.processes
    inputs = [List(*map(layer.argument, job)) for job in jobs]
    seconds = effort.flops / SINGLE_RATE / lanes
    cost = Cost(len(jobs), seconds=seconds, memory=running * memory, held=effort.held)
    chains = chain_count(layout, len(jobs), effort.result)
    shared = list(map(layer.argument, args))
    return layer.values([reduction.add_tasks(layer, 0, inputs, shared, chains, lambda: cost)])[0]


def _tile_width(height: int, together: int) -> int:
    width = min(max(CACHE_TILE // height, _NARROWEST), _LARGEST_TILE // height)
    return max(width // together, 1) * together


def _on_blocks(
    function: Callable[..., T],
    together: int,
    blocks: Iterable[Block],
    lengths: np.ndarray | None,
    *args: Any,
) -> T:
    def tiles(block: Block) -> Tiles:
        numbers, width = block.column_numbers(), _tile_width(block.values.shape[0], together)
        for cut in (slice(start, start + width) for start in range(0, len(numbers), width)):
            tile = replace(block, values=block.values[:, cut], columns=numbers[cut])
            values = np.array(tile.weighted(), double(tile.values.dtype), order="C")
            tile.require_finite(values)
            if lengths is not None:
                values *= 1 / lengths[:, None]
            yield numbers[cut], values

    return function(chain.from_iterable(map(tiles, blocks)), *args)


def _on_band(
    function: Callable[..., T], together: int, job: tuple[int, np.ndarray], *args: Any
) -> T:
    first, band = job
    numbers, width = first + np.arange(band.shape[1]), _tile_width(len(band), together)
    cuts = (slice(start, start + width) for start in range(0, len(numbers), width))
    return function(((numbers[cut], band[:, cut].copy()) for cut in cuts), *args)
