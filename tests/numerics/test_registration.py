import numpy as np
import pytest
from numpy.testing import assert_allclose

from dasksphere.numerics.registration import fit_similarity


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_the_hands_match_the_reference(dataset, reference, loss):
    hands, expected = dataset("hands"), reference["hands"]["registration"][loss.upper()]
    fit = fit_similarity(hands["left"], hands["right_flipped"], loss=loss)
    for name in ("scale", "rotation", "translation"):
        assert_allclose(getattr(fit, name), expected[name], atol=1e-6)


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
def test_weights_repeat_landmarks_and_nan_leaves_them_out(loss):
    rng = np.random.default_rng(0)
    source = rng.normal(size=(9, 3))
    target = source + 0.2 * rng.normal(size=(4, 9, 3))
    counts = np.array([0, 1, 2, 3, 1, 1, 2, 1, 1])
    repeated = fit_similarity(source.repeat(counts, 0), target.repeat(counts, 1), loss=loss)
    target[:, 0] = np.nan
    weighted = fit_similarity(source, target, np.maximum(counts, 1), loss=loss)
    assert_allclose(weighted.apply(source), repeated.apply(source), atol=1e-7)
