"""The ways in which an iteration multiplies vectors, as rows, by the M M* of `products`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import call
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from dasksphere._math.arrays import reference_vector
from dasksphere.engine._costs import Cost
from dasksphere.engine._eigen import products
from dasksphere.engine._eigen.products import SpanningTile, Survey, Tiling
from dasksphere.engine._eigen.schemes import Scheme
from dasksphere.engine._math.long_rows import LongRows
from dasksphere.engine._math.sums import CrossProduct, Rounding, band_times
from dasksphere.engine._passes.admission import TaskLimits
from dasksphere.engine._passes.blocks import Block, Positions
from dasksphere.engine._passes.jobs import Reduction, combine
from dasksphere.engine._passes.threads import in_threads
from dasksphere.engine.lazy import Layer, array_of, defer, evaluate, is_lazy, value_of

T = TypeVar("T")
_JOBS_A_THREAD = 4  # to even out the load
_THICKEST_HELD = 4096  # of a tile that needs no scratch; BLAS packs a thick one more quickly


class DataSums(NamedTuple):
    """A whole `Survey`."""

    probe: np.ndarray
    squares: np.ndarray  # (2, n)

    @classmethod
    def of(cls, survey: Survey, n: int) -> Self:
        return cls(survey.probe, _joined(survey.pieces, n) if survey.pieces else survey.squares)


class Multiplier(ABC):
    """Making one reads the data, if they are to be kept."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme, self.op = scheme, scheme.op.persist()
        self._threads = self.op.matrix.layout.resources.threads
        self._parts_here = 0  # of the matrix, which this process's threads share out

    @abstractmethod
    def survey(self, vectors: np.ndarray) -> tuple[np.ndarray, DataSums]:
        """The first product, and what else is learned on the way."""

    @abstractmethod
    def times(self, vectors: np.ndarray, origin: np.ndarray | None) -> np.ndarray: ...

    @property
    def blas_threads(self) -> int | None:
        """One, where our own threads share all the work: those of BLAS would spin beside them."""
        return 1 if self._parts_here >= self._threads else None

    @property
    def long_rows(self) -> LongRows:
        """For the algebra on the basis."""
        if self.blas_threads is None:
            return LongRows()
        return LongRows(self._threads, partial(in_threads, threads=self._threads))

    def lift(self, weights: np.ndarray, may_round: bool) -> np.ndarray:
        """(k, p): as `Operator.lift`. If it `may_round`, perhaps in float32."""
        return array_of(self.op.lift(weights))

    def inner(self, vectors: np.ndarray, may_round: bool) -> np.ndarray:
        """(n, k): as `Operator.inner`, but before scaling."""
        return array_of(self.op.inner_and_squares(vectors))[:, :-1]


