"""Which figures to draw for each kind of result."""

from collections.abc import Callable, Iterator
from functools import partial, singledispatch
from typing import Any, NamedTuple

from dasksphere.decomposition import Decomposition
from dasksphere.labels.result import Result
from dasksphere.plot.canvas import CannotDraw, matplotlib

COMPONENTS_DRAWN = 2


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
    yield from ()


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
