"""The uncertainty of a registration (Chang 2004, Theorem 4.1), and the influence of each landmark.

Each function takes a stack of columns: `fitted` and `target` (stack, p, k), `weights`
(stack, k), and the `unit` (stack,) in which the loss measures distances.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dasksphere.numerics.losses import Loss, weighted_median
from dasksphere.numerics.motions import Motions, as_shares, centred, dot
from dasksphere.numerics.robust_fit import FLOOR
from dasksphere.numerics.sandwich import (
    TINY,
    effective_count,
    sandwich_of,
    sandwich_sums,
    tip_stiffness,
)


class Spread(NamedTuple):
    """A quadratic form of an error is about `mean` times an F variable with these freedoms."""

    mean: NDArray
    numerator_df: NDArray
    denominator_df: NDArray


class _Linearised(NamedTuple):
    forces: NDArray  # (stack, k, p), the gradient of each landmark's loss
    jacobians: NDArray  # (stack, k, p, m)
    compliance: NDArray  # (stack, m, m), the inverse of -B
    levers: NDArray  # (stack, k, p, m), the L2 fit's response to each error
    hats: NDArray  # (stack, k, p, p)
    geometry: NDArray  # (stack, m, m), the mean of J'J

    def pulls(self, forces: NDArray) -> NDArray:
        """Each landmark's term (stack, k, m) in the linear expansion of the estimate."""
        return np.vecmat(forces, self.jacobians) @ self.compliance


