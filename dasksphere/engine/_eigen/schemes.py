"""How an iteration holds and multiplies its vectors, and what each way costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, prod
from typing import Literal, NamedTuple

from dasksphere.engine._costs import Cost
from dasksphere.engine._eigen.products import Side, Tiling
from dasksphere.engine._eigen.requests import Wanted
from dasksphere.engine._math.lanczos import least_capacity, steps_to_converge
from dasksphere.engine._passes.grid import Grid
from dasksphere.engine._passes.layout import KEPT_SHARE, SLACK, Layout
from dasksphere.engine._passes.model import (
    DOUBLE_RATE,
    NEW_MEMORY_RATE,
    READ_RATE,
    Demand,
    PassModel,
    keeping_cost,
    overhead_bytes,
)
from dasksphere.engine.operator import Operator

MOST_READS = 7  # that an iteration makes, if another scheme can spare the others
WORTH_FEWER_READS = 2  # times the seconds, since storage can be slower than planned
NARROW_TOL = 1e-5  # the loosest at which a block narrower than the components can tell ties apart
_WIDTHS = (8, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256)
_BYTE_WIDTHS = (4, 12, *_WIDTHS)  # their tiles are not packed, so a narrow block wastes little
PACKING = 20  # vectors whose product takes as long as it takes BLAS to pack a tile
_PAST_BEST = 1.2  # times the least price, beyond which a rise is not from rounding the steps
_ROOM = 212  # vectors beside the wanted ones, whose algebra costs less than restarting would
_USUAL_DECAY = 1.15  # plans expect eigenvalue j to fall as this power of j


class Basis(NamedTuple):
    width: int  # vectors multiplied at once
    capacity: int  # vectors held before a restart


@dataclass(frozen=True)
class Scheme:
    """One way to multiply, with the operator laid out for it."""

    way: Literal["one pass", "held tiles", "two passes", "triangle"]
    op: Operator
    tiling: Tiling
    basis: Basis
    model: PassModel  # of a pass over the data
    fixed: Cost  # of all that is done once
    step: Cost  # of each product, and the algebra on it
    steps: float  # as expected
    most_steps: float  # where the eigenvalues crowd as those of noise do
    bands: Sequence[Sequence[slice]] = ()  # of a triangle, in the groups that are formed together
    band_grids: Sequence[Grid] = ()  # the blocks that each group reads
    searches: bool = False  # whether a narrow search of sparse tiles gives the first vectors

    def cost(self, steps: float) -> Cost:
        fixed, step, steps = self.fixed, self.step, ceil(steps)
        return replace(
            fixed,
            further_tasks=fixed.further_tasks + steps * step.further_tasks,
            tasks_a_pass=self.model.tasks,
            seconds=fixed.seconds + steps * step.seconds,
            moved=fixed.moved + steps * step.moved,
            reads=fixed.reads + steps * step.reads,
            memory=max(fixed.memory, step.memory),
        )

    @property
    def peak_memory(self) -> int:
        layout = self.op.matrix.layout
        kept = keeping_cost(layout).held if layout.keeps else 0
        return self.cost(1).memory + self.fixed.held + kept + overhead_bytes(layout)

    @property
    def fits(self) -> bool:
        return self.peak_memory <= allowance(self.op.matrix.layout)

    @property
    def price(self) -> float:
        """The expected seconds, with each read counted twice: storage may be slower."""
        layout, cost = self.op.matrix.layout, self.cost(self.steps)
        keeping = keeping_cost(layout) if cost.kept else Cost()
        reading = (cost.reads + keeping.reads) * layout.nbytes / READ_RATE / layout.lanes
        return cost.seconds + keeping.seconds + reading


def allowance(layout: Layout) -> int:
    """The budget. A tiny one cuts data into small blocks, but refuses no small job."""
    # A chunk that takes much of the budget cannot be decoded in less, whatever the route.
    is_giant = 4 * layout.chunk_bytes > layout.resources.memory
    return max(layout.resources.memory, 3 * SLACK) + (3 * layout.chunk_bytes if is_giant else 0)


def size_of(op: Operator, side: Side) -> int:
    return op.n if side == "samples" else op.p


def basis_bytes(op: Operator, side: Side, basis: Basis) -> int:
    """The basis and its products, and the block that is being multiplied."""
    return 2 * (basis.capacity + basis.width) * size_of(op, side) * op.dtype.itemsize


def solver_bytes(op: Operator, side: Side, wanted: Sequence[Wanted], basis: Basis) -> int:
    """Those, and the residuals that are at hand between two products."""
    residuals = 2 * (vector_count(wanted) + basis.width) * size_of(op, side) * op.dtype.itemsize
    return basis_bytes(op, side, basis) + residuals


def result_bytes(op: Operator, wanted: Sequence[Wanted]) -> int:
    return (
        sum(each.completed + 1 for each in wanted if each.completed)
        * (op.n + op.p)
        * op.dtype.itemsize
    )


def least_basis(wanted: Sequence[Wanted]) -> Basis:
    return Basis(_WIDTHS[0], least_capacity(vector_count(wanted), _WIDTHS[0]))


def best_passes(
    op: Operator, wanted: Sequence[Wanted], single: bool, sides: Sequence[Side], narrowest: int = 1
) -> Scheme:
    """The quickest scheme that multiplies the data themselves and fits; failing that, the least."""
    schemes: list[Scheme] = []
    for side in sides:
        schemes += _widening(op, op.tiling(side, single), wanted, narrowest)
    fitting = [scheme for scheme in schemes if scheme.fits]
    if op.matrix.layout.resources.workers:  # a cluster's storage is shared, and often far away
        fitting = [scheme for scheme in fitting if not scheme.step.reads] or fitting
    if fitting:
        fitting.sort(key=lambda scheme: scheme.price)
        affordable = (s for s in fitting if s.price <= WORTH_FEWER_READS * fitting[0].price)
        return next((s for s in affordable if s.cost(s.steps).reads < MOST_READS), fitting[0])
    least = min(scheme.peak_memory for scheme in schemes)
    return min((s for s in schemes if s.peak_memory <= least + SLACK), key=lambda s: s.price)


def _widening(
    op: Operator, tiling: Tiling, wanted: Sequence[Wanted], narrowest: int
) -> Iterator[Scheme]:
    """The schemes of wider and wider blocks, until those only add to the work."""
    roomy, best = set(), inf
    for basis in _bases(size_of(op, tiling.side), wanted, narrowest, tiling.in_bytes):
        if basis.width in roomy:  # a cramped basis is only for where memory is short
            continue
        found = list(_pass_schemes(op, tiling, wanted, basis))
        yield from found
        if all(scheme.fits for scheme in found):
            roomy.add(basis.width)
        price = min((s.price for s in found if s.fits and not s.step.reads), default=inf)
        if _PAST_BEST * best < price < inf and basis.width >= len(wanted[0].tols):
            return
        best = min(best, price)


def held_scheme(op: Operator, wanted: Sequence[Wanted], side: Side) -> Scheme | None:
    """With the tiles held in double precision and a small basis, if this process has room."""
    size, tiling = size_of(op, side), op.tiling(side, single=False)
    basis = Basis(*(min(count, size) for count in least_basis(wanted)))
    schemes = _pass_schemes(op, tiling, wanted, basis)
    return next((each for each in schemes if each.way == "held tiles" and each.fits), None)


def _packing(op: Operator, in_bytes: bool = False) -> int:
    return 2 if op.is_sparse or in_bytes else PACKING


def vector_count(wanted: Sequence[Wanted]) -> int:
    return sum(len(each.tols) for each in wanted)


def _bases(size: int, wanted: Sequence[Wanted], narrowest: int, in_bytes: bool) -> Iterator[Basis]:
    count, most = vector_count(wanted), 4 * ceil(len(wanted[0].tols) / 4)
    usual = _BYTE_WIDTHS if in_bytes else _WIDTHS
    widths = {min(width, size) for width in (*usual, most) if width >= narrowest}
    for width in sorted(widths):
        roomy, least = roomy_capacity(wanted, width), least_capacity(count, width)
        yield from (Basis(width, min(capacity, size)) for capacity in (roomy, least))


def roomy_capacity(wanted: Sequence[Wanted], width: int) -> int:
    count = vector_count(wanted)
    return max(2 * count + 5 * width, count + _ROOM)


def expected_steps(size: int, wanted: Sequence[Wanted], basis: Basis) -> tuple[float, float]:
    """The products that a falling spectrum takes, and those that a flat one does."""
    k, (width, capacity), tol = len(wanted[0].tols), basis, min(w.tols.min() for w in wanted)
    if width < k:
        tol = min(tol, NARROW_TOL)
    usual_gap, flat_gap = (1 + width / k) ** _USUAL_DECAY - 1, ((k + width) / size) ** (2 / 3) / 2
    is_cramped = capacity < min(size, vector_count(wanted) + 4 * width + 16)
    whole = size / width if capacity == size else float("inf")

    def steps(gap: float) -> float:
        return 1 + min(
            k / width + steps_to_converge(gap, 1 / tol) * (1.2 if is_cramped else 1), whole
        )

    return steps(usual_gap), steps(min(usual_gap, flat_gap))


def algebra_seconds(
    op: Operator, side: Side, wanted: Sequence[Wanted], basis: Basis, steps: float
) -> float:
    """The seconds of one step's calculations on the basis, which one process makes."""
    held = min(basis.capacity, steps * basis.width) / 2
    residuals = vector_count(wanted) + basis.width
    per_entry = held * (8 * basis.width + 4 * residuals) + 3 * residuals**2 + 3 * basis.width**2
    operations = size_of(op, side) * per_entry + 30 * held**3
    return operations * (4 if op.is_complex else 1) / DOUBLE_RATE


