"""The sphere and Euclidean space, seen from a centre: a distance and a sign for each point.

This is (2.5) and (2.7) of Chang 2004. Everything here is real; see `real_view`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dasksphere.numerics import sphere
from dasksphere.numerics.losses import Loss, adaptive_unit, require_flat


def real_view(vectors: NDArray) -> NDArray:
    """Complex vectors (..., p) as real ones (..., 2p) with the same distances."""
    return np.ascontiguousarray(vectors).view(float) if np.iscomplexobj(vectors) else vectors


def squares(rows: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", rows, rows)


class Polar(NamedTuple):
    """Points seen from a centre. The sign of a point is the tangent part of offset / radius."""

    distances: NDArray  # (m,): arcs on the sphere
    offsets: NDArray  # (m, p)
    radii: NDArray  # (m,): the sines of the arcs; infinite for a point that has no sign


@dataclass(frozen=True)
class Space:
    """Euclidean space with `dimension` free directions."""

    dimension: int
    resolution: float = sphere.COINCIDENT  # the relative rounding of the points
    diameter = np.inf

    def floor(self, center: NDArray) -> float:
        """The distance within which a point is the centre itself."""
        return self.resolution * float(sphere.length(center)) + 1e-100

    def polar(self, rows: NDArray, center: NDArray) -> Polar:
        offsets = rows - center
        distances = np.sqrt(squares(offsets))
        return Polar(distances, offsets, self._radii(distances, center))

    def tangent(self, center: NDArray, vectors: NDArray) -> NDArray:
        return vectors

    def exp(self, center: NDArray, tangents: NDArray) -> NDArray:
        return center + tangents

    def nearest_point(self, vector: NDArray) -> NDArray:
        return vector

    def folded(self, distances: NDArray) -> NDArray:
        """The distances that a rank test ranks."""
        return distances

    def measured(self, loss: Loss) -> Loss:
        """The loss as a function of this space's own distance."""
        require_flat(loss)
        return loss

    def adaptive_unit(self, median_distance: NDArray) -> float:
        """Huber's threshold, as a chord."""
        return float(adaptive_unit(median_distance, self.dimension))

    def _radii(self, radii: NDArray, center: NDArray) -> NDArray:
        return np.where(radii > self.floor(center), radii, np.inf)


class Sphere(Space):
    """The unit sphere in `dimension + 1` coordinates."""

    diameter = np.pi

    def polar(self, rows: NDArray, center: NDArray) -> Polar:
        offsets = rows - center
        near = squares(offsets)
        far = 4 - near
        # Near the opposite point only the chord to that point keeps its digits.
        opposite = np.flatnonzero(far < 1e-2)
        offsets[opposite] = rows[opposite] + center
        far[opposite] = squares(offsets[opposite])
        near, far = np.sqrt(near), np.sqrt(far)
        return Polar(2 * np.arctan2(near, far), offsets, self._radii(near * far / 2, center))

    def tangent(self, center: NDArray, vectors: NDArray) -> NDArray:
        return sphere.tangent_part(center, vectors)

    def exp(self, center: NDArray, tangents: NDArray) -> NDArray:
        return sphere.exp_map(center, tangents)

    def nearest_point(self, vector: NDArray) -> NDArray:
        return sphere.unit(vector)

    def folded(self, distances: NDArray) -> NDArray:
        """The arcs to the centre or its opposite, whichever is nearer (2.9)."""
        return np.minimum(distances, np.pi - distances)

    def measured(self, loss: Loss) -> Loss:
        return loss.of_arcs()

    def adaptive_unit(self, median_distance: NDArray) -> float:
        return super().adaptive_unit(2 * np.sin(median_distance / 2))
