"""Geometry of the unit sphere (Chang 2004, sections 2 and 3).

Vectors lie along the last axis, and the other axes broadcast. A complex vector is a point of the
real sphere of twice its length.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dasksphere.errors import InputError

# Unit vectors closer than this are one point, and the direction between them is rounding noise.
COINCIDENT = 1e-14


def length(vectors: NDArray) -> NDArray:
    """Euclidean lengths: (..., p) to (...)."""
    return np.sqrt(np.vecdot(vectors, vectors).real)


def unit(vectors: ArrayLike) -> NDArray:
    """The vectors (..., p) scaled to unit length."""
    vectors = _floating(vectors)
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    if (largest == 0).any():
        raise InputError("A zero vector has no direction; remove it.")
    vectors = vectors / largest  # so that the squares neither overflow nor vanish
    return vectors / length(vectors)[..., None]


def sphere_distance(a: ArrayLike, b: ArrayLike) -> NDArray:
    """The great-circle distance in radians between directions (..., p).

    It is found from the chords to `b` and to its opposite, which keep the angles near 0 and pi
    that an arc cosine loses.
    """
    a, b = unit(a), unit(b)
    return 2 * np.arctan2(length(a - b), length(a + b))


def tangent_part(center: NDArray, vectors: NDArray) -> NDArray:
    """The vectors without their component along the unit vector `center`."""
    return vectors - np.vecdot(center, vectors).real[..., None] * center


def tangent_sign(center: ArrayLike, points: ArrayLike) -> NDArray:
    """The unit tangent vectors at `center` towards `points`: Chang's S(X; theta), (2.7).

    A point at the centre or opposite it has no sign, and gets the zero vector.
    """
    center, points = unit(center), unit(points)
    nearer_pole = np.copysign(1, np.vecdot(center, points).real)[..., None] * center
    tangents = tangent_part(center, points - nearer_pole)
    sines = length(tangents)[..., None]
    return tangents / np.where(sines <= COINCIDENT, np.inf, sines)


def exp_map(center: ArrayLike, tangents: ArrayLike) -> NDArray:
    """Where the great circles from `center` along `tangents` end: Chang's Phi, (3.4)."""
    center = unit(center)
    tangents = tangent_part(center, _floating(tangents))
    angles = length(tangents)[..., None]
    return np.cos(angles) * center + np.sinc(angles / np.pi) * tangents


def log_map(center: ArrayLike, points: ArrayLike) -> NDArray:
    """The tangent vectors at `center` that `exp_map` takes to `points`."""
    angles, signs = sphere_distance(center, points), tangent_sign(center, points)
    if ((angles > np.pi / 2) & (length(signs) == 0)).any():
        raise InputError(
            "A point lies opposite the centre, so every direction leads to it and it has no "
            "logarithm; choose another centre."
        )
    return angles[..., None] * signs


def tangent_basis(center: NDArray) -> NDArray:
    """Orthonormal rows (p - 1, p) that span the tangent space at a real unit vector."""
    return np.linalg.qr(center[:, None], mode="complete").Q.T[1:]


def from_lat_lon(latitude: ArrayLike, longitude: ArrayLike) -> NDArray:
    """Unit vectors (..., 3) from degrees: x towards (0, 0), y towards 90 E, z to the north pole."""
    return _from_angles(longitude, latitude, "latitude")


def to_lat_lon(vectors: ArrayLike) -> tuple[NDArray, NDArray]:
    """Latitude in [-90, 90] and longitude in [-180, 180], in degrees, of vectors (..., 3)."""
    longitude, latitude = _to_angles(vectors)
    return latitude, longitude


def from_dec_inc(declination: ArrayLike, inclination: ArrayLike) -> NDArray:
    """Unit vectors (..., 3) of north, east and down, from degrees."""
    return _from_angles(declination, inclination, "inclination")


def to_dec_inc(vectors: ArrayLike) -> tuple[NDArray, NDArray]:
    """Declination in [0, 360) and inclination in [-90, 90], in degrees, of vectors (..., 3)."""
    declination, inclination = _to_angles(vectors)
    return (declination + 360) % 360, inclination


def _from_angles(azimuth: ArrayLike, elevation: ArrayLike, elevation_name: str) -> NDArray:
    azimuth, elevation = np.broadcast_arrays(_floating(azimuth), _floating(elevation))
    outside = elevation[np.abs(elevation) > 90]
    if outside.size:
        raise InputError(
            f"The {elevation_name} {outside[0]:g} is not between -90 and 90 degrees; "
            "check the order of the two angles."
        )
    azimuth, elevation = np.radians(azimuth), np.radians(elevation)
    level = np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], axis=-1)


def _to_angles(vectors: ArrayLike) -> tuple[NDArray, NDArray]:
    vectors = _floating(vectors)
    if vectors.shape[-1:] != (3,) or np.iscomplexobj(vectors):
        raise InputError(f"Angles need real vectors of shape (..., 3), not {vectors.shape}.")
    x, y, z = np.moveaxis(unit(vectors), -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def _floating(values: ArrayLike) -> NDArray:
    return np.asarray(values, dtype=complex if np.iscomplexobj(values) else float)
