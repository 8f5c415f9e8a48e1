import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dasksphere as dsp
from dasksphere._math.sphere import unit
from dasksphere.clustering._math import assignment
from dasksphere.clustering._starts import subsample_size
from dasksphere.engine import span
from dasksphere.engine.primitives import raw_rows
from tests.support import Counted, memory, nothing_computed, unwritten


def clusters(sizes=(40, 30, 20), p=6, noise=0.1, seed=0):
    rng, truth = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    x = np.eye(p)[truth] + noise * rng.normal(size=(len(truth), p)) / np.sqrt(p)
    return x * rng.uniform(1, 5, (len(x), 1)), truth


@pytest.mark.parametrize("p", [6, 200])
@pytest.mark.parametrize("phase", [1, np.exp(1j)])
def test_finds_the_clusters_from_memory_and_from_chunks(p, phase):
    x, truth = clusters(p=p)
    x = x * phase
    centers = unit([unit(x[truth == j]).sum(axis=0) for j in range(3)])
    for data in (x, da.from_array(x, (25, 4 * p // 6))):
        with nothing_computed():
            found = dsp.kmeans(data, 3)
            found.predict(data)
        found = found.compute()
        assert_array_equal(found.labels, truth)
        assert_allclose(found.centers, centers, atol=1e-10)
        assert_allclose(found.inertia, np.sum(1 - np.vecdot(centers[truth], unit(x)).real))
        with nothing_computed():
            predicted = found.predict(data)
        assert_array_equal(predicted, truth)


def test_follows_lloyds_iteration_on_data_without_clusters():
    x = unit(np.random.default_rng(0).normal(size=(300, 5)))
    centers = x[:6]
    for _ in range(100):
        centers = unit(np.eye(6)[(x @ centers.T).argmax(axis=1)].T @ x)
    found = dsp.kmeans(x, 6, init=x[:6])
    assert_allclose(np.sort(found.centers, axis=0), np.sort(centers, axis=0))
    assert dsp.kmeans(x, 6, n_init=10).inertia < dsp.kmeans(x, 6, n_init=1).inertia


def test_single_precision_separates_clusters_that_are_almost_one(monkeypatch):
    monkeypatch.setattr(span, "SMALL", 0)
    x, truth = clusters((400, 300, 200, 100), p=384)
    x = (1 + 2e-3 * unit(x)).astype("f4")  # every cosine is within 2e-8 of 1
    assert_array_equal(dsp.kmeans(x, 4, n_init=2).labels, truth)


def test_single_precision_does_not_drift_in_a_large_cluster(monkeypatch):
    monkeypatch.setattr(span, "SMALL", 0)
    x = (np.array([1, 2, 3]) + 1e-3 * np.random.default_rng(0).normal(size=(100_000, 3))).astype(
        "f4"
    )
    assert_allclose(dsp.kmeans(x, 1).centers[0], unit(unit(x.astype(float)).sum(axis=0)), atol=1e-7)


def test_middling_lazy_data_are_clustered_in_one_task_after_one_read(monkeypatch):
    x = clusters((400, 300, 200))[0].astype("f4")
    monkeypatch.setattr(span, "SMALL", x.size // 2)
    monkeypatch.delattr(span, "iterate")
    data = Counted(x, (250, 3))
    with nothing_computed():
        lazy = dsp.kmeans(data.array, 3, init=x[::400])
    labels = lazy.labels.values
    assert data.passes == dsp.plan(dsp.kmeans(data.array, 3, init=x[::300])).passes == 1
    assert_array_equal(labels, np.repeat(range(3), (400, 300, 200)))
    x[7, 4] = np.nan
    named = xr.DataArray(x, {"subject": np.arange(900) + 100}, ("subject", "feature")).chunk()
    with pytest.raises(dsp.InputError, match="Sample 107 holds NaN at feature position 4"):
        dsp.kmeans(named, 3, init=x[::400]).compute()


def test_an_empty_cluster_starts_again():
    x, truth = clusters()
    assert_array_equal(dsp.kmeans(x, 3, init=[x[0], x[50], -np.ones(6)]).labels, truth)


@pytest.mark.parametrize(
    "options", [{"init": np.eye(3, 6), "n_init": 5}, {"init": 1j * np.eye(3, 6)}]
)
def test_a_start_that_cannot_be_used_is_refused(options):
    with pytest.raises(dsp.InputError, match="init is"):
        dsp.kmeans(clusters()[0], 3, **options)


def test_weights_count_as_repeats():
    x, weights = clusters()[0], np.arange(90) % 3
    found = dsp.kmeans(dsp.Cohort(x, weights=weights), 3)
    expected = dsp.kmeans(np.repeat(x, weights, axis=0), 3)
    assert_allclose(found.centers, expected.centers)
    assert_allclose(found.inertia, expected.inertia)


def test_restarts_share_their_reads_and_wide_data_need_two(monkeypatch):
    monkeypatch.setattr(span, "SMALL", 0)
    tall, wide = Counted(clusters(noise=1)[0], (30, 6)), Counted(clusters(p=300)[0], (90, 50))
    with memory("2kB"):
        found = dsp.kmeans(tall.array, 3)
        n_iter = found.n_iter.compute()
        found.labels.compute(), found.centers.compute()
        dsp.kmeans(wide.array, 3).compute()
    assert (tall.passes, wide.passes) == (n_iter + 2, 2)


def plain_lloyd(x, centers):
    x, labels = unit(x), None
    while not np.array_equal(labels, labels := (x @ centers.conj().T).real.argmax(axis=1)):
        centers = unit(np.eye(len(centers))[labels].T @ x)
    return labels, centers


@pytest.mark.parametrize(("k", "dtype"), [(5, "f4"), (70, "f4"), (5, "c8"), (5, "i2"), (70, "f8")])
@pytest.mark.parametrize("offset", [0, 1000])
def test_bounds_and_single_precision_change_no_label(k, dtype, offset, monkeypatch):
    monkeypatch.setattr(span, "SMALL", 0)
    x = np.random.default_rng(0).normal(offset, size=(1500, 4, 2)) @ [20, 20j]
    x = (x if dtype == "c8" else x.real).astype(dtype)
    labels, centers = plain_lloyd(x, unit(x[:k]))
    scored, top_two = [], assignment._top_two
    monkeypatch.setattr(assignment, "_top_two", lambda *a: scored.append(len(a[0])) or top_two(*a))
    found = dsp.kmeans(x, k, init=x[:k], tol=1e-15)
    assert_allclose(found.centers[found.labels], centers[labels], atol=1e-12)
    assert_array_equal(found.predict(x), found.labels)
    assert sum(scored) < 0.8 * len(x) * found.n_iter


def test_the_answer_does_not_depend_on_the_chunks_or_on_what_tiles_remember(monkeypatch):
    x = np.random.default_rng(0).normal(size=(400, 3)).astype("f4")
    expected = dsp.kmeans(x, 4, n_init=3)
    monkeypatch.setattr(span, "SMALL", 0)
    take, rng = raw_rows.TileNotes.take, np.random.default_rng(0)
    forgetful = lambda notes, key: take(notes, key) if rng.random() < 0.7 else None  # noqa: E731
    monkeypatch.setattr(raw_rows.TileNotes, "take", forgetful)
    with memory("4kB"):
        found = dsp.kmeans(da.from_array(x, (150, 2)), 4, n_init=3).compute()
    assert_array_equal(found.labels, expected.labels)
    assert_allclose(found.centers, expected.centers, atol=1e-12)


@pytest.mark.parametrize("fit", [dsp.kmeans, dsp.Mixture.fit])
def test_rare_clusters_are_found_from_a_sketch_of_long_rows_on_either_route(fit, monkeypatch):
    monkeypatch.setattr(span, "GRAM_SAMPLES", 0)
    x, truth = clusters((130, 120, 110, 9, 8), p=3000, noise=1)
    for seed, by_gram in enumerate([False, True]):
        monkeypatch.setattr(span, "_gram_is_cheaper", lambda *_, by_gram=by_gram: by_gram)
        assert_array_equal(fit(x, 5, seed=seed, n_init=2).labels, truth)


def test_the_subsample_does_not_shrink_as_rows_lengthen():
    ops = (unwritten((50_000, p), (500, p)).operator() for p in (100, 300_000))
    assert [subsample_size(op, 6) for op in ops] == [4096, 4096]


@pytest.mark.parametrize("fit", [dsp.kmeans, dsp.Mixture.fit])
def test_clusters_are_found_under_the_noise_of_many_features(fit):
    rng, truth = np.random.default_rng(0), np.repeat(range(3), [50, 40, 30])
    x = 3 + rng.normal(size=(120, 2000)) + 0.25 * rng.normal(size=(3, 2000))[truth]
    assert_array_equal(fit(x, 3, n_init=3).labels, truth)


def test_a_checkpoint_of_another_start_is_refused(tmp_path):
    x, path = clusters((9, 9, 9, 9))[0], tmp_path / "state"
    first, second = np.eye(6)[[[0, 1], [2, 3]]].sum(axis=1), np.eye(6)[[[0, 2], [1, 3]]].sum(axis=1)
    for _ in range(2):
        assert list(dsp.kmeans(x, 2, init=first, checkpoint=path).labels[::9]) == [0, 0, 1, 1]
    for start in (second, None):
        with pytest.raises(dsp.StoreError, match="init"):
            dsp.kmeans(x, 2, init=start, checkpoint=path)


@pytest.mark.parametrize("fit", [dsp.kmeans, dsp.Mixture.fit])
def test_too_many_restarts_are_refused(fit):
    with pytest.raises(dsp.InputError, match="past the limit of 1,000"):
        fit(np.eye(3), 2, n_init=10**9)


def test_resumes_saves_and_matches_by_label(tmp_path):
    x = xr.DataArray(clusters(noise=3)[0], {"sample": range(90), "word": list("abcdef")})
    x = x.assign_coords(cluster=x.sample % 2, labels=x.sample % 3)  # names that the result uses
    with pytest.raises(dsp.ConvergenceError):
        dsp.kmeans(x, 4, max_iter=3, checkpoint=tmp_path / "state")
    with pytest.raises(dsp.StoreError, match="seed"):
        dsp.kmeans(x, 4, seed=1, checkpoint=tmp_path / "state")
    dsp.kmeans(x, 4, checkpoint=tmp_path / "state").save(tmp_path / "found")
    found, whole = dsp.load(tmp_path / "found"), dsp.kmeans(x, 4)
    assert found.n_iter < whole.n_iter
    assert_array_equal(found.predict(x[:, ::-1]), whole.labels)


@pytest.mark.parametrize(
    ("x", "k", "message"),
    [
        (np.eye(3), 4, "too many for 3 samples"),
        (xr.DataArray(np.eye(3), dims=("sample", "cluster")), 2, "rename it"),
        (np.eye(3), 0, "n_clusters"),
        (np.tile(np.eye(2), (5, 1)), 3, "only 2 distinct"),
        (np.eye(4, 3), 2, "Sample 3 has zero length"),
        (np.full((4, 3), np.nan), 2, "NaN"),
    ],
)
@pytest.mark.parametrize("small", [2**20, 0])
def test_bad_input(x, k, message, small, monkeypatch):
    monkeypatch.setattr(span, "SMALL", small)
    with pytest.raises(dsp.InputError, match=message):
        dsp.kmeans(x, k)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("value", "message"), [(0, "Sample 7 has zero"), (np.nan, "7 holds NaN")])
def test_a_new_sample_without_a_direction_is_named(value, message, dtype):
    x = clusters()[0].astype(dtype)
    found = dsp.kmeans(x, 3, n_init=1)
    assert_array_equal(found.predict(x * x.dtype.type(1e-30)), found.labels)
    x[7] = value
    with pytest.raises(dsp.InputError, match=message):
        found.predict(x)
