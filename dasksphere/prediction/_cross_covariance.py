"""The singular pairs of two blocks' cross-covariance, which is never formed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dasksphere.engine.iteration import USUAL_PASSES, iterate, report
from dasksphere.engine.lazy import Array, Deferred, array_of, as_array, defer, value_of
from dasksphere.engine.operator import GRAM_SAMPLES, Operator
from dasksphere.engine.primitives.tiles import shared
from dasksphere.engine.products import centred_gram
from dasksphere.engine.spectrum import project, spectrum
from dasksphere.prediction._math import covariation
from dasksphere.prediction._math.association import tested_widths
from dasksphere.prediction._math.covariation import Pairs, Principal
from dasksphere.prediction._math.variation import require_variation

_MOST_TESTED_BY_ITERATION = 16  # principal components of a large block; more would lie in its noise


class Side(NamedTuple):
    vectors: Array  # (k, p)
    scores: Array  # (n, k)
    mean: Array  # (p,)


class SingularPairs(NamedTuple):
    values: Array  # (k,)
    x: Side
    y: Side
    tested: Callable[[], tuple[Deferred[np.ndarray] | Array, Deferred[np.ndarray] | Array]]


def singular_pairs(x: Operator, y: Operator, k: int) -> SingularPairs:
    """`tested` gives the scores of each block on the principal components that the test uses."""
    route = _in_coordinates if x.n <= GRAM_SAMPLES else _by_iteration
    values, first, second, tested = route(x, y, k)
    signs = as_array(defer(covariation.signs, second.scores), (k,))
    first, second = (
        Side(side.vectors * signs[:, None], side.scores * signs, side.mean)
        for side in (first, second)
    )
    return SingularPairs(values, first, second, tested)


def _in_coordinates(x: Operator, y: Operator, k: int) -> SingularPairs:
    """Two reads of each block."""
    first, second = _principal(x, "x"), _principal(y, "y")
    pairs = defer(covariation.pairs_of_scores, first, second, k)
    widths = tested_widths(x.n, x.p, y.p)
    return SingularPairs(
        as_array(pairs, (k,), float, _values),
        _lifted(x, first, defer(_left, pairs), k),
        _lifted(y, second, defer(_right, pairs), k),
        lambda: (defer(_leading, first, widths[0]), defer(_leading, second, widths[1])),
    )


def _principal(op: Operator, name: str) -> Deferred[Principal]:
    if op.p < op.n:
        return defer(covariation.principal_of_rows, op.rows(), name)
    return defer(covariation.principal_of_gram, centred_gram(op), name)


def _lifted(op: Operator, block: Deferred[Principal], points: Deferred[np.ndarray], k: int) -> Side:
    sums = op.combine(as_array(defer(_weights, block, points), (k + 1, op.n)))
    return Side(sums[1:], as_array(defer(_scores, block, points), (op.n, k)), sums[0])


def _weights(block: Principal, points: np.ndarray) -> np.ndarray:
    """Of the mean, and then of the vectors."""
    n = len(block.scores)
    return np.vstack([np.full(n, 1 / n), block.weights(points)])


def _scores(block: Principal, points: np.ndarray) -> np.ndarray:
    return block.scores @ points.T


def _leading(block: Principal, count: int) -> np.ndarray:
    return block.scores[:, :count]


def _by_iteration(x: Operator, y: Operator, k: int) -> SingularPairs:
    """The basis lies among the features of the narrower block: a table's fit in one step."""
    broad, narrow = (x, y) if x.p >= y.p else (y, x)
    width, most = covariation.basis_size(k, narrow.p)
    table = None if narrow.is_lazy else shared(broad, narrow)  # so that a graph holds it once
    pairs = iterate(
        _solve, broad, table or narrow, k, name="partial least squares",
        passes=1 if width == narrow.p else 2 * USUAL_PASSES, work=2 * width,
        scratch=8 * (3 * most * (x.p + y.p) + 3 * width * x.n),
    )  # fmt: skip
    left, right = (_left, _right) if broad is x else (_right, _left)
    widths = tested_widths(x.n, x.p, y.p)

    def side(op: Operator, field: Callable[[Pairs], np.ndarray]) -> Side:
        vectors = as_array(pairs, (k, op.p), float, field)
        if table is None or op is not narrow:
            return _projected(op, vectors)
        found = defer(_projected, table, vectors)
        scores = as_array(found, (op.n, k), float, lambda found: found.scores)
        return Side(vectors, scores, as_array(found, (op.p,), float, lambda found: found.mean))

    def tested(op: Operator, count: int, name: str) -> Deferred[np.ndarray]:
        if table is None or op is not narrow:
            return _components(op, count, name)
        return defer(_computed_components, table, count, name)

    return SingularPairs(
        as_array(pairs, (k,), float, _values),
        side(x, left),
        side(y, right),
        lambda: (tested(x, widths[0], "x"), tested(y, widths[1], "y")),
    )


def _solve(broad: Operator, narrow: Operator, k: int) -> Pairs:
    narrow = narrow.laid_out_again()
    return covariation.pairs_by_iteration(
        partial(_covariances, broad, narrow), partial(_covariances, narrow, broad),
        narrow.p, k, report,
    )  # fmt: skip


def _covariances(of: Operator, along: Operator, vectors: np.ndarray) -> np.ndarray:
    """(m, p): between the features `of` one block, and the other's scores `along` each vector."""
    scores = array_of(along.inner(vectors)).T
    scores = scores - scores.mean(axis=1, keepdims=True)
    scores -= scores.mean(axis=1, keepdims=True)  # what is left would be multiplied by the mean
    return array_of(of.combine(scores)) / of.n


def _projected(op: Operator, vectors: Array) -> Side:
    mean = op.mean()
    return Side(vectors, project(op, vectors, mean), mean)


def _components(op: Operator, count: int, name: str) -> Deferred[np.ndarray]:
    if min(op.n, op.p) > GRAM_SAMPLES:
        count = min(count, _MOST_TESTED_BY_ITERATION)
    return defer(_varying, spectrum(op, count, center=True).scores, name)


def _computed_components(op: Operator, count: int, name: str) -> np.ndarray:
    return value_of(_components(op, count, name))


def _varying(scores: np.ndarray, name: str) -> np.ndarray:
    require_variation(np.vdot(scores, scores), name)
    return scores


def _values(pairs: Pairs) -> np.ndarray:
    return pairs.values


def _left(pairs: Pairs) -> np.ndarray:
    return pairs.left


def _right(pairs: Pairs) -> np.ndarray:
    return pairs.right
