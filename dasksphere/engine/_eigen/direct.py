"""The direct routes: the Gram or scatter matrix whole, in one task, and LAPACK."""

from dataclasses import replace
from functools import partial
from typing import Any

from dask.utils import format_bytes

from dasksphere.engine._costs import Cost, Costed
from dasksphere.engine._eigen import products
from dasksphere.engine._eigen.products import Side
from dasksphere.engine._eigen.schemes import allowance, size_of
from dasksphere.engine._math import gram, leading, scatter
from dasksphere.engine._math.spectra import Components
from dasksphere.engine._passes.blas_threads import Limited
from dasksphere.engine._passes.layout import GRAM_COPIES
from dasksphere.engine._passes.model import DOUBLE_RATE, overhead_bytes
from dasksphere.engine.lazy import Deferred, defer
from dasksphere.engine.operator import SINGLE_TOL, Operator
from dasksphere.errors import InputError

ROUTES: dict[Side, str] = {"samples": "gram", "features": "scatter"}
# Seconds on one thread. After each call BLAS's threads spin for about half as long, on the cores
# that the next pass needs.
_WORTH_THREADS = 0.2


def components(op: Operator, side: Side, k: int, center: bool, tol: float) -> Deferred[Components]:
    problem, size = op.problem(center), size_of(op, side)
    solver: Any = gram if side == "samples" else scatter
    product = op.gram_product(tol) if side == "samples" else op.scatter_product(tol)
    cost = factoring_cost(op, size, k)
    threads = 1 if cost.seconds < _WORTH_THREADS else None
    estimate = partial(replace, cost, route=ROUTES[side])
    basis = defer(Costed(Limited(solver.eigenbasis, threads), estimate), product, problem, k)
    request = defer(solver.refinement, product, basis, problem, k, op.eigenvalue_tol(tol))
    again = products.refined_product(op.matrix, op.tiling(side, single=False), request)
    return defer(Limited(solver.components, threads), product, basis, request, again, problem, k)


def factoring_cost(op: Operator, size: int, count: int | None = None) -> Cost:
    """Of so many eigenvectors of a Gram or scatter matrix; by default, of all."""
    seconds = leading.operations(size, count or size, op.is_complex) / DOUBLE_RATE
    return Cost(seconds=seconds, memory=GRAM_COPIES * size**2 * op.dtype.itemsize)


def seconds(op: Operator, side: Side, count: int | None = None) -> float:
    """To form the matrix, and find so many of its eigenvectors."""
    factoring = factoring_cost(op, size_of(op, side), count).seconds
    if side == "samples" and op.cached is not None:
        return factoring
    tiling, layout = op.tiling(side, op.single(SINGLE_TOL)), op.matrix.layout
    model = op.matrix.model(tiling.grid(layout), products.product_demand(layout, tiling))
    return factoring + model.seconds


def fits(op: Operator, side: Side) -> bool:
    """Whether one process can factor the whole matrix. The threads and workers play no part."""
    layout = op.matrix.layout
    needed = factoring_cost(op, size_of(op, side)).memory + overhead_bytes(layout)
    return needed <= allowance(layout)


def require_room(op: Operator, side: Side) -> None:
    if not fits(op, side):
        name = "Gram" if side == "samples" else "scatter"
        raise InputError(
            f"The {name} matrix of {size_of(op, side):,} {side} does not fit the memory budget of "
            f"{format_bytes(op.matrix.layout.resources.memory)}. Raise dasksphere.memory, or work "
            "on the scores of a decomposition."
        )
