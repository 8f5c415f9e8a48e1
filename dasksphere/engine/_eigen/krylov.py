"""The leading components by block Lanczos, for all the requests that share the iteration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dasksphere._math.arrays import squared_lengths
from dasksphere.engine._eigen import planner, schemes, sparse_search, triangles
from dasksphere.engine._eigen.multipliers import (
    DataSums,
    HeldTiles,
    Multiplier,
    Triangle,
    multiplier,
)
from dasksphere.engine._eigen.products import Side
from dasksphere.engine._eigen.requests import ComponentRequest, SharedRequests, Wanted, merged
from dasksphere.engine._math import gram, scatter, spectra
from dasksphere.engine._math.lanczos import (
    BlockLanczos,
    Ritz,
    RitzTarget,
    principal_rows,
    steps_to_converge,
)
from dasksphere.engine._math.spectra import Components, Eigenbasis
from dasksphere.engine._passes.blas_threads import blas_limited
from dasksphere.engine._passes.blocks import ColumnMap
from dasksphere.engine._passes.heap import hand_back
from dasksphere.engine.checkpoint import Checkpoint
from dasksphere.engine.iteration import report
from dasksphere.engine.operator import Operator
from dasksphere.errors import ConvergenceError

MOST_STEPS = 1000
# How far the eigenvalues may fall before float32 is given up: times tol, and times the root of the
# short side, over which its errors average out.
_SINGLE_SPREAD = 5e6
_FINISHING_SPREAD = _SINGLE_SPREAD / 10  # for the last product, which no later one corrects
_SINGLE_CANCELLATION = 1e10  # times tol: how far the squared mean may exceed the variance
_SINGLE_RESIDUAL = 3e-7  # about what float32 products add to a residual, unseen
_UNCHECKED_SHARE = 1 / 3  # of the steps that seem to be left; convergence gathers pace
_TIED = 100  # times tol: eigenvalues that are closer may not have been told apart


@dataclass(frozen=True)
class Solution:
    components: dict[bool, Components]  # by whether they are centred
    squares: np.ndarray  # of the samples before scaling


def solve(op: Operator, shared: SharedRequests, method: str, checkpoint: Checkpoint) -> Solution:
    """Iterate until each residual |H v - value v| is within its `tol` of the eigenvalue."""
    op, wanted = op.laid_out_again(), merged(shared.closed())
    attempt = _Attempt(method, op.single(min(each.tols.min() for each in wanted)))
    if (state := checkpoint.restored) is not None:
        side: Side = "samples" if state["on_samples"] else "features"
        method = "krylov" if state["is_graded"] else method
        attempt = _Attempt(method, bool(state["single"]), int(state["narrowest"]), side)
    return _solve(op, wanted, attempt, checkpoint, state)


def answer(solution: Solution, request: ComponentRequest, checks: ColumnMap | None) -> Components:
    """One request's part. Only it fails if that has not converged, or if `checks` refuse it."""
    if checks is not None:
        checks.lengths(solution.squares)
    found = solution.components[request.center].leading(request.count)
    assert found.residuals is not None
    if not found.residuals.max() <= request.tol:
        raise ConvergenceError(
            f"After {MOST_STEPS} products the largest residual is {found.residuals.max():.1e}, "
            f"not tol={request.tol:g}: the eigenvalues lie close together. "
            "Ask for fewer components, or raise dasksphere.memory.",
            found,
        )
    return found


@dataclass(frozen=True)
class _Attempt:
    """The settings that an iteration starts again with, if they prove too hopeful."""

    method: str
    single: bool
    narrowest: int = 1
    side: Side | None = None


def _solve(
    op: Operator,
    wanted: Sequence[Wanted],
    attempt: _Attempt,
    checkpoint: Checkpoint,
    state: dict[str, np.ndarray] | None = None,
) -> Solution:
    run = _finished_run(op, wanted, attempt, checkpoint, state)
    if run.data.op.matrix.persisted:
        op = op.on(run.data.op.matrix.leaving(0))
    if not run.is_rounded() and not run.may_hide_ties():
        with blas_limited(run.data.blas_threads):
            return run.solution()
    groups: Sequence[Sequence[Wanted]] = [wanted]
    if not run.is_rounded():
        attempt = replace(attempt, narrowest=len(wanted[0].tols))
    elif attempt.single and run.resolves():
        attempt = replace(attempt, single=False)
    else:  # only a basis of its own, multiplied with the data, keeps each accurate
        groups, attempt = (
            [[each] for each in wanted],
            replace(attempt, method="krylov", single=False),
        )
    del run
    solutions = [_solve(op, group, attempt, checkpoint) for group in groups]
    components = {center: found for each in solutions for center, found in each.components.items()}
    return Solution(components, solutions[0].squares)


