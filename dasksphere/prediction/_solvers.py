"""Cross-validated ridge regression of one operator, by the method that suits its n and p."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dasksphere._math.tile_sizes import FUNCTION_TILE
from dasksphere.engine.iteration import iterate, report
from dasksphere.engine.lazy import Array, Deferred, array_of, as_array, defer, value_of
from dasksphere.engine.operator import GRAM_SAMPLES, Operator
from dasksphere.engine.products import centred_gram, centred_gram_if_small
from dasksphere.prediction._math import dual, primal, shifted_cg
from dasksphere.prediction._math.dual import DualFit
from dasksphere.prediction._math.primal import PrimalFit
from dasksphere.prediction._math.splits import Splits
from dasksphere.prediction._math.targets import Coding

_MOST_MOMENTS = 2**24  # values in the scatter matrices of all folds
_SAMPLES_PER_FEATURE = 3  # above which the folds' scatter matrices cost less than the Gram matrix
_USUAL_STEPS = 100


class CrossValidated(NamedTuple):
    penalties: Array  # (model,)
    held_out: Array  # (n,): numbers or codes, in the folds that a model leaves out
    line: Callable[[], tuple[Array, Array]]  # the whole fit's intercept (width,) and (width, p)


def uses_gram(op: Operator, coding: Coding, splits: Splits) -> bool:
    return op.n <= GRAM_SAMPLES and not _uses_moments(op, coding, splits)


def _uses_moments(op: Operator, coding: Coding, splits: Splits) -> bool:
    is_tall = op.n > min(_SAMPLES_PER_FEATURE * op.p, max(op.p, GRAM_SAMPLES))
    return is_tall and splits.count * (1 + op.p + coding.width) ** 2 <= _MOST_MOMENTS


def cross_validated(
    op: Operator,
    values: np.ndarray,
    coding: Coding,
    splits: Splits,
    gram: Deferred[np.ndarray] | None = None,
) -> CrossValidated:
    """With the centred `gram` matrix given, only the whole fit's line reads `op`."""
    if _uses_moments(op, coding, splits):
        return _by_moments(op, values, coding, splits)
    if uses_gram(op, coding, splits):
        gram = centred_gram(op) if gram is None else gram
        fit = defer(dual.from_gram, gram, values, coding, splits)
    else:
        fit = _by_iteration(op, values, coding, splits)
    held_out = as_array(fit, (op.n,), float, _held_out)
    return CrossValidated(_chosen(fit, splits), held_out, partial(_lifted, op, fit, values, coding))


def _by_moments(op: Operator, values: np.ndarray, coding: Coding, splits: Splits) -> CrossValidated:
    origin = op.select(np.arange(1)).rows()
    size = splits.count * (1 + op.p + coding.width) ** 2
    tile = max(FUNCTION_TILE, size // 2)  # so that adding up the tiles costs little
    moments = op.sum_rows(
        primal.fold_moments, origin, coding, splits.count, per_sample=[values, splits.folds],
        sum_size=size, tile_size=tile, scratch=8 * (size + 2 * tile), work=op.p,
    )  # fmt: skip
    fit = defer(primal.from_moments, moments, origin, splits)
    held_out = op.map_rows(primal.held_out, fit, coding, per_sample=[splits.folds])
    line = as_array(fit, (coding.width, 1 + op.p), float, _whole_line)
    return CrossValidated(_chosen(fit, splits), held_out, lambda: (line[:, 0], line[:, 1:]))


def _by_iteration(
    op: Operator, values: np.ndarray, coding: Coding, splits: Splits
) -> Deferred[DualFit]:
    if (gram := centred_gram_if_small(op)) is not None:
        return defer(_on_gram, gram, values, coding, splits)
    rows = len(splits.fits) * coding.width
    images = 3 * rows * op.p  # in bands, whole, and as the next pass takes them
    held = 8 * (shifted_cg.held_values(op.n, coding.width, splits) + images)
    return iterate(
        _on_data, op, values, coding, splits,
        name="ridge", passes=_USUAL_STEPS, work=4 * rows, held=held,
    )  # fmt: skip


def _on_gram(gram: np.ndarray, values: np.ndarray, coding: Coding, splits: Splits) -> DualFit:
    total = np.trace(gram)
    return shifted_cg.solve(lambda rows: rows @ gram, total, values, coding, splits, report)


def _on_data(op: Operator, values: np.ndarray, coding: Coding, splits: Splits) -> DualFit:
    def gram_times(rows: np.ndarray) -> np.ndarray:
        return array_of(op.gram_times(rows))

    total = value_of(op.sum_rows(_squares_about, array_of(op.mean())))
    return shifted_cg.solve(gram_times, float(total), values, coding, splits, report)


def _squares_about(rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return np.array(np.sum((rows - mean) ** 2))


def _lifted(
    op: Operator, fit: Deferred[DualFit], values: np.ndarray, coding: Coding
) -> tuple[Array, Array]:
    sums = op.combine(as_array(fit, (1 + coding.width, op.n), float, _weights))
    return coding.mean(values) - (sums[1:] * sums[0]).sum(axis=1), sums[1:]


def _weights(fit: DualFit) -> np.ndarray:
    """Of the mean, and then of the coefficients."""
    n = fit.weights.shape[1]
    return np.vstack([np.full(n, 1 / n), fit.weights - fit.weights.mean(axis=1, keepdims=True)])


def _chosen(fit: Deferred[DualFit] | Deferred[PrimalFit], splits: Splits) -> Array:
    return as_array(fit, (len(splits.models),), float, attrgetter("penalties"))


def _held_out(fit: DualFit) -> np.ndarray:
    return fit.held_out


def _whole_line(fit: PrimalFit) -> np.ndarray:
    return fit.lines[-1].T
