"""Tables of measurements: delimited text, Excel and Parquet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr

from dasksphere.errors import InputError
from dasksphere.io._paths import PathLike, local_path
from dasksphere.io._problems import Malformed, reading
from dasksphere.io._samples import FileSamples, free_name
from dasksphere.io._tables import checks, spectra
from dasksphere.io._tables.directions import Directions, find_directions, named_directions
from dasksphere.io._tables.features import certain_features, listed_features, numeric_features
from dasksphere.io._tables.header import UNNAMED, is_id_name
from dasksphere.io._tables.parse import Missing, load_table
from dasksphere.io._tables.table import Table
from dasksphere.io._text import unescape_formula
from dasksphere.io._visits import (
    SUBJECTS_COORD,
    are_bids_subjects,
    bids_entities,
    people_in,
    repeated_subjects,
)
from dasksphere.labels._subjects import SUBJECTS_MARK
from dasksphere.labels.spaces import SPACE_MARK

TEXT_OPTIONS = ("delimiter", "decimal", "encoding", "sheet", "missing")
TABLE_OPTIONS = (*TEXT_OPTIONS, "header", "features", "covariates", "directions", "transpose")


def read_table(
    path: PathLike,
    *,
    features: Sequence[str] | None = None,
    covariates: Sequence[str] = (),
    directions: Mapping[str, str] | Literal[False] | None = None,
    transpose: bool | None = None,
    missing: Missing = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> xr.DataArray:
    """Read a table of samples from delimited text, Excel or Parquet.

    Columns of numbers are the features, and the other columns become coordinates. Columns of
    angles give unit vectors. Where a file could be read in two ways, the error says which option
    settles it.

    Parameters
    ----------
    path : str or Path
        The file.
    features : list of str, or "all", optional
        The columns that are the measurements. "all" takes every column of numbers but the
        `covariates`, without asking.
    covariates : list of str, optional
        Columns, such as an age or a site's code, that become coordinates.
    directions : dict or False, optional
        The columns of two angles in degrees, as in ``{"declination": "D", "inclination": "I"}``.
        The keys may also be trend and plunge, strike and dip, dip_direction and dip, or latitude
        and longitude. False reads angles as plain numbers.
    transpose : bool, optional
        Whether each column is a sample, and the first column names the features. By default, only
        if that column has a name such as wavelength.
    missing : number, str or list, optional
        What marks a missing value, in every column. Numbers, such as -999, add to the usual marks
        (``NA``, ``n/a`` and the like); words replace them. An empty cell is always missing.
    delimiter, decimal : str, optional
        The character between cells, and the decimal mark. Found from the file by default.
    header : bool, optional
        Whether the first row names the columns. Found from the file by default.
    sheet : str, optional
        The worksheet, where several hold numbers.
    encoding : str, optional
        Of a text file that is not UTF-8.

    Returns
    -------
    DataArray
        (sample, feature), NaN where missing. A column of IDs labels the samples. Missing text is
        the empty string. Where several rows are of one person, the coordinate `participant` says
        so, and analyses allow for it.

    Raises
    ------
    FileError
        With the line and the cause.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("nir.csv").write_text("id,octane,900,902\\na,88,0.1,0.3\\nb,85,0.2,NA\\n")
    >>> x = dsp.read_table("nir.csv", covariates=["octane"])
    >>> x.sel(sample="b").values, x["octane"].values
    (array([0.2, nan]), array([88., 85.]))
    """
    file = local_path(path)
    with reading(file):
        samples = table_samples(
            file,
            features=features,
            covariates=covariates,
            directions=directions,
            transpose=transpose,
            missing=missing,
            delimiter=delimiter,
            decimal=decimal,
            header=header,
            sheet=sheet,
            encoding=encoding,
        )
    return _with_subjects(samples.to_array(), samples)


def _with_subjects(array: xr.DataArray, samples: FileSamples) -> xr.DataArray:
    """Marked as `ingest` marks them."""
    labels = array.indexes["sample"]
    is_bids = "sub-" in str(labels[0])
    if is_bids and samples.index is None and are_bids_subjects(labels):  # IDs are all different
        return array
    if (people := people_in(samples.details)) or is_bids:
        ids = labels.astype(str).tolist()
        if subjects := repeated_subjects(ids, bids_entities("sub", ids), people):
            mark = {SUBJECTS_MARK: free_name(SUBJECTS_COORD, array.coords)}
            array.coords[mark[SUBJECTS_MARK]] = "sample", np.array(subjects, object), mark
            array.attrs |= mark
    return array


def table_samples(
    path: Path,
    *,
    features: Sequence[str] | None = None,
    covariates: Sequence[str] = (),
    directions: Mapping[str, str] | Literal[False] | None = None,
    transpose: bool | None = None,
    **layout: Any,
) -> FileSamples:
    """As `read_table`, whose other options are the `layout`."""
    features = None if features is None else _as_list(features)
    covariates = _as_list(covariates)
    if directions and features is not None:
        raise InputError("Pass features or directions, not both.")
    table = load_table(path, as_spelt=covariates, **layout)
    checks.refuse_rows_of_notes(table)
    is_open = features is None and not directions  # so the names of the columns decide
    if transpose or (is_open and transpose is None and spectra.spectral_axis(table, covariates)):
        table, transpose = spectra.transposed(table), True
    covariates = table.find(covariates)
    covariates += [name for name in table.index_columns if name in table.positions]
    asks = layout.get("missing") is None

    if features is None and (angles := _directions(table, directions, covariates)):
        return _samples(table, angles.vectors, angles.axes, [], {SPACE_MARK: "sphere"}, asks)
    if features is None and transpose is None:
        spectra.refuse_unknown_axis(table, covariates)
    names = _feature_names(table, features, covariates)
    values = table.numeric(names)
    if asks:
        checks.refuse_missing_codes(values)
    return _samples(table, *_joined_complex(values, names), names, {}, asks)


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _directions(
    table: Table, named: Mapping[str, str] | Literal[False] | None, covariates: list[str]
) -> Directions | None:
    if named is None:
        return find_directions(
            table, [n for n in [*table.names, *table.text] if n not in covariates]
        )
    return None if named is False else named_directions(table, named)


def _feature_names(table: Table, features: list[str] | None, covariates: list[str]) -> list[str]:
    if features is None:
        names = certain_features(table, covariates)
    elif features == ["all"]:
        names = numeric_features(table, covariates)
    else:
        return listed_features(table, features)
    has_only_covariates = covariates or (len(table.text) > 1 and any(map(is_id_name, table.text)))
    if not names and not has_only_covariates:
        raise Malformed(
            "it has no column of numbers to analyse. If it should, check delimiter= and header=."
        )
    return names


def _joined_complex(values: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """`export` writes each complex feature as two columns."""
    if names and names[0].endswith("_real"):
        stems = [name.removesuffix("_real") for name in names[::2]]
        if names == [f"{stem}_{part}" for stem in stems for part in ("real", "imag")]:
            return values[:, ::2] + 1j * values[:, 1::2], list(map(unescape_formula, stems))
    return values, names


def _samples(
    table: Table,
    values: np.ndarray,
    labels: Sequence[str],
    used: list[str],
    attrs: dict[str, str],
    asks_of_codes: bool,
) -> FileSamples:
    key = table.id_column()
    details = table.columns_except([*used, key] if key else used)
    if asks_of_codes:
        checks.refuse_coded_covariates(details)
    if key and key != UNNAMED:  # As they are: many IDs are slow to turn into Python's strings.
        details = {key: table.text[key], **details}
    return FileSamples(
        values,
        ("sample", "feature"),
        coords={"feature": ("feature", np.array(labels, dtype=object))},
        attrs=attrs,
        ids=None if key is None else table.text[key],
        details=details,
        lines=table.lines,
        index=table.row_labels(key),
    )
