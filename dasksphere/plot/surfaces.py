"""Shaded surfaces, seen from the side, from above and from behind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from dasksphere.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Rows: right, up and towards the viewer, for x to the right, y to the front and z upwards.
VIEWS = {
    "sagittal": np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
    "axial": np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]]),
    "coronal": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
}
LIGHT = np.array([-0.36, 0.48, 0.8])
MOST_RAYS = 70_000
CELLS_PER_RADIUS = 70
LONGEST_EDGE = 4  # times the median; a longer triangle spans a gap between the rays


def drawable_rays(directions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The rays that have a length, thinned to one in each cell of a grid when they are many."""
    rays = np.flatnonzero(np.isfinite(lengths))
    if len(rays) <= MOST_RAYS:
        return rays
    cells = np.rint((directions[rays] + 1) * CELLS_PER_RADIUS).astype(int)
    _, first = np.unique(np.ravel_multi_index(cells.T, cells.max(axis=0) + 1), return_index=True)
    return rays[first]


def triangulate(directions: np.ndarray) -> np.ndarray:
    """Join neighbouring unit vectors into (face, 3) triangles, anticlockwise from outside."""
    try:
        faces = ConvexHull(directions).simplices
    except (QhullError, ValueError) as error:
        raise canvas.CannotDraw("These rays do not span a surface; use kind='curve'.") from error
    corners = directions[faces]
    edges = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)
    faces = np.where(np.linalg.det(corners)[:, None] > 0, faces, faces[:, ::-1])
    return faces[edges < LONGEST_EDGE * np.median(edges)]


def draw_views(
    ax: Axes,
    surfaces: Sequence[np.ndarray],
    colours: Sequence[np.ndarray],
    faces: np.ndarray,
    titles: list[str] | None = None,
) -> Axes:
    """Draw (vertex, 3) surfaces on one scale: a row for each view, a column for each surface."""
    everything = np.concatenate(surfaces)
    low, high = everything.min(axis=0), everything.max(axis=0)
    gap = 0.12 * (high - low).max()
    pitch = (high - low)[:2].max() + gap
    normals = [_vertex_normals(vertices, faces) for vertices in surfaces]
    top = 0.0
    for name, view in VIEWS.items():
        height = view[1] @ (high - low)
        for column, vertices in enumerate(surfaces):
            seen = (vertices - (low + high) / 2) @ view.T + [column * pitch, top - height / 2, 0]
            _draw_mesh(ax, seen, faces, normals[column] @ view.T, colours[column])
        ax.text(-pitch / 2, top - height / 2, name, rotation=90, ha="right", va="center")
        top -= height + gap
    ax.set(xlim=(-pitch / 2 - gap, (len(surfaces) - 0.5) * pitch), ylim=(top + gap / 2, 1.5 * gap))
    if titles:
        canvas.column_titles(ax, pitch * np.arange(len(surfaces)), titles)
    return canvas.as_picture(ax)


def _draw_mesh(
    ax: Axes, vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray, colours: np.ndarray
) -> None:
    """Paint triangles from back to front, lit from the upper left."""
    facing = np.where(normals[:, 2:] < -0.5, -normals, normals)  # an open surface shows its inside
    lit = np.broadcast_to(colours, (len(vertices), 4)).copy()
    lit[:, :3] *= 0.4 + 0.6 * np.clip(facing @ LIGHT, 0, 1)[:, None]
    back_to_front = faces[np.argsort(vertices[faces, 2].sum(axis=1))]
    mesh = canvas.matplotlib("tri").Triangulation(*vertices[:, :2].T, back_to_front)
    drawn = canvas.matplotlib("collections").TriMesh(mesh, facecolors=lit, rasterized=True)
    drawn.set_in_layout(False)  # measuring it would build a path for every triangle
    ax.add_collection(drawn, autolim=False)


def _vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    a, b, c = vertices[faces.T]
    normals = np.zeros(vertices.shape)
    np.add.at(normals, faces, np.cross(b - a, c - a)[:, None])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    return normals / np.where(lengths > 0, lengths, 1)
