"""Ridge regression by conjugate gradients, which needs only products with the Gram matrix.

Each fit solves (X'X + penalty) w = X'y on its own centred samples. The Krylov space does not depend
on the penalty, so one recurrence serves them all (Frommer and Maass 1999). A vector X'u is held as
its weights u on the samples, and all fits share each product.
"""

from collections.abc import Callable, Iterator

import numpy as np

from dasksphere.errors import ConvergenceError
from dasksphere.prediction._math.dual import DualFit, add_errors
from dasksphere.prediction._math.splits import Folds, Splits, best
from dasksphere.prediction._math.targets import Coding
from dasksphere.prediction._math.variation import require_variation

GramTimes = Callable[[np.ndarray], np.ndarray]

TOL = 1e-8  # of a residual, relative to the first
MOST_STEPS = 2000
_MOST_FOLLOWED = 2**24  # values of one fit, over all penalties
_VECTORS = 6  # of each fit: its own, and those of a product
_PAST_THE_BEST = 1.05  # smaller penalties, which converge slowly, are dropped after such an error


class _ShiftedSystem:
    """The fit without some samples, at every penalty.

    Of each solution it keeps the predictions for the `watched` among those or, if there are none,
    the weights.
    """

    def __init__(
        self, y: np.ndarray, left_out: np.ndarray, watched: np.ndarray, grid: np.ndarray
    ) -> None:
        self.left_out, self.watched, self._least = left_out, watched, grid[-1]
        self._shifts = (grid - grid[-1])[:, None]
        self._mean = self._training_mean(y)
        self.residual = self._masked(y - self._mean)  # (width, n)
        shape = len(grid), len(y)
        self._directions, self._solutions = np.zeros((2, *shape, len(watched) or y.shape[1]))
        # Each penalty's residual is `_factors` times that of the least penalty.
        self._factors, self._ratios = np.ones((2, *shape))
        self._direction, self._product = np.zeros((2, *y.shape))
        self._alpha, self._squares = np.ones(len(y)), np.full(len(y), np.inf)
        self._first: np.ndarray | None = None
        self.errors = np.ones(len(grid))  # the relative residual at each penalty

    @property
    def solutions(self) -> np.ndarray:
        """(penalty, width, m)"""
        return self._solutions + self._mean if len(self.left_out) else self._solutions

    def step(self, product: np.ndarray) -> None:
        """Take in the Gram matrix times `residual`."""
        product = product - self._training_mean(product)
        squares = np.maximum(np.einsum("ij,ij->i", self.residual, product), 0)
        self._first = np.where(squares > 0, squares, 1) if self._first is None else self._first
        relative = np.sqrt(squares / self._first)
        self.errors = np.max(self._factors * relative, axis=1)
        is_open = relative > TOL
        beta = np.where(is_open, squares / self._squares, 0)
        kept = product[:, self.watched] if len(self.left_out) else self.residual
        self._directions *= (beta * self._ratios**2)[..., None]
        self._directions += self._factors[..., None] * kept
        self._direction = self.residual + beta[:, None] * self._direction
        self._product = self._masked(product) + beta[:, None] * self._product
        image = self._product + self._least * self._direction
        curvature = np.einsum("ij,ij->i", self._product, image)
        alpha = np.divide(squares, curvature, out=np.zeros_like(squares), where=is_open)
        memory = alpha * beta / self._alpha * (1 - self._ratios)
        self._ratios = 1 / (1 + self._shifts * alpha + memory)
        self._factors *= self._ratios
        self._solutions += (alpha * self._ratios)[..., None] * self._directions
        residual = self.residual - alpha[:, None] * image
        self.residual = self._masked(residual - self._training_mean(residual))
        self._alpha, self._squares = np.where(is_open, alpha, 1), np.where(is_open, squares, np.inf)

    def _training_mean(self, rows: np.ndarray) -> np.ndarray:
        total = self._masked(rows.copy()).sum(axis=1, keepdims=True)
        return total / (rows.shape[1] - len(self.left_out))

    def _masked(self, rows: np.ndarray) -> np.ndarray:
        rows[:, self.left_out] = 0
        return rows


def held_values(n: int, width: int, splits: Splits) -> int:
    """How many numbers the iteration holds at once."""
    fits = _first_fits(n, width, splits)
    shares = sum(len(_watched_folds(splits, each, fits)) / splits.count or 1 for each in fits)
    return int(n * width * (_VECTORS * len(fits) + splits.n_penalties * (2 * shares + 1)))