def _finished_run(
    op: Operator,
    wanted: Sequence[Wanted],
    attempt: _Attempt,
    checkpoint: Checkpoint,
    state: dict[str, np.ndarray] | None,
) -> "_Run":
    """Over the data for as long as that pays, and then over the triangle."""
    method, single, narrowest, side = (
        attempt.method,
        attempt.single,
        attempt.narrowest,
        attempt.side,
    )
    passes, triangle = planner.first_scheme(op, wanted, method, single, side, narrowest)
    held = None
    if passes is not None:
        run = _Run(multiplier(passes), wanted, state)
        held = run.data if isinstance(run.data, HeldTiles) else None
        if triangle and (held or run.data.op.matrix.persisted):
            tiling = passes.tiling if held else triangle.tiling
            from_tiles = passes if held else None
            triangle = triangles.best_triangle(run.data.op, wanted, tiling, narrowest, from_tiles)

        def should_stop() -> bool:
            checkpoint.save(run.state() | {"is_graded": method == "krylov", "narrowest": narrowest})
            left = run.steps_left
            return bool(triangle and left and planner.should_form(triangle, passes, run.done, left))

        if run.iterate(should_stop):
            return run
        del run
    assert triangle is not None
    hand_back()  # what the passes have freed, which the triangle needs
    run = _Run(Triangle(triangle, held), wanted, None)
    run.iterate(lambda: False)
    return run


