"""Dates and times, of NumPy, pandas or cftime, as numbers and as an order of samples."""

import re
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from dasksphere.labels.axes import Samples

_TIME_NAME = re.compile(r"(.*_)?(time(_?(point|step))?|year|month|week|day|date|hour)s?")
_ISO_DATE = re.compile(r"(1[6-9]|2[0-3])\d\d-[01]\d-[0-3]\d([T ]\d\d:\d\d.*)?")
_EPOCH = 1970
_YEAR = 365.25  # days
_OTHER_YEARS = {"360_day": 360, "noleap": 365, "all_leap": 366}


def are_times(values: pd.Series | pd.Index) -> bool:
    if values.dtype != object:
        return values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype)
    first = next((each for each in values if not np.all(pd.isna(each))), None)
    if not (isinstance(first, date) or _is_cftime(first)):
        return False
    return all(isinstance(each, type(first)) for each in values.dropna())


def time_order(samples: Samples) -> np.ndarray | None:
    """The samples' positions from the earliest to the last, if they are steps in time."""
    index = pd.RangeIndex(samples.size) if samples.index is None else samples.index
    is_named_so = _TIME_NAME.fullmatch(str(samples.dim).lower())
    is_time = (
        are_times(index) or _are_iso_dates(index) or (is_named_so and index.dtype.kind in "iuf")
    )
    return index.argsort() if is_time and index.is_unique and not index.hasnans else None


def in_years(values: pd.Series) -> pd.Series:
    """Instants as calendar years of equal length, such as 1998.5. Other values stay as they are,
    and so do dates and periods, which name batches such as the days of scanning."""
    if (
        values.dtype == object
        and are_times(values)
        and _is_cftime(first := values.dropna().iloc[0])
    ):
        epoch = type(first)(
            _EPOCH, 1, 1, calendar=first.calendar, has_year_zero=first.has_year_zero
        )
        year = timedelta(_OTHER_YEARS.get(first.calendar, _YEAR))
        return values.map(lambda each: _EPOCH + (each - epoch) / year, na_action="ignore")
    if values.dtype.kind != "M":
        return values
    times = pd.to_datetime(values, utc=True).dt.tz_localize(None).to_numpy()
    days = (times - np.datetime64(str(_EPOCH), "D")) / np.timedelta64(1, "D")
    return pd.Series(_EPOCH + days / _YEAR)


def _are_iso_dates(index: pd.Index) -> bool:
    """As a table leaves them that was read without parsing its dates. Their text sorts by time."""
    return all(isinstance(each, str) and _ISO_DATE.fullmatch(each) for each in index)


def _is_cftime(value: Any) -> bool:
    return hasattr(value, "has_year_zero")  # cftime is optional, and so is not imported
