"""What a reader returns: like a DataArray, but cheap enough to make for each of many files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dasksphere.io._problems import Malformed, listed, quoted
from dasksphere.io._times import iso_text
from dasksphere.labels._saved.calendars import calendar_of
from dasksphere.labels.axes import labelled

Coordinate = tuple[str | tuple[str, ...], np.ndarray]  # its dimension or dimensions, and its values
_FEW_IDS = 5000


@dataclass(frozen=True)
class FileSamples:
    values: Any
    """(sample, features...). Anything with a shape and a dtype whose first axis can be sliced."""
    dims: tuple[str, ...]
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    """Labels of the features, by name."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """The geometry that gives the features their meaning, as JSON values."""
    ids: Sequence[str] | None = None
    """The samples' names, if the file has them."""
    details: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Whatever else the file says of each sample."""
    lines: Sequence[int] | None = None
    """Where each sample is in a text file."""
    coord_attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What the file says of each of `coords`, such as its units."""
    index: pd.Index | None = None
    """The labels that pandas stored. They hold within one file, so `ingest` does not use them."""
    quantity: Mapping[str, str] = field(default_factory=dict)
    """What was measured, such as a variable and its level. Files that state it must agree."""

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def to_array(self) -> xr.DataArray:
        """Samples are numbered from 0 unless their IDs tell them all apart."""
        sample_dim = self.dims[0]
        ids = pd.Index([] if self.ids is None else self.ids)  # Arrow's strings, in pandas 3
        named = len(ids) == len(self) and _are_distinct(ids) and not (ids == "").any()
        labels = ids if named else np.arange(len(self))
        if self.index is not None:
            labels = self.index.rename(None)
        coords: dict[str, Any] = {sample_dim: (sample_dim, labels), **self.coords}
        for name, values in self.details.items():
            if not (name == sample_dim and named and np.array_equal(values, labels)):
                # The fast path spares an array the search for dates; an index needs none.
                column = xr.Variable(sample_dim, values, fastpath=isinstance(values, np.ndarray))
                coords[free_name(name, {*self.dims, *coords})] = column
        array = labelled(self.values, self.dims, coords)
        array.attrs = dict(self.attrs)
        return array


def _are_distinct(ids: pd.Index) -> bool:
    """IDs are mostly in order, as text or as numbers, and that is far quicker to see."""
    if len(ids) > _FEW_IDS and isinstance(ids.array, pd.arrays.ArrowStringArray):
        rises, growth = ids[:-1] < ids[1:], np.diff(ids.str.len())
        if rises.all() or ((growth > 0) | (rises & (growth == 0))).all():
            return True
    return len(ids.array.unique()) == len(ids)


def free_name(name: str, taken: Collection[object]) -> str:
    """`name`, with underscores after it while a dimension or coordinate has that name already."""
    while name in taken:
        name += "_"
    return name


def choose_variable(variable: str | None, names: Sequence[str]) -> str:
    """The array to take from a file that holds `names`."""
    if variable is None and len(names) == 1:
        return names[0]
    if variable is None:
        raise Malformed(f"pass variable= to choose one of its arrays: {listed(names, 20)}.")
    if variable not in names:
        raise Malformed(
            f"it has no array {quoted(variable)}; it has {listed(names, 20) or 'none'}."
        )
    return variable


def calendar_as_attr(variable: xr.Variable) -> xr.Variable:
    """cftime's dates as ISO text, which can be compared between calendars."""
    if not (calendar := calendar_of(variable.values)):
        return variable
    attrs = {**variable.attrs, "calendar": calendar}
    return xr.Variable(variable.dims, iso_text(variable.values), attrs)


def as_coordinate(variable: xr.Variable) -> Coordinate:
    dims = tuple(map(str, variable.dims))
    return dims[0] if len(dims) == 1 else dims, variable.values
