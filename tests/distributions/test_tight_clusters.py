"""Kent and Fisher-Bingham fits, whose large terms cancel as a cluster tightens."""

import dask.array as da
import numpy as np
import pytest

import dasksphere as dsp
from tests.distributions.models import random_axes


def cluster(n, p, spread, turn=0):
    """Skewed, oval and the same for every `turn`, but for its place on the sphere."""
    x = (np.random.default_rng(0).exponential(size=(n, p)) - 1) * np.geomspace(1, 0.3, p) * spread
    x[:, 0] = 1
    return x / np.linalg.norm(x, axis=1, keepdims=True) @ random_axes(p, p, seed=turn)


@pytest.mark.parametrize(("spread", "rtol"), [(1e-2, 1e-10), (1e-4, 1e-10), (1e-5, 1e-7)])
def test_kent_solves_its_likelihood_equations(spread, rtol):
    x = cluster(30, 3, spread)
    model = dsp.Kent.fit(da.from_array(x, chunks=7)).compute()
    kappa, beta = float(model.kappa), float(model.beta)

    u, v = np.meshgrid(*[np.linspace(-12, 12, 161) * spread] * 2)
    height = np.sqrt(1 - u**2 - v**2)
    mass = np.exp(beta * (u**2 - v**2) - kappa * (u**2 + v**2) / (1 + height)) / height

    def statistics(height, u, v):
        return np.array([(u**2 + v**2) / (1 + height), u**2 - v**2])

    observed = statistics(*(model.axes.values @ x.T)).mean(axis=1)
    expected = (statistics(height, u, v) * mass).sum(axis=(1, 2)) / mass.sum()
    np.testing.assert_allclose(observed, expected, rtol=rtol)
    area = mass.sum() * (u[0, 1] - u[0, 0]) ** 2
    loglik = 30 * (observed @ [-kappa, beta] - np.log(area))
    assert float(model.loglik) == pytest.approx(loglik, abs=1e-8)


@pytest.mark.parametrize(("rank", "spread"), [(2, 5e-3), (1, 3e-4)])
def test_fisher_bingham_finds_one_maximum_wherever_the_cluster_lies(rank, spread):
    here, there = (dsp.FisherBingham.fit(cluster(30, 3, spread, turn), rank) for turn in (0, 1))
    assert float(here.loglik) == pytest.approx(float(there.loglik), abs=1e-7)


@pytest.mark.parametrize(("n", "p"), [(50, 5), (12, 50)])
def test_a_fisher_bingham_fit_to_ten_microradians_is_the_model_that_it_reports(n, p):
    x = cluster(n, p, 1e-5)
    model = dsp.FisherBingham.fit(x, 2)
    assert float(model.logpdf(x).mean()) == pytest.approx(float(model.loglik) / n, abs=1e-4)
    assert np.linalg.norm(model.mean() - x.mean(axis=0)) < 1e-7
    assert model.loglik > dsp.VonMisesFisher.fit(x).loglik
