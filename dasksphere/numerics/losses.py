"""Losses, as functions of the distance between an observation and its fitted value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from dasksphere.errors import InputError, require_choice

Curve = Callable[[NDArray], NDArray]

# The share of normal errors beyond Huber's usual threshold on the line, 1.345 standard deviations.
_HUBER_TAIL = 0.1786


@dataclass(frozen=True)
class Loss:
    """A loss rho(d) of the distance d, with its first two derivatives.

    Each curve maps an array of distances to an array. On a sphere d is the chord, or the arc if
    `arc` is set. An `adaptive` loss measures d in a unit taken from the residuals of the L1 fit.
    """

    rho: Curve
    slope: Curve
    curvature: Curve
    arc: bool = False
    adaptive: bool = False
    name: str = "custom"

    @classmethod
    def from_function(cls, rho: Curve, *, arc: bool = False) -> "Loss":
        """The loss `rho(distance)`, a rising function, with numerical derivatives."""
        slope = partial(_derivative, rho)
        probe = np.array([0.01, 0.1, 1.0])
        if np.shape(rho(probe)) != probe.shape or not (slope(probe) >= 0).all():
            raise InputError(
                "A loss must map an array of distances to an array of the same shape, and rise "
                "with the distance, as `lambda d: np.log1p(d**2)` does."
            )
        return cls(rho, slope, partial(_derivative, slope), arc)

    @classmethod
    def huber(cls, threshold: float) -> "Loss":
        """Huber's loss with a fixed threshold: squared distance below it, linear above."""
        if not 0 < threshold < np.inf:
            raise InputError(f"Huber's threshold must be a positive distance, not {threshold!r}.")
        return HUBER.in_units_of(threshold)

    @property
    def pointed(self) -> bool:
        """Whether the loss has a tip at zero, as L1 has, where an estimate can come to rest."""
        near, far = self.slope(np.array([1e-60, 1e-30]))
        return bool(near > far / 2)

    def of_arcs(self) -> "Loss":
        """The same loss on the sphere, as a function of the arc."""
        if self.arc:
            return self

        def curvature(arc: NDArray) -> NDArray:
            chord = _chord(arc)
            return self.curvature(chord) * np.cos(arc / 2) ** 2 - self.slope(chord) * chord / 4

        return replace(
            self,
            rho=lambda arc: self.rho(_chord(arc)),
            slope=lambda arc: self.slope(_chord(arc)) * np.cos(arc / 2),
            curvature=curvature,
            arc=True,
        )

    def in_units_of(self, unit: float | NDArray) -> "Loss":
        """The loss unit^2 rho(d / unit), whose bends lie at multiples of `unit`."""
        return replace(
            self,
            rho=lambda d: unit**2 * self.rho(d / unit),
            slope=lambda d: unit * self.slope(d / unit),
            curvature=lambda d: self.curvature(d / unit),
            adaptive=False,
        )


def _chord(arc: NDArray) -> NDArray:
    return 2 * np.sin(arc / 2)


def _derivative(curve: Curve, distances: NDArray) -> NDArray:
    """A five-point difference in log d, which never steps across zero and has no unit."""
    distances, step = np.maximum(distances, 1e-100), 1e-3
    near, far = (
        curve(distances * np.exp(h)) - curve(distances / np.exp(h)) for h in (step, 2 * step)
    )
    return (8 * near - far) / (12 * step * distances)


L2 = Loss(np.square, partial(np.multiply, 2), partial(np.full_like, fill_value=2), name="l2")
L1 = Loss(np.positive, np.ones_like, np.zeros_like, name="l1")
HUBER = Loss(
    rho=lambda d: np.minimum(d, 1) * (2 * d - np.minimum(d, 1)),
    slope=lambda d: 2 * np.minimum(d, 1),
    curvature=lambda d: 2.0 * (d <= 1),
    adaptive=True,
    name="huber",
)
LOSSES = {
    "l2": L2,
    "l1": L1,
    "geodesic": replace(L1, arc=True, name="geodesic"),
    "frechet": replace(L2, arc=True, name="frechet"),
    "huber": HUBER,
}

LossLike = str | Loss | Curve


def as_loss(loss: LossLike) -> Loss:
    """The `Loss` for a name, or for a function of the distance."""
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return Loss.from_function(loss)
    require_choice("loss", loss, LOSSES)
    return LOSSES[loss]


def require_flat(loss: Loss) -> None:
    if loss.arc:
        raise InputError(
            f"loss={loss.name!r} measures arcs, which exist only on the sphere; "
            "use 'l2', 'l1' or 'huber'."
        )


def adaptive_unit(median_distance: NDArray, dimension: int) -> NDArray:
    """The distance that normal errors pass as often as they pass 1.345 sigma on the line."""
    return median_distance * np.sqrt(chdtri(dimension, _HUBER_TAIL) / chdtri(dimension, 0.5))


def weighted_median(values: NDArray, weights: NDArray) -> NDArray:
    """The median along the last axis; midway between two values where the weight splits evenly."""
    order = np.argsort(values, axis=-1)
    values = np.take_along_axis(values, order, axis=-1)
    shares = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=-1).cumsum(-1)
    middle = [
        np.argmax(shares >= half * shares[..., -1:], axis=-1) for half in (0.5 - 1e-12, 0.5 + 1e-12)
    ]
    return np.take_along_axis(values, np.stack(middle, axis=-1), axis=-1).mean(axis=-1)