def solve(
    gram_times: GramTimes,
    total: float,
    values: np.ndarray,
    coding: Coding,
    splits: Splits,
    report: Callable[[float, float], None],
) -> DualFit:
    """`gram_times` multiplies rows (k, n), and `total` is the centred sum of squares of x."""
    require_variation(total, "x")
    y, grid = coding.columns(values).T, splits.grid(total)

    def system(folds: Folds, watched: Folds, penalties: np.ndarray) -> _ShiftedSystem:
        return _ShiftedSystem(y, splits.rows(folds), splits.rows(watched), penalties / total)

    first = _first_fits(len(values), coding.width, splits)
    fits = {folds: system(folds, _watched_folds(splits, folds, first), grid) for folds in first}
    for _ in _steps(gram_times, total, list(fits.values())):
        sums, residual = _curves(fits, y, splits)
        report(residual, TOL)
        if residual <= TOL:
            break
    else:
        raise _not_converged()
    places = chosen = [best(each) for each in sums]
    if first != list(splits.fits):
        fits.clear()
        for folds, place in zip(splits.models, chosen, strict=True):
            fits[folds] = system(folds, folds, grid[[place]])
        _converge(gram_times, total, list(fits.values()), report)
        places = [0] * len(chosen)
    held_out, weights = np.zeros(len(values)), np.zeros(y.shape)
    for folds, place in zip(splits.models, places, strict=True):
        if folds:
            held_out[fits[folds].watched] = coding.values(fits[folds].solutions[place].T)
        else:
            weights = fits[folds].solutions[place] / total
    return DualFit(grid[chosen], held_out, weights)


def _first_fits(n: int, width: int, splits: Splits) -> list[Folds]:
    """All, unless the models are too large to follow at every penalty. Those then come second."""
    if splits.n_penalties == 1 or n * width * splits.n_penalties <= _MOST_FOLLOWED:
        return list(splits.fits)
    return [folds for folds, validations in splits.fits.items() if validations]


def _watched_folds(splits: Splits, left_out: Folds, fits: list[Folds]) -> Folds:
    """Those whose predictions are wanted of the fit without `left_out`, which is one of `fits`."""
    if left_out in splits.models and len(fits) == len(splits.fits):
        return left_out
    return tuple({fold for _, folds in splits.fits[left_out] for fold in folds})


def _steps(gram_times: GramTimes, total: float, fits: list[_ShiftedSystem]) -> Iterator[None]:
    for _ in range(MOST_STEPS):
        products = gram_times(np.vstack([fit.residual for fit in fits])) / total
        for fit, product in zip(fits, np.split(products, len(fits)), strict=True):
            fit.step(product)
        yield


def _converge(
    gram_times: GramTimes,
    total: float,
    fits: list[_ShiftedSystem],
    report: Callable[[float, float], None],
) -> None:
    for _ in _steps(gram_times, total, fits):
        report(residual := max(fit.errors.max() for fit in fits), TOL)
        if residual <= TOL:
            return
    raise _not_converged()


def _not_converged() -> ConvergenceError:
    return ConvergenceError(
        f"Ridge regression did not converge in {MOST_STEPS} steps. If the features differ widely "
        "in scale, standardize them with prepare; otherwise give larger penalties."
    )


def _curves(
    fits: dict[Folds, _ShiftedSystem], y: np.ndarray, splits: Splits
) -> tuple[np.ndarray, float]:
    """Each model's errors, NaN where unknown or dropped; and the worst residual still awaited."""
    sums, residuals = np.zeros((2, len(splits.models), splits.n_penalties))
    for model, folds in enumerate(splits.models):
        if folds in fits:
            residuals[model] = fits[folds].errors
    for folds, fit in fits.items():
        if splits.fits[folds]:
            misses = (y[:, fit.watched] - fit.solutions).transpose(0, 2, 1)
            add_errors(sums, misses, splits.folds[fit.watched], folds, splits)
        for model, _ in splits.fits[folds]:
            residuals[model] = np.maximum(residuals[model], fit.errors)
    is_known = np.logical_and.accumulate(residuals <= TOL, axis=1)
    is_worse = is_known & (sums > _PAST_THE_BEST * np.minimum.accumulate(sums, axis=1))
    is_dropped = np.logical_or.accumulate(is_worse, axis=1)
    return np.where(is_known & ~is_dropped, sums, np.nan), float(residuals[~is_dropped].max())
