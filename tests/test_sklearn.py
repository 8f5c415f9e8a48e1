import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import dasksphere as dsp
from dasksphere.sklearn import ProcrustesAligner, SphericalKMeans, SphericalMixture, SphericalPCA
from tests.support import cohort_like, dense_truth


def as_landmarks(table):
    """Each row as the heights of a line of points in the plane: x1, y1, x2, ..."""
    heights = np.pad(table, [(0, 0), (2, 0)])
    heights[:, 1] = 50  # a peak, or opposite rows would be mirror images
    along = np.broadcast_to(10 * np.arange(heights.shape[1], dtype=heights.dtype), heights.shape)
    return np.stack([along, heights], axis=-1).reshape(len(table), -1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "estimator",
    [SphericalPCA(), SphericalKMeans(), SphericalMixture(), ProcrustesAligner(2)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_own_checks_pass(estimator, monkeypatch):
    if isinstance(estimator, ProcrustesAligner):
        # The checks' tables are too narrow to be shapes. This hook suits them to an estimator.
        def suited(estimator, X, X_test=None, **options):
            return as_landmarks(X) if X_test is None else (as_landmarks(X), as_landmarks(X_test))

        monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_X", suited)
    # As in scikit-learn's own KMeans, shuffling and repeating samples changes the random starts.
    random = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    excused = dict.fromkeys(random, "random starts") if hasattr(estimator, "random_state") else {}
    if isinstance(estimator, SphericalMixture):
        for kind in ("array", "matrix"):
            excused[f"check_estimator_sparse_{kind}"] = "it takes predict_proba for a classifier's"
    if isinstance(estimator, SphericalMixture | SphericalKMeans):
        estimator.set_params(n_init=1, n_clusters=2, tol=1e-2)
    outcomes = estimator_checks.check_estimator(
        estimator, expected_failed_checks=excused, on_fail=None
    )
    assert len(outcomes) > 35
    assert {o["check_name"]: o["exception"] for o in outcomes if o["status"] == "failed"} == {}


def test_the_adapters_give_what_the_functions_give():
    x = cohort_like(30, 12)
    pca = SphericalPCA(12).fit(x)
    np.testing.assert_allclose(pca.eigenvalues_, dense_truth(x).values)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(x)), dense_truth(x).rows)
    labels = SphericalKMeans(3, random_state=5).fit_predict(x)
    assert np.array_equal(labels, dsp.kmeans(x, 3, seed=5).labels)
    mixture = SphericalMixture(2, common_kappa=True).fit(x)
    assert 30 * mixture.score(x) == pytest.approx(
        dsp.Mixture.fit(x, 2, common_kappa=True).loglik.item()
    )
    shapes = x.reshape(30, 6, 2) / 10 + np.arange(12).reshape(6, 2) ** 2 % 7
    tangent = dsp.procrustes(shapes).tangent.values.reshape(30, 12)
    np.testing.assert_allclose(ProcrustesAligner().fit_transform(shapes), tangent, atol=1e-12)
    table = shapes.reshape(30, 12)
    np.testing.assert_allclose(ProcrustesAligner(2).fit_transform(table), tangent, atol=1e-12)
    sliding = {"curves": [(0, 1, 2)], "n_slides": 1}
    slid = dsp.procrustes(shapes, **sliding).tangent.values.reshape(30, 12)
    np.testing.assert_allclose(ProcrustesAligner(**sliding).fit_transform(shapes), slid, atol=1e-12)


@pytest.mark.parametrize("n_components", [3, 0.9, 0.999, None])
def test_centred_euclidean_components_are_scikit_learns(n_components):
    rng = np.random.default_rng(0)
    x, new = np.split(rng.normal(5, 1, (130, 50)) / np.arange(1, 51), [120])
    ours = SphericalPCA(n_components, center=True, space="euclidean", whiten=True)
    scores, theirs = ours.fit_transform(x), PCA(n_components, whiten=True).fit(x)
    for name in ("n_components_", "explained_variance_", "noise_variance_", "mean_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12)
    np.testing.assert_allclose(abs(scores), abs(theirs.transform(x)), atol=1e-7)
    np.testing.assert_allclose(
        ours.inverse_transform(ours.transform(new)), theirs.inverse_transform(theirs.transform(new))
    )
    np.testing.assert_allclose(ours.score_samples(new), PCA(n_components).fit(x).score_samples(new))


def test_the_score_is_a_normal_density_and_finds_the_rank():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 12)) + rng.normal(0, 0.2, (200, 12))
    search = GridSearchCV(SphericalPCA(), {"n_components": [1, 3, 9]}, cv=2).fit(x)
    pca = search.best_estimator_
    assert pca.n_components_ == 3
    excess = pca.components_.T * (pca.explained_variance_ - pca.noise_variance_) @ pca.components_
    normal = stats.multivariate_normal(cov=excess + pca.noise_variance_ * np.eye(12))
    assert pca.score(x) == pytest.approx(normal.logpdf(dense_truth(x).rows).mean())


@pytest.mark.parametrize("estimator", [SphericalKMeans(2), SphericalMixture(2, n_init=1)])
def test_weights_count_as_repeats_in_fit_and_score(estimator):
    x, weights = cohort_like(30, 5) * np.resize([1, -1], (30, 1)), np.arange(30) % 4
    repeated = x.repeat(weights, axis=0)
    centers, score = estimator.fit(repeated).cluster_centers_, estimator.score(repeated)
    estimator.fit(x, sample_weight=weights)
    np.testing.assert_allclose(estimator.cluster_centers_, centers, atol=1e-9)
    assert estimator.score(x, sample_weight=weights) == pytest.approx(score)


