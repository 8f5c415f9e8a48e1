"""What every plot shares: axes, colours, and legends that keep users' text as it is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from dasksphere.engine.lazy import evaluate
from dasksphere.errors import InputError
from dasksphere.extras import require
from dasksphere.labels.axes import Samples, coords_on
from dasksphere.labels.cohort import Cohort

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BELOW, CENTRE, ABOVE = "#2166ac", "#333333", "#b2182b"
MARKERS = "osD^vPX"
MOST_LEGEND_ENTRIES = 20
MOST_VECTOR_POINTS = 5000


class CannotDraw(InputError):
    """The data are sound, but no picture of this kind suits their shape."""


def matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", extra="plot")


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """The axes given, or those of a new figure."""
    if ax is not None:
        return ax
    return matplotlib("pyplot").subplots(figsize=size, layout="constrained")[1]


def verbatim(text: object) -> str:
    """Keep matplotlib from reading dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def legend(ax: Axes, entries: Mapping[Any, Any], **placement: Any) -> None:
    if 0 < len(entries) <= MOST_LEGEND_ENTRIES:
        ax.legend(entries.values(), map(verbatim, entries), frameon=False, **placement)


def styled_groups(groups: Any, data: Any) -> Iterator[tuple[Any, np.ndarray, dict[str, Any]]]:
    """Each group's name, rows and style. Markers vary too, so that groups survive a grey print."""
    n = len(data)
    groups = np.zeros(n) if groups is None else _samples_of(data).match(groups, "groups")
    if groups.shape != (n,):
        raise InputError(
            f"groups has shape {groups.shape}; give one label for each of {n} samples."
        )
    codes, names = pd.factorize(groups, sort=True, use_na_sentinel=False)
    crowded = n > MOST_VECTOR_POINTS
    for code, name in enumerate(names):
        style = {"color": f"C{code}", "marker": MARKERS[code % len(MARKERS)]}
        yield name, codes == code, {**style, "s": 4 if crowded else 24, "rasterized": crowded}


def _samples_of(data: Any) -> Samples:
    if not isinstance(data, xr.DataArray):
        return Samples("sample", len(data))
    return Samples(data.dims[0], len(data), coords_on(data.coords, data.dims[:1]))


def loaded(data: Any) -> Any:
    """A DataArray in memory, or else a NumPy array."""
    data = data.data if isinstance(data, Cohort) else data
    return evaluate(data)[0] if isinstance(data, xr.DataArray) else np.asarray(data)


def colour_scale(values: np.ndarray, *, about_zero: bool = True) -> Any:
    """Blue to red with white at zero, or else viridis over the values' range."""
    finite = values[np.isfinite(values)]
    if about_zero:
        reach = np.abs(finite).max(initial=0) or 1
        limits, colours = (-reach, reach), "RdBu_r"
    else:
        limits, colours = (finite.min(), finite.max()), "viridis"
    return matplotlib("cm").ScalarMappable(matplotlib("colors").Normalize(*limits), colours)


def colour_bar(ax: Axes, scale: Any, label: object) -> None:
    ax.figure.colorbar(scale, ax=ax, shrink=0.6, label=verbatim(label))


def as_picture(ax: Axes) -> Axes:
    """Equal scales and no frame."""
    ax.set_aspect("equal")
    ax.autoscale_view()
    ax.set_axis_off()
    return ax


def sd_titles(sd: float) -> list[str]:
    return [f"\N{MINUS SIGN}{sd:g} sd", "mode", f"+{sd:g} sd"]


def column_titles(ax: Axes, centres: Any, titles: list[str]) -> None:
    for centre, title in zip(centres, titles, strict=True):
        ax.text(centre, 1, title, ha="center", va="top", transform=ax.get_xaxis_transform())