@dataclass(frozen=True)
class Model:
    """A loss and a group. On the sphere the errors have one dimension fewer than the points."""

    loss: Loss
    motions: Motions
    on_sphere: bool = False

    @property
    def dimension(self) -> int:
        return self.motions.p - self.on_sphere

    def asymptotics(
        self, fitted: NDArray, target: NDArray, weights: NDArray, unit: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Chang's k (4.1), n, and the second moments (stack, p, p) of the fitted landmarks.

        The moments are gamma^2 C Sigma C', and with k and n they give all of Theorem 4.1.
        """
        arms, shares, floor = self._frame(fitted, weights)
        residuals = target - fitted
        lengths = np.sqrt(dot(residuals, residuals))
        loss = self.loss.in_units_of(unit[:, None]) if self.loss.adaptive else self.loss
        if self.on_sphere:
            loss, lengths = loss.of_arcs(), 2 * np.arcsin(np.minimum(lengths / 2, 1))
        sandwich = sandwich_of(sandwich_sums(loss, lengths, shares, self.dimension, floor))
        if self.dimension == 1 and self.loss.pointed:
            sandwich = sandwich._replace(b=sandwich.b - tip_stiffness(loss, lengths, shares))
        return sandwich.variance, effective_count(weights), (shares[:, None] * arms) @ arms.mT

    def influence(
        self, fitted: NDArray, target: NDArray, weights: NDArray, unit: NDArray
    ) -> tuple[NDArray]:
        """How far each landmark pulls the rotation, log scale and centroid: (stack, k, 3)."""
        linear = self._linearise(fitted, target, weights, unit)
        pulls = linear.pulls(linear.forces)
        sizes = [np.linalg.norm(pulls[..., part], axis=-1) for part in self.motions.parts.values()]
        return (np.stack(sizes, axis=-1),)

    def spreads(
        self, fitted: NDArray, target: NDArray, weights: NDArray, unit: NDArray
    ) -> tuple[NDArray, ...]:
        """The fields (stack, ...) of the `Spread` of the rotation's form (4.2), without n / k,
        and then of the squared error of the log scale and of each coordinate of the centroid.

        They come from the full sandwich matrix, which assumes no symmetry, with Satterthwaite's
        degrees of freedom. What is not estimated has no spread, and with no residual to spare
        it is unknown.
        """
        linear = self._linearise(fitted, target, weights, unit)
        pulls, parts = linear.pulls(_unshrunk(linear.forces, linear.hats)), self.motions.parts
        turn, shift = parts["rotation"], parts["translation"]
        scalars = [
            parts["scale"],
            *(slice(shift.start + i, shift.start + i + 1) for i in range(self.motions.p)),
        ]
        spreads = [
            _spread(pulls[..., turn], linear.levers[..., turn], linear.geometry[:, turn, turn])
        ]
        for part in scalars:
            own = pulls[..., part]
            spreads.append(_spread(own, linear.levers[..., part], np.eye(own.shape[-1])[None]))
        mean, *freedoms = (np.stack(field, axis=-1) for field in zip(*spreads, strict=True))
        spare = np.count_nonzero(weights, axis=-1) * self.dimension > self.motions.count
        return np.where(spare[:, None], mean, np.nan), *freedoms

    def _frame(self, fitted: NDArray, weights: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The arms, the shares of the weight, and the length below which a residual is zero."""
        shares = as_shares(weights)
        arms, _ = centred(fitted, shares, self.motions)
        size = np.sqrt(np.vecdot(dot(arms, arms), shares))[:, None]
        return arms, shares, 100 * FLOOR * size + 1e-100

    def _linearise(
        self,
        fitted: NDArray,
        target: NDArray,
        weights: NDArray,
        unit: NDArray,
    ) -> _Linearised:
        arms, shares, floor = self._frame(fitted, weights)
        generators = self.motions.generators
        jacobians = np.tensordot(arms.mT, generators[..., :-1].T, 1) + generators[..., -1].T
        geometry = _sum_of_forms(jacobians, shares, jacobians)
        levers = shares[..., None, None] * jacobians @ _inverse(geometry)[:, None]
        hats = levers @ jacobians.mT
        loss = self.loss.in_units_of(unit[:, None]) if self.loss.adaptive else self.loss
        residuals = (target - fitted).mT
        stiffness = self._stiffness(loss, residuals, shares, hats, floor)
        inverse = _inverse(_sum_of_forms(jacobians, shares, stiffness[:, None] @ jacobians))
        lengths = np.maximum(np.linalg.norm(residuals, axis=-1), floor / 100)
        forces = (shares * loss.slope(lengths) / lengths)[..., None] * residuals
        return _Linearised(forces, jacobians, inverse, levers, hats, geometry)

    def _stiffness(
        self, loss: Loss, residuals: NDArray, shares: NDArray, hats: NDArray, floor: NDArray
    ) -> NDArray:
        """The mean Hessian (stack, p, p) of the loss.

        The L1 fit drives its shortest residuals towards zero, where the Hessian is unbounded. So
        each is first blurred, by a share of a typical residual that grows with its leverage. The
        power of the leverage was chosen by simulation.
        """
        lengths = np.maximum(np.linalg.norm(residuals, axis=-1), floor)
        identity, q = np.eye(self.motions.p), self.dimension
        if q == 1 and self.loss.pointed:
            return tip_stiffness(loss, lengths, shares)[:, None, None] * identity
        leverages = np.maximum(np.trace(hats, axis1=-2, axis2=-1), 0) / q
        blur = leverages ** min(1.3 + q / 5, 2) * weighted_median(lengths, shares)[:, None] ** 2
        blurred = np.sqrt(lengths**2 + blur)
        across = loss.slope(blurred) / blurred
        slack = shares * (across - loss.curvature(blurred))
        if self.on_sphere:  # each residual lies in a tangent space of its own
            along = slack.sum(axis=-1)[:, None, None] * identity / q
        else:
            slack /= blurred**2
            parts = slack + np.vecdot(slack, blur)[:, None] * shares / lengths**2
            along = (parts[..., None] * residuals).mT @ residuals
        return np.vecdot(shares, across)[:, None, None] * identity - along


def rotation_covariance(moments: NDArray, rotation: NDArray, variance: NDArray) -> tuple[NDArray]:
    """Theorem 4.1(iii) in any dimension, from the fitted moments and `variance` = k / n.

    The paper leaves out the scale, which the moments hold: h has covariance proportional to
    1 / gamma^2.
    """
    p = rotation.shape[-1]
    turns = Motions(p, scale=False, translate=False).generators[..., :-1]
    if p == 3:  # from coordinate planes to the rotation vector
        turns = turns[::-1] * np.array([1, -1, 1])[:, None, None]
    products = np.einsum("aij,bik->jkab", turns, turns)
    metric = np.tensordot(rotation.mT @ moments @ rotation, products, 2)
    return (variance[..., None, None] * np.linalg.pinv(metric, hermitian=True),)


def _sum_of_forms(left: NDArray, shares: NDArray, right: NDArray) -> NDArray:
    flat = (len(left), -1, left.shape[-1])
    return (shares[..., None, None] * left).reshape(flat).mT @ right.reshape(flat)


def _inverse(matrices: NDArray) -> NDArray:
    """A pseudo-inverse, after scaling, since angles and lengths have different units."""
    diagonal = np.abs(np.diagonal(matrices, axis1=-2, axis2=-1))
    scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    scales = scales[:, :, None] * scales[:, None, :]
    return np.linalg.pinv(matrices * scales, rtol=1e-12, hermitian=True) * scales


def _unshrunk(forces: NDArray, hats: NDArray) -> NDArray:
    """The forces times (I - H)^(-1/2), which undoes the fit's pull towards its own data."""
    leverages, axes = np.linalg.eigh(hats)
    return np.matvec(axes, np.vecmat(forces, axes) / np.sqrt(np.maximum(1 - leverages, 1e-6)))


def _spread(pulls: NDArray, levers: NDArray, form: NDArray) -> Spread:
    weighted = pulls.mT @ pulls @ form
    mean = np.trace(weighted, axis1=-2, axis2=-1)
    # What each landmark would add to the mean if the errors were isotropic.
    parts = levers @ form[:, None] @ levers.mT
    total = np.einsum("skii->s", parts)
    return Spread(
        mean,
        np.maximum(mean**2 / np.maximum(np.einsum("sab,sba->s", weighted, weighted), TINY), 1),
        np.maximum(total**2 / np.maximum(np.einsum("skij,skij->s", parts, parts), TINY), 1),
    )
