"""The quick ways to leading eigenvectors miss none of them."""

import numpy as np
import pytest
from scipy import sparse

import dasksphere as dsp
from dasksphere.engine._math import thin_products
from dasksphere.engine._math.leading import leading_eigenpairs
from tests.support import assert_matches, dense_truth

SPECTRA = {
    "falling": 1 / np.arange(1, 301),
    "flat": np.linspace(2, 1, 300),
    "tied": np.r_[np.full(7, 2.0), 1 / np.arange(1, 294)],
    "low rank": np.r_[3.0, 2.0, np.zeros(298)],
}


@pytest.mark.parametrize("units", [1e-30, 1e30])
@pytest.mark.parametrize("name", SPECTRA)
def test_the_leading_pairs_of_a_matrix(name, units):
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((300, 300)))[0]
    matrix = (turn * SPECTRA[name] * units) @ turn.T
    values, vectors = leading_eigenpairs(matrix, 10)
    np.testing.assert_allclose(values[:-11:-1] / units, SPECTRA[name][:10], atol=1e-13)
    assert np.abs(matrix @ vectors - vectors * values).max() < 1e-13 * units


@pytest.mark.parametrize("k", [4, 25])
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(150, 400), (400, 150)])
def test_sparse_noise(shape, dtype, k):
    x = sparse.random_array(shape, density=0.1, dtype=dtype, rng=0)
    pcs = dsp.decompose(x, k, center=True, method="krylov")
    assert_matches(pcs, dense_truth(x.toarray(), center=True), atol=1e-4)


@pytest.mark.parametrize("copies", [3, 11])
def test_sparse_blocks_that_repeat_each_eigenvalue(copies):
    x = sparse.block_diag([sparse.random_array((30, 40), density=0.3, rng=0)] * copies)
    found = dsp.decompose(x, copies + 2, space="euclidean", method="krylov").eigenvalues
    exact = dense_truth(x.toarray(), space="euclidean").values[: copies + 2]
    np.testing.assert_allclose(found, exact, rtol=1e-9)


@pytest.mark.parametrize("small_kernels", [False, True])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("count", [1, 3, 20, 48])
@pytest.mark.parametrize("shape", [(1100, 700), (30, 192), (2048, 129)])
def test_a_product_in_pieces_is_the_whole_product(shape, count, order, small_kernels, monkeypatch):
    monkeypatch.setattr(thin_products, "small_products_pay", lambda: small_kernels)
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((count, shape[0]))
    matrix = np.asarray(rng.standard_normal(np.add(shape, 2)), order=order)[1:-1, 1:-1]
    np.testing.assert_allclose(thin_products.rows_times(rows, matrix), rows @ matrix, atol=1e-12)