class _Run:
    """One basis, for the matrix H: that of the scaled and weighted samples, over its trace.

    Where both centred and uncentred components are wanted, the basis holds the one direction in
    which their matrices differ.
    """

    def __init__(
        self, data: Multiplier, wanted: Sequence[Wanted], state: dict[str, np.ndarray] | None
    ) -> None:
        self.data, self._wanted, self.done = data, wanted, 1
        op, (width, capacity) = data.op, data.scheme.basis
        self._on_samples = data.scheme.tiling.side == "samples"
        self.steps_left = 0.0
        if state is None:
            size = op.n if self._on_samples else op.p
            shape = 1 if data.scheme.searches else width, size
            noise = np.random.default_rng(0).standard_normal(shape).astype(op.dtype)
            start, self._sums = data.survey(noise / size**0.5)
        else:
            self._sums = DataSums(state["probe"], state["squares"])
        squares, self._roots = self._sums.squares, np.sqrt(op.shares)
        self._lengths = op.matrix.frame.lengths(squares[0]) if op.unit else np.ones(op.n)
        trace, rounded = squares @ (self._roots / self._lengths) ** 2
        spectra.require_no_underflow(trace, self._sums.probe)
        self._trace, self._rounded = trace or 1.0, rounded / (trace or 1.0)
        self._total = 1.0 if trace else 0.0
        self._tol = float(min(each.tols.min() for each in wanted))
        self._precision = op.eigenvalue_tol(self._tol)
        self._targets = [self._target(each) for each in wanted]
        is_rough = isinstance(data, Triangle) or data.scheme.tiling.single
        self._grades = len(wanted) == 1 and not is_rough
        self._lanczos = BlockLanczos(
            self._targets, width, capacity, self._precision, self._grades, data.long_rows
        )
        if state is None:
            start = start * self._roots / self._lengths if self._on_samples else start
            start /= np.abs(start).max() or 1.0
            found = self._searched() if data.scheme.searches else None
            with blas_limited(data.blas_threads):
                start = principal_rows(start, width) if found is None else found
                self._lanczos.start(start, self._first_vector())
        else:
            self._lanczos.resume(state)

    def state(self) -> dict[str, object]:
        settings = {"on_samples": self._on_samples, "single": self.data.scheme.tiling.single}
        return {**self._lanczos.state(), **self._sums._asdict(), **settings}

    def iterate(self, should_stop: Callable[[], bool]) -> bool:
        """Whether it came to an end by itself."""
        with blas_limited(self.data.blas_threads):
            return self._iterate(should_stop)

    def _iterate(self, should_stop: Callable[[], bool]) -> bool:
        lanczos = self._lanczos
        while not should_stop():
            lanczos.step(self._times(lanczos.block))
            self.done += 1
            report(self._tol * self._excess(), self._tol)
            is_mature = lanczos.count >= 2 * len(self._wanted[0].tols)
            if (
                lanczos.has_converged
                or self.done >= MOST_STEPS
                or (is_mature and self.is_rounded())
            ):
                return True
            self.steps_left = self._steps_left() if is_mature and self.resolves() else 0.0
            lanczos.advance()
            for _ in range(self._unchecked_steps()):
                lanczos.grow(self._times(lanczos.block))
                self.done += 1
        return False

    def resolves(self) -> bool:
        """Whether float64 holds the smallest wanted eigenvalue in any basis."""
        return all(self._lanczos.resolves(ritz.least_wanted) for ritz in self._lanczos.found)

    def is_rounded(self) -> bool:
        """Whether the products' rounding hides the smallest wanted eigenvalue, or the total."""
        if not self.resolves():
            return not self._grades
        pairs = zip(self._wanted, self._lanczos.found, strict=True)
        return any(self._is_lost_in_single(wanted, ritz) for wanted, ritz in pairs)

    def may_hide_ties(self) -> bool:
        """A block finds no more copies of an eigenvalue than it has vectors."""
        width = self.data.scheme.basis.width
        for target, ritz in zip(self._targets, self._lanczos.found, strict=True):
            values, tol = ritz.values[: len(target.tols)], target.tols.max()
            firsts = values[: max(len(values) - width, 0)]
            is_tied = firsts - values[width - 1 : -1][: len(firsts)] <= _TIED * tol * firsts
            if self._lanczos.has_converged and (is_tied & (firsts > (1 + tol) * values[-1])).any():
                return True
        return False

    def solution(self) -> Solution:
        pairs = list(zip(self._wanted, self._lanczos.found, strict=True))
        found = [self._components(*pair) for pair in pairs]
        may_round = not any(self._falls_further(_FINISHING_SPREAD, *pair) for pair in pairs)
        del self._lanczos
        if self._on_samples:
            found = self._with_vectors(found, may_round)
        found = self._with_scores(found, may_round)
        centers = (wanted.center for wanted in self._wanted)
        return Solution(dict(zip(centers, found, strict=True)), self._sums.squares[0])

    @property
    def _is_centred(self) -> bool:
        return any(each.center for each in self._wanted)

    @property
    def _mean_square(self) -> float:
        """Over the trace. On the side of the samples it is known only for centred components."""
        if self._on_samples:
            return self._lanczos.first_variance
        return float(squared_lengths(self._sums.probe)) / self._trace

    def _first_vector(self) -> np.ndarray | None:
        if self._on_samples:
            return self._roots if self._is_centred else None
        length = np.linalg.norm(self._sums.probe)
        return self._sums.probe / length if len(self._wanted) > 1 and length else None

    def _target(self, wanted: Wanted) -> RitzTarget:
        is_narrow = self.data.scheme.basis.width < len(wanted.tols)
        tols = np.minimum(wanted.tols, schemes.NARROW_TOL) if is_narrow else wanted.tols
        if self._rounded:
            tols = tols - _SINGLE_RESIDUAL
        if self._on_samples:
            return RitzTarget(tols, skips_first=wanted.center)
        lacks_mean = self._is_centred and not wanted.center
        return RitzTarget(tols, added_to_first=self._mean_square if lacks_mean else 0.0)

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        if self._on_samples:
            factors = self._roots / self._lengths / self._trace**0.5
            return self.data.times(vectors * factors, None) * factors
        return (
            self.data.times(vectors, self._sums.probe if self._is_centred else None) / self._trace
        )

    def _searched(self) -> np.ndarray | None:
        assert isinstance(self.data, HeldTiles)
        return sparse_search.first_vectors(
            self.data, self._wanted, self._roots / self._lengths, self._roots, self._sums.probe
        )

    def _excess(self) -> float:
        pairs = zip(self._targets, self._lanczos.found, strict=True)
        return max((ritz.residuals / target.tols).max() for target, ritz in pairs)

    def _steps_left(self) -> float:
        ritz, width = self._lanczos.found[0], self.data.scheme.basis.width
        unreached = ritz.values[: len(ritz.residuals) + width][-1]
        gap = ritz.least_wanted / unreached - 1 if unreached else np.inf
        return steps_to_converge(gap, self._excess())

    def _unchecked_steps(self) -> int:
        """In memory, finding the residuals can take longer than a product."""
        if self.data.scheme.step.reads:
            return 0
        lacking = (len(self._wanted[0].tols) - self._lanczos.count) // self.data.scheme.basis.width
        return min(max(int(_UNCHECKED_SHARE * self.steps_left), lacking), self._lanczos.room)

    def _is_lost_in_single(self, wanted: Wanted, ritz: Ritz) -> bool:
        if not self._rounded:
            return False
        k, tol = len(wanted.tols), self._precision
        rest = 1 - self._mean_square
        total_cancels = wanted.center and _SINGLE_CANCELLATION * tol * rest < 1
        if self._falls_further(_SINGLE_SPREAD, wanted, ritz) or total_cancels:
            return True
        if not isinstance(self.data, Triangle):
            return False
        factors = (self._roots / self._lengths if self._on_samples else 1) / self._trace**0.5
        vectors, total = self._lanczos.vectors(ritz, k).T, rest if wanted.center else 1
        basis = Eigenbasis(ritz.values, vectors, total, 1.0)
        return spectra.shortfall(self.data.rounding, factors, basis, k, tol) is not None

    def _falls_further(self, spread: float, wanted: Wanted, ritz: Ritz) -> bool:
        """Whether the wanted eigenvalues do, from the largest that is multiplied in float32."""
        values, op = ritz.values[: len(wanted.tols)], self.data.op
        # The first is the common direction's, which a split takes out unless outliers mislead it.
        values = np.r_[self._mean_square, values] if wanted.center else values
        largest = max(values[1:].max(initial=0.0), self._rounded - 2 * (1 - values[0]))
        return bool(largest > spread * self._precision * min(op.n, op.p) ** 0.5 * values[-1])

    def _components(self, wanted: Wanted, ritz: Ritz) -> Components:
        op, k = self.data.op, len(wanted.tols)
        # The trace cancels where the mode holds nearly all; the Ritz values bound it from below.
        total = max(self._total - (self._mean_square if wanted.center else 0), ritz.values.sum())
        rest = max(total - ritz.values[0], ritz.values[1:].sum())
        values, vectors = self._trace * ritz.values[:k], self._lanczos.vectors(ritz, k)
        found = Components(
            values, self._trace * total, self._trace * rest, residuals=ritz.residuals
        )
        if not self._on_samples:
            return scatter.oriented(found, vectors, self._sums.probe, wanted.center)
        found = found._replace(
            mean_score=0 if wanted.center else values[0] ** 0.5 * (vectors[0] @ self._roots),
            weights=gram.sample_weights(
                values, vectors.T, 1 / self._lengths, op.problem(wanted.center)
            ),
        )
        # A sample of little or no weight leaves no trace here of its scores, so they take a read.
        if op.weights is None:
            squares = self._sums.squares[0] / self._lengths**2
            if wanted.center:
                along_mean = self._trace * self._lanczos.first_product / self._roots
                squares = spectra.about_mean(squares, along_mean, self._trace * self._mean_square)
            found = found._replace(scores=vectors.T * np.sqrt(op.n * values), squares=squares)
        return gram.oriented(found, self._sums.probe)

    def _with_vectors(self, found: list[Components], may_round: bool) -> list[Components]:
        """In one pass for all."""
        counts = [wanted.completed and wanted.completed + 1 for wanted in self._wanted]
        if not any(counts):
            return found
        weights = [each.weights[:count] for each, count in zip(found, counts, strict=True)]  # type: ignore[index]
        parts = np.split(self.data.lift(np.vstack(weights), may_round), np.cumsum(counts)[:-1])
        return [
            each._replace(vectors=spectra.orthonormalised(part))
            for each, part in zip(found, parts, strict=True)
        ]

    def _with_scores(self, found: list[Components], may_round: bool) -> list[Components]:
        """In one pass for all, where they are wanted and not yet known."""
        lacking = [
            i for i, each in enumerate(found) if each.scores is None and self._wanted[i].scores
        ]
        if not lacking:
            return found
        vectors = [found[i].vectors[: self._wanted[i].completed + 1] for i in lacking]  # type: ignore[index]
        inner = self.data.inner(np.vstack(vectors), may_round)
        inner /= self._lengths[:, None]
        parts = np.split(inner, np.cumsum(list(map(len, vectors)))[:-1], axis=1)
        squares = self._sums.squares[0] / self._lengths**2
        for i, own, part in zip(lacking, vectors, parts, strict=True):
            offsets = own.conj() @ own[0] if self._wanted[i].center else None
            scores, about = spectra.scores_and_squares(part, squares, offsets)
            found[i] = found[i]._replace(scores=scores, squares=about)
        return found
