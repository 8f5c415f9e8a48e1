"""The numbered results and worked examples of Chang (2004)."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from scipy.spatial.transform import Rotation

import dasksphere as dsp

SANDSTONE, HANDS = dsp.datasets.sandstone(), dsp.datasets.hands()
THETA = dsp.from_dec_inc(70, -30)
POLE = np.array([0.0, 0.0, 1.0])


def test_tables_are_as_printed(dataset):
    assert_allclose(SANDSTONE, dataset("tumblagooda")["x_printed"], rtol=0)
    for name in HANDS:
        assert_allclose(HANDS[name], dataset("hands")[name], rtol=0)


def test_table_1_signs():
    signs = dsp.tangent_sign(THETA, SANDSTONE)
    assert_allclose(signs[[0, 6]], [[0.3614, 0.3891, 0.8474], [0.9551, -0.2460, 0.1655]], atol=3e-4)


def test_sandstone_wilcoxon():
    test = dsp.rank_test(SANDSTONE, THETA)
    assert_allclose(test.vector, [34.27, -27.03, -23.70], atol=0.005)
    assert test.statistic == pytest.approx(2.764, abs=5e-4)
    assert test.statistic == pytest.approx(12 / 10710 * (test.vector**2).sum().item())
    assert (test.df, round(test.pvalue_asymptotic.item(), 3)) == (2, 0.251)


def test_figure_1_is_where_the_test_begins_to_reject():
    region = dsp.rank_region(SANDSTONE, method="asymptotic")
    center, steps = region.center.values, dsp.log_map(region.center, region.boundary(12))
    assert region.contains(THETA)
    for stretch, rejected in [(0.998, False), (1.003, True)]:
        for point in dsp.exp_map(center, stretch * steps):
            assert (dsp.rank_test(SANDSTONE, point).statistic > 5.9915) == rejected


@pytest.mark.parametrize(("space", "center"), [("euclidean", 0 * POLE), ("sphere", POLE)])
def test_theorems_2_1_and_2_4(space, center):
    n, samples = 6, center + np.random.default_rng(0).normal(size=(800, 6, 3))
    vectors = np.array([dsp.rank_test(x, center, space=space).vector.values for x in samples])
    free = np.eye(3) - np.outer(center, center)
    variance = n * (n + 1) * (2 * n + 1) / (6 * np.trace(free))
    assert_allclose(vectors.T @ vectors / len(vectors) / variance, free, atol=0.13)


def test_lemmas_2_2_and_2_3():
    model = dsp.VonMisesFisher(np.eye(4)[0], 3.0)
    x = model.sample(80_000, 0).values
    signs, t = dsp.tangent_sign(model.mu, x), x[:, :1]
    assert_allclose(np.sqrt(1 - t**2) * signs + t * model.mu.values, x, atol=1e-12)  # (2.8)
    for half in np.split(signs[np.argsort(t[:, 0])], 2):
        assert_allclose(half.mean(axis=0), 0, atol=0.02)
        assert_allclose(half.T @ half / len(half), np.diag([0, 1, 1, 1]) / 3, atol=0.02)


def test_lemma_3_1_and_equation_3_10():
    tangent = dsp.log_map(THETA, SANDSTONE[0])
    assert abs(tangent @ THETA) < 1e-15
    before, at, after = dsp.exp_map(THETA, np.outer([-1e-5, 0, 1e-5], tangent))
    assert_allclose([at, (after - before) / 2e-5], [THETA, tangent], atol=1e-10)


def test_the_limit_in_theorem_3_2():
    model = dsp.VonMisesFisher(POLE, 3.0)
    samples = model.sample(200 * 100, 0).values.reshape(200, 100, 3)
    errors = dsp.log_map(POLE, [dsp.m_estimate(x, loss="geodesic").location for x in samples])
    k = dsp.asymptotic_metrics("geodesic", model).variance
    assert_allclose(100 * errors.T @ errors / len(errors) / k, np.diag([1, 1, 0]), atol=0.25)


def test_theorem_3_2_in_the_papers_own_terms():
    p, kappa = 5, 4.0

    def mean(f):
        def total(g):
            return integrate.quad(lambda t: g(t) * np.exp(kappa * t) * (1 - t * t), -1, 1)[0]

        return total(lambda t: f(t) * (1 - t * t)) / total(np.ones_like) / (p - 1)

    def psi(t):  # of the chord, sqrt(2 - 2 t)
        return (2 - 2 * t) ** -0.5

    a, b = mean(lambda t: psi(t) ** 2), -mean(lambda t: psi(t) * kappa)
    metrics = dsp.asymptotic_metrics("l1", dsp.VonMisesFisher(np.eye(p)[0], kappa))
    assert_allclose(metrics, [mean(lambda t: kappa**2), a, b, a / b**2], rtol=1e-7)


@pytest.mark.parametrize("loss", ["l2", "l1", "geodesic", "frechet", "huber"])
def test_proposition_3_3(loss):
    model = dsp.VonMisesFisher(np.eye(5)[0], 6.0)
    fit, truth = (
        dsp.m_estimate(model.sample(20_000, 0), loss=loss),
        dsp.asymptotic_metrics(loss, model),
    )
    assert_allclose([fit.metric_a, fit.metric_b, fit.variance], truth[1:], rtol=0.03)


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
def test_theorem_3_5_and_proposition_3_6(loss):
    model = stats.multivariate_t(shape=4 * np.eye(3), df=9)
    fit = dsp.m_estimate(model.rvs(30_000, random_state=0), loss=loss, space="euclidean")
    truth = dsp.asymptotic_metrics(loss, model)
    assert truth.information == pytest.approx((9 + 3) / (9 + 3 + 2) / 4)
    assert_allclose([fit.metric_a, fit.metric_b, fit.variance], truth[1:], rtol=0.03)


@pytest.mark.parametrize(("p", "kappa"), [(2, 3.0), (3, 1.0), (3, 20.0), (10, 5.0)])
def test_corollary_3_4_and_equation_3_12(p, kappa):
    def moment(power):
        return integrate.quad(lambda d: np.exp(kappa * np.cos(d)) * np.sin(d) ** power, 0, np.pi)[0]

    found = dsp.relative_efficiency("geodesic", "l2", dsp.VonMisesFisher(np.eye(p)[0], kappa))
    assert found == pytest.approx(moment(p - 1) ** 2 / (moment(p) * moment(p - 2)), rel=1e-9)


@pytest.mark.parametrize("p", [2, 3, 50, 62_501])
def test_equation_3_13(p):
    model = dsp.VonMisesFisher(np.ones(p) / p**0.5, 1e14)
    limit = 2 * special.poch((p - 1) / 2, 0.5) ** 2 / (p - 1)
    assert dsp.relative_efficiency("geodesic", "l2", model) == pytest.approx(limit, rel=1e-8)


@pytest.mark.parametrize(("p", "expected"), [(1, 2 / np.pi), (2, np.pi / 4), (3, 8 / (3 * np.pi))])
def test_corollary_3_7_and_equation_3_14(p, expected):
    model = stats.multivariate_normal(cov=5 * np.eye(p))
    assert dsp.relative_efficiency("l1", "l2", model) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("loss", "scale", "k", "se"), [("l2", 0.9925, 0.086, 0.0293), ("l1", 1.0086, 0.023, 0.0150)]
)
def test_hands(loss, scale, k, se):
    """The flipped hand is printed rounded; the paper's figures come from flipping it exactly."""
    right = HANDS.right.values - HANDS.right.values.mean(axis=0)
    _, axes = np.linalg.eigh(right.T @ right)
    fit = dsp.register(HANDS.left, right - 2 * np.outer(right @ axes[:, 0], axes[:, 0]), loss=loss)
    assert round(fit.scale.item(), 4) == scale
    assert round(fit.variance.item(), 3) == k
    assert round(fit.scale_se_asymptotic.item(), 4) == se
    assert fit.scale_pvalue_asymptotic > 0.5


