import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasksphere.numerics import permutation


@given(st.lists(st.integers(0, 3), min_size=2, max_size=12), st.integers(1, 7))
def test_orders_stay_within_strata_whatever_the_batch(labels, batch):
    strata = np.unique(labels, return_inverse=True)[1]
    found = np.vstack(list(permutation.orders(strata, 10, 0, batch)))
    np.testing.assert_array_equal(found, next(permutation.orders(strata, 10, 0, 99)))
    np.testing.assert_array_equal(found[0], np.arange(len(strata)))
    assert (np.sort(found, axis=1) == found[0]).all()
    assert (strata[found] == strata).all()


@pytest.fixture
def refits():
    """A term, its data, and (H, E) from least squares on each Freedman-Lane data set."""
    rng = np.random.default_rng(0)
    strata = np.arange(24) % 3
    columns, others, y = rng.normal(size=(3, 24, 2)) + rng.normal(size=(24, 1))
    y = np.hstack([y, rng.normal(size=(24, 2))])
    reduced = np.hstack([np.eye(3)[strata], others])
    full = np.hstack([reduced, columns])

    def left_by(model, data):
        return data - model @ np.linalg.lstsq(model, data)[0]

    pairs = []
    for order in next(permutation.orders(strata, 20, 5, 99)):
        data = y - left_by(reduced, y) + left_by(reduced, y)[np.argsort(order)]
        small, large = left_by(reduced, data), left_by(full, data)
        pairs.append((small.T @ small - large.T @ large, large.T @ large))
    term = permutation.Term.from_columns(columns, others, strata)
    np.testing.assert_allclose(term.estimator.T @ y, np.linalg.lstsq(full, y)[0][-2:])
    return term, y, pairs


def test_f_equals_refitting(refits):
    term, y, pairs = refits
    residuals = term.residuals(y)
    shares = permutation.permuted_shares(
        term, lambda w: w @ residuals, (residuals**2).sum(), term.permuted(20, 5, values=300)
    )
    expected = [np.trace(h) / 2 / (np.trace(e) / 17) for h, e in pairs]
    np.testing.assert_allclose(term.f_ratio(shares), expected)


def test_pillai_equals_refitting(refits):
    term, y, pairs = refits
    expected = [np.trace(h @ np.linalg.inv(h + e)) for h, e in pairs]
    np.testing.assert_allclose(permutation.permuted_pillai(term, y, 20, 5), expected)


def test_feature_shares_equal_refitting(refits):
    term, y, pairs = refits
    expected = np.array([np.diag(h) / np.diag(h + e) for h, e in pairs])
    with_constant = np.column_stack([y, np.full(24, 0.1)])
    observed, largest = permutation.permuted_feature_shares(term, with_constant[:, None], 20, 5)
    np.testing.assert_allclose(observed, [*expected[0], 0])
    np.testing.assert_allclose(largest, expected[1:].max(axis=1), rtol=1e-5)


def test_ties_count_against_the_hypothesis():
    assert permutation.exceedance(0.1 + 0.2, np.array([0.1, 0.3, 0.4])) == 0.75
