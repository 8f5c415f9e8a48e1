"""Mixtures of von Mises-Fisher or of bipolar Watson distributions, by EM.

A component has density exp(kappa t) / c(kappa), where t is the cosine to its centre, or the
squared cosine. With responsibilities r, one read gives

    N = sum r,    S = sum r x  (von Mises-Fisher)   or   S = sum r x x* mu  (Watson).

The next centre is S / |S|, and the next kappa is the one under which t has mean |S| / N. For
Watson that is a step of the power method, which raises the likelihood and needs no p by p matrix.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dasksphere.errors import ConvergenceError, InputError
from dasksphere.numerics import concentrations, constants
from dasksphere.numerics.ascent import Extrapolation, race
from dasksphere.numerics.kmeans import canonical_order, closeness, slabs
from dasksphere.numerics.sphere import length

# The likelihood has no bound as a component closes in on one direction. One that holds fewer
# samples than this, or has less spread, has collapsed.
_FEWEST_SAMPLES, _LEAST_SPREAD = 2.5, 1e-11


class Components(NamedTuple):
    """The parameters of one mixture, or of a stack of them."""

    weights: NDArray  # (..., k)
    centers: NDArray  # (..., k, p)
    kappa: NDArray  # (..., k)


@dataclass(frozen=True)
class Family:
    """The kind of component, on the sphere in `p` coordinates (complex ones if `width` is 2)."""

    p: int
    axial: bool = False
    width: int = 1
    common_kappa: bool = False

    def offsets(self, model: Components) -> NDArray:
        """log(weight / c(kappa)), for densities against surface area."""
        if self.axial:
            constant = constants.watson_log_constant(self.p, model.kappa, width=self.width)
        else:
            constant = constants.von_mises_fisher_log_constant(self.width * self.p, model.kappa)
        return np.log(model.weights) - constant - constants.log_surface_area(self.width * self.p)

    def concentration(self, mean_closeness: NDArray) -> NDArray:
        mean_closeness = np.minimum(mean_closeness, 1 - _LEAST_SPREAD)
        if not self.axial:
            return concentrations.von_mises_fisher_kappa(self.width * self.p, mean_closeness)
        share = np.maximum(mean_closeness, 1 / self.p)
        return np.maximum(concentrations.watson_kappa(self.p, share, width=self.width), 0)

    def n_parameters(self, k: int) -> int:
        center = self.width * (self.p - 1) if self.axial else self.width * self.p - 1
        return k * center + (1 if self.common_kappa else k) + k - 1

    def maximize(self, sums: NDArray) -> Components:
        """The M step, from `sums` (..., k, 1 + p), which holds N and then S."""
        counts = np.maximum(sums[..., 0].real, 1e-100)
        lengths = np.maximum(length(sums[..., 1:]), 1e-200)
        total = counts.sum(axis=-1, keepdims=True)
        mean = (
            lengths.sum(axis=-1, keepdims=True) / total if self.common_kappa else lengths / counts
        )
        kappa = np.broadcast_to(self.concentration(mean), counts.shape)
        return Components(counts / total, sums[..., 1:] / lengths[..., None], kappa)

    def has_collapsed(self, sums: NDArray, sample_weight: float) -> bool:
        counts, lengths = sums[:, 0].real, length(sums[:, 1:])
        if self.common_kappa or len(sums) == 1:
            too_few = counts.min() < 0.5 * sample_weight
            return bool(too_few or lengths.sum() > counts.sum() * (1 - _LEAST_SPREAD))
        too_few = counts.min() < _FEWEST_SAMPLES * sample_weight
        return bool(too_few or (lengths > counts * (1 - _LEAST_SPREAD)).any())


def posterior(logits: NDArray) -> tuple[NDArray, NDArray]:
    """Responsibilities (..., k) and log densities (...), from log(weight * density) (..., k)."""
    top = logits.max(axis=-1, keepdims=True)
    # The floor keeps subnormal numbers, which are slow, out of the products that follow.
    odds = np.exp(np.maximum(logits - top, -200))
    total = odds.sum(axis=-1, keepdims=True)
    return odds / total, (top + np.log(total))[..., 0]


def expected_sums(
    rows: NDArray, weights: NDArray, model: Components, offsets: NDArray, axial: bool
) -> tuple[NDArray, NDArray]:
    """The E step of a stack of mixtures: N and S (restarts, k, 1 + p), and the log-likelihoods."""
    restarts, k, p = model.centers.shape
    columns = model.centers.reshape(-1, p).conj().T
    sums, loglik = np.zeros((restarts * k, 1 + p), columns.dtype), np.zeros(restarts)
    for part in slabs(len(rows), restarts * k):
        x = rows[part]
        inner = (x @ columns).reshape(-1, restarts, k)
        shares, density = posterior(model.kappa * closeness(inner, axial) + offsets)
        shares *= weights[part, None, None]
        loglik += weights[part] @ density
        sums[:, 0] += shares.sum(axis=0).ravel()
        sums[:, 1:] += (shares * inner.conj() if axial else shares).reshape(len(x), -1).T @ x
    return sums.reshape(restarts, k, -1), loglik


class _Run:
    """One restart. Its iterate is the sums, in which extrapolation needs no constraints."""

    def __init__(self, sums: NDArray) -> None:
        self.point = self.best = sums
        self.objective, self.gain, self.done = -np.inf, np.inf, False
        self._extrapolation = Extrapolation()
        self._history = [-np.inf] * 6

    def update(self, image: NDArray, loglik: float, collapsed: bool, least_gain: float) -> None:
        jumped = self._extrapolation.jumped
        if collapsed and not jumped:
            self.objective, self.done = -np.inf, True
            return
        loglik = -np.inf if collapsed else loglik
        self.done = not jumped and loglik - self.objective <= least_gain
        if loglik > self.objective:
            self.best, self.objective = self.point, loglik
        self._history.append(self.objective)
        self.gain = (self.objective - self._history.pop(0)) / len(self._history)
        self.point = self._extrapolation.next_point(self.point, image, loglik)


def starting_sums(family: Family, pool: NDArray, seeds: NDArray) -> NDArray:
    """Sums for equal components at `seeds` (k, p), as concentrated as the pool is about them."""
    mean = closeness(pool @ seeds.conj().T, family.axial).max(axis=1).mean()
    # Seeds are samples, so they fit the pool too well; a broad start lets every component grow.
    mean = np.clip(1 - 2 * (1 - mean), mean / 2, 1 - 10 * _LEAST_SPREAD)
    return np.column_stack([np.ones(len(seeds)), max(mean, 1e-3) * seeds]) / len(seeds)


def fit_mixture(
    family: Family,
    read: Callable[[Components, NDArray], tuple[NDArray, NDArray]],
    keep: Callable[[NDArray], None],
    pool: NDArray,
    attempts: Iterable[NDArray],
    n: int,
    tol: float,
    max_iter: int,
) -> tuple[Components, float, int]:
    """The best mixture, its log-likelihood and the reads, from `starting_sums` for each restart.

    `read(model, offsets)` adds up `expected_sums`. `keep` is given the starts to resume from.
    The next of `attempts` is used only if every restart from the one before has collapsed.
    """

    def advance(live: list[_Run]) -> None:
        model = family.maximize(np.stack([run.point for run in live]))
        totals = read(model, family.offsets(model))
        for run, sums, loglik in zip(live, *totals, strict=True):
            weight = sums[:, 0].real.sum()
            run.update(sums / weight, loglik, family.has_collapsed(sums, weight / n), tol * weight)
        keep(np.stack([run.best for run in runs]))

    reads = 0
    for starts in attempts:
        runs = [_Run(start) for start in starts]
        best, more = race(runs, advance, max_iter)
        reads += more
        if best.objective == -np.inf:
            continue
        model = family.maximize(best.best)
        if not best.done:
            message = f"The likelihood still rose after {max_iter} passes. Raise max_iter or tol."
            raise ConvergenceError(message, model)
        order = canonical_order(model.weights, model.centers, pool)
        return Components(*(part[order] for part in model)), best.objective, reads
    raise InputError(
        "In every restart a component collapsed onto one or two samples, or onto identical ones, "
        "where the likelihood has no maximum. Use fewer components or common_kappa=True, or "
        "remove outliers and duplicates."
    )
