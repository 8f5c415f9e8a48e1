"""The test of two blocks' association, by the sum of squared covariances between them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dasksphere._math.permutation import Permutations, rank_of_first
from dasksphere._math.tile_sizes import FUNCTION_TILE
from dasksphere.design._math.autocorrelation import JUDGED_STEPS, Autocorrelation

_TEST_WORK = 2**23  # multiplications for each permutation
_ORDERS = 16  # arrays of one number for each sample
_AUTOCORRELATED = 0.05  # the p-value, of each block; a false alarm only makes the test coarser


class Association(NamedTuple):
    pvalue: float
    shifted: bool


def tested_widths(n: int, p: int, q: int) -> tuple[int, int]:
    """How many principal components of each block the test uses: all, while that is cheap."""
    entries = max(_TEST_WORK // n, 4)
    narrow = min(p, q, n - 1, int(entries**0.5))
    broad = min(max(p, q), n - 1, entries // narrow)
    return (narrow, broad) if p <= q else (broad, narrow)


def permutation_bytes(n: int, p: int, q: int) -> int:
    """The scores, two copies of the narrower ones, and the orders in which they are taken."""
    widths = tested_widths(n, p, q)
    return 8 * n * (sum(widths) + 2 * min(widths) + _ORDERS)


def association(
    x: np.ndarray,
    y: np.ndarray,
    subjects: np.ndarray | None,
    steps: np.ndarray | None,
    count: int,
    seed: int,
) -> Association:
    """Of the centred columns of `x` and of `y`. `steps` are the samples in the order of time.

    Permutations would break up the autocorrelation of a series, which shifts in time keep.
    """
    fixed, moved = sorted((x, y), key=np.size, reverse=True)
    # Only the narrower block is copied. It takes both scales, so that no square overflows.
    moved = moved / np.abs(moved).max() / max(fixed.max(), -fixed.min())
    batch = max(1, FUNCTION_TILE // moved.size)
    if steps is not None and _is_autocorrelated(x, steps) and _is_autocorrelated(y, steps):
        return Association(_pvalue(fixed, moved, _shifts(steps, count, seed, batch)), True)
    subjects = np.arange(len(x)) if subjects is None else subjects
    return Association(_pvalue(fixed, moved, _exchanges(subjects, count, seed, batch)), False)


def _is_autocorrelated(block: np.ndarray, steps: np.ndarray) -> bool:
    rows = block[steps[:JUDGED_STEPS]]
    rows /= np.abs(rows).max() or 1.0
    return Autocorrelation.about_mean(rows @ rows.T, np.arange(len(rows))).pvalue < _AUTOCORRELATED


def _shifts(steps: np.ndarray, count: int, seed: int, batch: int) -> Iterator[np.ndarray]:
    """Orders (batch, n) of the samples: as they are, and then at up to `count` other lags.

    The series runs on backwards from its end. A jump back to its start would make the shifted
    series less smooth than the true one, and the test reject too often.
    """
    cycle, times = np.append(steps, steps[::-1]), np.argsort(steps)
    lags = np.append(0, 1 + np.random.default_rng(seed).permutation(len(cycle) - 1)[:count])
    for start in range(0, len(lags), batch):
        yield cycle.take(times + lags[start : start + batch, None], mode="wrap")


def _exchanges(subjects: np.ndarray, count: int, seed: int, batch: int) -> Iterator[np.ndarray]:
    """The same by permutation.

    A subject's samples move together and in order, to a subject that has as many.
    """
    n, by_subject, sizes = len(subjects), np.argsort(subjects, stable=True), np.bincount(subjects)
    starts, visits = np.cumsum(sizes) - sizes, np.empty(n, int)
    visits[by_subject] = np.arange(n) - starts[subjects[by_subject]]
    permutations = Permutations(np.unique(sizes, return_inverse=True)[1], count, seed)
    places = starts[None].astype(np.min_scalar_type(n))
    for (firsts,) in permutations.of(places, batch * len(starts)):
        yield by_subject[firsts if len(starts) == n else firsts[:, subjects] + visits]


def _pvalue(fixed: np.ndarray, moved: np.ndarray, orders: Iterable[np.ndarray]) -> float:
    sums = []
    for rows in orders:
        products = fixed.T @ moved.take(rows.T, axis=0).reshape(len(fixed), -1)
        products = products.reshape(len(products), len(rows), -1)
        sums.append(np.einsum("ijk,ijk->j", products, products))
    statistics = np.concatenate(sums)
    return rank_of_first(statistics / (statistics.mean() or 1))
