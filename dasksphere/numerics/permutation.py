"""Permutation tests of one term of a linear model, after Freedman and Lane.

The residuals R of the model without the term are permuted, and the whole model is fitted again.
With orthonormal columns Q for the term and Z for the other terms, a permutation P leaves

    effect = |Q' P R|^2,    error = |R|^2 - |Z' P R|^2 - effect.

Each is a weighted sum of samples, so any rows with the samples' inner products give the same test.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

BATCH_VALUES = 2**20  # weights made at a time: enough to keep BLAS busy, few enough for the cache
TIE = 1e-9  # a relabelling that changes nothing must count as a tie in spite of rounding


def center_within(strata: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Subtract from each row of `columns` (n, k) the mean of its stratum."""
    if not strata.any():
        return columns - columns.mean(axis=0)
    members = sparse.csr_array((np.ones(len(strata)), (strata, np.arange(len(strata)))))
    return columns - (members @ columns / np.bincount(strata)[:, None])[strata]


def orders(strata: np.ndarray, count: int, seed: int, batch: int) -> Iterator[np.ndarray]:
    """The identity and then `count` permutations within strata, `batch` rows at a time.

    The sequence does not depend on `batch`.
    """
    rng = np.random.default_rng(seed)
    identity = np.arange(len(strata))
    slots = np.argsort(np.argsort(strata, kind="stable"))
    codes = strata.astype(np.min_scalar_type(strata.max()))  # short integers sort by radix
    for start in range(0, count + 1, batch):
        rows = np.tile(identity, (min(batch, count + 1 - start), 1))
        drawn = rows if start else rows[1:]
        rng.permuted(drawn, axis=1, out=drawn)
        if strata.any():
            by_stratum = np.argsort(codes[rows], axis=1, kind="stable")
            rows = np.take_along_axis(rows, by_stratum, axis=1)[:, slots]
        yield rows


