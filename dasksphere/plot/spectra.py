"""From a decomposition to the arrays that its plots draw."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from dasksphere.engine.lazy import evaluate
from dasksphere.errors import InputError, require_count
from dasksphere.plot import charts, features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dasksphere.decomposition import Decomposition


def scree(pcs: Decomposition, intervals: Any, ax: Axes | None) -> Axes:
    first = _checked(pcs, None)
    shares, values, intervals = evaluate(pcs.explained_about_mode, pcs.eigenvalues, intervals)
    name = "Interval"
    if intervals is None:
        name, intervals = "95% interval (large-sample)", _asymptotic_intervals(pcs, values.values)
    if intervals is not False and np.shape(intervals) != (values.size, 2):
        raise InputError(f"intervals needs shape ({values.size}, 2), not {np.shape(intervals)}.")
    share_of_one = shares.values[first] / (values.values[first] or 1)
    return charts.scree(
        shares[first:],
        intervals=None
        if intervals is False
        else np.minimum(share_of_one * np.asarray(intervals)[first:], 1),
        first=first,
        label="Share of variance" + ("" if pcs.center else " about the mode"),
        interval_label=name,
        ax=ax,
    )


def _asymptotic_intervals(pcs: Decomposition, values: np.ndarray) -> np.ndarray:
    """Dryden's (15), on the log scale so that they stay positive."""
    freedom = len(pcs.scores) * (2 if np.iscomplexobj(pcs.scores) else 1)
    return np.outer(values, np.exp(ndtri([0.025, 0.975]) * np.sqrt(2 / freedom)))


def scores(pcs: Decomposition, components: Any, groups: Any, ax: Axes | None) -> Axes:
    """Of complex scores, the real parts are drawn."""
    first = _checked(pcs, None)
    components = (first, first + 1) if components is None else components
    if np.shape(components) != (2,):
        raise InputError(f"components must be two numbers, such as (1, 2), not {components!r}.")
    numbers = [_checked(pcs, number) for number in components]
    points, shares = evaluate(pcs.scores[:, numbers], pcs.explained_about_mode[numbers])
    part = ", real part" if np.iscomplexobj(points) else ""
    labels = [
        f"Component {number}{part} ({'mode' if np.isnan(share) else f'{share:.1%}'})"
        for number, share in zip(numbers, shares.values, strict=True)
    ]
    return charts.scores(points.real, groups=groups, labels=labels, ax=ax)


def mode(
    pcs: Decomposition, component: int | None, sd: float, kind: str | None, ax: Axes | None
) -> Axes:
    """sqrt(omega_0) gamma_0 +/- sd sqrt(omega_j) gamma_j; after centring, about the mean."""
    number = _checked(pcs, component)
    deviations = (pcs.eigenvalues**0.5).variable
    centre = pcs.mode if pcs.center else pcs.mode * deviations[0]
    centre = centre if pcs.pole is None else centre + pcs.pole
    step = pcs.eigenvectors.isel(component=number, drop=True) * deviations[number]
    return features.variation(centre, step, sd=sd, kind=kind, ax=ax)


def _checked(pcs: Decomposition, component: int | None) -> int:
    """A component's number; by default, that of the first about the mode."""
    number = int(not pcs.center) if component is None else require_count("component", component, 0)
    if number >= pcs.eigenvalues.size:
        raise InputError(
            f"There is no component {number} to draw; decompose with at least {number + 1}."
        )
    return number