def test_kmeans_transforms_to_cosine_distances_that_sum_to_the_inertia():
    x = cohort_like(40, 6)
    model = SphericalKMeans(3)
    distances = model.fit_transform(x)
    np.testing.assert_allclose(distances, 1 - dense_truth(x).rows @ model.cluster_centers_.T)
    assert np.array_equal(distances.argmin(axis=1), model.labels_)
    assert -model.score(x) == pytest.approx(model.inertia_)
    assert model.transform(np.zeros((1, 6))).tolist() == [[1, 1, 1]]


def test_float32_stays_float32_and_a_model_leaves_its_training_scores_behind():
    x = cohort_like(4000, 6).astype(np.float32)
    pca, mixture = SphericalPCA(4).fit(x), SphericalMixture(1).fit(x)
    outputs = pca.components_, pca.inverse_transform(pca.transform(x)), mixture.predict_proba(x)
    assert {each.dtype for each in (*outputs, mixture.cluster_centers_)} == {x.dtype}
    aligner = ProcrustesAligner(2).fit(as_landmarks(x))
    assert max(len(pickle.dumps(model)) for model in (pca, aligner)) < 16_000


@pytest.mark.parametrize(
    "estimator", [SphericalPCA(center=True), SphericalKMeans(2), SphericalMixture(n_init=1)]
)
def test_sparse_rows_and_empty_ones_give_the_dense_answer(estimator):
    x = sparse.random_array((60, 12), density=0.5, random_state=0).toarray()
    x[3] = 0
    method = estimator.transform if hasattr(estimator, "transform") else estimator.predict_proba
    score, expected = estimator.fit(x).score(x), method(x)
    assert estimator.fit(sparse.coo_matrix(x)).score(sparse.csc_array(x)) == pytest.approx(score)
    np.testing.assert_allclose(method(sparse.csr_array(x)), expected, atol=1e-7)


def test_the_aligner_slides_semilandmarks():
    shapes = as_landmarks(cohort_like(8, 4)).reshape(8, 6, 2)
    options = {"curves": [[1, 2, 3], [2, 3, 4]], "slide": "procrustes", "n_slides": 2}
    slid, aligner = dsp.procrustes(shapes, **options), ProcrustesAligner(**options)
    np.testing.assert_allclose(aligner.fit_transform(shapes), slid.tangent.values.reshape(8, 12))
    np.testing.assert_allclose(
        aligner.transform(shapes), slid.align(shapes).tangent.values.reshape(8, 12)
    )
    assert not np.allclose(slid.tangent, dsp.procrustes(shapes).tangent)


def test_a_row_of_zeros_is_marked_and_changes_no_fit():
    x = cohort_like(10, 4)
    padded = np.vstack([np.zeros(4), x])
    scores = SphericalPCA().fit_transform(padded)
    np.testing.assert_allclose(scores, np.vstack([[0, 0], dsp.decompose(x, 2).scores]))
    assert SphericalKMeans(2).fit_predict(padded).tolist() == [-1, *dsp.kmeans(x, 2).labels.values]


@pytest.mark.parametrize(("n_coordinates", "cause"), [(None, "n_coordinates"), (2, "7 feature")])
def test_a_table_is_never_guessed_into_landmarks(n_coordinates, cause):
    with pytest.raises(dsp.InputError, match=cause):
        ProcrustesAligner(n_coordinates).fit(cohort_like(5, 7))


def test_a_pipeline_tells_gorillas_sex_from_their_skulls(dataset):
    apes = dataset("apes")
    gorillas = np.char.startswith(apes["group"], "gor")
    steps = ProcrustesAligner(), SphericalPCA(5, center=True, space="euclidean"), StandardScaler()
    pipeline = make_pipeline(*steps, LogisticRegression())
    assert cross_val_score(pipeline, apes["x"][gorillas], apes["group"][gorillas]).mean() > 0.9


def test_a_saved_estimator_matches_columns_by_name(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)), columns=list("abcde"))
    model = SphericalKMeans(3).fit(frame)
    model.result_.save(tmp_path / "model.zarr")
    found = dsp.load(tmp_path / "model.zarr").predict(frame.iloc[:, ::-1])
    np.testing.assert_array_equal(found, model.labels_)
    np.testing.assert_array_equal(model.predict(frame), model.labels_)


def test_a_sparse_matrix_is_not_written_to():
    values, columns = np.arange(1.0, 9), np.array([2, 0, 1, 0, 2, 1, 1, 0], np.int32)
    x = sparse.csr_array((values, columns, np.arange(0, 9, 2, dtype=np.int32)))
    for array in (x.data, x.indices, x.indptr):
        array.flags.writeable = False
    expected = SphericalPCA(2).fit(x.toarray()).eigenvalues_
    np.testing.assert_allclose(SphericalPCA(2).fit(x).eigenvalues_, expected)


def test_the_aligner_slides_the_curves_that_the_data_carry():
    angles = np.linspace(0, np.pi, 8) + 0.03 * np.random.default_rng(0).normal(size=(10, 8))
    arches = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    x = xr.DataArray(arches, {"curve": ("landmark", [1] * 8)}, ("specimen", "landmark", "xy"))
    slid = dsp.procrustes(arches, curves=[(i - 1, i, i + 1) for i in range(1, 7)])
    np.testing.assert_allclose(
        ProcrustesAligner().fit_transform(x), slid.tangent.values.reshape(10, -1)
    )
