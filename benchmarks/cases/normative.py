"""Atypicality."""

import numpy as np

import dasksphere as dsp
from benchmarks.case import Case
from benchmarks.data import TALL, WIDE, ages_and_sites, unit_rows


def fit(x):
    return dsp.atypicality(x, 5, space="sphere")


def fit_by_covariates(x, data):
    return dsp.atypicality(x, 5, covariates="age + C(site)", data=data, space="euclidean")


def numpy_residuals(x, model):
    offsets = unit_rows(x) - model.mean.values
    scores = offsets @ model.eigenvectors.values.T
    return np.sqrt(np.vecdot(offsets, offsets) - np.vecdot(scores, scores))


def assess_case(name, inputs):
    return Case(
        f"assess-{name}",
        f"New subjects' distances from the norm, {name}",
        inputs,
        lambda x, model: model.assess(x).residual,
        {"NumPy in float64": numpy_residuals},
        # Its own samples would get their held-out distances, which the peer does not give.
        given=lambda x: {"model": fit(x[:30].values + 0.01)},
        reference=numpy_residuals,
    )


CASES = [
    Case("fit-wide", "A norm of 5 components, wide", WIDE, fit),
    Case("fit-tall", "A norm of 5 components, tall", TALL, fit),
    Case(
        "covariates-wide",
        "The same by age and site, wide",
        WIDE,
        fit_by_covariates,
        given=ages_and_sites,
    ),
    Case(
        "covariates-tall",
        "The same by age and site, tall",
        TALL,
        fit_by_covariates,
        given=ages_and_sites,
    ),
    assess_case("wide", WIDE),
    assess_case("tall", TALL),
]
