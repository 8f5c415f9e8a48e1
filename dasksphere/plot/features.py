"""Vectors on a cohort's feature dimensions, drawn as a curve, an image, landmarks or a surface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dasksphere.engine.lazy import evaluate
from dasksphere.errors import InputError, require_choice
from dasksphere.plot import canvas, points, surfaces

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("curve", "image", "landmarks", "surface")
SATURATION = 0.99  # rays that graze a fold jump in length, and would take up the whole scale
MOST_TICK_LABELS = 30


def variation(
    mode: Any, step: Any, *, sd: float = 3, kind: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw `mode` and `mode` +/- `sd` * `step`, both on the feature dimensions.

    Left out, `kind` is "surface" for rays with coordinates x, y and z, "landmarks" for
    (landmark, 2 or 3) arrays and complex vectors, "curve" for other vectors, and "image" for two
    or three dimensions.
    """
    mode, step = _loaded(mode, step)
    kind = _checked_kind(mode, kind)
    titles, change = canvas.sd_titles(sd), sd * step.values
    if kind == "surface":
        return _surface_variation(canvas.axes(ax, (7.5, 5)), mode, change, titles)
    if kind == "landmarks":
        steps = {titles[2]: _as_points(change), titles[0]: -_as_points(change)}
        return points.draw_displacements(ax, _as_points(mode.values), steps)
    versions = [mode.values + sign * change for sign in (-1, 0, 1)]
    if kind == "image":
        return _draw_images(canvas.axes(ax), versions, titles, about_zero=False, label="")
    ax = canvas.axes(ax, (7, 4))
    for values, title, colour in zip(
        versions, titles, (canvas.BELOW, canvas.CENTRE, canvas.ABOVE), strict=True
    ):
        _draw_curve(ax, mode.copy(data=values), color=colour, label=title)
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax


def difference(
    values: Any,
    *,
    on: Any = None,
    mesh: tuple[np.ndarray, np.ndarray] | None = None,
    label: str = "Difference",
    magnify: float = 1,
    kind: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw signed `values` on the feature dimensions: a difference, coefficient or eigenvector.

    `on` is the shape that carries them, on the same dimensions: ray lengths (a unit hemisphere if
    left out), or the landmarks from which arrows start, `magnify` times as long.
    Values on the vertices of a surface take
    `mesh=(vertices, faces)` instead. `kind` is as in `variation`.
    """
    values, shape = _loaded(values, xr.ones_like(_labelled(values)) if on is None else on)
    if mesh is not None:
        vertices, faces = map(np.asarray, mesh)
        return _paint(ax, vertices, faces, values.values, label)
    kind = _checked_kind(values, kind)
    if kind == "surface":
        rays, directions, faces = _ray_mesh(values, shape.values + 0 * values.values)
        vertices = shape.values[rays, None] * directions
        return _paint(ax, vertices, faces, values.values[rays], label)
    if kind == "landmarks":
        if on is None:
            raise canvas.CannotDraw(
                "Arrows need landmarks to start from; pass the mean shape as on=."
            )
        steps = {canvas.magnified(label, magnify): magnify * _as_points(values.values)}
        return points.draw_displacements(ax, _as_points(shape.values), steps)
    if kind == "image":
        return _draw_images(canvas.axes(ax), [values.values], [""], about_zero=True, label=label)
    ax = canvas.axes(ax, (7, 4))
    ax.axhline(0, color="0.7", linewidth=0.8)
    _draw_curve(ax, values, color=canvas.BELOW)
    ax.set_ylabel(canvas.verbatim(label))
    return ax


def one_of(maps: xr.DataArray, dim: str, label: Any) -> xr.DataArray:
    """The map with this label along `dim`. Where there is only one, the label may be left out."""
    if dim not in maps.dims:
        return maps
    labels = maps.get_index(dim).tolist()
    if label not in labels and (label is not None or len(labels) > 1):
        raise InputError(f"Name the {dim} to draw: one of {', '.join(map(repr, labels))}.")
    return maps.isel({dim: 0 if label is None else labels.index(label)})


def _labelled(values: Any) -> xr.DataArray:
    return values if isinstance(values, xr.DataArray) else xr.DataArray(values)


def _loaded(first: Any, second: Any) -> tuple[xr.DataArray, xr.DataArray]:
    """Compute two arrays together, the second in the first's order of dimensions and labels."""
    first = _labelled(first)
    try:
        if isinstance(second, xr.DataArray):
            second = second.transpose(*first.dims).sel(first.indexes)
        else:
            second = np.asarray(second)
        second = first.copy(data=getattr(second, "variable", second))
    except (KeyError, ValueError) as error:
        raise InputError(f"The two arrays to draw have different features: {error}") from error
    first, second = evaluate(first, second)
    return _on_grid(first), _on_grid(second)


def _on_grid(values: xr.DataArray) -> xr.DataArray:
    """Put voxels that were ingested through a mask, with coordinates i, j and k, in their box."""
    if values.dims != ("voxel",) or not all(name in values.coords for name in "ijk"):
        return values
    places = np.array([values[name].values for name in "ijk"], int)
    places -= places.min(axis=1, keepdims=True)
    volume = np.full(places.max(axis=1) + 1, np.nan)
    volume[tuple(places)] = values.values
    return xr.DataArray(volume, dims=list("ijk"))


def _checked_kind(values: xr.DataArray, kind: str | None) -> str:
    real, vector = not np.iscomplexobj(values), values.ndim == 1
    fits = {
        "surface": real and vector and all(name in values.coords for name in "xyz"),
        "landmarks": (values.ndim == 2 and values.shape[1] in (2, 3)) if real else vector,
        "image": real and values.ndim in (2, 3),
        "curve": real,
    }
    if kind is not None:
        require_choice("kind", kind, KINDS)
    possible = [name for name, fitting in fits.items() if fitting and kind in (None, name)]
    if not possible:
        raise canvas.CannotDraw(
            f"Cannot draw {values.dtype} features {dict(values.sizes)} as {kind or 'a picture'}. "
            "A surface needs coordinates x, y and z; landmarks, 2 or 3 columns; an image, 2 or 3 "
            "dimensions. Of other complex features, draw the real part or the modulus."
        )
    return possible[0]


def _as_points(values: np.ndarray) -> np.ndarray:
    return np.column_stack([values.real, values.imag]) if np.iscomplexobj(values) else values


def _draw_curve(ax: Axes, values: xr.DataArray, **style: Any) -> None:
    heights = values.values.ravel()
    along = values[values.dims[0]].values if values.ndim == 1 else np.arange(values.size)
    if along.dtype.kind not in "iufM":
        names, along = along, np.arange(values.size)
        if len(names) <= MOST_TICK_LABELS:
            ax.set_xticks(along, list(map(canvas.verbatim, names)), rotation=45, ha="right")
    kept = canvas.extremes(heights)
    ax.plot(along[kept], heights[kept], linewidth=1.2, **style)
    ax.set_xlabel(canvas.verbatim(", ".join(map(str, values.dims))))


def _draw_images(
    ax: Axes, images: list[np.ndarray], titles: list[str], *, about_zero: bool, label: str
) -> Axes:
    """Images side by side on one colour scale; of a volume, the three central slices."""
    columns = [[image] if image.ndim == 2 else _central_slices(image) for image in images]
    shown = np.concatenate([tile.ravel() for column in columns for tile in column])
    scale = canvas.colour_scale(shown, about_zero=about_zero)
    pitch = 1.08 * max(tile.shape[1] for tile in columns[0])
    for number, column in enumerate(columns):
        top = 0.0
        for tile in column:
            (height, width), middle = tile.shape, number * pitch
            extent = (middle - width / 2, middle + width / 2, top - height, top)
            ax.imshow(tile, cmap=scale.cmap, norm=scale.norm, extent=extent)
            top -= height + 0.05 * pitch
        ax.annotate(titles[number], (middle, 0), (0, 4), textcoords="offset points", ha="center")
    ax.set(xlim=(-pitch / 2, (len(images) - 0.5) * pitch), ylim=(top, -0.1 * top))
    canvas.colour_bar(ax, scale, label)
    return canvas.as_picture(ax)


def _central_slices(volume: np.ndarray) -> list[np.ndarray]:
    return [np.rot90(volume.take(size // 2, axis)) for axis, size in enumerate(volume.shape)]


def _ray_mesh(rays: xr.DataArray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rays to draw, their unit directions, and the triangles between them."""
    directions = np.column_stack([rays[name].values for name in "xyz"]).astype(float)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    kept = surfaces.drawable_rays(directions, lengths)
    return kept, directions[kept], surfaces.triangulate(directions[kept])


def _surface_variation(ax: Axes, mode: xr.DataArray, change: np.ndarray, titles: list[str]) -> Axes:
    """Dryden's Figures 2 and 3, coloured by how far each ray has moved."""
    rays, directions, faces = _ray_mesh(mode, np.where(mode > 0, mode + change, np.nan))
    lengths, change = mode.values[rays], change[rays]
    percent = 100 * change / lengths
    scale = canvas.colour_scale(percent, quantile=SATURATION)
    shapes = [(lengths + sign * change)[:, None] * directions for sign in (-1, 0, 1)]
    colours = [scale.to_rgba(sign * percent) for sign in (-1, 0, 1)]
    canvas.colour_bar(ax, scale, "Change in radius (%)", extend="both")
    return surfaces.draw_views(ax, shapes, colours, faces, titles)


def _paint(
    ax: Axes | None, vertices: np.ndarray, faces: np.ndarray, values: np.ndarray, label: str
) -> Axes:
    if vertices.shape != (*values.shape, 3):
        raise InputError(f"A mesh of shape {vertices.shape} cannot carry {values.shape} values.")
    ax, scale = canvas.axes(ax, (4.5, 6)), canvas.colour_scale(values, quantile=SATURATION)
    canvas.colour_bar(ax, scale, label, extend="both")
    return surfaces.draw_views(ax, [vertices], [scale.to_rgba(np.nan_to_num(values))], faces)
