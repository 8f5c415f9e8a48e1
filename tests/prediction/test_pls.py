import itertools
import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import dasksphere as dsp
from dasksphere.prediction import _cross_covariance
from dasksphere.prediction._math.association import association
from tests.support import Counted, memory, nothing_computed, pickled_size, unwritten

FLAT = {"space": "euclidean", "n_permutations": 19}


def blocks(n, p, q, seed=0):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, 3)) * [4, 2, 1]
    return [5 + latent @ rng.normal(size=(3, m)) + rng.normal(size=(n, m)) for m in (p, q)]


def assert_is_the_svd(found, x, y, tol=1e-7):
    x, y, k = x - x.mean(axis=0), y - y.mean(axis=0), found.singular_values.size
    left, values, right = np.linalg.svd(x.T @ y / len(x), full_matrices=False)
    signs = np.sign(np.sum(found.y_vectors.values * right[:k], axis=1))
    left, right = left[:, :k] * signs, right[:k].T * signs
    assert_allclose(found.singular_values, values[:k], tol)
    assert_allclose(found.x_vectors, left.T, atol=100 * tol)
    assert_allclose(found.y_vectors, right.T, atol=100 * tol)
    assert_allclose(found.x_scores, x @ left, atol=1000 * tol)
    assert_allclose(found.y_scores, y @ right, atol=1000 * tol)
    assert_allclose(found.correlations, np.diag(np.corrcoef((x @ left).T, (y @ right).T), k), 1e-5)


@pytest.fixture
def iterating(monkeypatch):
    monkeypatch.setattr(_cross_covariance, "GRAM_SAMPLES", 0)


@pytest.fixture(scope="module")
def morphometrics(shared_data):
    folder = shared_data / "morphometrics"
    targets = json.loads((folder / "reference.json").read_text())
    return lambda name: np.load(folder / f"{name}.npz"), targets


def assert_matches_geomorph(found, target, n):
    assert_allclose(found.singular_values * n / (n - 1), target["singular_values"], 1e-6)
    assert_allclose(found.correlations[0], target["r"], 1e-7)
    assert found.pvalue == 0.001


def test_shape_against_diet_matches_geomorph(morphometrics):
    read, targets = morphometrics
    x, food = read("pleth_food")["x"], read("pleth_food")["food"]
    for shapes, space in ((dsp.procrustes(x), None), (x, "shape")):
        found = dsp.pls(shapes, food, 5, space=space, n_permutations=999)
        assert_matches_geomorph(found, targets["pls"]["pleth_food"]["tangent"], len(x))
    assert_allclose(found.transform(x[:3]), found.x_scores[:3], atol=1e-9)


@pytest.mark.parametrize("name", ["plethodon", "pupfish"])
def test_integration_of_modules_matches_geomorph(morphometrics, name, tmp_path):
    read, targets = morphometrics
    tangent, module = dsp.procrustes(read(name)["x"]).tangent, read(name)["module"]
    found = dsp.pls(*(tangent[:, module == m] for m in np.unique(module)), 5, n_permutations=999)
    assert_matches_geomorph(found, targets["integration"][name]["tangent"], len(tangent))
    assert found.y_vectors.dims == ("component", "y_landmark", "y_coordinate")


@pytest.mark.parametrize("shape", [(20, 50, 70), (40, 6, 4), (30, 5, 90)], ids=str)
def test_both_routes_give_the_svd_with_the_same_signs(shape, request):
    x, y = blocks(*shape)
    direct = dsp.pls(x, y, 3, **FLAT)
    request.getfixturevalue("iterating")
    iterated = dsp.pls(x, y, 3, **FLAT)
    for found in (direct, iterated):
        assert_is_the_svd(found, x, y)
    assert_allclose(iterated.x_vectors, direct.x_vectors, atol=1e-5)
    assert iterated.pvalue == direct.pvalue == 0.05


def test_the_iteration_restarts_and_is_lazy(iterating):
    x, y = np.random.default_rng(1).normal(size=(2, 150, 120))
    assert_is_the_svd(dsp.pls(x, y, 2, **FLAT), x, y)
    x, y = blocks(40, 30, 4)
    with nothing_computed():
        lazy = dsp.pls(da.from_array(x, (20, 15)), da.from_array(y, (10, 4)), 2, **FLAT)
    assert_is_the_svd(lazy.compute(), x, y)


