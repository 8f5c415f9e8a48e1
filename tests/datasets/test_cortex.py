import tracemalloc

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasksphere import InputError, datasets


def unit_rows(x):
    values = x.values.astype(float)
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def test_default_cohort_has_the_size_and_spectrum_of_drydens_brains():
    x = datasets.cortical()
    assert x.sizes == {"subject": 74, "ray": 62_501}
    rows = unit_rows(x)
    omega = np.linalg.eigvalsh(rows @ rows.T / 74)[::-1]
    assert omega[0] == pytest.approx(0.99885, abs=5e-5)
    assert omega[1:3] / omega[1:].sum() == pytest.approx([0.269, 0.128], abs=0.01)


def test_a_large_sample_recovers_the_truth():
    rows = unit_rows(datasets.cortical(20_000, 384))
    truth = datasets.cortical_truth(384).compute()
    omega, gamma = np.linalg.eigh(rows.T @ rows / len(rows))
    omega, gamma = omega[::-1], gamma.T[::-1]
    np.testing.assert_allclose(omega[:120], truth.eigenvalues, rtol=0.06)
    # White noise leaves a Marchenko-Pastur bulk: within (1 +/- sqrt(264 / 20,000))^2 of its level.
    np.testing.assert_allclose(omega[120:], truth.noise_eigenvalue, rtol=0.26)
    assert np.abs(np.sum(gamma[:4] * truth.eigenvectors.values[:4], axis=1)).min() > 0.995
    assert abs(gamma[0] @ truth["mode"].values) > 1 - 1e-6


@pytest.mark.parametrize(
    ("n_rays", "atol"), [(1, 1e-12), (10, 1e-12), (2000, 1e-12), (70_000, 1e-3)]
)
def test_true_eigenvectors_are_orthonormal(n_rays, atol):
    vectors = datasets.cortical_truth(n_rays).eigenvectors.values
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=atol)


@given(st.integers(20, 140), st.integers(300, 1100))
def test_no_bit_depends_on_the_chunks(subjects, rays):
    whole = datasets.cortical(140, 1100, dtype=float).values
    assert np.array_equal(datasets.cortical(140, 1100, dtype=float, chunks=(subjects, rays)), whole)


def test_seeds_differ_and_a_larger_cohort_extends_a_smaller():
    small, other, large = dask.compute(
        datasets.cortical(5, 50), datasets.cortical(5, 50, seed=1), datasets.cortical(300, 50)
    )
    assert np.array_equal(large[:5], small)
    assert not np.allclose(small, other)


@pytest.mark.parametrize("shape", [(1000, 5_000_000), (16_000, 62_501), (15_000_000, 384)])
def test_describing_a_huge_cohort_computes_and_allocates_nothing(shape):
    tracemalloc.start()
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        x = datasets.cortical(*shape)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert x.shape == shape
    assert peak < 20e6


@pytest.mark.parametrize("bad", [{"n_subjects": 0}, {"n_rays": 2.5}, {"seed": -1}, {"dtype": int}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        datasets.cortical(**bad)