class OnePass(Multiplier):
    """Each product is a pass over blocks that span the side."""

    def survey(self, vectors: np.ndarray) -> tuple[np.ndarray, DataSums]:
        kernel = partial(products.surveyed, products.thin_product)
        product, survey = self._total(kernel, vectors, None)
        return product, DataSums.of(survey, self.op.n)

    def times(self, vectors: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
        return self._total(products.thin_product, vectors, origin)

    def _total(self, kernel: Callable[..., T], *args: Any) -> T:
        matrix, model = self.op.matrix, self.scheme.model
        kernel, tiling = partial(products.multiply_tiles, kernel), self.scheme.tiling.of(matrix)
        return value_of(matrix.total(model.grid, kernel, tiling, *args, demand=model.demand))


class HeldTiles(OnePass):
    """The tiles are made once, and then multiplied by this process's threads, with no graph."""

    def __init__(self, scheme: Scheme) -> None:
        super().__init__(scheme)
        matrix, grid = self.op.matrix, scheme.model.grid
        across = self.op.n * self.op.p // scheme.tiling.size(matrix.layout)
        thickness = min(across // (_JOBS_A_THREAD * self._threads) + 1, _THICKEST_HELD)
        self.tiles = value_of(matrix.total(grid, _hold_tiles, scheme.tiling.of(matrix), thickness))
        self._parts_here = len(self.tiles)

    def lift(self, weights: np.ndarray, may_round: bool) -> np.ndarray:
        if self.scheme.tiling.side == "features":
            return super().lift(weights, may_round)
        return _joined(self._total(products.images, weights, may_round), self.op.p)

    def inner(self, vectors: np.ndarray, may_round: bool) -> np.ndarray:
        if self.scheme.tiling.side == "samples":
            return super().inner(vectors, may_round)
        return _joined(self._total(products.images, vectors.conj(), may_round), self.op.n).T

    def _total(self, kernel: Callable[..., T], *args: Any) -> T:
        parts = _even_shares(self.tiles, self._threads)
        return _sum_here([partial(kernel, part, *args) for part in parts], self._threads)


class TwoPasses(Multiplier):
    """On the side of the samples, over blocks of any shape. The images are never gathered."""

    def survey(self, vectors: np.ndarray) -> tuple[np.ndarray, DataSums]:
        reference = reference_vector(np.arange(self.op.p))[None]
        images = np.concatenate([self.op.lift(vectors.conj()), reference])
        inner = array_of(self.op.inner_and_squares(images)).T
        return inner[:-2], DataSums(inner[-2], np.outer([1, 0], inner[-1].real))

    def times(self, vectors: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
        return self.inner(self.op.lift(vectors.conj()), may_round=False).T  # type: ignore[arg-type]


class _Bands(NamedTuple):
    """What one sum of the triangle's pass gives."""

    bands: tuple[CrossProduct, ...]
    survey: Survey


class Triangle(Multiplier):
    """The lower triangle of M M* is formed once, in bands that stay on their workers."""

    def __init__(self, scheme: Scheme, held: HeldTiles | None = None) -> None:
        super().__init__(scheme)
        kernels = [partial(_form_bands, bands, self.op.dtype) for bands in scheme.bands]
        if held is None:
            self._parts = self._formed(kernels)
        else:
            jobs = [partial(kernel, held.tiles) for kernel in kernels]
            self._parts = list(_run_here(jobs, self._threads))
            self.lift, self.inner = held.lift, held.inner  # type: ignore[method-assign]
        outlines = evaluate(*(defer(_outline, part) for part in self._parts))
        bands = [band for outline in outlines for band in outline.bands]
        self._parts_here = 0 if is_lazy(*self._parts) else len(bands)
        self._sums = DataSums.of(outlines[-1].survey, self.op.n)
        self._probe = np.concatenate([band.probe for band in bands])
        self.rounding = Rounding(
            np.concatenate([band.rounded for band in bands]),
            max(band.rounding().relative_error for band in bands),
        )

    def survey(self, vectors: np.ndarray) -> tuple[np.ndarray, DataSums]:
        return self.times(vectors, None), self._sums

    def times(self, vectors: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
        if is_lazy(*self._parts):
            product = self._times_on_workers(vectors)
        else:
            bands = [band for part in self._parts for band in part.bands]
            count = min(self._threads, len(bands))
            jobs = [partial(_bands_times, bands[job::count], vectors) for job in range(count)]
            product = _sum_here(jobs, self._threads)
        if origin is not None:  # this mean was rounded as the bands were, and so cancels
            product -= np.outer(vectors @ self._probe.conj(), self._probe)
        return product

    def _formed(self, kernels: Sequence[Callable[..., _Bands]]) -> list[Any]:
        matrix, scheme = self.op.matrix, self.scheme
        on_blocks = (partial(products.multiply_tiles, kernel) for kernel in kernels)
        parts = list(zip(on_blocks, scheme.band_grids, strict=True))
        totals = matrix.totals(scheme.model, parts, scheme.tiling.of(matrix))
        return list(evaluate(*totals, keep=matrix.layout.resources.workers > 0))

    def _times_on_workers(self, vectors: np.ndarray) -> np.ndarray:
        layer = Layer("triangle-product", *self._parts, vectors)
        parts, shared = list(map(layer.argument, self._parts)), [layer.argument(vectors)]
        reduction = Reduction(_part_times, TaskLimits(0.0, None))
        total = reduction.add_tasks(layer, 0, parts, shared, len(parts), Cost)
        return value_of(layer.values([total])[0])


def multiplier(scheme: Scheme) -> Multiplier:
    ways: dict[str, Callable[[Scheme], Multiplier]] = {
        "one pass": OnePass,
        "held tiles": HeldTiles,
        "two passes": TwoPasses,
        "triangle": Triangle,
    }
    return ways[scheme.way](scheme)


def _hold_tiles(blocks: Iterable[Block], tiling: Tiling, thickness: int) -> list[SpanningTile]:
    return list(tiling.tiles(blocks, None, thickness))


def _form_bands(bands: Sequence[slice], dtype: np.dtype, tiles: Iterable[SpanningTile]) -> _Bands:
    return _Bands(*products.surveyed(products.triangle_bands, tiles, bands, dtype))


def _outline(part: _Bands) -> _Bands:
    """Without the products themselves, which stay where they are."""
    return part._replace(bands=tuple(band._replace(product=np.empty(0)) for band in part.bands))


def _part_times(part: _Bands, vectors: np.ndarray) -> np.ndarray:
    return _bands_times(part.bands, vectors)


def _bands_times(bands: Iterable[CrossProduct], vectors: np.ndarray) -> np.ndarray:
    total = np.zeros_like(vectors)
    for band in bands:
        band_times(band.product, vectors, total)
    return total


def _even_shares(tiles: list[SpanningTile], count: int) -> list[list[SpanningTile]]:
    shares: list[list[SpanningTile]] = [[] for _ in tiles[:count]]
    for tile in sorted(tiles, key=lambda tile: -len(tile.probe)):
        min(shares, key=lambda share: sum(len(each.probe) for each in share)).append(tile)
    return shares


def _joined(pieces: list[tuple[Positions, np.ndarray]], size: int) -> np.ndarray:
    whole = np.empty((len(pieces[0][1]), size), pieces[0][1].dtype)
    for positions, piece in pieces:
        whole[:, positions] = piece
    return whole


def _run_here(jobs: Sequence[Callable[[], T]], threads: int) -> Iterator[T]:
    run: Callable[..., T] = Reduction(call, TaskLimits(0.0, max(1, threads // len(jobs)))).run
    return in_threads([partial(run, job, None) for job in jobs], threads)


def _sum_here(jobs: Sequence[Callable[[], T]], threads: int) -> T:
    return reduce(partial(combine, np.add), _run_here(jobs, threads))
