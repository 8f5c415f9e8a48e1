"""Random permutations, and the p-values that come from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt

import numpy as np

BATCH_VALUES = 2**20  # weights made at a time: enough to keep BLAS busy, few enough for the cache
TIE = 1e-9  # a relabelling that changes nothing must count as a tie in spite of rounding
_MOST_RELABELLINGS, _RELABELLED_VALUES = 25, 2**23


@dataclass(frozen=True)
class Permutations:
    """The identity, and then `count` random permutations within strata.

    Drawing a permutation costs more than using it, so a few relabellings are crossed with many
    shuffles of the samples, each list starting with the identity. Under the hypothesis no cell of
    that table stands out, so the test is exact; and any two cells are independent, so the Monte
    Carlo error is binomial.
    """

    strata: np.ndarray  # (n,) codes from 0
    count: int
    seed: int

    def of(self, basis: np.ndarray, values: int = BATCH_VALUES) -> Iterator[np.ndarray]:
        """The permuted rows of `basis` (c, n), in arrays (c, batch, n) of about `values`.

        The sequence does not depend on `values`.
        """
        (c, n), total, rng = basis.shape, self.count + 1, np.random.default_rng(self.seed)
        most = np.clip(_RELABELLED_VALUES // basis.size, 1, min(_MOST_RELABELLINGS, isqrt(total)))
        few = next(size for size in range(most, 0, -1) if total % size == 0)
        # With the relabellings last in memory, a shuffle moves each sample's weights as one piece.
        pieces = basis.take(self._orders(rng, 0, few).T, axis=1).swapaxes(0, 1).reshape(n * c, few)
        batch = max(1, values // basis.size)
        step = max(1, batch // few)
        for start in range(0, total // few, step):
            shuffles = self._orders(rng, start, min(start + step, total // few))
            crossed = pieces.take(c * shuffles.T[:, None] + np.arange(c)[:, None], axis=0)
            weights = crossed.reshape(n, c, -1).transpose(1, 2, 0)
            yield from (weights[:, i : i + batch] for i in range(0, weights.shape[1], batch))

    def _orders(self, rng: np.random.Generator, start: int, stop: int) -> np.ndarray:
        """Rows `start` to `stop` of a list of permutations whose row 0 is the identity."""
        orders = np.tile(np.arange(len(self.strata)), (stop - start, 1))
        drawn = orders if start else orders[1:]
        rng.permuted(drawn, axis=1, out=drawn)
        if not self.strata.any():
            return orders
        codes = self.strata.astype(np.min_scalar_type(self.strata.max()))  # these sort by radix
        by_stratum = np.take_along_axis(orders, np.argsort(codes[orders], stable=True), axis=1)
        orders[:, np.argsort(codes, stable=True)] = by_stratum
        return orders


def exceedance(observed: np.ndarray | float, null: np.ndarray, tie: float = TIE) -> np.ndarray:
    """The p-value (1 + #{null >= observed}) / (1 + draws), for statistics that are not negative."""
    below = np.searchsorted(np.sort(null), np.multiply(observed, 1 - tie), side="left")
    return (1 + len(null) - below) / (1 + len(null))
