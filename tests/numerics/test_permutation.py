import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasksphere.numerics import permutation
from dasksphere.numerics.permutation import Permutations

PERMUTATIONS = Permutations(np.arange(24) % 3, 20, seed=5)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=12), st.integers(1, 7))
def test_orders_stay_within_strata_whatever_the_batch(labels, batch):
    strata = np.unique(labels, return_inverse=True)[1]
    found = np.vstack(list(Permutations(strata, 10, 0).orders(batch)))
    np.testing.assert_array_equal(found, next(Permutations(strata, 10, 0).orders(99)))
    np.testing.assert_array_equal(found[0], np.arange(len(strata)))
    assert (np.sort(found, axis=1) == found[0]).all()
    assert (strata[found] == strata).all()


@pytest.fixture
def refits():
    """A term, its data, and (H, E) from least squares on each Freedman-Lane data set."""
    rng = np.random.default_rng(0)
    strata = PERMUTATIONS.strata
    columns, others, y = rng.normal(size=(3, 24, 2)) + rng.normal(size=(24, 1))
    y = np.hstack([y, rng.normal(size=(24, 2))])
    reduced = np.hstack([np.eye(3)[strata], others])
    full = np.hstack([reduced, columns])

    def left_by(model, data):
        return data - model @ np.linalg.lstsq(model, data)[0]

    pairs = []
    for order in next(PERMUTATIONS.orders(99)):
        data = y - left_by(reduced, y) + left_by(reduced, y)[np.argsort(order)]
        small, large = left_by(reduced, data), left_by(full, data)
        pairs.append((small.T @ small - large.T @ large, large.T @ large))
    term = permutation.Term.from_columns(columns, others, strata)
    np.testing.assert_allclose(term.estimator.T @ y, np.linalg.lstsq(full, y)[0][-2:])
    return term, y, pairs


def test_f_equals_refitting(refits):
    term, y, pairs = refits
    residuals = term.residuals(y)
    squares = permutation.squares_from_rows(next(PERMUTATIONS.of(term.basis)), residuals)
    shares = term.share(squares, (residuals**2).sum())
    expected = [np.trace(h) / 2 / (np.trace(e) / 17) for h, e in pairs]
    np.testing.assert_allclose(term.f_ratio(shares), expected)


def test_pillai_equals_refitting(refits):
    term, y, pairs = refits
    expected = [np.trace(h @ np.linalg.inv(h + e)) for h, e in pairs]
    np.testing.assert_allclose(permutation.permuted_pillai(term, y, PERMUTATIONS), expected)


def test_feature_shares_equal_refitting(refits):
    term, y, pairs = refits
    expected = np.array([np.diag(h) / np.diag(h + e) for h, e in pairs])
    with_constant = np.column_stack([y, np.full(24, 0.1)])
    weights = next(PERMUTATIONS.of(term.basis)).astype(np.float32)
    observed = permutation.feature_shares(term, with_constant[:, None])
    largest = permutation.largest_feature_shares(term, with_constant[:, None], weights)
    np.testing.assert_allclose(observed, [*expected[0], 0])
    np.testing.assert_allclose(largest, expected.max(axis=1), rtol=1e-5)


def test_ties_count_against_the_hypothesis():
    assert permutation.exceedance(0.1 + 0.2, np.array([0.1, 0.3, 0.4])) == 0.75


def test_the_gram_matrix_gives_the_same_squares_as_the_rows():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(450, 7)), rng.normal(size=(2, 5, 450))
    found = permutation.squares_from_gram(weights, rows @ rows.T)
    np.testing.assert_allclose(found, ((weights @ rows) ** 2).sum(axis=-1))
