"""A cohort in the basis of its own components, where it is small enough to resample in memory."""

from typing import NamedTuple

import numpy as np

from dasksphere._math.arrays import centered_gram, squared_lengths
from dasksphere._math.tolerances import EPS
from dasksphere.decomposition._math import eigenbasis
from dasksphere.decomposition._math.bulk import Bulk

RUN = 64  # neighbouring samples in a subsample, which then lies in few chunks
_MOST_IN_BULK = 1024  # samples whose inner products measure the later components


class ComponentProblem(NamedTuple):
    """What was decomposed."""

    n: int
    dimension: int  # in which the samples can vary
    center: bool

    @property
    def freedom(self) -> int:
        return self.n - 1 if self.center else self.n

    @property
    def rank(self) -> int:
        return min(self.freedom, self.dimension)


class ScoredSamples(NamedTuple):
    """All the eigenvalues or, of data that are both wide and tall, the leading ones."""

    problem: ComponentProblem
    values: np.ndarray  # (r,), falling
    scores: np.ndarray  # (m, r), of all the samples or of a random m
    vectors: np.ndarray | None = None  # (r, p), of tall data
    rest: float = 0.0  # the sum of the later eigenvalues
    remainders: np.ndarray | None = None  # (m,): the squared lengths that the scores leave
    bulk: Bulk | None = None  # the later components, unless they are zero


def from_gram(problem: ComponentProblem, gram: np.ndarray) -> ScoredSamples:
    values, scores = eigenbasis.from_gram(gram, np.full(problem.n, 1 / problem.n), problem.center)
    return ScoredSamples(problem, values[: problem.rank], scores[:, : problem.rank])


def from_scatter(
    problem: ComponentProblem, scatter: np.ndarray, origin: np.ndarray, rows: np.ndarray
) -> ScoredSamples:
    values, vectors = (each[: problem.rank] for each in eigenbasis.from_scatter(scatter))
    return ScoredSamples(problem, values, (rows - origin) @ vectors.conj().T, vectors)


def from_leading(
    problem: ComponentProblem,
    values: np.ndarray,
    total: np.ndarray,
    scores: np.ndarray,
    squares: np.ndarray,
    gram: np.ndarray,
    gram_scores: np.ndarray,
) -> ScoredSamples:
    """`squares` are the squared lengths of the samples with these `scores`. `gram` and
    `gram_scores` are those of a subsample, in runs of neighbours."""
    rest = float(total - values.sum())
    if values[-1] <= 0 or rest <= len(values) * EPS * total:
        return ScoredSamples(problem, values, scores)
    remainders = np.maximum(squares - squared_lengths(scores), EPS * rest)
    some = np.arange(0, len(gram), -(-len(gram) // _MOST_IN_BULK))
    residual = gram[np.ix_(some, some)] - gram_scores[some] @ gram_scores[some].conj().T
    if problem.center:
        residual = centered_gram(residual, np.full(len(some), 1 / len(some)))
    apart = (some // RUN)[:, None] != some // RUN  # neighbours may be related
    bulk = Bulk.measured(remainders / problem.n, problem.n, residual, apart)
    return ScoredSamples(problem, values, scores, None, rest, remainders, bulk)


def runs_of_samples(n: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rising positions of `count` samples, in runs that are spread evenly over all `n`."""
    runs = count // RUN
    edges = np.arange(runs + 1) * n // runs
    starts = rng.integers(edges[:-1], edges[1:] - RUN, endpoint=True)
    return (starts[:, None] + np.arange(RUN)).ravel()
