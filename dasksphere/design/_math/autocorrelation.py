"""How much samples that follow each other in time resemble each other."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from dasksphere._math.arrays import centered_gram
from dasksphere._math.tolerances import TINY

JUDGED_STEPS = 512  # of a long series


class Autocorrelation(NamedTuple):
    """Of whole samples, at lag 1."""

    value: float
    chance: float  # the sd of the correlation of two independent samples
    n: int

    @classmethod
    def of(cls, gram: np.ndarray, steps: np.ndarray, basis: np.ndarray) -> Self:
        """From the inner products of residuals, after the orthonormal columns of `basis`.

        `steps` are the samples' positions, in the order of time.
        """
        n, projector = len(steps), np.eye(len(steps)) - basis @ basis.T
        excess = gram * (np.trace(projector) / max(np.trace(gram), TINY)) - projector
        np.fill_diagonal(excess, 0)
        value = min(excess[steps[:-1], steps[1:]].mean(), 1)
        return cls(float(value), float(np.linalg.norm(excess)) / n, n)

    @classmethod
    def about_mean(cls, gram: np.ndarray, steps: np.ndarray) -> Self:
        shares = np.full(len(steps), 1 / len(steps))
        return cls.of(centered_gram(gram.real, shares), steps, np.sqrt(shares)[:, None])

    @property
    def pvalue(self) -> float:
        """That independent samples show as much."""
        return float(ndtr(-self.value * self.n**0.5 / max(self.chance, TINY)))


def smoothness(columns: np.ndarray) -> float:
    """The lag-1 autocorrelation, about zero, of columns (steps, k) together."""
    return float(np.sum(columns[:-1] * columns[1:]) / max(np.sum(columns**2), TINY))
