"""Which figures to draw for each kind of result."""

from collections.abc import Callable, Iterator
from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dasksphere import plot
from dasksphere.decomposition import Decomposition
from dasksphere.distributions.eigen import EigenInference
from dasksphere.labels.result import Result
from dasksphere.location.fisher import FisherMean
from dasksphere.location.m_estimators import MEstimate
from dasksphere.location.registration_result import Registration
from dasksphere.plot.canvas import CannotDraw, matplotlib
from dasksphere.shapes.generalized import Procrustes
from dasksphere.wiener import GaussianMeasure

COMPONENTS_DRAWN, MAPS_DRAWN = 2, 4
_DIRECTIONS = ("mu", "axes", "centers")
_VECTORS = (*_DIRECTIONS, "location", "difference", "coefficients")


class Plot(NamedTuple):
    name: str
    caption: str
    draw: Callable[..., Any]  # takes ax=


def figures(result: Result, groups: Any = None) -> Iterator[tuple[str, str, Any]]:
    """The name, caption and figure of each plot that suits the result. pyplot is not involved."""
    for name, caption, draw in _plots(result, groups):
        figure = matplotlib("figure").Figure(figsize=(7.5, 5), layout="constrained")
        try:
            draw(ax=figure.subplots())
        except CannotDraw:
            continue
        yield name, caption, figure


@singledispatch
def _plots(result: Result, groups: Any) -> Iterator[Plot]:
    """Of a result without plots of its own, draw the vectors that it gives."""
    for name in _VECTORS:
        if name in result.variables:
            yield from _vector_plots(result.variables[name], len(result.features.dims))


def _vector_plots(vectors: xr.DataArray, feature_ndim: int) -> Iterator[Plot]:
    name = str(vectors.name)
    if name in _DIRECTIONS and vectors.shape[-feature_ndim:] == (3,):
        numbers = np.arange(len(vectors)) if vectors.ndim > 1 else None
        draw = partial(plot.stereonet, vectors, groups=numbers, axial=name == "axes")
        yield Plot(name, f"The {name} on an equal-area net.", draw)
    elif vectors.ndim == feature_ndim:
        yield Plot(name, f"The {name}.", partial(plot.difference, vectors, label=name))
    else:
        dim = vectors.dims[0]
        for row, label in enumerate(vectors.get_index(dim)[:MAPS_DRAWN]):
            draw = partial(plot.difference, vectors[row], label=name)
            yield Plot(name, f"The {name}: {dim} {label}.", draw)


@_plots.register
def _(result: Procrustes, groups: Any) -> Iterator[Plot]:
    draw = partial(result.plot_aligned, groups=groups)
    yield Plot("aligned", "The aligned specimens and their mean.", draw)


@_plots.register
def _(result: Registration, groups: Any) -> Iterator[Plot]:
    yield Plot("residuals", "From the transformed source to the target.", result.plot_residuals)


@_plots.register
def _(result: FisherMean, groups: Any) -> Iterator[Plot]:
    yield Plot("mean", "The mean direction and its 95% cone.", result.plot)


@_plots.register
def _(result: MEstimate, groups: Any) -> Iterator[Plot]:
    if result.space != "sphere" or result.features.shape != (3,) or result.samples is None:
        yield from _vector_plots(result.location, len(result.features.dims))
        return

    def draw(ax: Any) -> None:
        result.confidence_region().plot(ax=plot.stereonet(result.samples, groups=groups, ax=ax))

    yield Plot("location", "The samples, and the estimate with its 95% region.", draw)


@_plots.register
def _(result: EigenInference, groups: Any) -> Iterator[Plot]:
    yield Plot("scree", "The eigenvalues after the mode's.", result.plot_scree)


@_plots.register
def _(result: GaussianMeasure, groups: Any) -> Iterator[Plot]:
    yield Plot("paths", "Sample paths and their mean.", result.plot_paths)


@_plots.register
def _(result: Decomposition, groups: Any) -> Iterator[Plot]:
    first = 0 if result.center else 1
    varying = range(first, result.eigenvalues.size)
    if varying:
        yield Plot("scree", "Each component's share of the variation.", result.plot_scree)
    if len(varying) > 1:
        draw = partial(result.plot_scores, groups=groups)
        yield Plot("scores", "The samples' leading scores.", draw)
    for number in varying[:COMPONENTS_DRAWN]:
        caption = f"The mode, and three standard deviations each way along component {number}."
        yield Plot(f"component_{number}", caption, partial(result.plot_mode, number))
