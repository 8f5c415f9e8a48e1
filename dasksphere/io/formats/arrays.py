"""NumPy and netCDF files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dasksphere.extras import require
from dasksphere.io.paths import suffix_of
from dasksphere.io.problems import Malformed, listed, parsed_as, quoted
from dasksphere.io.samples import Samples
from dasksphere.io.tables.header import is_id_name

NUMPY_SUFFIXES = (".npy", ".npz")
NETCDF_SUFFIXES = (".nc", ".nc4", ".netcdf")


@dataclass(frozen=True)
class _MappedRows:
    """A large .npy file, mapped anew for each slice so that rows already read leave memory."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.load(self.path, mmap_mode="r")[rows]


def read_numpy(path: Path, variable: str | None, stacked: bool | None) -> Samples:
    """`stacked=None` takes the first axis for samples if there is more than one axis."""
    mapped = stacked is not False and suffix_of(path) == ".npy"
    with parsed_as("a NumPy array of numbers"):
        values = np.load(path, allow_pickle=False, mmap_mode="r" if mapped else None)
        if not isinstance(values, np.ndarray):
            with values as archive:
                values = archive[_choose(variable, archive.files)]
    if stacked is None:
        stacked = values.ndim > 1
    if not stacked:
        values = values[None]
    elif isinstance(values, np.memmap):
        values = _MappedRows(path, values.shape, values.dtype)
    return Samples(values, ("subject", *unnamed_dims(len(values.shape) - 1)))


def unnamed_dims(count: int) -> list[str]:
    return ["feature"] if count == 1 else [f"feature_{axis}" for axis in range(count)]


def read_netcdf(path: Path, variable: str | None, stacked: bool | None) -> Samples:
    """A dimension called subject, sample or the like holds samples; without it, the file is one."""
    require("h5netcdf", extra="tables")
    with parsed_as("netCDF"), xr.open_dataset(path, cache=False) as dataset:
        array = dataset[_choose(variable, [str(name) for name in dataset.data_vars])]
        named = [dim for dim in array.dims if is_id_name(str(dim).removesuffix("s"))]
        if len(named) > 1:
            raise Malformed(f"each of the dimensions {listed(named)} could hold the samples.")
        if named or stacked:
            array = array.transpose(*(named or array.dims[:1]), ...)
            return _from_array(array, array.variable)  # which stays on disk until it is sliced
        array = array.load().expand_dims("subject")
        return _from_array(array, array.values)


def _from_array(array: xr.DataArray, values: Any) -> Samples:
    sample_dim = array.dims[0]
    coords, details = {}, {}
    for name, coordinate in array.coords.items():
        if coordinate.dims in ((), (sample_dim,)):
            details[str(name)] = np.broadcast_to(coordinate.values, array.shape[:1]).astype(
                float if coordinate.dtype.kind in "fiu" and name != sample_dim else str
            )
        elif coordinate.ndim == 1:
            coords[str(name)] = str(coordinate.dims[0]), coordinate.values
    ids = details.pop(str(sample_dim), None)
    attrs = {"units": str(array.attrs["units"])} if "units" in array.attrs else {}
    dims = tuple(map(str, array.dims))
    return Samples(values, dims, coords, attrs, None if ids is None else ids.tolist(), details)


def _choose(variable: str | None, names: list[str]) -> str:
    if variable is None and len(names) == 1:
        return names[0]
    if variable is None:
        raise Malformed(f"pass variable= to choose one of its arrays: {listed(names, 20)}.")
    if variable not in names:
        raise Malformed(f"it has no array {quoted(variable)}; it has {listed(names, 20)}.")
    return variable
