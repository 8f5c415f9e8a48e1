"""Fitting target = scale * rotation @ source + translation (Chang 2004, section 4)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dasksphere.errors import ConvergenceError
from dasksphere.numerics.losses import L1, L2, LossLike, adaptive_unit, as_loss, weighted_median
from dasksphere.numerics.rotations import nearest_rotation
from dasksphere.numerics.sphere import length


class Similarity(NamedTuple):
    """A stack of transformations; `unique` is False where another rotation fits as well."""

    scale: NDArray  # (...)
    rotation: NDArray  # (..., p, p)
    translation: NDArray  # (..., p)
    unique: NDArray  # (...)

    def apply(self, points: NDArray) -> NDArray:
        """Transform points (..., k, p)."""
        linear = self.scale[..., None, None] * self.rotation
        return points @ linear.mT + self.translation[..., None, :]


def fit_similarity(
    source: NDArray,
    target: NDArray,
    weights: NDArray | None = None,
    *,
    loss: LossLike = "l2",
    scale: bool = True,
    translate: bool = True,
    reflect: bool = False,
) -> Similarity:
    """Minimise the weighted loss of the residual lengths, for each pair of configurations.

    `source` and `target` are (..., k, p) and `weights` is (..., k); leading axes broadcast.
    A landmark with a NaN on either side is left out.
    """
    loss = as_loss(loss)
    present = ~(np.isnan(source).any(axis=-1) | np.isnan(target).any(axis=-1))
    weights = present * (1.0 if weights is None else weights)
    source, target = np.nan_to_num(source), np.nan_to_num(target)
    fit = _least_squares(source, target, weights, scale, translate, reflect)
    if loss is L2:
        return fit
    floor = 1e-10 * np.abs(target).max(axis=(-2, -1))[..., None] + 1e-300
    for stage in (L1, loss) if loss.adaptive else (loss,):
        fitted = fit.apply(source)
        if stage.adaptive:
            median = weighted_median(length(target - fitted), weights)[..., None]
            stage = stage.in_units_of(np.maximum(adaptive_unit(median, source.shape[-1]), floor))
        for _ in range(100_000):
            distances = np.maximum(length(target - fitted), floor)
            robust = weights * stage.slope(distances) / distances
            fit = _least_squares(source, target, robust, scale, translate, reflect)
            previous, fitted = fitted, fit.apply(source)
            if (present * length(fitted - previous) <= floor).all():
                break
        else:
            raise ConvergenceError("The registration did not converge.", fit)
    return fit


def _least_squares(
    source: NDArray, target: NDArray, weights: NDArray, scale: bool, translate: bool, reflect: bool
) -> Similarity:
    shares = (weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300))[..., None, :]
    source_mean, target_mean = translate * (shares @ source), translate * (shares @ target)
    source = source - source_mean
    weighted = shares.mT * source
    cross = (target - target_mean).mT @ weighted
    rotation, unique = nearest_rotation(cross, reflect=reflect)
    factor = np.ones(unique.shape)
    if scale:
        spread = np.maximum(np.sum(weighted * source, axis=(-2, -1)), 1e-300)
        factor = np.sum(rotation * cross, axis=(-2, -1)) / spread
    shift = target_mean - factor[..., None, None] * source_mean @ rotation.mT
    return Similarity(np.asarray(factor), rotation, shift[..., 0, :], unique)
