"""Dryden's measurement (2005, section 5): the length of each ray from an origin to a surface."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from dasksphere.errors import InputError, require_choice, require_count
from dasksphere.extras import require
from dasksphere.io.formats.images import GIFTI_SUFFIXES
from dasksphere.io.formats.meshes import MESH_SUFFIXES, Mesh, checked_mesh, join_meshes, read_mesh
from dasksphere.io.paths import find_files
from dasksphere.io.problems import Malformed, reading
from dasksphere.io.samples import Samples
from dasksphere.numerics.hemisphere import hemisphere_directions
from dasksphere.numerics.sphere import unit

DRYDEN_RAYS = 62_501
MOST_RAYS = 10**8
_RAYS_AT_ONCE = 2**14
_SPREAD = 4e-6  # of the mesh's reach: some tens of float32 rounding errors
_ON_THE_EDGE = 1e-9  # in barycentric coordinates


def radial_lengths(
    surface: Any,
    origin: ArrayLike,
    rays: int | ArrayLike = DRYDEN_RAYS,
    *,
    crossing: str = "farthest",
    miss: str = "nan",
) -> xr.DataArray:
    """The distance from `origin` to a triangle mesh along each ray, as (ray,).

    The rays' unit directions are the coordinates `x`, `y` and `z`.

    Parameters
    ----------
    surface : the path of a mesh, a pair (vertices, faces), or an object with those attributes.
        A list of them, such as two hemispheres, is measured as one surface.
    origin : (3,), in the mesh's own coordinates.
    rays : a number of rays, spread evenly over the hemisphere z > 0, or their directions (ray, 3).
    crossing : which crossing counts where a ray has several. "farthest" is the outer envelope;
        "nearest" is the surface as seen from the origin.
    miss : what a ray that never meets the surface gives: "nan", an "error", or the length of its
        closest "neighbor" that does. It is always an error if all rays miss.
    """
    caster = Rays.of(origin, rays, crossing, miss)
    parts = surface if isinstance(surface, list | tuple) and not _is_pair(surface) else [surface]
    try:
        meshes = [mesh for part in parts for mesh in _as_meshes(part)]
        if not meshes:
            raise Malformed("it is empty.")
        return caster.measure(join_meshes(meshes)).to_array().isel(subject=0, drop=True)
    except Malformed as error:
        raise InputError(f"surface: {error.cause}") from None


def _is_pair(surface: Any) -> bool:
    return len(surface) == 2 and all(isinstance(part, np.ndarray) for part in surface)


def _as_meshes(surface: Any) -> list[Mesh]:
    if isinstance(surface, str | os.PathLike):
        meshes = []
        for path in find_files(surface, GIFTI_SUFFIXES + MESH_SUFFIXES):
            with reading(path):
                meshes.append(read_mesh(path))
        return meshes
    if hasattr(surface, "faces"):
        return [checked_mesh(surface.vertices, surface.faces)]
    if isinstance(surface, list | tuple) and _is_pair(surface):
        return [checked_mesh(*surface)]
    raise Malformed("give a path, a pair of NumPy arrays (vertices, faces), or a list of those.")


@dataclass(frozen=True)
class Rays:
    origin: np.ndarray
    directions: np.ndarray
    crossing: str
    miss: str

    @classmethod
    def of(cls, origin: ArrayLike, rays: int | ArrayLike, crossing: str, miss: str) -> Self:
        require_choice("crossing", crossing, ("farthest", "nearest"))
        require_choice("miss", miss, ("nan", "error", "neighbor"))
        point = np.asarray(origin, dtype=float)
        if point.shape != (3,) or not np.isfinite(point).all():
            raise InputError(f"origin must be three finite numbers, not {origin!r}.")
        if np.ndim(rays) == 0:
            if (count := require_count("rays", rays)) > MOST_RAYS:
                raise InputError(f"rays is {count:,}; the most is {MOST_RAYS:,}.")
            return cls(point, hemisphere_directions(count), crossing, miss)
        given = np.asarray(rays, dtype=float)
        if given.shape[1:] != (3,) or not np.isfinite(given).all() or not given.any(axis=1).all():
            raise InputError("rays must be a number, or finite, nonzero directions as (ray, 3).")
        return cls(point, unit(given), crossing, miss)

    def measure(self, mesh: Mesh) -> Samples:
        trimesh = require("trimesh", extra="meshes")
        centred = trimesh.Trimesh(mesh.vertices - self.origin, mesh.faces, process=False)
        batches = np.split(
            self.directions, range(_RAYS_AT_ONCE, len(self.directions), _RAYS_AT_ONCE)
        )
        lengths = np.concatenate([_cast(centred, batch, self.crossing) for batch in batches])
        self._settle_misses(lengths)
        return Samples(
            lengths[None],
            ("subject", "ray"),
            coords={axis: ("ray", self.directions[:, at]) for at, axis in enumerate("xyz")},
            attrs={"origin": self.origin.tolist(), "crossing": self.crossing},
        )

    def _settle_misses(self, lengths: np.ndarray) -> None:
        missed = np.isnan(lengths)
        if missed.all() or (missed.any() and self.miss == "error"):
            raise Malformed(
                f"{missed.sum():,} of {len(missed):,} rays miss the surface. Check that the origin "
                "is inside it, and in its coordinates; miss='neighbor' bridges small gaps."
            )
        if missed.any() and self.miss == "neighbor":
            tree = KDTree(self.directions[~missed], balanced_tree=False)
            lengths[missed] = lengths[~missed][tree.query(self.directions[missed])[1]]


def _cast(mesh: Any, directions: np.ndarray, crossing: str) -> np.ndarray:
    """Lengths from the point 0.

    The library works in float32, where a ray can slip between two triangles. So it only nominates
    triangles, with three rays closely around each true one, which is then intersected in float64.
    """
    vertices, faces = np.asarray(mesh.vertices), np.asarray(mesh.faces)
    reach = 1.01 * np.linalg.norm(mesh.bounds, axis=0).max() * np.sqrt(3)
    inward = crossing == "farthest"  # The last crossing going out is the first coming in.
    starts = reach * directions if inward else 0.0
    lengths, overshoots = [], []
    for shift in _shifts(directions):
        hit = mesh.ray.intersects_first(
            starts + _SPREAD * reach * shift, -directions if inward else directions
        )
        length, overshoot = _intersect(vertices[faces[hit]], directions)
        lengths.append(length)
        overshoots.append(np.where((hit >= 0) & (length > 0), overshoot, np.inf))
    # Triangles that hold the ray compete; if none quite does, the one that comes closest stands in.
    allowed = np.maximum(np.fmin.reduce(overshoots), _ON_THE_EDGE)
    accepted = np.where((overshoots <= allowed) & (allowed < 1), lengths, np.nan)
    return (np.fmax if inward else np.fmin).reduce(accepted)


def _shifts(directions: np.ndarray) -> list[np.ndarray]:
    """Three unit vectors 120 degrees apart across each ray, in line with no likely edge."""
    along_z = np.abs(directions[:, 2:]) > 0.8
    first = unit(np.cross(directions, np.where(along_z, [0.93, 0.37, 0], [0.11, 0.07, 1])))
    second = np.cross(directions, first) * np.sqrt(0.75)
    return [first, second - first / 2, -second - first / 2]


def _intersect(triangles: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Moller and Trumbore: where each ray meets its triangle's plane, and how far outside it."""
    corner = triangles[:, 0]
    side_u, side_v = triangles[:, 1] - corner, triangles[:, 2] - corner
    normal, across = np.cross(side_u, side_v), np.cross(corner, directions)
    with np.errstate(divide="ignore", invalid="ignore"):
        facing = np.vecdot(directions, normal)
        u, v = np.vecdot(across, side_v) / facing, -np.vecdot(across, side_u) / facing
        return np.vecdot(corner, normal) / facing, np.maximum(np.maximum(-u, -v), u + v - 1)