def finishing_cost(op: Operator, side: Side, wanted: Sequence[Wanted], is_held: bool) -> Cost:
    """Of the passes that give the other side."""
    count, layout = sum(each.completed + 1 for each in wanted if each.completed), op.matrix.layout
    scores = any(each.scores for each in wanted) and (side == "features" or op.weights is not None)
    passes = int(scores) + int(side == "samples" and count > 0)
    sent = count * size_of(op, side) * op.dtype.itemsize
    demand = Demand(work=2 * (count + _packing(op)), argument_bytes=sent, skips_zeros=True)
    model, results = op.matrix.model(layout.cells, demand), result_bytes(op, wanted)
    if is_held:
        model = replace(model, demand=replace(demand, single=True, tiles_are_ready=True))
    return Cost(
        further_tasks=passes * model.tasks,
        seconds=passes * model.seconds,
        memory=(model.memory if passes else 0) + 2 * results,
        moved=passes * (model.moved + (results if layout.resources.workers > 1 else 0)),
        reads=passes * model.reads,
        layout=layout,
        kept=op.matrix.kept_name,
    )


def _pass_schemes(
    op: Operator, tiling: Tiling, wanted: Sequence[Wanted], basis: Basis
) -> Iterator[Scheme]:
    side, layout = tiling.side, op.matrix.layout
    size, driver = size_of(op, side), basis_bytes(op, side, basis)
    block_bytes = basis.width * size * op.dtype.itemsize
    steps = expected_steps(size, wanted, basis)
    algebra = algebra_seconds(op, side, wanted, basis, steps[0])
    work = 4 * (basis.width + _packing(op, tiling.in_bytes))

    def scheme(
        way: Literal["one pass", "held tiles", "two passes"],
        op: Operator,
        model: PassModel,
        step: Cost,
    ) -> Scheme:
        memory = max(step.memory + driver, solver_bytes(op, side, wanted, basis))
        step = replace(step, seconds=step.seconds + algebra, memory=memory)
        fixed = finishing_cost(op, side, wanted, way == "held tiles")
        return Scheme(way, op, tiling, basis, model, fixed, step, *steps)

    matrices = [op.matrix, op.matrix.streamed()]
    if side == "samples":
        matrices.append(op.matrix.kept_by_columns())
    for matrix in dict.fromkeys(matrices):
        laid_out = op.on(matrix.leaving(driver + overhead_bytes(layout)))
        own = laid_out.matrix.layout
        grid = tiling.grid(own)
        in_place = laid_out.matrix.may_overwrite(grid) and own.itemsize == tiling.itemsize(own)
        scratch = (0 if in_place else tiling.scratch_bytes(own)) + block_bytes
        demand = Demand(block_bytes, scratch, work, tiling.single, block_bytes, skips_zeros=True)
        model = laid_out.matrix.model(grid, demand)
        if not own.keeps or own.draws_on_kept(grid):
            yield scheme("one pass", laid_out, model, step_cost(model))
        if model.reads > 1 and in_place:  # it needs less room beside a block than passes are given
            uncut = replace(model, grid=own.uncut(grid))
            yield scheme("one pass", laid_out, uncut, step_cost(uncut))
        if held := _holding_cost(op, laid_out, tiling, model):
            ready = replace(model, demand=replace(demand, scratch=0, tiles_are_ready=True))
            step = Cost(seconds=ready.seconds, memory=4 * own.resources.threads * block_bytes)
            found = scheme("held tiles", laid_out, ready, step)
            yield replace(found, fixed=in_turn(found.fixed, held))
        if side == "samples":
            images = basis.width * op.p * op.dtype.itemsize
            laid_out = op.on(matrix.leaving(own.reserved + 2 * images))
            demand = Demand(work=work / 2, argument_bytes=images, skips_zeros=True)
            model = laid_out.matrix.model(laid_out.matrix.layout.cells, demand)
            yield scheme("two passes", laid_out, model, _two_passes_cost(model, images))


