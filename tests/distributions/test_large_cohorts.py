"""The methods for cohorts that are both wide and tall, beside the exact ones on small cohorts."""

from unittest import mock

import dask
import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import dasksphere as dsp
from dasksphere.distributions._math.null_samples import BandedSampler, CongruentSampler
from tests.support import (
    Counted,
    cohort_like,
    memory,
    nothing_computed,
    pickled_size,
    unwritten,
    workers,
)

CENTRED = {"center": True, "space": "euclidean"}


def large_from(module):
    return mock.patch(f"dasksphere.{module}.GRAM_SAMPLES", 192)


def spiked(variances, memory=0.0, df=None, dtype=float, shape=(260, 600)):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(*shape, 2)).view(complex)[..., 0]
    x = lfilter([1], [1, -memory], x if dtype is complex else x.real)
    x[:, : len(variances)] *= np.sqrt(variances)
    return 3 + (x if df is None else x / np.sqrt(rng.chisquare(df, (len(x), 1))))


@pytest.mark.parametrize(
    "x",
    [
        spiked([200, 60, 20]),
        spiked([200, 60, 20], memory=0.4),
        spiked([400, 120, 50], df=8),
        spiked([200, 60, 20], dtype=complex),
    ],
)
def test_the_rank_and_the_errors_agree(x):
    def found():
        return dsp.choose_rank(x, **CENTRED), dsp.eigen_inference(
            x, 3, n_resamples=99, maps=True, **CENTRED
        )

    exact_rank, exact = found()
    with large_from("components._eigenbasis"):
        rank, errors = found()
    assert rank.rank == exact_rank.rank == 3
    np.testing.assert_allclose(rank.gains[:3], exact_rank.gains[:3], rtol=0.15)
    np.testing.assert_allclose(errors.eigenvalue_interval(), exact.eigenvalue_interval(), rtol=0.01)
    for name in ("angle_se", "angle_se_asymptotic"):
        np.testing.assert_allclose(errors.variables[name], exact.variables[name], rtol=0.05)
    assert np.median(np.abs(np.log(errors.eigenvector_se / exact.eigenvector_se))) < 0.1


def test_a_rank_past_the_leading_components_is_found():
    x = spiked(np.linspace(400, 100, 25))
    with large_from("components._eigenbasis"):
        assert dsp.choose_rank(x, **CENTRED).rank == dsp.choose_rank(x, 30, **CENTRED).rank == 25
        assert dsp.choose_rank(spiked([]), **CENTRED).rank == 0
        assert dsp.choose_rank(spiked([400, 100]), method="gap", **CENTRED).rank == 2
        assert dsp.choose_rank(x[:, :4] @ x[:4], space="euclidean").rank == 4


@pytest.mark.parametrize("shift", [0.1, 3])
@pytest.mark.parametrize("method", ["exact", "normal"])
def test_a_fisher_bingham_fit_in_a_subspace_is_the_same_fit(shift, method):
    x = spiked([60, 25], shape=(200, 220)) - 3 + shift
    exact = dsp.FisherBingham.fit(x, 2, method=method)
    with large_from("distributions._fisher_bingham"):
        found = dsp.FisherBingham.fit(x, 2, method=method)
    assert found.loglik.item() == pytest.approx(exact.loglik.item(), abs=1e-4)
    np.testing.assert_allclose(found.logpdf(x), exact.logpdf(x), atol=2e-3)


def test_a_fisher_bingham_fit_that_still_gains_is_an_error():
    module = "distributions._fisher_bingham"
    with (
        large_from(module),
        mock.patch(f"dasksphere.{module}._MOST_STEPS", 2),
        pytest.raises(dsp.ConvergenceError, match="lower rank"),
    ):
        dsp.FisherBingham.fit(spiked([60, 25], shape=(200, 220)) - 2.9, 4)


@pytest.mark.parametrize(
    ("null", "larger", "n"),
    [
        (dsp.Uniform(400), dsp.VonMisesFisher.fit, 80),
        (dsp.Watson(np.eye(400)[0], 1e4), lambda x: dsp.Bingham.fit(x, 2), 80),
        (dsp.ComplexUniform(6), dsp.ComplexWatson.fit, 300),
        (dsp.Watson([1, 0, 0], 2), dsp.Bingham.fit, 300),
    ],
)
def test_a_band_matrix_gives_the_likelihood_ratios_of_whole_cohorts(null, larger, n):
    x, rng = null.sample(n, seed=0), np.random.default_rng(1)
    null, larger = type(null).fit(x), larger(x)
    samplers = (
        CongruentSampler(null.p, *null.terms(), np.full(n, 1 / n), null.width),
        BandedSampler(null.p, *null.terms(), n, null.width, larger._eigenvalues_used()),
    )
    small, large = null._refit(), larger._refit()
    draws = ([sampler.draw(rng) for _ in range(100)] for sampler in samplers)
    ratios = ([large(sample) - small(sample) for sample in each] for each in draws)
    assert stats.ks_2samp(*ratios).pvalue > 0.01


def test_the_rank_and_a_bingham_fit_add_one_read_to_the_decomposition():
    x = cohort_like(260, 600)
    alone, together = Counted(x, chunks=(65, 150)), Counted(x, chunks=(65, 150))
    with memory("1MB"), large_from("components._eigenbasis"), large_from("engine._eigen.planner"):
        dsp.decompose(alone.array, 20).compute()
        y = together.array
        results = dsp.decompose(y, 20), dsp.choose_rank(y), dsp.Bingham.fit(y, 10)
        dask.compute(*results)
    assert together.passes <= alone.passes + 1


@pytest.mark.parametrize(
    ("shape", "chunks"), [((50_000, 300_000), (250, 12_000)), ((10**6, 10**5), (750, 10_000))]
)
def test_nothing_refuses_a_biobank(shape, chunks):
    with workers(100, 4, 4e9), nothing_computed():
        x = unwritten(shape, chunks)
        results = [
            dsp.choose_rank(x),
            dsp.choose_rank(x, method="gap"),
            dsp.eigen_inference(x, 3, maps=True),
            dsp.Bingham.fit(x, 5, method="predictive"),
            dsp.likelihood_ratio_test(dsp.Watson.fit(x), dsp.FisherBingham.fit(x, 2)),
            dsp.project(x, "spline", 50),
        ]
        assert max(map(pickled_size, results)) < 20e6
