"""Choosing a route, by a model of its reads, time and memory."""

from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

from dask.utils import format_bytes, format_time

from dasksphere import views
from dasksphere.engine import kernels
from dasksphere.engine.grid import Grid
from dasksphere.engine.layout import SLACK, Layout
from dasksphere.engine.operator import Operator
from dasksphere.engine.passes import chain_count, task_count
from dasksphere.engine.resources import Resources
from dasksphere.engine.zarr_source import READ_BYTES
from dasksphere.errors import InputError, require_choice

METHODS = ("auto", "gram", "scatter", "krylov")
KRYLOV_PASSES = 5  # usual for a spectrum that falls as a power law

# Rates of one core; docs/sizing.md compares the model with runs.
_READ_RATE = 1e9  # bytes a second
_SINGLE_RATE, _DOUBLE_RATE = 90e9, 45e9  # floating-point operations a second
_SWEEP_RATE = 1.5e9  # elements a second, to convert or split a tile
_EIGH_OPERATIONS = 6  # times the cube of the size, at the float64 rate
_EIGH_COPIES = 6  # the summary, the scaled matrix, the eigenvectors and LAPACK's workspace
_KRYLOV_ADVANTAGE = 1.5  # a direct route is lazy and shared, so Krylov must clearly beat it
_NEGLIGIBLE_SECONDS = 2.0


class Cost(NamedTuple):
    route: str
    passes: float
    seconds: float
    memory: int
    tasks: int


