import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dasksphere as dsp
from tests.shapes.synthetic import scattered, specimens, with_labels
from tests.support import Counted, memory, nothing_computed


@pytest.mark.parametrize("noise", [0.1, 100])
def test_the_planar_mean_is_the_leading_complex_eigenvector(noise):
    x = specimens(60, m=2, noise=noise)[1]
    z = x @ [1, 1j]
    z -= z.mean(axis=1, keepdims=True)
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    mode = np.linalg.eigh(z.T @ z.conj())[1][:, -1]
    mean = dsp.procrustes(x, reflect=False).mean if noise < 1 else quietly(x).mean
    assert dsp.shape_distance(mean, np.column_stack([mode.real, mode.imag])) < 1e-8


def quietly(x):
    with pytest.warns(UserWarning, match="mirror images"):
        return dsp.procrustes(x, reflect=False)


@given(st.integers(2, 5), st.integers(0, 99))
def test_position_size_and_attitude_do_not_matter(m, seed):
    x = specimens(6, 12, m, seed=seed)[1]
    gpa = dsp.procrustes(x)
    assert_allclose(dsp.procrustes(scattered(x)[::-1]).distances[::-1], gpa.distances, atol=1e-9)
    assert_allclose(gpa.transform(scattered(x)), gpa.aligned, atol=1e-12)
    assert_allclose(dsp.shape_distance(x, gpa.mean), gpa.distances, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{}, {"tangent": "residual"}, {"tangent": "expomap"}, {"scale": False}, {"loss": "huber"}],
)
def test_a_saved_model_scores_new_specimens_and_rebuilds_them(options, tmp_path):
    x = with_labels(specimens(30, 6)[1])
    fitted = dsp.procrustes(x, **options)
    fitted.save(tmp_path / "gpa")
    fitted.pca(18).save(tmp_path / "pcs")
    gpa, pcs = dsp.load(tmp_path / "gpa"), dsp.load(tmp_path / "pcs")
    new = gpa.align(x[:4, ::-1].chunk(specimen=3))
    scores = pcs.transform(new.tangent)
    assert_allclose(scores, pcs.scores[:4], atol=1e-9)
    for same in (x[:4, ::-1].chunk(), new.aligned, x.values[:4], pcs.inverse_transform(scores)):
        assert_allclose(pcs.transform(same), scores, atol=1e-7)
    assert_allclose(pcs.transform(x[0]), scores[0], atol=1e-9)
    xr.testing.assert_allclose(gpa.from_tangent(pcs.inverse_transform(scores)), gpa.aligned[:4])
    assert_allclose(gpa.from_tangent(gpa.align(x[0]).tangent.values), gpa.aligned[0], atol=1e-9)


def test_tangent_coordinates_without_their_name_are_not_aligned_again():
    gpa = dsp.procrustes(specimens()[1])
    pcs = gpa.pca(3)
    assert_allclose(pcs.transform(gpa.tangent.values.astype("f4")), pcs.scores, atol=1e-7)


def test_similar_pentagons_with_a_vertex_missing():
    angles = 2 * np.pi * np.arange(5) / 5
    x = scattered(np.stack([np.column_stack([np.cos(angles), 2 * np.sin(angles)])] * 3))
    size = dsp.procrustes(x).sizes
    for specimen in range(3):
        gaps = x.copy()
        gaps[specimen, 2, 0] = np.nan
        gpa = dsp.procrustes(gaps)
        assert_allclose(gpa.aligned, [gpa.mean] * 3, atol=1e-12)
        assert_allclose(gpa.sizes, size)
        assert np.argwhere(gpa.missing.values).tolist() == [[specimen, 2]]


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_no_specimen_need_be_whole(loss):
    template, x = specimens(24, noise=0)
    for shift in (0, 3):
        x[np.arange(24), (np.arange(24) + shift) % 8] = np.nan
    assert dsp.shape_distance(dsp.procrustes(x, loss=loss).mean, template) < 1e-6


