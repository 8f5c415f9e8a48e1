"""One step of sliding semilandmarks (Bookstein 1997; Gunz, Mitteroecker and Bookstein 2005).

A semilandmark may move along its curve's tangent, or in its surface's tangent plane. So its offset
from the reference is given only along its normals. Of all such offsets, a step takes the shortest,
or the one with the least bending energy.

A tangent stands for its curve only nearby, and nothing in either criterion keeps the points of a
curve in order. So a specimen's step is shortened if they would run into each other.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from dasksphere._math.tile_sizes import CACHE_TILE, row_tiles
from dasksphere.shapes._math.kernel_solver import FACTOR_VALUES
from dasksphere.shapes._math.least_bending import LeastBending
from dasksphere.shapes._math.shape_space import Blames
from dasksphere.shapes._math.thin_plate import OnDemand

CRITERIA = ("bending", "procrustes")
PLANE_POINTS = 5  # the nearest landmarks, itself included, that give a surface point its plane
_SMALLEST_GAP = 1e-3  # between eigenvalues that sum to 1, for which the closed form is exact enough
_SPECIMENS_AT_ONCE = 80  # for products with the kernel to run at full speed
# A step closes at most this share of the gap between neighbours on a curve. A gap counts as at
# least the second share of the chord, so that a point digitised twice does not stop all sliding.
_MOST_CLOSED, _LEAST_GAP = 0.95, 0.25

_JUMP = 2.5  # times the longest gap that curves have with every number lowered by one

# For planning: tiles of temporaries, bytes for each entry of a kernel matrix, and operations.
_TILES_ALIVE, _BYTES_TO_BUILD, _BYTES_KEPT = 16, 24, 16
_WORK_OF_NORMALS, _WORK_FOR_EACH_LANDMARK = 10_000, 40


class Semilandmarks(NamedTuple):
    """Positions of landmarks."""

    curves: NDArray  # (c, 3): before, semilandmark, after
    surface: NDArray  # (s,)

    def owners(self, m: int) -> NDArray:
        """The landmark of each normal. Every semilandmark comes once before any comes again."""
        return np.concatenate([self.surface, np.tile(self.curves[:, 1], m - 1)])

    @property
    def sliding(self) -> NDArray:
        return np.concatenate([self.surface, self.curves[:, 1]])

    def demands(self, shape: tuple[int, ...], criterion: str, steps: int = 1) -> dict[str, Any]:
        """Of a pass that takes so many steps: its `tile_size`, `scratch` and `work`."""
        k, m = shape
        tile = max(CACHE_TILE, _SPECIMENS_AT_ONCE * k * m if criterion == "bending" else k * m)
        scratch, work = _TILES_ALIVE * 8 * tile, _WORK_OF_NORMALS
        if criterion == "bending":
            side = max(k, len(self.owners(m)))
            scratch += 4 * FACTOR_VALUES + (_BYTES_TO_BUILD + (steps - 1) * _BYTES_KEPT) * side**2
            work += _WORK_FOR_EACH_LANDMARK * side
        return {"scratch": scratch, "work": steps * work, "tile_size": tile}


class SlidingStep:
    """Slides specimens that are aligned to `reference`."""

    def __init__(self, reference: NDArray, semilandmarks: Semilandmarks, criterion: str) -> None:
        self.reference, self._semilandmarks, self._criterion = reference, semilandmarks, criterion
        self._own = OnDemand(_reference_normals, reference, semilandmarks)
        self._bending = OnDemand(_least_bending, reference, semilandmarks)

    def __call__(self, aligned: NDArray, names: Blames) -> NDArray:
        curves, sliding = self._semilandmarks.curves, self._semilandmarks.sliding
        chords = aligned[:, curves[:, 2]] - aligned[:, curves[:, 0]]
        problem = "has a semilandmark whose two neighbours coincide, and so give no tangent"
        names.refuse(~chords.any(axis=2).all(axis=1), f"{problem}; correct or remove it")
        normals = _normals(aligned, chords, self._semilandmarks.surface, *self._own())
        offsets = np.ascontiguousarray((aligned - self.reference).transpose(2, 0, 1))
        if self._criterion == "bending":
            offsets[..., sliding] = self._bending()(offsets, normals)[..., : len(sliding)]
        else:
            owners = self._semilandmarks.owners(len(offsets))
            kept = normals * np.sum(normals * offsets[..., owners], axis=0)
            s, (m, n, _) = len(self._semilandmarks.surface), offsets.shape
            on_curves = kept[..., s:].reshape(m, n, m - 1, len(curves)).sum(axis=2)
            offsets[..., sliding] = np.concatenate([kept[..., :s], on_curves], axis=2)
        slid = offsets.transpose(1, 2, 0) + self.reference
        return _kept_in_order(aligned, slid, curves, chords) if len(curves) else slid


def seem_to_count_from_one(curves: NDArray, reference: NDArray) -> bool:
    """Whether a curve jumps to a far landmark, but none does once every number is lowered."""
    if not len(curves) or curves.min() == 0:
        return False
    steps = np.diff(reference[np.stack([curves, curves - 1])], axis=2)
    as_given, lowered = np.linalg.norm(steps, axis=3).max(axis=(1, 2))
    return bool(as_given > _JUMP * lowered)


def _kept_in_order(aligned: NDArray, slid: NDArray, curves: NDArray, chords: NDArray) -> NDArray:
    """As much of each specimen's step as its curves allow. Both criteria are convex, so any part of
    the step lowers them."""
    moves = slid - aligned
    gaps, changes = (
        np.diff(np.einsum("ncjm,ncm->ncj", each[:, curves], chords)) for each in (aligned, moves)
    )
    room = _MOST_CLOSED * np.maximum(abs(gaps), _LEAST_GAP * gaps.sum(axis=2, keepdims=True))
    excess = np.max(-changes / room, axis=(1, 2), initial=1, keepdims=True)
    return aligned + moves / excess


def _least_bending(reference: NDArray, semilandmarks: Semilandmarks) -> LeastBending:
    normals = _reference_normals(reference, semilandmarks)[1]
    return LeastBending(reference, semilandmarks.owners(reference.shape[1]), normals)


def _reference_normals(reference: NDArray, semilandmarks: Semilandmarks) -> tuple[NDArray, NDArray]:
    """The curves' unit tangents (m, c), and all normals (m, q)."""
    curves, surface = semilandmarks
    chords = reference[curves[:, 2]] - reference[curves[:, 0]]
    frames = np.linalg.svd(chords[:, None])[2].T  # (coordinate, axis, c), with the tangent first
    across = frames[:, 1:].reshape(len(frames), -1)
    return frames[:, 0], np.hstack([_surface_normals(reference[None], surface)[:, 0], across])


