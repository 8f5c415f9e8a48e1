"""Permutation tests of one term of a linear model, after Freedman and Lane.

The residuals R of the model without the term are permuted, and the whole model is fitted again.
With orthonormal columns Q for the term and Z for the other terms, a permutation P leaves

    effect = |Q' P R|^2,    error = |R|^2 - |Z' P R|^2 - effect.

Each is a weighted sum of samples, so any rows with the samples' inner products give the same test.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

BATCH_VALUES = 2**20  # weights made at a time: enough to keep BLAS busy, few enough for the cache
_STRIP = 192
TIE = 1e-9  # a relabelling that changes nothing must count as a tie in spite of rounding


def center_within(strata: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Subtract from each row of `columns` (n, k) the mean of its stratum."""
    if not strata.any():
        return columns - columns.mean(axis=0)
    members = sparse.csr_array((np.ones(len(strata)), (strata, np.arange(len(strata)))))
    return columns - (members @ columns / np.bincount(strata)[:, None])[strata]


@dataclass(frozen=True)
class Permutations:
    """The identity, and then `count` random permutations within strata."""

    strata: np.ndarray  # (n,) codes from 0
    count: int
    seed: int

    def orders(self, batch: int) -> Iterator[np.ndarray]:
        """Arrays (batch, n). The sequence does not depend on `batch`."""
        rng, strata = np.random.default_rng(self.seed), self.strata
        slots = np.argsort(np.argsort(strata, kind="stable"))
        codes = strata.astype(np.min_scalar_type(strata.max()))  # short integers sort by radix
        for start in range(0, self.count + 1, batch):
            rows = np.tile(np.arange(len(strata)), (min(batch, self.count + 1 - start), 1))
            drawn = rows if start else rows[1:]
            rng.permuted(drawn, axis=1, out=drawn)
            if strata.any():
                by_stratum = np.argsort(codes[rows], axis=1, kind="stable")
                rows = np.take_along_axis(rows, by_stratum, axis=1)[:, slots]
            yield rows

    def of(self, basis: np.ndarray, values: int = BATCH_VALUES) -> Iterator[np.ndarray]:
        """The permuted rows of `basis` (c, n), in arrays (c, batch, n) of about `values`."""
        return (basis.take(order, axis=1) for order in self.orders(max(1, values // basis.size)))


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

    @property
    def basis(self) -> np.ndarray:
        """[Q Z]'. It needs no intercepts: permuting within strata keeps R orthogonal to them."""
        return np.ascontiguousarray(np.hstack([self.effect, self.nuisance]).T)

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


def squares_from_rows(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """|w R|^2 for each vector w of `weights` (..., n)."""
    sums = weighted_sums(weights, rows)
    return np.vecdot(sums, sums).real


def squares_from_gram(weights: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """The same from G = R R*, as w G w'. By symmetry the blocks below the diagonal are skipped."""
    flat = weights.reshape(-1, len(gram))
    squares = np.zeros(len(flat))
    for start in range(0, len(gram), _STRIP):
        stop = start + _STRIP
        strip = gram[:stop, start:stop].copy()
        strip[:start] *= 2
        squares += np.vecdot(flat[:, :stop] @ strip, flat[:, start:stop])
    return squares.reshape(weights.shape[:-1])


def permuted_pillai(term: Term, scores: np.ndarray, permutations: Permutations) -> np.ndarray:
    """Pillai's trace of `scores` (n, d) under each permutation: tr H (H + E)^-1."""
    white = np.linalg.qr(term.residuals(scores))[0]  # now H + E = I - N'N, with N = Z' P R
    traces = []
    for weights in permutations.of(term.basis):
        sums = weighted_sums(weights, white).swapaxes(0, 1)
        effect, nuisance = sums[:, : term.df], sums[:, term.df :]
        # Woodbury's identity moves the inverse from d dimensions to z.
        shared = nuisance @ effect.mT
        room = np.eye(nuisance.shape[1]) * (1 + TIE) - nuisance @ nuisance.mT
        extra = shared * np.linalg.solve(room, shared)
        traces.append((effect**2).sum(axis=(1, 2)) + extra.sum(axis=(1, 2)))
    return np.concatenate(traces)


def feature_shares(term: Term, columns: np.ndarray) -> np.ndarray:
    """Each feature's partial R squared.

    `columns` is real and (n, c, features): the c values of a feature, such as a landmark's
    coordinates, are pooled. A feature that the other terms explain entirely has no effect.
    """
    shares = _feature_shares(term, term.basis[:, None], _standardized(term, columns))
    return np.minimum(shares[0], 1)


def largest_feature_shares(term: Term, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The largest of `feature_shares` under each permuted basis of `weights` (q + z, batch, n)."""
    # Standardised residuals have no cancellation left in them, so single precision ranks them.
    residuals = _standardized(term, columns).astype(np.float32)
    step = max(1, BATCH_VALUES // (len(weights) * residuals[0].size))
    parts = (weights[:, start : start + step] for start in range(0, weights.shape[1], step))
    return np.concatenate([_feature_shares(term, part, residuals).max(axis=1) for part in parts])


def _standardized(term: Term, columns: np.ndarray) -> np.ndarray:
    residuals = term.residuals(columns.reshape(len(columns), -1)).reshape(columns.shape)
    total, magnitude = (np.einsum("ncf,ncf->f", each, each) for each in (residuals, columns))
    return residuals / np.sqrt(np.where(total > 1e-24 * magnitude, total, np.inf))


def _feature_shares(term: Term, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    n, c, features = residuals.shape
    squares = weighted_sums(weights, residuals.reshape(n, -1))
    np.square(squares, out=squares)
    if c > 1:
        squares = squares.reshape(*squares.shape[:2], c, features).sum(axis=2)
    return squares[0] if len(squares) == 1 else term.share(squares, 1.0)


def exceedance(observed: np.ndarray | float, null: np.ndarray, tie: float = TIE) -> np.ndarray:
    """The p-value (1 + #{null >= observed}) / (1 + draws), for statistics that are not negative."""
    below = np.searchsorted(np.sort(null), np.multiply(observed, 1 - tie), side="left")
    return (1 + len(null) - below) / (1 + len(null))