def step_cost(model: PassModel) -> Cost:
    return Cost(
        further_tasks=model.tasks,
        seconds=model.seconds,
        memory=model.memory + model.waiting,
        moved=model.moved,
        reads=model.reads,
    )


def _two_passes_cost(model: PassModel, images: int) -> Cost:
    """`model` is of the second, which is sent the images that the first has summed."""
    bands = prod(model.grid.counts[1:])
    demand = replace(model.demand, argument_bytes=0, sum_bytes=images // bands, sums=bands)
    summing = replace(model, demand=demand, task_total=max(model.tasks, bands))
    both = in_turn(step_cost(summing), step_cost(model))
    return replace(both, memory=both.memory + 2 * images)


def in_turn(first: Cost, second: Cost) -> Cost:
    """One after the other."""
    return replace(
        first,
        further_tasks=first.further_tasks + second.further_tasks,
        seconds=first.seconds + second.seconds,
        memory=max(first.memory, second.memory),
        held=first.held + second.held,
        moved=first.moved + second.moved,
        reads=first.reads + second.reads,
    )


def _holding_cost(
    op: Operator, laid_out: Operator, tiling: Tiling, model: PassModel
) -> Cost | None:
    """None unless the tiles fit this process, beside the data that other results may keep."""
    layout, source = op.matrix.layout, op.matrix.source
    held = tiling.held_bytes(layout)
    if layout.resources.workers or held + layout.kept_bytes > KEPT_SHARE * layout.resources.memory:
        return None
    if layout.keeps and not (laid_out.matrix.layout.keeps or source.is_local_store):
        return None  # other results would read it again
    making = replace(model, demand=Demand(skips_zeros=True))
    seconds = making.seconds + held / NEW_MEMORY_RATE / layout.lanes
    return replace(step_cost(making), seconds=seconds, held=held)
