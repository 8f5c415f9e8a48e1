"""The samples in the space that they span, for methods that see only their inner products.

Such a method is one function of an operator. Small data are gathered for it, and wide data are
replaced by their n coordinates, so that it runs in one task however many passes it makes. Other
data stay in blocks. The function cannot tell which, except by the operator's p.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from dasksphere._math.arrays import hermitian_product
from dasksphere._math.sphere import COINCIDENT
from dasksphere._math.tolerances import TINY
from dasksphere._storage.urls import PathLike
from dasksphere.engine._costs import Cost, Costed
from dasksphere.engine._eigen import direct
from dasksphere.engine._math import gram
from dasksphere.engine._math.sums import CrossProduct
from dasksphere.engine._passes.blocks import ColumnMap
from dasksphere.engine._passes.matrix import Matrix
from dasksphere.engine._passes.model import DOUBLE_RATE
from dasksphere.engine._sources.base import ArraySource
from dasksphere.engine.checkpoint import Checkpoint
from dasksphere.engine.holding import is_holdable
from dasksphere.engine.iteration import USUAL_PASSES, iterate, run_once
from dasksphere.engine.lazy import Array, Deferred, array_of, as_array, defer, evaluate
from dasksphere.engine.operator import GRAM_SAMPLES, Operator
from dasksphere.engine.primitives.raw_rows import sketch
from dasksphere.errors import ConvergenceError

T = TypeVar("T")
SMALL = 2**20  # values, up to which data are gathered
_MIDDLING = 8  # times that, up to which an iteration gathers them as they are stored
_FEW_PASSES = 2
_CHEAP_GRAM = 256  # samples, up to which their Gram matrix costs no more than a read
_GRAM_RESOLUTION = 1e-7  # inner products keep only half of the digits of a short distance


@dataclass(frozen=True)
class Span:
    """Run a method with `run` or `iterate`, and `lift` the vectors that it finds."""

    op: Operator
    included: Array  # (m, p): vectors that the method needs beside the samples
    _rows: Array | None  # the samples' coordinates and then the included vectors', or None
    _root: Deferred[gram.Root] | None = None  # where those come from the Gram matrix

    @classmethod
    def of(
        cls,
        op: Operator,
        including: Array | None = None,
        passes: int = USUAL_PASSES,
        exact: bool = False,
    ) -> Self:
        """By the route that suits a method of about so many `passes`.

        With `exact`, no product is in float32: for a method that jumps as its input moves.
        """
        included = np.empty((0, op.p), op.dtype) if including is None else including
        if op.n * op.p <= SMALL:
            rows = op.rows()
            return cls(op, included, np.concatenate([rows, included]) if len(included) else rows)
        always = GRAM_SAMPLES if passes > _FEW_PASSES else _CHEAP_GRAM
        if op.wide and (op.n <= always or _gram_is_cheaper(op, passes)):
            op = replace(op, cached=op.gram_product(tol=0)) if exact else op
            return cls._of_gram(op, included)
        return cls(op, included, None)

    @classmethod
    def _of_gram(cls, op: Operator, included: Array) -> Self:
        matrix: Deferred[np.ndarray] | Array = op.gram()
        if len(included):
            matrix = defer(_bordered, matrix, op.inner(included), included)
        size = op.n + len(included)
        root = defer(Costed(gram.root, partial(direct.factoring_cost, op, size)), matrix)
        rows = as_array(root, (size, size), np.result_type(op.dtype, included.dtype), _rows_of)
        return cls(op, included, rows, root)

    @property
    def rows(self) -> Array:
        """(n, n): of a `gram_span`, the coordinates themselves."""
        assert self._rows is not None, "these samples stay in blocks"
        return self._rows

    @property
    def is_small(self) -> bool:
        """Whether the samples are few enough to hold, or to save with a result."""
        return self.op.n * self.op.p <= SMALL

    @property
    def size(self) -> int:
        """The length of the vectors that the method sees. Constants still use `op.p`."""
        return self.op.p if self._rows is None else self._rows.shape[1]

    @property
    def resolution(self) -> float:
        """The relative distance below which two vectors are one. The route does not change it."""
        may_use_gram = self.op.wide and not self.is_small
        return _GRAM_RESOLUTION if may_use_gram or self._root is not None else COINCIDENT

    def run(self, function: Callable[..., Deferred[T]], *args: Any) -> Deferred[T]:
        """function(op, included, *args), which makes a few passes and evaluates none."""
        if self._rows is None:
            return function(self.op, self.included, *args)
        return defer(self._in_memory(function), self._rows, *args)

    def iterate(
        self,
        function: Callable[..., T],
        *args: Any,
        name: str,
        passes: int = USUAL_PASSES,
        work: float = 4,
        scratch: int = 0,
        sum_size: int = 0,
    ) -> Deferred[T]:
        """As `run`, for a function that evaluates its passes. See `iteration.iterate`.

        The points in a `ConvergenceError` are lifted.
        """
        op = self.op

        def once(rows: Array, *call: Any) -> Deferred[T]:
            seconds = passes * work * rows.size / DOUBLE_RATE
            estimate = partial(Cost, seconds=seconds, memory=2 * int(rows.nbytes) + scratch)
            return run_once(*call, *args, name=name, estimate=estimate)

        if (rows := self._rows) is not None:
            bare, method = replace(self, _rows=None, _root=None), self._in_memory(function)
            return once(rows, _lifting_failure, bare, self._root, method, rows)
        if _is_middling(op):
            rows = op.map_rows(np.asarray, raw=True, shape=(op.p,), dtype=op.stored_dtype)
            stored = op.matrix.frame, op.unit, op.weights, rows
            return once(rows, _on_stored_rows, function, *stored, self.included)
        return iterate(
            function, op, self.included, *args,
            name=name, passes=passes, work=work, scratch=scratch, sum_size=sum_size,
        )  # fmt: skip

    def sketch(self, positions: np.ndarray) -> Array:
        """Short rows with about the inner products of the samples at rising `positions`.

        Up to a rotation they are the same on every route, so starts can be chosen from them.
        """
        if self._rows is None or (self._root is not None and self.op.n > GRAM_SAMPLES):
            return sketch(self.op, positions)
        rows = defer(np.ndarray.__getitem__, self._rows, positions)
        return as_array(rows, (len(positions), self.size), self._rows.dtype)

    def computed(self) -> Operator:
        """The operator, with what later spans of it can share computed now."""
        op = self.op
        if self._root is not None:
            return replace(op, cached=evaluate(op.gram_product(), keep=True)[0]).persist()
        if self._rows is None:
            return op.persist()
        return Operator.of(array_of(self._rows[: op.n]), op.unit, op.weights, scaled=True)

    def checkpoint(self, path: PathLike | None, **settings: Any) -> Checkpoint:
        """It keeps nothing of coordinates, which differ from run to run, and need no reads."""
        return Checkpoint(path if self._root is None else None, self.op, **settings)

    def lift(self, points: Array) -> Array:
        """(k, p): the vectors whose coordinates are the rows of `points`. At most one read."""
        if self._root is None:
            return points
        op, dtype = self.op, np.result_type(self.op.dtype, self.included.dtype, points.dtype)
        found = defer(_weights, points, self._root, op.gram_product(), op.unit)
        weights = as_array(found, points.shape, dtype)
        return self._with_included(op.lift(weights[:, : op.n]), weights)

    def lift_sums(self, points: Array, weights: Array) -> Array:
        """As `lift`, for points that are known as sums (k, n + m) of the samples and the included.

        Coordinates lose the part of an included vector that lies barely outside the samples' span.
        """
        if self._root is None:
            return points
        return self._with_included(self.op.combine(weights[:, : self.op.n]), weights)

    def _with_included(self, sums: Array, weights: Array) -> Array:
        return sums + weights[:, self.op.n :] @ self.included if len(self.included) else sums

    def lift_nearest(self, points: Array) -> Array:
        """As `lift`, and for unit samples, put back on the sphere that rounding took them off."""
        lifted = self.lift(points)
        if self._root is None or not self.op.unit:
            return lifted
        return lifted / np.sqrt((abs(lifted) ** 2).sum(axis=1, keepdims=True) + TINY)

    def _in_memory(self, function: Callable[..., Any]) -> Callable[..., Any]:
        bound = partial(_on_rows, function, self.op.n, self.op.unit, self.op.weights)
        bound.__name__ = getattr(function, "__name__", "method")  # type: ignore[attr-defined]
        return bound


def gram_span(op: Operator) -> Span:
    """With `rows` of n coordinates, falling in variance, whatever the data's shape."""
    if op.n > GRAM_SAMPLES:
        direct.require_room(op, "samples")
    return Span._of_gram(op, np.empty((0, op.p), op.dtype))


