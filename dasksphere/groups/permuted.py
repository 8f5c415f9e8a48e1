"""The squared lengths of permuted sums of samples, by the cheapest of three routes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dasksphere.engine.coordinates import has_coordinates
from dasksphere.engine.lazy import defer, evaluate
from dasksphere.engine.operator import Operator
from dasksphere.errors import InputError
from dasksphere.numerics import permutation
from dasksphere.numerics.permutation import Permutations, Term

_COPIES = 4  # of a batch of weights, or of the rows, that may be alive at once


class Squares(NamedTuple):
    values: np.ndarray  # (c, 1 + permutations): |w R|^2 for each permuted row w of the basis
    total: float  # |R|^2


class PermutedSums:
    """Wide data are read for their Gram matrix, and data that fit in memory for their rows.

    Both are lazy. Other data are read at once, for as many permutations at a time as fit.
    """

    def __init__(self, op: Operator, permutations: Permutations) -> None:
        self.permutations, self._summary = permutations, None
        self._wide = has_coordinates(op)
        if self._wide:  # the lengths, which later passes need, are on the Gram diagonal
            op = replace(op, cached=replace(op, unit=False).gram_summary())
            self._summary = op.gram()
        elif _COPIES * op.n * op.p * op.dtype.itemsize <= op.matrix.layout.working_memory:
            self._summary = op.map_rows(np.asarray, shape=(op.p,), dtype=op.dtype)
        self.op = op if self._summary is not None else op.persist()

    def squares(self, basis: np.ndarray, term: Term | None = None) -> Any:
        """Deferred `Squares` for `basis` (c, n). R is the residuals of `term`, or else the data."""
        if self._summary is None:
            return _streamed(self.op, basis, term, self.permutations)
        route = _from_gram if self._wide else _from_rows
        return defer(route, self._summary, basis, term, self.permutations)


def _from_gram(
    gram: np.ndarray, basis: np.ndarray, term: Term | None, permutations: Permutations
) -> Squares:
    gram = gram.real
    magnitude = np.trace(gram)
    if term is not None:
        gram = term.residuals(term.residuals(gram).T)
    total = _require_variation(np.trace(gram), 1e-14 * magnitude)
    values = [permutation.squares_from_gram(weights, gram) for weights in permutations.of(basis)]
    return Squares(np.hstack(values), total)


def _from_rows(
    rows: np.ndarray, basis: np.ndarray, term: Term | None, permutations: Permutations
) -> Squares:
    rows = np.ascontiguousarray(rows).view(float)
    magnitude = np.vdot(rows, rows)
    rows = rows if term is None else term.residuals(rows)
    total = _require_variation(np.vdot(rows, rows), 1e-28 * magnitude)
    batches = permutations.of(basis, max(permutation.BATCH_VALUES, rows.size // 4))
    return Squares(np.hstack([permutation.squares_from_rows(w, rows) for w in batches]), total)


def _streamed(
    op: Operator, basis: np.ndarray, term: Term | None, permutations: Permutations
) -> Squares:
    layout = op.matrix.layout
    per_vector = _COPIES * op.dtype.itemsize * (op.n + 2 * layout.slots * op.p)
    vectors = max(1, layout.working_memory // per_vector)
    lengths = evaluate(op.lengths())[0]
    divisors = lengths if op.unit else 1.0

    def squares(weights: np.ndarray) -> np.ndarray:
        return evaluate((abs(op.lift(weights / divisors)) ** 2).sum(axis=1))[0]

    total = magnitude = np.sum((lengths / divisors) ** 2)
    if term is not None:
        total -= sum(squares(part).sum() for part in _fitted_basis(term, vectors))
    total, values = _require_variation(total, 1e-14 * magnitude), []
    for batch in permutations.of(basis, vectors * op.n):
        weights = batch.reshape(-1, op.n)
        weights = weights if term is None else term.residuals(weights.T).T
        values.append(squares(weights).reshape(batch.shape[:2]))
    return Squares(np.hstack(values), total)


def _fitted_basis(term: Term, batch: int) -> Iterator[np.ndarray]:
    """Orthonormal rows that span the model without `term`, a batch at a time."""
    sizes = np.bincount(term.strata)
    for start in range(0, len(sizes), batch):
        some = np.arange(start, min(start + batch, len(sizes)))[:, None]
        yield (term.strata == some) / np.sqrt(sizes[some])
    if term.nuisance.size:
        yield term.nuisance.T


def _require_variation(total: float, rounding: float) -> float:
    if total <= rounding:
        raise InputError(
            "Apart from any covariates and strata the samples are all the same, to rounding, so "
            "there is nothing to test. If they share a very large offset, subtract it."
        )
    return float(total)