@dataclass(frozen=True)
class Term:
    """One term of a linear model that has an intercept for each stratum."""

    effect: np.ndarray  # Q (n, q): orthonormal, and orthogonal to all else in the model
    nuisance: np.ndarray  # Z (n, z): orthonormal, and orthogonal to the intercepts
    strata: np.ndarray  # (n,) codes from 0
    estimator: np.ndarray  # (n, q): the least-squares coefficients are estimator' Y

    @classmethod
    def from_columns(cls, columns: np.ndarray, others: np.ndarray, strata: np.ndarray) -> "Term":
        """The term `columns` (n, q) beside the `others` (n, z); together of full rank."""
        z = others.shape[1]
        basis, triangle = np.linalg.qr(center_within(strata, np.hstack([others, columns])))
        estimator = np.linalg.solve(triangle[z:, z:], basis[:, z:].T).T
        return cls(basis[:, z:], basis[:, :z], strata, estimator)

    @property
    def df(self) -> int:
        return self.effect.shape[1]

    @property
    def df_error(self) -> int:
        return len(self.strata) - int(self.strata.max() + 1) - self.nuisance.shape[1] - self.df

    def residuals(self, rows: np.ndarray) -> np.ndarray:
        """What the model without this term leaves of `rows` (n, k)."""
        rows = center_within(self.strata, rows)
        if self.nuisance.size:
            rows -= self.nuisance @ (self.nuisance.T @ rows)
        return rows

    def permuted(
        self, count: int, seed: int, values: int = BATCH_VALUES, dtype: type = np.float64
    ) -> Iterator[np.ndarray]:
        """Batches (q + z, batch, n) of [Q Z]' P, starting with the identity.

        The intercepts are left out: permuting within strata keeps R orthogonal to them.
        """
        basis = np.ascontiguousarray(np.hstack([self.effect, self.nuisance]).T, dtype)
        for order in orders(self.strata, count, seed, max(1, values // basis.size)):
            yield basis.take(order, axis=1)

    def f_ratio(self, share: np.ndarray) -> np.ndarray:
        """F from the share effect / (effect + error), which is the partial R squared."""
        with np.errstate(divide="ignore"):
            return share / (1 - share) * self.df_error / self.df

    def share(self, squares: np.ndarray, total: np.ndarray | float) -> np.ndarray:
        """The partial R squared from the squared lengths (q + z, ...) of [Q Z]' P R."""
        effect = squares[: self.df].sum(axis=0)
        room = np.maximum(total - squares[self.df :].sum(axis=0), effect)
        return np.divide(effect, room, out=np.zeros_like(effect), where=room > 0)


def weighted_sums(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`weights` (..., n) times `rows` (n, p), as one matrix product."""
    return (weights.reshape(-1, len(rows)) @ rows).reshape(*weights.shape[:-1], -1)


def permuted_shares(
    term: Term,
    sums_of: Callable[[np.ndarray], np.ndarray],
    total: float,
    batches: Iterator[np.ndarray],
) -> np.ndarray:
    """The partial R squared under each permutation; `sums_of(W)` is W R and `total` is |R|^2."""
    sums = map(sums_of, batches)
    return np.concatenate([term.share(np.vecdot(s, s).real, total) for s in sums])


def permuted_pillai(term: Term, scores: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Pillai's trace of `scores` (n, d) under each permutation: tr H (H + E)^-1."""
    white = np.linalg.qr(term.residuals(scores))[0]  # now H + E = I - N'N, with N = Z' P R
    traces = []
    for weights in term.permuted(count, seed):
        sums = weighted_sums(weights, white).swapaxes(0, 1)
        effect, nuisance = sums[:, : term.df], sums[:, term.df :]
        # Woodbury's identity moves the inverse from d dimensions to z.
        shared = nuisance @ effect.mT
        room = np.eye(nuisance.shape[1]) * (1 + TIE) - nuisance @ nuisance.mT
        extra = shared * np.linalg.solve(room, shared)
        traces.append((effect**2).sum(axis=(1, 2)) + extra.sum(axis=(1, 2)))
    return np.concatenate(traces)


def permuted_feature_shares(
    term: Term, columns: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's partial R squared, and the largest of them under each permutation.

    `columns` is real and (n, c, features): the c values of a feature, such as a landmark's
    coordinates, are pooled. A feature that the other terms explain entirely has no effect.
    """
    n, c, features = columns.shape
    residuals = term.residuals(columns.reshape(n, -1).astype(np.float64)).reshape(columns.shape)
    total = np.einsum("ncf,ncf->f", residuals, residuals)
    varies = total > 1e-24 * np.einsum("ncf,ncf->f", columns, columns, dtype=np.float64)
    residuals *= np.divide(1, np.sqrt(total), out=np.zeros(features), where=varies)
    residuals = residuals.reshape(n, -1)

    def shares(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sums = weighted_sums(weights, rows)
        np.square(sums, out=sums)
        pooled = sums if c == 1 else sums.reshape(*sums.shape[:2], c, -1).sum(axis=2)
        return pooled[0] if len(pooled) == 1 else term.share(pooled, 1.0)

    observed = shares(next(term.permuted(0, seed)), residuals)[0]
    # Standardised residuals have no cancellation left in them, so single precision ranks them.
    single, width = residuals.astype(np.float32), c * features
    values = 4 * BATCH_VALUES * n // max(n, width)
    batches = term.permuted(count, seed, values, np.float32)
    largest = np.concatenate([shares(weights, single).max(axis=1) for weights in batches])
    return np.minimum(observed, 1), largest[1:]


def exceedance(observed: np.ndarray | float, null: np.ndarray, tie: float = TIE) -> np.ndarray:
    """The p-value (1 + #{null >= observed}) / (1 + draws), for statistics that are not negative."""
    below = np.searchsorted(np.sort(null), np.multiply(observed, 1 - tie), side="left")
    return (1 + len(null) - below) / (1 + len(null))
