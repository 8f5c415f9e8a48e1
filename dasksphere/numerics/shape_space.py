"""Kendall's shape space, for stacks (..., k, m) of k landmarks in m dimensions."""

import numpy as np
from numpy.typing import NDArray

from dasksphere.numerics.rotations import nearest_rotation
from dasksphere.numerics.sphere import exp_map, length

TANGENTS = ("partial", "residual", "expomap")


def flat(configurations: NDArray) -> NDArray:
    """Each configuration as one vector: (..., k, m) to (..., k m)."""
    *stack, k, m = configurations.shape
    return configurations.reshape(*stack, k * m)


def centered(configurations: NDArray) -> NDArray:
    """The configurations with their centroids at the origin, in double precision."""
    k = configurations.shape[-2]
    return configurations - np.full((1, k), 1 / k) @ configurations


def size(configurations: NDArray) -> NDArray:
    """The centroid size of centred configurations."""
    return length(flat(configurations))


def standardized(configurations: NDArray) -> NDArray:
    """The configurations centred and of unit size."""
    configurations = centered(configurations)
    return configurations / size(configurations)[..., None, None]


def helmertized(configurations: NDArray) -> NDArray:
    """H X for the Helmert sub-matrix H, (..., k - 1, m), without forming H.

    Row j of H is (-1, ..., -1, j, 0, ..., 0) / sqrt(j (j + 1)), with j entries of -1.
    """
    configurations = centered(configurations)  # H ignores position; this keeps the sums small
    j = np.arange(1.0, configurations.shape[-2])[:, None]
    before = np.cumsum(configurations[..., :-1, :], axis=-2)
    return (j * configurations[..., 1:, :] - before) / np.sqrt(j * (j + 1))


def rotated_onto(target: NDArray, configurations: NDArray, reflect: bool) -> NDArray:
    """Centred configurations, each turned as near to the centred `target` as it will go."""
    return configurations @ nearest_rotation(configurations.mT @ target, reflect=reflect)[0]


def angle(a: NDArray, b: NDArray) -> NDArray:
    """The arc between configurations of unit size, from the chord, which keeps small ones."""
    return 2 * np.arcsin(size(a - b) / 2)


def riemannian_distance(a: NDArray, b: NDArray, reflect: bool = False) -> NDArray:
    """The shape distance rho, between 0 and pi / 2."""
    a, b = standardized(a), standardized(b)
    return angle(a, rotated_onto(a, b, reflect))


def is_mirrored(cross: NDArray) -> NDArray:
    """Whether a reflection fits better than any rotation, from the products X' mean (n, m, m).

    A flat configuration is its own mirror image, whatever sign rounding gives its determinant.
    """
    mirrored = np.linalg.slogdet(cross).sign < 0
    values = np.linalg.svd(cross[mirrored], compute_uv=False)
    mirrored[mirrored] = values[:, -1] > 1e-10 * values[:, 0]
    return mirrored


def shape_dimension(k: int, m: int, scale: bool = True) -> int:
    """The dimension of the space of shapes, or of sizes-and-shapes."""
    m = min(m, k - 1)  # k points span no more
    return (k - 1) * m - m * (m - 1) // 2 - scale


def to_tangent(aligned: NDArray, mean: NDArray, kind: str, shrinkage: float) -> NDArray:
    """Tangent coordinates at `mean` of configurations z that are aligned to it.

    partial    z - cos(rho) mean, of length sin(rho)
    expomap    the same direction, of length rho
    residual   the full Procrustes fit cos(rho) z, less the average fit, `shrinkage` times the mean
    difference z - mean, where z is not of unit size
    """
    if kind == "difference":
        return aligned - mean
    cosine = (flat(aligned) @ flat(mean))[..., None, None]
    if kind == "residual":
        return cosine * aligned - shrinkage * mean
    partial = aligned - cosine * mean
    if kind == "partial":
        return partial
    return partial / np.sinc(angle(mean, aligned) / np.pi)[..., None, None]


def from_tangent(tangent: NDArray, mean: NDArray, kind: str, shrinkage: float) -> NDArray:
    """The aligned configurations that have these tangent coordinates."""
    if kind == "difference":
        return mean + tangent
    if kind == "expomap":
        return exp_map(flat(mean), flat(tangent)).reshape(tangent.shape)
    if kind == "residual":
        return standardized(tangent + shrinkage * mean)
    cosine = np.sqrt(np.maximum(1 - size(tangent) ** 2, 0))
    return standardized(cosine[..., None, None] * mean + tangent)
