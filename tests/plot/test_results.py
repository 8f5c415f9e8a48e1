import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dasksphere as dsp
from tests.support import cohort_like, dense_truth

X = xr.DataArray(cohort_like(6, 30), dims=("subject", "nm"), coords={"subject": list("abcdef")})


@pytest.mark.parametrize("x", [X, X.chunk(nm=10)], ids=["numpy", "lazy"])
def test_the_mode_is_drawn_as_dryden_draws_it(x):
    truth = dense_truth(X)
    below, mode, above = (line.get_ydata() for line in dsp.decompose(x, 3).plot_mode(2).lines)
    np.testing.assert_allclose(mode, np.abs(truth.values[0] ** 0.5 * truth.vectors[0]))
    assert abs((above - mode) @ truth.vectors[2]) == pytest.approx(3 * truth.values[2] ** 0.5)
    np.testing.assert_allclose(below + above, 2 * mode)


def test_after_centring_the_plots_start_at_component_zero():
    pcs = dsp.decompose(X, 3, center=True)
    np.testing.assert_allclose(pcs.plot_mode().lines[1].get_ydata(), dense_truth(X).mean)
    assert pcs.plot_scree().lines[0].get_xdata().tolist() == [0, 1, 2]


def test_scree_intervals_are_put_on_the_scale_of_the_shares():
    pcs = dsp.decompose(X, 3)
    ax = pcs.plot_scree(intervals=np.outer(pcs.eigenvalues, [0.5, 2]))
    share = pcs.explained_about_mode.values[2]
    np.testing.assert_allclose(
        ax.collections[0].get_segments()[1], [[2, share / 2], [2, 2 * share]]
    )


def test_groups_are_matched_by_label():
    pcs = dsp.decompose(X, 3)
    groups = pd.Series(list("yyyyxx"), index=list("fedcba"))
    first = pcs.plot_scores(groups=groups).collections[0]
    np.testing.assert_allclose(first.get_offsets(), pcs.scores[:2, 1:])


def test_a_component_that_was_not_computed_is_explained():
    with pytest.raises(dsp.InputError, match="at least 3"):
        dsp.decompose(X, 2).plot_scores()