def _normals(
    aligned: NDArray, chords: NDArray, surface: NDArray, own_tangents: NDArray, own: NDArray
) -> NDArray:
    """(m, n, q): unit normals, each as near as it can be to the reference's `own`."""
    m, s = aligned.shape[2], len(surface)
    upright = _facing(_surface_normals(aligned, surface), own[:, None, :s])
    tangents = _facing(_unit(chords.transpose(2, 0, 1)), own_tangents[:, None])
    # A reflection in the bisector takes the reference's tangent to the specimen's, up to sign.
    bisectors = np.tile(_unit(tangents + own_tangents[:, None]), m - 1)
    across = own[:, None, s:] - 2 * bisectors * np.sum(bisectors * own[:, None, s:], axis=0)
    return np.concatenate([upright, across], axis=2)


def _unit(vectors: NDArray) -> NDArray:
    return vectors / np.linalg.norm(vectors, axis=0)


def _facing(vectors: NDArray, others: NDArray) -> NDArray:
    return vectors * np.copysign(1, np.sum(vectors * others, axis=0))


def _surface_normals(specimens: NDArray, surface: NDArray) -> NDArray:
    """(m, n, s): the last principal axis of each surface point's nearest landmarks."""
    n, _, m = specimens.shape
    normals = np.empty((m, n, len(surface)))
    if not len(surface):
        return normals
    for rows in row_tiles(n, m * PLANE_POINTS * len(surface)):
        patches = np.concatenate([_patches(points, surface) for points in specimens[rows]], axis=2)
        patches -= patches.mean(axis=1, keepdims=True)
        axes = _last_axis(np.einsum("ajs,bjs->abs", patches, patches))
        normals[:, rows] = axes.reshape(m, -1, len(surface))
    return normals


def _patches(points: NDArray, surface: NDArray) -> NDArray:
    """(coordinate, neighbour, s): the landmarks nearest to each surface point."""
    nearest = KDTree(points).query(points[surface], PLANE_POINTS)[1]
    return points.T.take(nearest.T, axis=1)


def _last_axis(scatters: NDArray) -> NDArray:
    """(3, s): the eigenvector with the least eigenvalue, for each of `scatters` (3, 3, s).

    The eigenvalue is a root of a cubic, in closed form. Less that, a matrix has rank two, and
    every column of its adjugate is a multiple of the eigenvector.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        (xx, xy, xz), (_, yy, yz), (_, _, zz) = scatters / np.trace(scatters)
        xx, yy, zz = xx - 1 / 3, yy - 1 / 3, zz - 1 / 3
        radius = np.sqrt((xx**2 + yy**2 + zz**2) / 6 + (xy**2 + xz**2 + yz**2) / 3)
        determinant = xx * (yy * zz - yz**2) - xy * (xy * zz - 2 * xz * yz) - yy * xz**2
        least = -2 * radius * np.cos(np.arccos(np.clip(-determinant / (2 * radius**3), -1, 1)) / 3)
        xx, yy, zz = xx - least, yy - least, zz - least
        ab, ac, bc = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
        aa, bb, cc = yy * zz - yz**2, xx * zz - xz**2, xx * yy - xy**2
        adjugate = np.array([[aa, ab, ac], [ab, bb, bc], [ac, bc, cc]])
        longest = np.argmax([aa, bb, cc], axis=0)
        axes = _unit(adjugate[:, longest, np.arange(len(longest))])
    if (doubtful := ~(aa + bb + cc > _SMALLEST_GAP)).any():
        axes[:, doubtful] = np.linalg.eigh(scatters[..., doubtful].T)[1][..., 0].T
    return axes
