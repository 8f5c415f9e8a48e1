"""Bringing a cohort into the basis of its own components. The method depends on n and p alone."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from dasksphere._math.arrays import real_width
from dasksphere._math.seeds import Seed, entropy_of
from dasksphere.components._math import scored_samples
from dasksphere.components._math.scored_samples import ComponentProblem, ScoredSamples
from dasksphere.design import time_order
from dasksphere.design._math.autocorrelation import JUDGED_STEPS, Autocorrelation
from dasksphere.engine.lazy import Array, Deferred, as_array, defer
from dasksphere.engine.operator import GRAM_SAMPLES, Operator
from dasksphere.engine.per_sample import few_samples
from dasksphere.engine.products import scatter_moments
from dasksphere.engine.spectrum import Spectrum, spectrum
from dasksphere.errors import InputError
from dasksphere.labels.cohort import Cohort
from dasksphere.shapes._response import Response, in_space

T = TypeVar("T")
_MOST_ROWS = 5000  # of tall data, that are scored on every component
MOST_SCORES = 20_000  # of large data, whose leading scores are used
# The correlation of neighbours in time, over that of two samples by chance, at which an
# eigenvalue's standard error is a tenth too small; and how often independent samples are refused.
_HARMFUL, _FALSE_ALARMS = 0.3, 0.001


def require_unweighted(cohort: Cohort) -> None:
    if cohort.weights is not None:
        raise InputError("This inference takes each sample as one draw; leave out the weights.")


@dataclass(frozen=True)
class ComponentData:
    """The data of `choose_rank` or `eigen_inference`, which share whatever they both ask of it."""

    response: Response
    center: bool
    entropy: int

    @classmethod
    def of(
        cls, x: Any, center: bool, space: str | None, sample_dim: Hashable | None, seed: Seed
    ) -> Self:
        response = in_space(x, space, sample_dim)
        require_unweighted(response.cohort)
        return cls(response, bool(center) or response.shapes is not None, entropy_of(seed))

    @property
    def op(self) -> Operator:
        return self.response.op

    @property
    def problem(self) -> ComponentProblem:
        """About their mean, directions hardly vary along it, nor shapes off the tangent space."""
        dimension = self.response.dimension // real_width(self.op.dtype)
        return ComponentProblem(self.op.n, dimension if self.center else self.op.p, self.center)

    @property
    def is_large(self) -> bool:
        """Whether both the Gram and the scatter matrix are too large to factor."""
        return min(self.op.n, self.op.p) > GRAM_SAMPLES

    def unless_autocorrelated(self, found: Deferred[T], independent: bool) -> Deferred[T]:
        """Steps in time are checked, unless the user has said that they are `independent`."""
        order = None if independent else time_order(self.response.cohort.samples)
        if order is None:
            return found
        shares_gram = self.op.n <= min(self.op.p, GRAM_SAMPLES)
        steps = order if shares_gram else order[:JUDGED_STEPS]
        positions, steps = np.unique(steps, return_inverse=True)
        return defer(_unless_autocorrelated, found, few_samples(self.op, positions).gram(), steps)

    def spectrum(self, k: int) -> Spectrum:
        return spectrum(self.op, k, center=self.center, scores=self.is_large)

    def scored(self) -> Deferred[ScoredSamples]:
        """On every component, of data that are not large."""
        op = self.op
        if op.n <= op.p:
            return defer(scored_samples.from_gram, self.problem, op.gram())
        if self.center:
            moments = scatter_moments(op)
            scatter = as_array(moments, (op.p, op.p), op.dtype, lambda found: found.covariance)
            origin = as_array(moments, (op.p,), op.dtype, lambda found: found.mean)
        else:
            scatter, origin = op.scatter(), np.zeros(op.p)
        rows = few_samples(op, self.some(_MOST_ROWS)).rows()
        return defer(scored_samples.from_scatter, self.problem, scatter, origin, rows)

    def scored_on(self, leading: Spectrum) -> Deferred[ScoredSamples]:
        """On the `leading` components of large data. The `subsample` measures the later ones."""
        rows = self.some(MOST_SCORES)
        return defer(
            partial(scored_samples.from_leading, self.problem),
            leading.values, leading.total, leading.scores[rows], leading.squares[rows],
            self.subsample_gram, leading.scores[self.subsample],
        )  # fmt: skip

    def some(self, count: int) -> np.ndarray:
        """The rising positions of at most `count` random samples."""
        rng = np.random.default_rng(self.entropy)
        return np.sort(rng.choice(self.op.n, min(self.op.n, count), replace=False))

    @cached_property
    def subsample(self) -> np.ndarray:
        rng = np.random.default_rng(self.entropy)
        return scored_samples.runs_of_samples(self.op.n, GRAM_SAMPLES, rng)

    @cached_property
    def subsample_gram(self) -> Array:
        return few_samples(self.op, self.subsample).gram()


def _unless_autocorrelated(found: T, gram: np.ndarray, steps: np.ndarray) -> T:
    lagged = Autocorrelation.about_mean(gram, steps)
    if lagged.pvalue < _FALSE_ALARMS and lagged.value > _HARMFUL * lagged.chance:
        raise InputError(
            f"The samples are steps in time with an autocorrelation of {lagged.value:.2f}, which "
            "would pass for components, and make errors too small. Take out any trend or cycle, "
            "and give steps or means that are far enough apart to be independent. If these are, "
            "pass independent=True."
        )
    return found
