"""The block Krylov route: leading components with no n by n or p by p matrix.

With A the scaled, centred and weighted samples, each pass multiplies a block of vectors by A* and
then by A. The vectors lie along whichever side the data's blocks span.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from dasksphere.engine import kernels
from dasksphere.engine.blocks import Block, Positions
from dasksphere.engine.checkpoint import Checkpoint
from dasksphere.engine.costs import KrylovShape
from dasksphere.engine.lazy import evaluate
from dasksphere.engine.locations import PathLike
from dasksphere.engine.operator import Operator
from dasksphere.errors import ConvergenceError
from dasksphere.numerics import spectra
from dasksphere.numerics.lanczos import Lanczos, Ritz
from dasksphere.numerics.panels import Factor, Panel
from dasksphere.numerics.spectra import EPS, Components, Question
from dasksphere.numerics.sums import ProductSum

_SINGLE_SPREAD = 5e8  # times tol: how far the eigenvalues may fall before float32 is given up
_SINGLE_CANCELLATION = 1e10  # times tol: and how far the squared mean may exceed the variance
_LAST_STRETCH = 30  # times tol: so near the end, multiplying only the laggards takes no more passes


class Sums(NamedTuple):
    """What a pass finds of M, the data with the spanned side as its rows. Vectors are rows."""

    images: list[tuple[Positions, np.ndarray]]  # M* V, piece by piece
    products: np.ndarray  # M M* V
    squares: np.ndarray  # of M's rows or summed: whole, and then the part that float32 multiplied


def _multiply_columns(blocks: Iterable[Block], vectors: np.ndarray, *, single: bool) -> Sums:
    images: list[tuple[Positions, np.ndarray]] = []
    products, squares = ProductSum(vectors.shape, vectors.dtype), np.zeros((2, vectors.shape[1]))
    factor = Factor(vectors.conj())

    def add(tile: Block, panel: Panel, tile_squares: np.ndarray) -> None:
        image = panel.mixed(factor).conj()
        products.add_product(image, panel)
        squares[:] += tile_squares, panel.residual_squares
        images.append((tile.columns, image))

    kernels.each_panel(add, blocks, 1, single)
    return Sums(images, products.total(), squares)


def _multiply_rows(
    blocks: Iterable[Block],
    vectors: np.ndarray,
    offset: np.ndarray,
    question: Question,
    *,
    n: int,
    single: bool,
) -> Sums:
    """The products get one more row, the mean, rounded as they are so that it cancels."""
    images: list[tuple[Positions, np.ndarray]] = []
    squares = np.zeros(2)
    products = ProductSum((len(vectors) + 1, vectors.shape[1]), vectors.dtype)
    factor = Factor(vectors.conj())

    def add(tile: Block, panel: Panel, tile_squares: np.ndarray) -> None:
        roots = kernels.root_shares(question, n, tile.rows)
        factors = kernels.row_factors(tile, tile_squares, roots, question.unit)
        squares[:] += np.stack([tile_squares, panel.residual_squares]) @ factors**2
        panel = panel.scaled(factors).T
        image = panel.mixed(factor).conj() - np.outer(offset, roots)
        products.add_product(np.vstack([image, roots]), panel)
        images.append((tile.rows, image))

    kernels.each_panel(add, blocks, 0, single)
    return Sums(images, products.total(), squares)


def _joined(pieces: list[tuple[Positions, np.ndarray]], size: int) -> np.ndarray:
    images = np.empty((len(pieces[0][1]), size), pieces[0][1].dtype)
    for positions, piece in pieces:
        images[:, positions] = piece
    return images


class Product(NamedTuple):
    """Vectors are rows."""

    images: np.ndarray  # A* V
    products: np.ndarray  # A A* V
    mean: np.ndarray
    magnitude: float  # the trace of A A* before centring
    rounded: float  # the part of it that was multiplied in float32


class _SampleSide:
    """Vectors of length n. The first product also finds the samples' lengths."""

    def __init__(self, op: Operator, question: Question, spanning: bool) -> None:
        self.op, self.question, self.spanning = op, question, spanning
        self.size, self.other = op.n, op.p
        self.known = np.ones(op.n)  # the lengths by which to divide

    def multiply(self, vectors: np.ndarray, single: bool) -> Product:
        shares, roots = self.op.shares, np.sqrt(self.op.shares)
        weights = vectors * roots
        if self.question.center:
            weights -= weights.sum(axis=1, keepdims=True) * shares
        images, products, squares = self._sums(np.vstack([weights, shares]) / self.known, single)
        if self.op.unit:
            self.known = self.op.matrix.frame.lengths(squares[0])
        products = products[:-1] / self.known
        if self.question.center:
            products -= (products @ shares)[:, None]
        traces = squares @ (shares / self.known**2)
        return Product(images[:-1], products * roots, images[-1].conj(), *traces)

    def leave_single(self) -> None:
        if self.op.unit:
            (self.known,) = evaluate(self.op.lengths())

    def _sums(self, weights: np.ndarray, single: bool) -> tuple[np.ndarray, ...]:
        matrix = self.op.matrix
        if not self.spanning:
            images = evaluate(self.op.lift(weights.conj()))[0]
            (sums,) = evaluate(self.op.inner_and_squares(images))
            return images.conj(), sums[:, :-1].T, np.outer([1, 0], sums[:, -1].real)
        kernel = partial(_multiply_columns, single=single)
        (sums,) = evaluate(
            matrix.total(matrix.layout.columns, kernel, weights, sum_bytes=weights.nbytes)
        )
        return _joined(sums.images, self.other), sums.products, sums.squares

    def split(
        self, vectors: np.ndarray, images: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The eigenvectors, and the scores times the roots of the shares."""
        return images.conj() / np.where(sizes > 0, sizes, np.inf), vectors * sizes


class _FeatureSide:
    """Vectors of length p. The first product also finds the mean."""

    def __init__(self, op: Operator, question: Question) -> None:
        self.op, self.question = op, question
        self.size, self.other = op.p, op.n
        self.known = np.zeros(op.p, op.dtype)  # subtracted within each block, to avoid cancellation

    def multiply(self, vectors: np.ndarray, single: bool) -> Product:
        matrix, kernel = self.op.matrix, partial(_multiply_rows, n=self.op.n, single=single)
        arguments = vectors, vectors @ self.known.conj(), self.question
        (sums,) = evaluate(
            matrix.total(matrix.layout.rows, kernel, *arguments, sum_bytes=vectors.nbytes)
        )
        images, products = _joined(sums.images, self.other), sums.products[:-1]
        mean = sums.products[-1].copy()
        if self.question.center:
            roots = np.sqrt(self.op.shares)
            left_over = images @ roots
            images -= np.outer(left_over, roots)
            products = products - np.outer(left_over, mean)
            self.known = mean
        return Product(images, products, mean, *sums.squares)

    def leave_single(self) -> None:
        """Nothing rounded is kept: each pass corrects for an error in the mean."""

    def split(
        self, vectors: np.ndarray, images: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        return vectors, images.conj()


def components(
    op: Operator,
    k: int,
    center: bool,
    tol: float,
    shape: KrylovShape,
    most_passes: int,
    checkpoint: PathLike | None,
) -> Components:
    """Iterate until each residual |H v - value v| is within `tol` of its eigenvalue."""
    op, question = op.persist(), op.question(center)
    name, width, capacity = shape
    side = (
        _FeatureSide(op, question)
        if name == "rows"
        else _SampleSide(op, question, name == "columns")
    )
    saved = Checkpoint(
        checkpoint, op, components=k, center=center, tol=tol, vector_length=side.size
    )
    if (state := saved.restored) is None:
        single, graded = op.single(tol), False
        lanczos = Lanczos.start(_first_product(side, width, single), side.other, capacity)
    else:
        single, graded, side.known = bool(state["single"]), bool(state["graded"]), state["known"]
        lanczos = Lanczos.resume(state, capacity)
    step_width, rounding_tol = width, op.eigenvalue_tol(tol)
    for _ in range(most_passes - 1):
        saved.save({**lanczos.state(), "single": single, "graded": graded, "known": side.known})
        images, products, mean, magnitude, rounded = side.multiply(
            lanczos.block(step_width), single
        )
        floor = spectra.rank_floor(min(op.n, op.p), magnitude)
        ritz = lanczos.step(images, products, floor)
        del images, products
        scale = _residual_scale(ritz.values[:k], magnitude, floor, tol)
        residuals, step_width = ritz.residuals[:k] / scale, width
        values = np.r_[np.vdot(mean, mean).real, ritz.values[:k]] if center else ritz.values[:k]
        if not graded and _lost_in_rounding(values, magnitude, rounded, center, rounding_tol):
            if single:
                side.leave_single()
            # Products of the Ritz vectors are each rounded in proportion to their own size.
            single, graded = False, True
            lanczos.restart(ritz, width)
            continue
        if residuals.max() <= tol:
            return _components(side, lanczos, ritz, mean, magnitude, residuals)
        ritz, needed = lanczos.prepare(ritz, tol * scale)
        if residuals.max() <= _LAST_STRETCH * tol:
            step_width = needed | 7
    raise ConvergenceError(
        f"After {most_passes} passes the largest residual is {residuals.max():.1e}, "
        f"not tol={tol:g}: the eigenvalues lie close together. "
        "Ask for fewer components, or raise dasksphere.memory.",
        _components(side, lanczos, ritz, mean, magnitude, residuals) if lanczos.size else None,
    )


def _first_product(side: _SampleSide | _FeatureSide, width: int, single: bool) -> np.ndarray:
    """Of random vectors. The lengths or mean are not yet known, so it serves only as a start."""
    vectors = np.random.default_rng(0).standard_normal((width, side.size))
    return side.multiply(vectors.astype(side.op.dtype, copy=False), single).products


def _residual_scale(values: np.ndarray, magnitude: float, floor: float, tol: float) -> np.ndarray:
    """Each eigenvalue, or more where `tol` of it is below the rounding of a float64 SVD."""
    values = np.maximum(values, floor or 1.0)
    return np.maximum(values, 16 * EPS * np.sqrt(magnitude * values) / tol)


def _lost_in_rounding(
    values: np.ndarray, magnitude: float, rounded: float, center: bool, tol: float
) -> bool:
    """Whether products of mixed vectors, rounded to the largest's size, hide the smallest.

    `values` starts with the common direction's, which a split takes out unless outliers mislead it.
    """
    rest = magnitude - values[0]
    largest_rounded = max(values[1:].max(initial=0.0), rounded - 2 * rest)
    too_wide = largest_rounded > _SINGLE_SPREAD * tol * values[-1]
    total_cancels = center and magnitude > _SINGLE_CANCELLATION * tol * rest
    return bool((rounded and (too_wide or total_cancels)) or EPS * magnitude > tol * values[-1])


def _components(
    side: _SampleSide | _FeatureSide,
    lanczos: Lanczos,
    ritz: Ritz,
    mean: np.ndarray,
    magnitude: float,
    residuals: np.ndarray,
) -> Components:
    op, center, k = side.op, side.question.center, len(residuals)
    values = ritz.values[:k]
    vectors, scores = side.split(*lanczos.vectors(ritz, k), np.sqrt(values)[:, None])
    mean_score = None if center else np.vdot(vectors[0], mean)
    along = vectors @ spectra.reference_vector(np.arange(op.p))
    turn = spectra.orientation(along, values, mean_score)
    # The trace cancels where the mode holds nearly all; the Ritz values bound it from below.
    total = max(magnitude - center * np.vdot(mean, mean).real, ritz.values.sum())
    rest = max(total - values[0], ritz.values[1:].sum())
    # A sample of little or no weight leaves no trace here of its scores, so they take a read.
    plain_scores = scores.T * (turn.conj() * op.n**0.5) if op.weights is None else None
    return Components(
        values, total, rest, np.vstack([vectors * turn[:, None], mean]), plain_scores, residuals
    )
