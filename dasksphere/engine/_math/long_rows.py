"""Products of matrices with a few long rows, which threads share by taking some columns each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from dasksphere.engine._math.thin_products import rows_times

_WORTH_A_THREAD = 2**22  # multiplications


def _in_turn(jobs: Sequence[Callable[[], Any]]) -> Iterable[Any]:
    return (job() for job in jobs)


@dataclass(frozen=True)
class LongRows:
    threads: int = 1
    run: Callable[[Sequence[Callable[[], Any]]], Iterable[Any]] = _in_turn

    def overlaps(self, vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """vectors @ basis*."""
        conjugates = vectors.conj()
        parts = self.by_columns(
            lambda own: rows_times(conjugates[:, own], basis[:, own].T), len(vectors), basis
        )
        return reduce(np.add, parts).conj()

    def mixed(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """weights @ rows."""
        out = np.empty((len(weights), rows.shape[1]), np.result_type(weights, rows))
        self.by_columns(
            lambda own: np.matmul(weights, rows[:, own], out=out[:, own]), len(weights), rows
        )
        return out

    def by_columns(self, work: Callable[[slice], Any], count: int, rows: np.ndarray) -> list[Any]:
        """work(columns) for each share, where it multiplies `count` vectors by the `rows`."""
        shares = max(min(self.threads, count * rows.size // _WORTH_A_THREAD), 1)
        edges = (rows.shape[1] * share // shares for share in range(shares + 1))
        return list(self.run([partial(work, slice(*pair)) for pair in pairwise(edges)]))