@pytest.mark.parametrize(("p", "loss"), [(2, "l2"), (3, "l2"), (3, "l1"), (4, "huber")])
def test_theorem_4_1(p, loss):
    rng = np.random.default_rng(p)
    source = 1 + rng.normal(size=(120, p)) * np.arange(1, p + 1)
    rotation = stats.special_ortho_group.rvs(p, random_state=rng)
    truth = 3 * source @ rotation.T + 5
    fit = dsp.register(source, truth + 0.1 * rng.normal(size=(1500, 120, p)), loss=loss)
    skew = rotation.T @ fit.rotation.values
    turns = Rotation.from_matrix(skew).as_rotvec() if p == 3 else skew.mT[:, *np.triu_indices(p, 1)]
    whitening = np.linalg.inv(np.linalg.cholesky(fit.rotation_covariance_asymptotic.values.mean(0)))
    errors = np.column_stack(
        [
            (fit.scale - 3) / fit.scale_se_asymptotic.mean(),
            (fit.centroid - truth.mean(axis=0)) / fit.centroid_se_asymptotic.mean(),
            turns @ whitening.T,
        ]
    )
    assert_allclose(errors.T @ errors / len(errors), np.eye(errors.shape[1]), atol=0.15)


def test_equation_4_2():
    fit = dsp.register(HANDS.left, HANDS.right_flipped)
    region, values = fit.confidence_region(method="asymptotic"), np.array([5.004, 3.255, 0.105])
    expected = np.sqrt(7.8147 * 0.08595 / 12 / (values.sum() - values)) / fit.scale.item()
    assert_allclose(region.half_angles, expected, rtol=2e-4)
    edge = region.boundary(5).values.reshape(-1, 3)
    for stretch, inside in [(0.999, True), (1.001, False)]:
        rotations = fit.rotation.values @ Rotation.from_rotvec(stretch * edge).as_matrix()
        assert (region.contains(rotations) == inside).all()


@pytest.mark.parametrize(("name", "printed"), [("sandstone", "2.764"), ("hands", "1.0086")])
def test_examples_redo_the_paper(name, printed, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    assert printed in capsys.readouterr().out
    assert (tmp_path / f"{name}.png").exists()