def _gram_is_cheaper(op: Operator, passes: int) -> bool:
    in_blocks = op.iteration_cost(passes, 4).seconds
    return direct.fits(op, "samples") and direct.seconds(op, "samples") < in_blocks * (
        1 - op.n / op.p
    )


def _is_middling(op: Operator) -> bool:
    """Whether scheduling a pass over lazy data would take longer than making it."""
    frame, layout = op.matrix.frame, op.matrix.layout
    is_plain = frame.mask is None and frame.scale is None and not op.is_sparse
    is_small = op.n * op.p <= _MIDDLING * SMALL and is_holdable(2 * layout.nbytes, op)
    return op.is_lazy and is_plain and is_small


def _on_stored_rows(
    function: Callable[..., T],
    frame: ColumnMap,
    unit: bool,
    weights: np.ndarray | None,
    rows: np.ndarray,
    *args: Any,
) -> T:
    matrix = Matrix.of(ArraySource(rows.reshape(-1, *frame.shape)), frame)
    return function(Operator(matrix, unit, weights), *args)


def _lifting_failure(
    span: Span, root: gram.Root | None, function: Callable[..., T], *args: Any
) -> T:
    try:
        return function(*args)
    except ConvergenceError as error:
        if root is not None and isinstance(points := error.last_iterate, np.ndarray):
            lifted = replace(span, _root=root).lift(np.atleast_2d(points))
            error.last_iterate = array_of(lifted).reshape(*points.shape[:-1], -1)
        raise


def _on_rows(
    function: Callable[..., T],
    n: int,
    unit: bool,
    weights: np.ndarray | None,
    rows: np.ndarray,
    *args: Any,
) -> T:
    op = Operator.of(np.ascontiguousarray(rows[:n]), unit, weights, scaled=True)
    return function(op, rows[n:], *args)


def _rows_of(root: gram.Root) -> np.ndarray:
    return root.rows


def _bordered(samples: np.ndarray, between: np.ndarray, included: np.ndarray) -> np.ndarray:
    return np.block([[samples, between], [between.conj().T, hermitian_product(included)]])


def _weights(points: np.ndarray, root: gram.Root, product: CrossProduct, unit: bool) -> np.ndarray:
    weights = points @ root.inverse
    if unit:
        weights[:, : len(product.probe)] /= gram.lengths(product)
    return weights
