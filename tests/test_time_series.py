"""Autocorrelation must not pass for components, or for an association."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import dasksphere as dsp
from tests.support import nothing_computed

CENTRED = {"center": True, "space": "euclidean", "sample_dim": "month"}
INFERENCES = {
    "rank": lambda x, **options: dsp.choose_rank(x, 3, **CENTRED, **options).rank,
    "errors": lambda x, **options: dsp.eigen_inference(x, 1, **CENTRED, **options).eigenvalue_se,
}


def red_noise(n, p, r, seed=0):
    values = lfilter([1], [1, -r], np.random.default_rng(seed).normal(size=(n, p)), axis=0)
    months = pd.date_range("1900", periods=n, freq="MS")
    return xr.DataArray(values, {"month": months}, ("month", "cell"))


def untimed(x):
    return x.assign_coords(month=[f"s{number}" for number in range(len(x))])


def shuffled(x):
    return x[np.random.default_rng(1).permutation(len(x))]


@pytest.mark.parametrize("infer", INFERENCES.values(), ids=INFERENCES)
@pytest.mark.parametrize(("n", "p", "r"), [(60, 400, 0.15), (900, 4, 0.6)])
def test_inference_on_components_asks_about_autocorrelated_steps(infer, n, p, r):
    x = shuffled(red_noise(n, p, r))
    with pytest.raises(dsp.InputError, match=r"autocorrelation of 0\.\d.*independent=True"):
        infer(x)
    with nothing_computed():
        lazy = infer(x.chunk(month=25))
    with pytest.raises(dsp.InputError, match="autocorrelation"):
        lazy.compute()
    assert infer(x, independent=True).equals(infer(untimed(x)))


@pytest.mark.parametrize("infer", INFERENCES.values(), ids=INFERENCES)
@pytest.mark.parametrize("shape", [(60, 400), (900, 4)])
def test_independent_steps_get_the_answer_of_unlabelled_samples(infer, shape):
    x = red_noise(*shape, r=0)
    assert infer(x).equals(infer(untimed(x)))


@pytest.mark.parametrize(
    ("dim", "labels"),
    [
        ("year", np.arange(1900, 1960)),
        ("valid_time", np.arange(60) / 4),
        ("sample", pd.date_range("2001", periods=60).strftime("%Y-%m-%d")),
    ],
)
def test_steps_are_known_by_their_dimension_or_by_dates_in_text(dim, labels):
    x = shuffled(xr.DataArray(red_noise(60, 400, 0.3).values, {dim: labels}, (dim, "cell")))
    with pytest.raises(dsp.InputError, match="autocorrelation"):
        dsp.choose_rank(x, 3, **CENTRED | {"sample_dim": dim})


def test_complex_steps_are_checked_too():
    red, white = (red_noise(60, 400, r) + 1j * red_noise(60, 400, r, seed=1) for r in (0.3, 0))
    with pytest.raises(dsp.InputError, match="autocorrelation"):
        INFERENCES["rank"](red)
    assert INFERENCES["rank"](white) == 0


def pls(x, y, **options):
    return dsp.pls(x, y, 1, space="euclidean", sample_dim="month", **options)


def test_pls_ranks_two_autocorrelated_series_among_all_their_shifts():
    x, y = red_noise(50, 6, 0.8), red_noise(50, 3, 0.8, seed=2)
    a, b = (each.values - each.values.mean(axis=0) for each in (x, y))
    mirrored = np.pad(b, [(0, 100), (0, 0)], mode="symmetric")
    sums = np.array([np.sum((a.T @ mirrored[lag : lag + 50]) ** 2) for lag in range(100)])
    for first in (x, shuffled(x), shuffled(x).chunk(month=20)):
        found = pls(first, y).compute()
        assert found.shifted
        assert found.pvalue == pytest.approx(np.mean(sums >= sums[0]))
    assert pls(untimed(x), untimed(y)).pvalue < 0.01 < found.pvalue


def test_pls_permutes_where_one_series_is_white():
    x, y = red_noise(50, 6, 0.8), red_noise(50, 3, 0, seed=2)
    found = pls(x, y)
    assert not found.shifted
    assert found.pvalue == pls(untimed(x), untimed(y)).pvalue


def test_pls_draws_some_shifts_of_a_long_series():
    x = red_noise(700, 3, 0.8)
    assert pls(x, x + red_noise(700, 3, 0.8, seed=2), n_permutations=99).pvalue == 0.01
