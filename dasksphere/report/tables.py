"""A result's numbers as rows of text."""

import numpy as np
import xarray as xr

from dasksphere.decomposition import Decomposition
from dasksphere.engine.lazy import evaluate

SPECTRUM = ("eigenvalues", "explained", "explained_about_mode")


def spectrum_of(result: Decomposition) -> xr.Dataset:
    """The eigenvalues and their shares, computed without the eigenvectors."""
    return evaluate(result.to_dataset()[list(SPECTRUM)])[0]


def component_table(spectrum: xr.Dataset) -> list[list[str]]:
    """A header and a row for each component, from what `spectrum_of` gives."""
    values, of_all, about_mode = (spectrum[name].values for name in SPECTRUM)
    centred = spectrum.attrs["center"]
    columns = {
        "component": [str(number) for number in range(len(values))],
        "eigenvalue": [f"{value:#.8g}" for value in values],
        "share of all": [f"{share:.4%}" for share in of_all],
        "about the mode": _percentages(about_mode),
        "cumulative": _percentages(np.nancumsum(about_mode) + 0 * about_mode),
    }
    if centred:
        del columns["about the mode"]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _percentages(shares: np.ndarray) -> list[str]:
    return ["-" if np.isnan(share) else f"{share:.2%}" for share in shares]