def test_wide_blocks_take_two_reads():
    x, y = blocks(24, 15_000, 30)
    counted = Counted(x, (24, 1000))
    with memory("4MB"):
        with nothing_computed():
            found = dsp.pls(counted.array, y, 2, **FLAT)
        found = found.compute()
    assert counted.passes == 2
    assert_is_the_svd(found, x, y)


def test_a_large_mean_costs_no_digits_and_directions_are_scaled():
    x, y = blocks(20, 50, 4)
    assert_is_the_svd(dsp.pls(x + 1e6, y - 1e6, 2, **FLAT), x, y)
    found = dsp.pls(x, y, 2, space=("sphere", None), n_permutations=0)
    assert_is_the_svd(found, x / np.linalg.norm(x, axis=1, keepdims=True), y)
    assert found.pvalue is None


def test_pairs_past_the_rank_are_zero():
    x, y = blocks(20, 6, 1)
    found = dsp.pls(x, y * [1, 2, 3], 2, **FLAT)
    for variable in (found.singular_values, found.correlations, found.x_vectors, found.y_scores.T):
        assert variable[0].any() and not variable[1].any()


def test_tables_and_cohorts_are_matched_by_label():
    values, y = blocks(12, 5, 2)
    ids = [f"s{i}" for i in range(12)]
    table = pd.DataFrame({"a": y[:, 0], "b": y[:, 1], "sex": list("FM") * 6}, ids)
    x = xr.DataArray(values, {"sample": ids, "a": ("sample", y[:, 0])}, ("sample", "feature"))
    other = xr.DataArray(y, {"sample": ids}, ("sample", "feature"))
    for block in (table[["a", "b"]][::-1], ["a", "b"], "a + b", other[::-1]):
        assert_is_the_svd(dsp.pls(x, block, 2, data=table, **FLAT), values, y)
    assert_is_the_svd(dsp.pls(table[["a", "b"]][::-1], x, 2, **FLAT), y, values)
    assert_is_the_svd(dsp.pls(x, "a", 1, **FLAT), values, y[:, :1])
    labels = dsp.pls(x, table, 1, **FLAT).y_vectors.covariate.values
    assert list(labels) == ["a", "b", "sex[F]", "sex[M]"]


def test_the_pvalue_is_that_of_all_exchanges_of_subjects():
    subjects = np.array([0, 1, 2, 0, 3, 1, 4, 2, 5])
    x, y = (each - each.mean(axis=0) for each in np.random.default_rng(3).normal(size=(2, 9, 2)))
    rows = [np.flatnonzero(subjects == each) for each in range(6)]
    statistics = [
        np.sum((x[np.hstack(rows)].T @ y[np.hstack([rows[i] for i in pairs + singles])]) ** 2)
        for pairs in itertools.permutations(range(3))
        for singles in itertools.permutations(range(3, 6))
    ]
    exact = np.mean(np.array(statistics) >= statistics[0])
    assert 0.1 < exact < 0.9
    assert association(x, y, subjects, None, 9999, 0).pvalue == pytest.approx(exact, abs=0.02)


def test_subjects_keep_visits_from_passing_for_association():
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(12), 4)
    x, y = rng.normal(size=(2, 12, 30))[:, subjects] + 0.3 * rng.normal(size=(2, 48, 30))
    assert dsp.pls(x, y, 1, **FLAT).pvalue == 0.05
    assert dsp.pls(x, y, 1, subjects=subjects, **FLAT).pvalue > 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_components": 4}, "at most 3"),
        ({"y": np.ones((10, 3))}, "y does not vary"),
        ({"y": np.ones((9, 3))}, "9 entries where 10"),
        ({"y": pd.DataFrame({"a": [np.nan, *range(9)]})}, "'a' is missing"),
        ({"y": pd.DataFrame({"id": list("abcdefghij")})}, "as IDs do"),
        ({"y": 1j * np.eye(10)}, "complex"),
        ({"subjects": [0, 1, 1, 2, 2, 2, 3, 3, 3, 3]}, "n_permutations=0"),
        ({"space": None}, "space='euclidean'"),
    ],
)
def test_bad_input_is_named(change, message):
    x, y = blocks(10, 4, 3)
    with pytest.raises(dsp.InputError, match=message):
        dsp.pls(**{"x": x, "y": y, "n_components": 1} | FLAT | change)


def test_no_size_is_refused():
    x, y = (unwritten((50_000, p), (1000, 10_000)) for p in (300_000, 100_000))
    with memory("16GB"), nothing_computed():
        assert pickled_size(dsp.pls(x, y, 3, space="euclidean")) < 20e6