@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_a_robust_fit_leaves_the_error_at_the_misplaced_landmark(loss):
    template, x = specimens(30, 12, noise=0.01)
    x[:6, 4] += 8
    robust, plain = dsp.procrustes(x, loss=loss), dsp.procrustes(x, reflect=True)
    assert dsp.shape_distance(robust.mean, template) < 0.006
    assert dsp.shape_distance(plain.mean, template) > 0.05
    errors = np.linalg.norm(robust.tangent[:6], axis=2)
    assert not robust.mirrored.any()
    assert errors[:, 4].min() > 0.5
    assert np.delete(errors, 4, axis=1).max() < 0.02


def test_a_loss_may_be_an_object_or_a_function(tmp_path):
    template, x = specimens(12, 12, noise=0.01)
    x[:3, 4] += 3
    assert_allclose(dsp.procrustes(x, loss=np.square).mean, dsp.procrustes(x).mean, atol=1e-6)
    fixed = dsp.procrustes(x, loss=dsp.Loss.huber(0.005))
    own = dsp.procrustes(x, loss=lambda d: np.log1p((d / 0.01) ** 2))
    for number, gpa in enumerate([fixed, own]):
        assert dsp.shape_distance(gpa.mean, template) < 0.01
        assert_allclose(gpa.transform(scattered(x)), gpa.aligned, atol=1e-6)
        gpa.save(tmp_path / str(number))
    assert_allclose(dsp.load(tmp_path / "0").transform(x), fixed.aligned, atol=1e-9)
    with pytest.raises(dsp.InputError, match="loss of your own is not saved"):
        dsp.load(tmp_path / "1").transform(x)


@pytest.mark.parametrize("which", [0, 5])
def test_a_mirrored_specimen_is_flagged_and_reflected_only_on_request(which):
    template, x = specimens()
    x[which, :, 0] *= -1
    kept, reflected = quietly(x), dsp.procrustes(x, reflect=True)
    for gpa in (kept, reflected):
        assert np.flatnonzero(gpa.mirrored).tolist() == [which]
        assert dsp.shape_distance(gpa.mean, template) < 0.05
    assert dsp.shape_distance(kept.aligned[which], x[which]) < 1e-12
    assert kept.distances[which] > 0.4 > 0.1 > reflected.distances[which]


@pytest.mark.parametrize(("m", "count"), [(2, 1), (2, 10), (3, 1), (3, 10), (3, 17)])
def test_a_statistic_refuses_mirror_images_that_it_would_align(m, count):
    x = specimens(m=m)[1]
    x[:count, :, 0] *= -1
    with pytest.raises(dsp.InputError, match=f"{min(count, 20 - count)} of 20 specimens fit"):
        dsp.decompose(x, 2, space="shape")
    first = 17 if count == 17 else "(0|10)"
    with pytest.raises(dsp.InputError, match=rf"\(Sample {first}\b.*reflect=False"):
        dsp.procrustes(x)


@pytest.mark.parametrize("name", ["morphometrics/hummingbirds", "digit3"])
def test_a_mirror_image_of_a_slender_or_variable_shape_is_refused(shared_data, name):
    x = np.load(shared_data / f"{name}.npz")["x"].astype(float)
    model = dsp.procrustes(x)
    x[3, :, 0] *= -1
    with pytest.raises(dsp.InputError, match=r"1 of \d+ specimens .*Sample 3"):
        dsp.procrustes(x)
    with pytest.raises(dsp.InputError, match="mirror"):
        model.align(x[3:5])


@pytest.mark.parametrize("last", [0.2, np.nan])
def test_sizes_need_one_unit(last):
    x = with_labels(specimens(4)[1]).assign_attrs(scaling="none")
    x = x.assign_coords(scale=("specimen", [0.1, 0.1, 0.1, last]))
    for use in dsp.procrustes(x).plot_allometry, lambda: dsp.procrustes(x, scale=False):
        with pytest.raises(dsp.InputError, match="share no unit"):
            use()
    dsp.procrustes(x[:3], scale=False)
    dsp.procrustes(x.drop_vars("scale"), scale=False)


