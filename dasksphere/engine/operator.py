"""The operator: all that a statistic needs of its data, in memory or in blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dasksphere._math.arrays import double, fits_single
from dasksphere._math.tile_sizes import FUNCTION_TILE
from dasksphere._tokens import tokenize
from dasksphere.engine._costs import Cost
from dasksphere.engine._eigen import products
from dasksphere.engine._math import gram, scatter
from dasksphere.engine._math.byte_tiles import suits_bytes
from dasksphere.engine._math.spectra import DOUBLE_TOL, EigenProblem
from dasksphere.engine._math.sums import CrossProduct
from dasksphere.engine._passes import kernels
from dasksphere.engine._passes.blocks import ColumnMap
from dasksphere.engine._passes.matrix import Matrix
from dasksphere.engine._passes.model import Demand
from dasksphere.engine._sources.base import ArraySource
from dasksphere.engine.lazy import Array, Deferred, as_array, defer

T = TypeVar("T")
GRAM_SAMPLES = 2048  # a method may form the Gram matrix of so many samples, whatever the budget
SINGLE_TOL = 1e-6  # the tightest tolerance that float32 products are tried for
SINGLE_WORK = 2e9  # multiplications below which float32 saves no time worth having
_TALLEST_SPARSE_TILE = 2**15  # rows; a function may need many numbers of its own for each


class Vectors(Protocol):
    """Rows (k, p) that are worked out for a few columns at a time."""

    dtype: ClassVar[np.dtype]

    def __len__(self) -> int: ...
    def __getitem__(self, index: tuple[slice, slice | np.ndarray], /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Operator:
    """An n by p matrix X with a sample in each row.

    Masked features are left out, the others are multiplied by the roots of their weights, and with
    `unit` each row is scaled to unit length. Sample weights are left to the caller, as `shares`.
    Results are lazy if the data or an argument is, and are float64 or complex128.
    """

    matrix: Matrix
    unit: bool
    weights: np.ndarray | None = None  # of the samples, as they were given
    cached: Deferred[CrossProduct] | None = None  # the Gram product, if it is already known
    scaled: bool = False  # whether the rows are stored as float64, finite and already scaled
    _products: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        unit: bool = False,
        weights: np.ndarray | None = None,
        scaled: bool = False,
    ) -> Self:
        """Over an (n, p) NumPy array."""
        return cls(
            Matrix.of(ArraySource(rows), ColumnMap(rows.shape[1:])), unit, weights, scaled=scaled
        )

    def __dask_tokenize__(self) -> object:
        return tokenize(self.matrix, self.unit, self.weights, self.cached is None, self.scaled)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the graphs that it remembers."""
        return type(self), (self.matrix, self.unit, self.weights, self.cached, self.scaled)

    @property
    def n(self) -> int:
        return self.matrix.layout.n

    @property
    def p(self) -> int:
        return self.matrix.frame.p

    @property
    def dtype(self) -> np.dtype:
        return double(self.matrix.source.dtype)

    @property
    def stored_dtype(self) -> np.dtype:
        """Of the rows that a function is given with `raw`."""
        return self.matrix.source.dtype

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def is_lazy(self) -> bool:
        return self.matrix.source.lazy

    @property
    def is_sparse(self) -> bool:
        return self.matrix.layout.density is not None

    @property
    def wide(self) -> bool:
        return self.n <= self.p

    @cached_property
    def shares(self) -> np.ndarray:
        """The samples' weights, summing to one."""
        return self.problem().all_shares(self.n)

    def problem(self, center: bool = False) -> EigenProblem:
        shares = None if self.weights is None else self.weights / self.weights.sum()
        return EigenProblem(shares, self.unit, center)

    def persist(self) -> Self:
        """For an iteration that evaluates each pass: data within the budget are read once."""
        return self.on(self.matrix.persist())

    def laid_out_again(self) -> Self:
        """For the workers that are there now."""
        return self.on(self.matrix.laid_out_again()) if self.is_lazy else self

    def on(self, matrix: Matrix) -> Self:
        """Over the same values, laid out in another way."""
        return self if matrix is self.matrix else replace(self, matrix=matrix)

    def select(self, positions: np.ndarray) -> "Operator":
        """The operator of the samples at these rising positions."""
        if (np.diff(positions) <= 0).any():
            raise ValueError("The positions must rise.")
        if len(positions) == self.n:
            return self
        weights = None if self.weights is None else self.weights[positions]
        return Operator(self.matrix.select(positions), self.unit, weights, scaled=self.scaled)

    @property
    def sample_name(self) -> Callable[[int], str]:
        """How a message names the sample at a position. It can be an argument of a pass."""
        return self.matrix.frame.sample

    def rows(self) -> Array:
        """(n, p): the matrix itself. One read."""
        return self.map_rows(np.asarray, shape=(self.p,), dtype=self.dtype, work=0)

    def inner(self, vectors: Array | Vectors) -> Array:
        """(n, k): v* x for every sample x and each row v of `vectors` (k, p). One read."""
        dtype = np.result_type(self.dtype, vectors.dtype)
        return self._inner(vectors, kernels.finish_inner, (len(vectors),), dtype)

    def inner_and_squares(self, vectors: Array) -> Array:
        """(n, k + 1): as `inner` but before scaling, and then the squared lengths."""
        dtype = np.result_type(self.dtype, vectors.dtype)
        return self._inner(vectors, kernels.finish_both, (len(vectors) + 1,), dtype)

    def lengths(self) -> Array:
        """(n,): the samples' lengths before scaling. One read, unless the Gram matrix has them."""
        if self._has_gram:
            return as_array(defer(gram.lengths, self.gram_product()), (self.n,))
        return self._inner(np.empty((0, self.p)), kernels.finish_lengths, (), np.dtype(float))

    def combine(self, weights: Array) -> Array:
        """(k, p): a weighted sum of the samples for each row of `weights` (k, n).

        One read, and one more for the lengths where blocks of whole rows are not to be had.
        """
        if not self.unit:
            return self.lift(weights)
        dtype = np.result_type(self.dtype, weights.dtype)
        if (block := self.matrix.small_block()) and isinstance(weights, np.ndarray):
            return kernels.combine_rows([block], weights)
        if not self._has_gram and self._sums_rows(len(weights)):
            grid, size = self.matrix.layout.slim_rows, len(weights) * self.p * dtype.itemsize
            demand = Demand(size, work=2 * len(weights), skips_zeros=True)
            total = self.matrix.total(grid, kernels.combine_rows, weights, demand=demand)
            return as_array(total, (len(weights), self.p), dtype)
        return self.lift(weights / self.lengths())

    def mean(self) -> Array:
        """(p,): the weighted mean of the rows."""
        return self.combine(self.shares[None])[0]

    def lift(self, weights: Array) -> Array:
        """(k, p): as `combine`, but of the samples before scaling. Always one read."""
        dtype = np.result_type(self.dtype, weights.dtype)
        kernel = partial(kernels.lift, dtype=dtype)
        demand = Demand(work=2 * len(weights), skips_zeros=True)
        return self.matrix.banded(
            self.matrix.layout.cells, 1, kernel, None, weights,
            shape=(len(weights),), dtype=dtype, demand=demand,
        )  # fmt: skip

    def gram_times(self, weights: Array) -> Array:
        """(k, n): W X X* for `weights` W (k, n), with no n by n matrix.

        One read where blocks of whole columns are to be had, and otherwise two. Unit rows may take
        one more for their lengths, which every other pass then shares.
        """
        layout, k = self.matrix.layout, len(weights)
        dtype = np.result_type(self.dtype, weights.dtype)
        is_light = k * self.n * dtype.itemsize <= layout.block_bytes
        if not (self.wide and is_light and layout.reads(layout.columns) <= 1):
            return self.inner(self.combine(weights)).conj().T
        total = self.sum_columns(kernels.gram_times, weights, sum_size=k * self.n, work=4 * k)
        return as_array(total, (k, self.n), dtype)

    def sum_rows(
        self,
        function: Callable[..., T],
        *shared: Any,
        per_sample: Sequence[Any] = (),
        raw: bool = False,
        reduce: np.ufunc = np.add,
        sum_size: int = 0,
        tile_size: int = FUNCTION_TILE,
        scratch: int = 0,
        work: float = 4,
        takes_sparse: bool = False,
    ) -> Deferred[T]:
        """The sum over tiles of function(rows, *per_sample, *shared).

        `rows` (m, p) has about `tile_size` values and is not to be written to; each of `per_sample`
        is cut to the same m samples. With `raw`, rows keep their stored dtype and are neither
        scaled nor checked for NaN. The function returns an array, a tuple of them, or a list.
        If it `takes_sparse` rows, those of sparse data come as a SciPy CSR array in double
        precision, and `tile_size` counts their stored values.

        The rest is for planning: the sum has `sum_size` numbers, and the function takes `scratch`
        bytes, if more than a few tiles, and `work` floating-point operations for each value.
        """
        each = self._of_rows(function, per_sample, raw, tile_size, takes_sparse)
        demand = self._demand(sum_size, scratch, work, takes_sparse)
        return self.matrix.total(
            self.matrix.layout.rows_for(tile_size), partial(kernels.reduce_tiles, each, reduce),
            *per_sample, *shared, demand=demand, reduce=reduce,
        )  # fmt: skip

    def map_rows(
        self,
        function: Callable[..., np.ndarray],
        *shared: Any,
        per_sample: Sequence[Any] = (),
        raw: bool = False,
        shape: tuple[int, ...] = (),
        dtype: DTypeLike = float,
        tile_size: int = FUNCTION_TILE,
        scratch: int = 0,
        work: float = 4,
        takes_sparse: bool = False,
    ) -> Array:
        """(n, *shape): function(rows, *per_sample, *shared), which gives (m, *shape), in order."""
        each = self._of_rows(function, per_sample, raw, tile_size, takes_sparse)
        demand = self._demand(0, scratch, work, takes_sparse)
        layout = self.matrix.layout
        grid = layout.for_results(layout.slim_rows, 0, prod(shape) * np.dtype(dtype).itemsize)
        return self.matrix.banded(
            grid, 0, partial(kernels.map_tiles, each, shape, dtype), None,
            *per_sample, *shared, shape=shape, dtype=dtype, demand=demand, fills=True,
        )  # fmt: skip

    def sum_columns(
        self,
        function: Callable[..., T],
        *shared: Any,
        per_feature: Sequence[Any] = (),
        allows_nan: bool = False,
        reduce: np.ufunc = np.add,
        sum_size: int = 0,
        tile_size: int = FUNCTION_TILE,
        scratch: int = 0,
        work: float = 4,
    ) -> Deferred[T]:
        """As `sum_rows`, for function(columns, *per_feature, *shared) with `columns` (n, m).

        Each of `per_feature` is cut, on its last axis, to the same m features.
        """
        each = kernels.ColumnFunction(function, len(per_feature), tile_size, allows_nan)
        return self.matrix.total(
            self.matrix.layout.columns, partial(kernels.reduce_tiles, each, reduce),
            self._divisors(), *per_feature, *shared,
            demand=self._demand(sum_size, scratch, work), reduce=reduce,
        )  # fmt: skip

    def map_columns(
        self,
        function: Callable[..., np.ndarray],
        *shared: Any,
        per_feature: Sequence[Any] = (),
        shape: tuple[int, ...] = (),
        dtype: DTypeLike = float,
        tile_size: int = FUNCTION_TILE,
        scratch: int = 0,
        work: float = 4,
    ) -> Array:
        """(*shape, p): function(columns, *per_feature, *shared), which gives (*shape, m)."""
        each = kernels.ColumnFunction(function, len(per_feature), tile_size)
        layout = self.matrix.layout
        grid = layout.for_results(layout.columns, 1, prod(shape) * np.dtype(dtype).itemsize)
        return self.matrix.banded(
            grid, 1, partial(kernels.map_tiles, each, shape, dtype), None,
            self._divisors(), *per_feature, *shared,
            shape=shape, dtype=dtype, demand=self._demand(0, scratch, work), fills=True,
        )  # fmt: skip

    def iteration_cost(self, passes: int, work: float, scratch: int = 0, sum_size: int = 0) -> Cost:
        """Of about so many passes over whole samples. Each is sent as much as it sums."""
        demand = self._demand(sum_size, scratch, work)
        demand = replace(demand, argument_bytes=demand.sum_bytes)
        model = self.matrix.model(self.matrix.layout.slim_rows, demand)
        return self.matrix.cost(model).repeated(passes)

    def gaps(self, axis: int) -> Array:
        """The count of values that are not finite, in each sample (axis 0) or column (axis 1)."""
        cells, kernel = self.matrix.layout.cells, partial(kernels.gaps, axis=axis)
        return self.matrix.banded(cells, axis, kernel, None, shape=(), dtype=int)

    def gram(self) -> Array:
        """(n, n): X X*, whole. One read, shared with every other use of the Gram matrix."""
        matrix = defer(gram.inner_products, self.gram_product(), self.unit)
        return as_array(matrix, (self.n,) * 2, self.dtype)

    def scatter(self, center: bool = False) -> Array:
        """(p, p): sum of shares times x x*, less the mean's own if `center`. One shared read."""
        matrix = defer(scatter.matrix, self.scatter_product(), center)
        return as_array(matrix, (self.p,) * 2, self.dtype)

    def single(self, tol: float) -> bool:
        """Whether products are worth trying in float32."""
        work = 0 if self.is_sparse else self.n * self.p * min(self.n, self.p)
        return fits_single(self.matrix.source.dtype) and tol >= SINGLE_TOL and work >= SINGLE_WORK

    def eigenvalue_tol(self, tol: float) -> float:
        """What rounding may cost an eigenvalue: less than `tol` for data beyond float32."""
        return tol if fits_single(self.matrix.source.dtype) else min(tol, DOUBLE_TOL)

    def gram_product(self, tol: float = SINGLE_TOL) -> Deferred[CrossProduct]:
        """Of the unscaled samples, shared by every space and weighting."""
        product = self.cached or self._product(self.tiling("samples", self.single(tol)))
        return defer(_with_lengths, product, self.matrix.frame) if self.unit else product

    def scatter_product(self, tol: float = SINGLE_TOL) -> Deferred[CrossProduct]:
        return self._product(self.tiling("features", self.single(tol)))

    def tiling(self, side: products.Side, single: bool) -> products.Tiling:
        is_plain = self.matrix.frame.scale is None and not self.is_sparse
        in_bytes = single and is_plain and suits_bytes(self.stored_dtype)
        if side == "samples":
            return products.SampleTiling(single, in_bytes)
        in_bytes &= not self.unit and self.weights is None  # this side scales its tiles
        return products.FeatureTiling(single, in_bytes, problem=self.problem(), n=self.n)

    def _product(self, tiling: products.Tiling) -> Deferred[CrossProduct]:
        """Remembered, since NumPy input has no graph through which to share it."""
        key = tiling.side, tiling.single
        if key not in self._products:
            self._products[key] = products.cross_product(self.matrix, tiling)
        return self._products[key]

    def _inner(
        self,
        vectors: Array | Vectors,
        finish: Callable[..., Any],
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> Array:
        kernel = partial(kernels.inner, dtype=np.result_type(self.dtype, vectors.dtype))
        finish = partial(finish, frame=self.matrix.frame, unit=self.unit)
        return self.matrix.banded(
            self.matrix.layout.cells, 0, kernel, finish, vectors,
            shape=shape, dtype=dtype, demand=Demand(work=2 * len(vectors) + 2, skips_zeros=True),
        )  # fmt: skip

    @property
    def _has_gram(self) -> bool:
        """Whether the Gram matrix is cached, or has been asked for, so that its read is shared."""
        return self.cached is not None or any(side == "samples" for side, _ in self._products)

    def _of_rows(
        self,
        function: Callable[..., Any],
        per_sample: Sequence[Any],
        raw: bool,
        tile_size: int,
        takes_sparse: bool,
    ) -> kernels.RowFunction:
        as_stored = raw or self.scaled
        density = self.matrix.layout.density if takes_sparse else None
        if density:
            tile_size = int(min(tile_size / density, _TALLEST_SPARSE_TILE * self.p))
        return kernels.RowFunction(
            function, len(per_sample), self.unit, as_stored, tile_size, density is not None
        )

    def _demand(
        self, sum_size: int, scratch: int, work: float, skips_zeros: bool = False
    ) -> Demand:
        return Demand(sum_size * self.dtype.itemsize, scratch, work, skips_zeros=skips_zeros)

    def _divisors(self) -> Array | None:
        return self.lengths() if self.unit else None

    def _sums_rows(self, k: int) -> bool:
        """Whether whole rows come at no extra read, and k sums of them are small."""
        layout = self.matrix.layout
        natural = layout.reads(layout.slim_rows) <= 1 and not (layout.keeps and self.wide)
        return natural and k * self.p * self.dtype.itemsize <= layout.block_bytes


def _with_lengths(gram: CrossProduct, frame: ColumnMap) -> CrossProduct:
    frame.lengths(gram.product.diagonal().real)
    return gram
