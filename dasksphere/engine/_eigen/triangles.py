"""The schemes that form the lower triangle of the matrix once, and what they cost."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil, sqrt

from dasksphere.engine._costs import Cost
from dasksphere.engine._eigen.products import Side, Tiling
from dasksphere.engine._eigen.requests import Wanted
from dasksphere.engine._eigen.schemes import (
    PACKING,
    Basis,
    Scheme,
    algebra_seconds,
    allowance,
    expected_steps,
    finishing_cost,
    in_turn,
    roomy_capacity,
    size_of,
    solver_bytes,
    step_cost,
    vector_count,
)
from dasksphere.engine._passes.grid import Grid
from dasksphere.engine._passes.layout import Layout
from dasksphere.engine._passes.model import (
    DOUBLE_RATE,
    NETWORK_RATE,
    NEW_MEMORY_RATE,
    Demand,
    overhead_bytes,
)
from dasksphere.engine.operator import Operator

_BAND_HEIGHT, _LEAST_BAND = 768, 64  # rows of a triangle
_MOST_GROUPS = 256  # of its bands
_SPLITTING = 100  # operations on each value, as each group splits the tiles again


def triangle_share(op: Operator, side: Side) -> int:
    """The bytes that each process holds of it, at the least."""
    return size_of(op, side) ** 2 * op.dtype.itemsize // (2 * op.matrix.layout.resources.processes)


def best_triangle(
    op: Operator,
    wanted: Sequence[Wanted],
    tiling: Tiling,
    narrowest: int = 1,
    held: Scheme | None = None,
) -> Scheme | None:
    """The quickest scheme that forms the triangle and fits, perhaps from tiles that are `held`."""
    size, lanes = size_of(op, tiling.side), op.matrix.layout.lanes
    if triangle_share(op, tiling.side) > allowance(op.matrix.layout):
        return None
    layouts = [op] if held else [op.on(op.matrix.seldom_read), op.on(op.matrix.streamed())]
    width = min(max(16 * ceil(vector_count(wanted) / 48), narrowest), size)
    basis = Basis(width, min(roomy_capacity(wanted, width), size))
    schemes = (
        _triangle_scheme(each, tiling, wanted, basis, groups, tasks, held)
        for each in layouts
        for groups in _group_counts(op.matrix.layout, size)
        for tasks in {1, 1 if held else ceil(lanes / groups)}
    )
    return min((s for s in schemes if s.fits), key=lambda scheme: scheme.price, default=None)


def _group_counts(layout: Layout, size: int) -> list[int]:
    doublings = (2**power for power in range(_MOST_GROUPS.bit_length()))
    most = min(_MOST_GROUPS, ceil(size / _LEAST_BAND))
    counts = (*doublings, layout.lanes, layout.resources.processes)
    return sorted({min(count, most) for count in counts})


def _triangle_scheme(
    op: Operator,
    tiling: Tiling,
    wanted: Sequence[Wanted],
    basis: Basis,
    groups: int,
    tasks: int,
    held: Scheme | None,
) -> Scheme:
    """In so many `groups` of bands, each of which is a sum of so many `tasks`."""
    side, resources = tiling.side, op.matrix.layout.resources
    size, itemsize = size_of(op, side), op.dtype.itemsize
    edges = sorted({round(size * sqrt(group / groups)) for group in range(groups + 1)})
    bands = [_even_bands(start, stop) for start, stop in pairwise(edges)]
    entries = sum((band.stop - band.start) * band.stop for group in bands for band in group)
    group_bytes = entries * itemsize // len(bands)
    if resources.workers and op.matrix.layout.keeps:
        tasks = max(tasks, resources.processes)  # each goes to the worker that has its data
    share = ceil(len(bands) / resources.processes) * group_bytes
    reserved = share + overhead_bytes(op.matrix.layout)
    op = op.on(op.matrix.leaving(reserved))
    layout = op.matrix.layout
    grid = tiling.grid(layout)
    grids = [grid] * len(bands)
    if side == "samples" and layout.reads(grid):
        grids = [grid.with_edges(0, (0, stop)) for stop in edges[1:]]
    rows = Grid(layout.chunks.edges[:1])
    repeats = sum(rows.cover((slice(0, each.shape[0]),)) for each in grids) / op.n
    copies = 2 if side == "features" else 1
    scratch = copies * tiling.scratch_bytes(layout) + _BAND_HEIGHT * size * tiling.itemsize(layout)
    tasks = min(tasks, len(grid))
    demand = Demand(
        sum_bytes=group_bytes if tasks > 1 else 0,
        scratch=scratch,
        work=2 * entries / size * tiling.relative_work(layout) + _SPLITTING * len(bands),
        single=tiling.single,
        sums=len(bands),
        repeats=repeats,
        tiles_are_ready=held is not None,
        skips_zeros=True,
    )
    model = op.matrix.model(grid, demand, len(bands) * tasks)
    forming = step_cost(model)
    forming = replace(forming, seconds=forming.seconds + share / NEW_MEMORY_RATE, held=share)
    fixed = in_turn(finishing_cost(op, side, wanted, held is not None), forming)
    if held:
        fixed = replace(fixed, held=share + held.fixed.held)

    steps, block_bytes = expected_steps(size, wanted, basis), basis.width * size * itemsize
    lanes = min(layout.lanes, len(bands)) if resources.workers else resources.threads
    operations = 4 * entries * (basis.width + PACKING) * (4 if op.is_complex else 1)
    moved = 2 * block_bytes * (min(len(bands), resources.processes) - 1)
    step = Cost(
        further_tasks=len(bands),
        seconds=operations / DOUBLE_RATE / lanes
        + moved / NETWORK_RATE
        + algebra_seconds(op, side, wanted, basis, steps[0]),
        memory=solver_bytes(op, side, wanted, basis) + 2 * resources.threads * block_bytes,
        moved=moved,
    )
    return Scheme("triangle", op, tiling, basis, model, fixed, step, *steps, bands, grids)


def _even_bands(start: int, stop: int) -> list[slice]:
    count = ceil((stop - start) / _BAND_HEIGHT)
    edges = (start + (stop - start) * band // count for band in range(count + 1))
    return [slice(*pair) for pair in pairwise(edges)]