@pytest.mark.parametrize("shape", [(20, 3, 2), (20, 8, 3)])
def test_diffuse_shapes_may_take_either_hand(shape):
    x = np.random.default_rng(0).normal(size=shape)
    with pytest.warns(UserWarning, match="mirror images"):
        found = dsp.decompose(x, 2, space="shape")
    assert_allclose(found.eigenvalues, dsp.decompose(quietly(x), 2).eigenvalues)


def test_flat_specimens_in_space_are_not_mirrored():
    flat = np.pad(specimens(m=2)[1], [(0, 0), (0, 0), (0, 1)])
    assert not dsp.procrustes(scattered(flat).astype("f4")).mirrored.any()


def test_weights_count_as_repeats():
    x, weights = specimens(5)[1], np.array([1, 3, 0, 2, 1])
    found = dsp.procrustes(dsp.Cohort(x, weights=weights))
    expected = dsp.procrustes(np.repeat(x, weights, axis=0))
    assert_allclose(found.mean, expected.mean, atol=1e-9)
    assert_allclose(found.pca(2).eigenvalues, expected.pca(2).eigenvalues)


@pytest.mark.parametrize("chunks", [(7, 8, 3), (20, 3, 2)])
def test_chunks_give_the_same_answer_lazily(chunks):
    x = (specimens()[1] * 100).astype("i2")
    expected = dsp.procrustes(x)
    with nothing_computed():
        gpa = dsp.procrustes(da.from_array(x, chunks))
        pcs, _ = gpa.pca(3), repr(gpa)
    gpa, pcs = dask.compute(gpa, pcs)
    xr.testing.assert_allclose(gpa.to_dataset(), expected.to_dataset())
    assert_allclose(pcs.scores, expected.pca(3).scores, atol=1e-10)


def test_out_of_core_takes_one_read_an_iteration():
    source = Counted(specimens(400)[1], (20, 8, 3))
    with memory("50kB"):
        gpa = dsp.procrustes(source.array)
        n_iter = int(gpa.n_iter)
        assert source.passes == pytest.approx(n_iter + 1 / 20)
        dask.compute(gpa.aligned, gpa.distances, gpa.mean)
    assert source.passes == pytest.approx(n_iter + 1 + 1 / 20)


def test_an_interrupted_fit_resumes(tmp_path):
    x, path = specimens(noise=0.2)[1], tmp_path / "state.npz"
    with pytest.raises(dsp.ConvergenceError) as stopped:
        dsp.procrustes(x, max_iter=4, checkpoint=path)
    resumed, whole = dsp.procrustes(x, checkpoint=path), dsp.procrustes(x)
    assert resumed.n_iter == whole.n_iter - 3
    assert_allclose(stopped.value.last_iterate, whole.mean, atol=1e-5)


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        (np.s_[17], 2.5, "'s17' has zero size"),
        (np.s_[3, 1, 1], np.inf, "'s3' holds infinity"),
        (np.s_[3, 2:], np.nan, "'s3' has too few landmarks"),
        (np.s_[0], np.nan, "'s0' has too few landmarks"),
        (np.s_[:, 5], np.nan, "position 5 is missing from every"),
    ],
)
def test_bad_specimens_are_named(where, value, message):
    x = specimens()[1]
    x[where] = value
    with pytest.raises(dsp.InputError, match=message):
        dsp.procrustes(with_labels(x).chunk(specimen=6)).compute()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones((8, 2, 30)), {}, "Check that the axes"),
        (np.eye(3), {}, "have the dimensions"),
        (np.ones((4, 4, 2), complex), {}, "must be real"),
        (np.ones((4, 4, 2)), {"tangent": "full"}, "'partial'"),
        (np.ones((4, 4, 2)), {"tol": 0}, "tol"),
    ],
)
def test_bad_arguments(x, options, message):
    with pytest.raises(dsp.InputError, match=message):
        dsp.procrustes(x, **options)
