"""Spherical k-means: maximise the sum of the cosines between samples and their centres."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dasksphere.errors import ConvergenceError, InputError
from dasksphere.numerics.ascent import race
from dasksphere.numerics.sphere import length

_SAME = 1e-12  # one minus a cosine below this is rounding
_SLAB_VALUES = 2**20


def slabs(n: int, width: int) -> Iterator[slice]:
    """Ranges of rows whose products stay in the cache."""
    step = max(16, min(4096, _SLAB_VALUES // width))
    return (slice(start, start + step) for start in range(0, n, step))


def closeness(inner: NDArray, axial: bool) -> NDArray:
    """The cosine from an inner product; its squared modulus for axes, which have no sign."""
    return (inner * inner.conj()).real if axial else inner.real


def spread_seeds(
    pool: NDArray, k: int, rngs: list[np.random.Generator], axial: bool = False
) -> NDArray:
    """Greedy k-means++ among the unit rows of `pool`: (restarts, k, p), one for each generator."""
    trials = 2 + int(np.log(k))
    each = np.arange(len(rngs))
    gaps = np.ones((len(rngs), len(pool)))
    chosen = []
    for index in range(k):
        if not gaps.any(axis=1).all():
            raise InputError(
                f"{len(pool)} samples have only {index} distinct directions among them, too few "
                f"for {k} clusters. Ask for fewer."
            )
        drawn = np.array(
            [_draw(rng, gap, trials if index else 1) for rng, gap in zip(rngs, gaps, strict=True)]
        )
        after = 1 - closeness(pool[drawn.ravel()].conj() @ pool.T, axial)
        after[after < _SAME] = 0
        after = after.reshape(*drawn.shape, -1)
        if index:
            np.minimum(after, gaps[:, None], out=after)
        totals = after.sum(axis=2)  # two rows that help only each other tie, up to rounding
        best = (totals <= totals.min(axis=1, keepdims=True) * (1 + 1e-9)).argmax(axis=1)
        gaps = after[each, best]
        chosen.append(drawn[each, best])
    return pool[np.transpose(chosen)]


def _draw(rng: np.random.Generator, odds: NDArray, count: int) -> NDArray:
    cumulative = np.cumsum(odds)
    return np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")


def contrasts(centers: NDArray, dtype: np.dtype) -> NDArray:
    """Centres (restarts, k, p) as columns (p, restarts, k) that rank them as the cosines do.

    Only differences between centres matter, and single precision keeps those however small.
    """
    offsets = (centers - centers.mean(axis=1, keepdims=True)).conj()
    return np.ascontiguousarray(offsets.transpose(2, 0, 1), dtype)


def cluster_sums(
    rows: NDArray, weights: NDArray, lengths: NDArray, columns: NDArray
) -> tuple[NDArray, NDArray]:
    """The sum of each cluster's weighted unit rows (restarts k, p), and its weight (restarts k,).

    `rows` are not yet divided by their `lengths`, and `columns` come from `contrasts`.
    """
    p, restarts, k = columns.shape
    rows = rows.astype(columns.dtype, copy=False)
    slots = np.empty((len(rows), restarts), np.intp)
    for part in slabs(len(rows), restarts * k):
        cosines = (rows[part] @ columns.reshape(p, -1)).real
        cosines.reshape(-1, restarts, k).argmax(axis=2, out=slots[part])
    slots = (slots + k * np.arange(restarts)).ravel()
    factors = np.repeat((weights / lengths).astype(rows.dtype), restarts)
    members = sparse.csc_array(
        (factors, slots, np.arange(0, slots.size + 1, restarts)), shape=(restarts * k, len(rows))
    )
    sums = (members @ rows).astype(np.result_type(rows, float))
    return sums, np.bincount(slots, np.repeat(weights, restarts), restarts * k)


@dataclass
class _Lloyd:
    centers: NDArray
    counts: NDArray
    objective: float = -np.inf
    gain: float = np.inf
    done: bool = False

    def update(self, sums: NDArray, counts: NDArray, pool: NDArray, tol: float) -> None:
        lengths = length(sums)
        empty = lengths == 0
        moved = np.where(empty[:, None], self.centers, sums / np.where(empty, 1, lengths)[:, None])
        # An empty cluster starts again at the sample that the others serve worst.
        for cluster in np.flatnonzero(counts == 0):
            moved[cluster] = pool[(pool @ moved.conj().T).real.max(axis=1).argmin()]
        step = lengths @ length(moved - self.centers) ** 2 / 2
        self.gain = max(lengths.sum() - self.objective, step) if counts.all() else np.inf
        self.centers, self.counts, self.objective = moved, counts, lengths.sum()
        inertia = max(counts.sum() - self.objective, _SAME)
        self.done = bool(counts.all() and step <= tol * inertia)


def fit_centers(
    read: Callable[[NDArray], tuple[NDArray, NDArray]],
    keep: Callable[[NDArray], None],
    pool: NDArray,
    starts: NDArray,
    tol: float,
    max_iter: int,
) -> tuple[NDArray, int]:
    """The best centres (k, p) from `starts` (restarts, k, p), largest cluster first; the reads.

    `read(centers)` adds up `cluster_sums`. `keep` is given the starts to resume from.
    """
    runs = [_Lloyd(start, np.zeros(len(start))) for start in starts]

    def advance(live: list[_Lloyd]) -> None:
        centers = np.stack([run.centers for run in live])
        sums, counts = read(centers)
        sums, counts = sums.reshape(centers.shape), counts.reshape(len(live), -1)
        for i, run in enumerate(live):
            run.update(sums[i], counts[i], pool, tol)
        keep(np.stack([run.centers for run in runs]))

    best, reads = race(runs, advance, max_iter)
    if not best.done:
        raise ConvergenceError(
            f"The centres still moved after {max_iter} passes. Raise max_iter or tol.", best.centers
        )
    return best.centers[canonical_order(best.counts, best.centers, pool)], reads


def canonical_order(weights: NDArray, centers: NDArray, pool: NDArray) -> NDArray:
    """Heaviest first, and equals by their angle to one sample, whichever restart found them."""
    return np.lexsort([-np.abs(centers.conj() @ pool[0]), -np.round(weights / weights.sum(), 9)])
