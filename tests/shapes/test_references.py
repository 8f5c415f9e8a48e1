"""Against R's shapes package, on real landmarks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dasksphere as dsp

CASES = [(name, "shape") for name in ("afids", "apes", "brains", "carnivore_crania", "digit3")]
CASES += [("macaques", "shape"), ("mice", "shape"), ("mice", "shape_outlines")]
CASES += [("apes", "shape_female_gorillas")]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, dataset, reference):
    name, key = request.param
    data = dataset(name)
    x, group = data["outlines" if key == "shape_outlines" else "x"], data.get("group")
    if key == "shape_female_gorillas":
        x = x[group == "gorf"]
    return x, group, reference[name][key]


def assert_pca(gpa, expected, sd=True):
    n = len(gpa.aligned)
    k = min(len(expected["percent"]), gpa.dimension, n - 1)
    pcs = gpa.pca(k)
    assert_allclose(100 * pcs.explained, expected["percent"][:k], rtol=1e-6)
    if sd:
        assert_allclose(np.sqrt(pcs.eigenvalues * n / (n - 1)), expected["sd"][:k], rtol=1e-6)
    return pcs


def test_mean_distances_and_sizes(case):
    x, _, expected = case
    gpa = dsp.procrustes(x)
    assert dsp.shape_distance(gpa.mean, expected["mean_shape"]) < 1e-8
    assert_allclose(gpa.distances, expected["rho"], atol=1e-8)
    assert_allclose(gpa.sizes, expected["centroid_size"], rtol=1e-10)
    assert_allclose(np.sqrt(np.mean(gpa.distances**2)), expected["rmsrho"], rtol=1e-8)
    assert_allclose(np.sqrt(1 - gpa.shrinkage), expected["rmsd1"], rtol=1e-8)
    assert not gpa.mirrored.any()


def test_tangent_pca(case):
    x, _, expected = case
    first = assert_pca(dsp.procrustes(x), expected["pca_partial"]).scores[:, 0].values
    scores = np.array(expected["pca_partial"]["pc1_scores"])
    assert_allclose(first * np.sign(first @ scores), scores, atol=1e-8)
    assert_pca(dsp.procrustes(x, tangent="expomap"), expected["pca_expomap"])
    assert_pca(dsp.procrustes(x, tangent="residual"), expected["pca_residual"], sd=False)


def test_size_and_shape(case):
    x, _, expected = case
    gpa = dsp.procrustes(x, scale=False)
    assert_pca(gpa, expected["size_and_shape"])
    size = expected["size_and_shape"]["mean_centroid_size"]
    assert_allclose(np.linalg.norm(gpa.mean), size, rtol=1e-8)


def test_distances(case):
    x, _, expected = case
    expected = expected["riemdist"]
    mirrored = x[1] * [-1, 1, 1][: x.shape[2]]
    assert_allclose(dsp.shape_distance(x[0], x[1:6]), expected["first_to_next_five"], atol=1e-9)
    for reflect, key in ((False, ""), (True, "_reflect")):
        found = dsp.shape_distance(x[0], mirrored, reflect=reflect)
        assert_allclose(found, expected[f"first_to_mirrored_second{key}"], atol=1e-9)


def test_preshapes(case):
    x, _, expected = case
    z = dsp.preshape(x)
    if "complex" not in expected:
        assert z.shape == (len(x), x.shape[1] - 1, 3)
        return
    values = expected["complex"]["scatter_eigenvalues"][:4]
    assert z.shape == (len(x), expected["complex"]["dimension"])
    assert_allclose(dsp.decompose(z, 4).eigenvalues, values, rtol=1e-8)
    assert_allclose(dsp.ComplexWatson.fit(z).kappa, expected["complex"]["watson_kappa"], rtol=1e-6)
    assert_pca(dsp.procrustes(x), expected["pca_partial_eigen2d"])


@pytest.mark.parametrize("case", [c for c in CASES[:-1] if c[0][0] not in "cd"], indirect=True)
def test_two_samples(case):
    x, group, expected = case
    expected = expected["two_sample"]
    chosen = np.isin(group, expected["groups"])
    gpa, group = dsp.procrustes(x[chosen]), group[chosen]
    assert gpa.dimension == expected["shape_dimension"]
    means = [dsp.procrustes(x[chosen][group == label]).mean for label in expected["groups"]]
    assert_allclose(dsp.shape_distance(*means), expected["distance_between_group_means"], rtol=1e-6)

    default, permuted = dsp.compare(gpa, group), expected["permutation"]
    assert_allclose(default.statistic, expected["goodall_pooled_tangent"]["F"], rtol=1e-6)
    error = np.hypot(default.pvalue_se, permuted["monte_carlo_se"])
    assert abs(default.pvalue - permuted["p"]) < 3 * error
    named = {
        "goodall": {"test": "goodall"},
        "hotelling": {"test": "hotelling"},
        "hotelling_5pc": {"test": "hotelling", "n_components": 5},
    }
    for key in named.keys() & expected.keys():
        found = dsp.compare(gpa, group, n_permutations=9, **named[key])
        assert (found.df, found.df_error) == (expected[key]["df1"], expected[key]["df2"])
        assert_allclose(found.statistic, expected[key]["F"], rtol=1e-6)
        assert_allclose(np.log(found.pvalue_asymptotic), np.log(expected[key]["p"]), rtol=1e-6)
