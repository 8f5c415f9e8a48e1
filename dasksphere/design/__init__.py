"""Covariates, formulas and labels as the columns of a linear model, for every method with one."""

from dasksphere.design._columns import (
    FACTOR_MARK,
    Column,
    Lookup,
    codes_of,
    is_missing,
    levels_of,
    require_present,
    subject_codes,
)
from dasksphere.design._covariates import Covariates
from dasksphere.design._matrix import INTERCEPT, Design, ModelMatrix
from dasksphere.design._times import are_times, time_order

__all__ = [
    "FACTOR_MARK",
    "INTERCEPT",
    "Column",
    "Covariates",
    "Design",
    "Lookup",
    "ModelMatrix",
    "are_times",
    "codes_of",
    "is_missing",
    "levels_of",
    "require_present",
    "subject_codes",
    "time_order",
]
