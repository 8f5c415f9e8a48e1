"""Data of one byte a value, multiplied as integers, on any processor."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import dasksphere as dsp
from dasksphere.engine import operator
from dasksphere.engine._math import byte_tiles
from dasksphere.engine._math.byte_tiles import ByteTile
from dasksphere.engine._math.tiles import LeftFactor
from tests.engine.forcing import WAYS, forced
from tests.engine.test_krylov import true_residuals
from tests.support import Counted, assert_matches, dense_truth

VIEWS = [np.asarray, np.transpose, np.flipud, lambda x: x[:, ::2], lambda x: x[::2].T]


@pytest.fixture
def made():
    """Counts the tiles of bytes."""
    with (
        mock.patch.object(byte_tiles, "HAS_BYTE_PRODUCTS", True),
        mock.patch.object(operator, "SINGLE_WORK", 0),
        mock.patch.object(ByteTile, "stored", wraps=ByteTile.stored) as stored,
    ):
        yield stored


def structured(shape, dtype, level, spread):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(shape[0], 8)) / np.arange(1, 9) @ rng.normal(size=(8, shape[1]))
    values = np.rint(level + spread * (factors + rng.normal(size=shape)) / 2)
    least, most = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.clip(least, most).astype(dtype)


KINDS = {
    "genotypes": ("i1", 1, 1),
    "pixels": ("u1", 100, 90),
    "flags": ("?", 0.4, 1),
    "signed": ("i1", 0, 90),
    "nearly constant": ("u1", 250, 0.4),
}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    arrays(st.sampled_from(["i1", "u1", "?"]), array_shapes(min_dims=2, max_dims=2, max_side=70)),
    st.sampled_from(VIEWS),
)
def test_a_tile_multiplies_as_its_values_do(values, view):
    tile, dense = ByteTile.stored(view(values)), view(values).astype(float)
    for own, truth in (tile, dense), (tile.T, dense.T):
        whole, (first, second) = slice(len(truth)), own.outer_terms
        assert np.array_equal(own.row_products(whole, whole) + first @ second.T, truth @ truth.T)
        assert np.array_equal(own.squared_lengths(), (truth**2).sum(axis=1))
        rows = np.random.default_rng(0).normal(size=(3, len(truth))) * [[0], [1e-200], [1e9]]
        errors = np.abs(own.times(LeftFactor(rows)) - rows @ truth).max(axis=1)
        assert (errors <= 2.0**-31 * 128 * len(truth) * np.abs(rows).max(axis=1)).all()


def test_sums_past_int32_do_not_overflow():
    tile, both = ByteTile.stored(np.full((2, 300_000), -128, "i1")), slice(2)
    assert (tile.row_products(both, both) == 300_000 * 128**2).all()
    assert (tile.row_products(slice(1, 2), slice(1)) == 300_000 * 128**2).all()
    assert (tile.value_squares == 300_000 * 128**2).all()
    product = tile.T.times(LeftFactor(np.full((1, 300_000), 0.3)))
    np.testing.assert_allclose(product, -128 * 0.3 * 300_000, rtol=1e-14)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("shape", [(90, 400), (400, 90)])
def test_the_direct_routes_are_exact(made, shape, kind, center):
    x = structured(shape, *kind)
    found = dsp.decompose(Counted(x, (50, 70)).array, 5, center=center, space="euclidean").compute()
    truth = dense_truth(x, center=center, space="euclidean")
    np.testing.assert_allclose(found.eigenvalues, truth.values[:5], rtol=1e-7)
    assert_matches(found, truth, atol=1e-5)
    assert made.called


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(("way", "side"), [each for each in WAYS if each[0] != "two passes"])
def test_iterations_leave_the_true_residuals_within_tol(made, way, side, kind, center):
    x = structured((200, 260), *kind)
    with forced(way, side) as method:
        found = dsp.decompose(x, 5, center=center, space="euclidean", method=method)
    truth = dense_truth(x, center=center, space="euclidean")
    np.testing.assert_allclose(found.eigenvalues, truth.values[:5], rtol=1e-7)
    assert true_residuals(found, truth).max() < 1e-6
    assert made.called


@pytest.mark.parametrize("shape", [(90, 400), (400, 90)])
@pytest.mark.parametrize("space", ["sphere", "euclidean"])
@pytest.mark.parametrize("option", ["weights", "feature_weights", "mask"])
def test_weights_and_masks_give_the_answer_of_floats(made, shape, space, option):
    x, rng = structured(shape, *KINDS["pixels"]), np.random.default_rng(1)
    values = rng.random(shape[option != "weights"])
    options = {option: values > 0.2 if option == "mask" else values, "space": space}
    found, truth = (dsp.decompose(dsp.Cohort(each, **options), 4) for each in (x, x.astype(float)))
    np.testing.assert_allclose(found.eigenvalues, truth.eigenvalues, rtol=1e-6)
    np.testing.assert_allclose(found.eigenvectors, truth.eigenvectors, atol=1e-6)