@dataclass(frozen=True)
class Plan:
    """How a decomposition will run, and what it should cost."""

    route: str  # "gram", "scatter" or "krylov"
    passes: int  # reads of the data, for eigenvalues, eigenvectors and scores together
    peak_memory: int  # bytes in the busiest process, above its use when idle
    seconds: float  # a projection
    tasks: int
    lazy: bool  # whether `decompose` returns before it has read anything
    kept: bool  # whether the data are read once and kept in memory
    shape: tuple[int, int]  # samples and features
    dtype: str
    nbytes: int
    budget: int
    workers: int  # 0 without a cluster
    threads: int  # of each process
    notes: tuple[str, ...]

    def rows(self) -> dict[str, str]:
        """The plan in words, one row for each fact."""
        place = f"{self.workers} workers" if self.workers else "this process"
        n, p = self.shape
        return {
            "data": f"{n:,} x {p:,} {self.dtype}, {format_bytes(self.nbytes)}",
            "route": f"{self.route}, {'lazy' if self.lazy else 'runs at once'}",
            "passes": f"{self.passes}{', then kept in memory' if self.kept else ''}",
            "peak memory": f"{format_bytes(self.peak_memory)} of {format_bytes(self.budget)}",
            "runs on": f"{place} with {self.threads} threads, about {self.tasks:,} tasks",
            "projected time": format_time(self.seconds),
        }

    def __repr__(self) -> str:
        facts = [f"  {name:<15} {value}" for name, value in self.rows().items()]
        return "\n".join(["Plan", *facts, *(f"  note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        notes = (("note", note) for note in self.notes)
        return views.card("Plan", views.table([*self.rows().items(), *notes]))


class KrylovShape(NamedTuple):
    """How the Krylov route holds and multiplies its vectors."""

    side: str  # blocks of whole "rows" or "columns", or "cells" at two reads a product
    width: int  # vectors multiplied in one pass
    capacity: int  # vectors held before a restart


def krylov_shape(op: Operator, k: int) -> KrylovShape:
    layout = op.matrix.layout
    reads = {"columns": layout.reads(layout.columns), "rows": layout.reads(layout.rows)}
    side = min(reads, key=lambda name: (reads[name], (name == "rows") == op.wide))
    side = side if reads[side] <= 2 * layout.reads(layout.cells) else "cells"
    size = op.p if side == "rows" else op.n
    # The basis is the caller's, and on a cluster takes nothing from the workers.
    budget = Resources.local().memory if layout.resources.workers else layout.working_memory
    affordable = max(budget // 2, SLACK) // ((op.n + op.p) * op.dtype.itemsize)
    width = min(size, max(k + 8, min(16 * ceil((2 * k + 24) / 16), affordable // 8)))
    return KrylovShape(
        side, width, min(size, max(2 * width, min(12 * width, affordable - 3 * width)))
    )


def gram_fits(op: Operator) -> bool:
    """Whether the n by n Gram matrix can be formed and factored within the budget."""
    return fits(op, direct_cost(op, "gram", 1, 0))


def require_gram(op: Operator) -> None:
    if not gram_fits(op):
        raise InputError(
            f"The Gram matrix of {op.n:,} samples does not fit the memory budget of "
            f"{format_bytes(op.matrix.layout.resources.memory)}. Raise dasksphere.memory, or work "
            "on the scores of a decomposition."
        )


def direct_cost(op: Operator, route: str, k: int, tol: float) -> Cost:
    layout = op.matrix.layout
    size, grid = (op.n, layout.columns) if route == "gram" else (op.p, layout.rows)
    known = route == "gram" and op.cached is not None
    square = size**2 * op.dtype.itemsize
    passes = (0 if known else layout.reads(grid)) + layout.reads(layout.cells)
    multiplying = 0 if known else _arithmetic(op, size, op.single(tol))
    factoring = _EIGH_OPERATIONS * size**3 * _operations(op) / _DOUBLE_RATE / layout.slots
    seconds = (
        _reading(layout, passes) + multiplying + _arithmetic(op, 2 * k, False)
    ) / layout.lanes
    tasks = task_count(layout, layout.nbytes)
    sums = chain_count(layout, min(tasks, len(grid)), square) / layout.resources.processes
    thickness = max(kernels.PRODUCT_THICKNESS, kernels.PRODUCT_ELEMENTS // size)
    tile = min(prod(grid.sides), 2 * size * thickness) * op.dtype.itemsize
    summing = _busy(layout, grid) * (_block_memory(layout, grid) + 2 * tile + 2 * square)
    vectors = min(
        (k + 1) * (op.n + op.p) * op.dtype.itemsize, 4 * layout.block_bytes * layout.slots
    )
    lifting = _busy(layout, layout.cells) * _block_memory(layout, layout.cells) + 2 * vectors
    memory = max(summing + sums * square, _EIGH_COPIES * square, lifting + 2 * square)
    return Cost(
        route, passes, seconds + factoring, _with_data(layout, memory), 3 * min(tasks, len(grid))
    )


def krylov_cost(op: Operator, k: int, tol: float) -> Cost:
    layout, (side, width, capacity) = op.matrix.layout, krylov_shape(op, k)
    grid: Grid = getattr(layout, side)
    size = op.p if side == "rows" else op.n
    passes = KRYLOV_PASSES * layout.reads(grid) * (2 if side == "cells" else 1)
    multiplying = KRYLOV_PASSES * _arithmetic(op, 4 * width, op.single(tol) and side != "cells")
    solving = (
        KRYLOV_PASSES**2 * width**2 * (8 * size + op.n + op.p) * _operations(op) / _DOUBLE_RATE
    )
    seconds = (_reading(layout, passes) + multiplying) / layout.lanes + solving
    block = width * op.dtype.itemsize
    tasks = min(task_count(layout, layout.nbytes), len(grid))
    sums = chain_count(layout, tasks, size * block) / layout.resources.processes
    tile = min(prod(grid.sides), 2 * size * kernels.PRODUCT_THICKNESS) * layout.itemsize
    working = _busy(layout, grid) * (_block_memory(layout, grid) + tile + 4 * size * block)
    basis = (capacity + 2 * width) * (op.n + op.p) * op.dtype.itemsize
    memory = working + sums * size * block + (0 if layout.resources.workers else basis)
    return Cost("krylov", passes, seconds, _with_data(layout, memory), KRYLOV_PASSES * tasks)


def choose(op: Operator, k: int, method: str, tol: float) -> Cost:
    """The cheapest route that fits the budget, or the one that `method` names."""
    require_choice("method", method, METHODS)
    layout, natural = op.matrix.layout, "gram" if op.wide or op.cached is not None else "scatter"
    if method == "krylov":
        costs = [krylov_cost(op, k, tol)]
    else:
        direct = direct_cost(op, natural if method == "auto" else method, k, tol)
        costs = [direct]
        quick = direct.seconds < _NEGLIGIBLE_SECONDS and fits(op, direct)
        if method == "auto" and not quick:
            krylov = krylov_cost(op, k, tol)
            clearly = krylov.seconds * _KRYLOV_ADVANTAGE < direct.seconds
            costs = [krylov, direct] if clearly else [direct, krylov]
    for cost in costs:
        if fits(op, cost):
            return cost
    least = min(costs, key=lambda cost: cost.memory)
    raise InputError(
        f"The {least.route} route needs {format_bytes(least.memory)} for {k} components of "
        f"{op.n:,} x {op.p:,} data, and the budget is {format_bytes(layout.resources.memory)}. "
        f"Raise dasksphere.memory, {'ask for fewer' if method == 'auto' else 'use method=auto'}, "
        "or store the data in smaller chunks."
    )


def plan(op: Operator, k: int, method: str, tol: float) -> Plan:
    layout, cost = op.matrix.layout, choose(op, k, method, tol)
    return Plan(
        route=cost.route,
        passes=1 if layout.in_memory else ceil(cost.passes - 1e-9),
        peak_memory=cost.memory,
        seconds=cost.seconds,
        tasks=cost.tasks,
        lazy=op.is_lazy and cost.route != "krylov",
        kept=layout.keeps,
        shape=(op.n, op.p),
        dtype=str(op.matrix.source.dtype),
        nbytes=layout.nbytes,
        budget=layout.resources.memory,
        workers=layout.resources.workers,
        threads=layout.resources.threads,
        notes=tuple(_notes(op, cost)),
    )


def _notes(op: Operator, cost: Cost) -> list[str]:
    layout, notes = op.matrix.layout, []
    if cost.route == "krylov":
        notes.append(
            "The Krylov route goes on until its residuals meet tol, so passes is an estimate."
        )
    elif not layout.in_memory:
        notes.append("A spectrum that falls too fast for the first product takes one more pass.")
    spanning = layout.columns if op.wide else layout.rows
    tiny = 0 < layout.chunk_bytes < 2**19 and len(layout.chunks) > 1000
    if tiny or (
        spanning.reads_of(layout.chunks) > 1 and layout.chunk_bytes and layout.nbytes > 2**28
    ):
        short = min(op.n, op.p)
        across = max(2**24 // (short * layout.itemsize), 256)
        down = min(short, 2**24 // (across * layout.itemsize))
        sides = (down, across) if op.wide else (across, down)
        notes.append(
            f"Chunks of {' x '.join(f'{side:,}' for side in layout.chunks.sides)} are slow to read "
            f"for this job. Rechunk to about {sides[0]:,} samples by {sides[1]:,} features."
        )
    return notes


def fits(op: Operator, cost: Cost) -> bool:
    layout = op.matrix.layout
    # A chunk that takes much of the budget cannot be decoded in less, whatever the route.
    return cost.memory <= layout.resources.memory + 3 * SLACK + 2 * layout.chunk_bytes


def _operations(op: Operator) -> int:
    return 4 if op.is_complex else 1


def _arithmetic(op: Operator, per_element: int, single: bool) -> float:
    rate = _SINGLE_RATE if single else _DOUBLE_RATE
    return op.n * op.p * (per_element * _operations(op) / rate + 1 / _SWEEP_RATE)


def _reading(layout: Layout, passes: float) -> float:
    return (layout.keeps + passes) * layout.nbytes / _READ_RATE


def _busy(layout: Layout, grid: Grid) -> int:
    return min(layout.slots, len(grid))


def _block_memory(layout: Layout, grid: Grid) -> int:
    """A block, and its chunks in compressed and decoded form while it is being read."""
    decoding = 2 * max(layout.chunk_bytes, min(READ_BYTES, layout.bytes_of(grid)))
    return layout.bytes_of(grid) + (decoding if layout.chunk_bytes else 0)


def _with_data(layout: Layout, working: float) -> int:
    return int(working) + layout.keeps * layout.nbytes
