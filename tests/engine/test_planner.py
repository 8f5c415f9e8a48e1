import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import dasksphere as dsp
from dasksphere.engine import products
from dasksphere.engine._eigen import direct
from dasksphere.engine._passes import layout
from dasksphere.engine._passes.grid import Grid
from tests.support import (
    Counted,
    assert_matches,
    cohort_like,
    dense_truth,
    memory,
    nothing_computed,
)


def empty_store(shape, chunks):
    return zarr.create_array(
        zarr.storage.MemoryStore(), shape=shape, chunks=chunks, dtype="float32"
    )


@pytest.mark.parametrize(
    ("shape", "chunks", "route", "passes"),
    [
        ((1000, 500_000), (1000, 8000), "gram", 2),
        ((1_500_000, 384), (20_000, 384), "scatter", 2),
        ((74, 62_501), (1, 62_501), "gram", 1),
        ((16_000, 62_501), (1000, 2000), "krylov", 6),
        ((50_000, 300_000), (1, 300_000), "krylov", 10),
        ((100_000, 1_000_000), (1, 1_000_000), "krylov", 18),
    ],
)
def test_routes_fit_the_budget(shape, chunks, route, passes):
    with memory("2GB"), nothing_computed():
        plan = dsp.plan(empty_store(shape, chunks), 20)
    assert (plan.route, plan.passes) == (route, passes)
    assert plan.peak_memory < 2e9


def test_what_cannot_fit_is_refused_at_once():
    with memory("1GB"), nothing_computed():
        with pytest.raises(dsp.InputError, match="method='auto'"):
            dsp.decompose(empty_store((50_000, 60_000), (1000, 1000)), 5, method="gram")
        with pytest.raises(dsp.InputError, match="smaller chunks"):
            dsp.plan(empty_store((50_000, 60_000), (50_000, 60_000)))
        with pytest.raises(dsp.InputError, match="Gram matrix of 50,000"):
            dsp.open(empty_store((50_000, 60_000), (1000, 1000))).cache()
    with memory("plenty"), pytest.raises(dsp.InputError, match="'2GB'"):
        dsp.plan(np.eye(3))


def test_plan_says_what_to_do_about_one_subject_in_each_chunk():
    with memory("1GB"):
        assert "Rechunk" in repr(dsp.plan(empty_store((1000, 500_000), (1, 500_000)), 20))
        assert "Rechunk" not in repr(dsp.plan(empty_store((1000, 500_000), (1000, 8000)), 20))


def test_chunks_that_must_be_decoded_again_are_counted(monkeypatch):
    monkeypatch.setattr(layout, "SLACK", 2**17)
    x = cohort_like(20, 400)
    data = Counted(x, (1, 400))
    with memory("20kB"):
        plan = dsp.plan(data.array, 3)
        assert_matches(dsp.decompose(data.array, 3), dense_truth(x))
    assert data.passes == plan.passes > 2


def test_graphs_stay_small():
    with memory("2GB"), nothing_computed():
        assert len(dsp.gram(empty_store((100_000, 1_000_000), (1, 1_000_000))).data.dask) < 5000
        assert len(dsp.decompose(empty_store((1000, 500_000), (10, 100)), 5).__dask_graph__()) < 200


@pytest.mark.parametrize("space", ["sphere", "euclidean"])
def test_a_gram_matrix_beyond_the_budget_is_tiled_and_can_be_written(tmp_path, monkeypatch, space):
    monkeypatch.setattr(direct, "fits", lambda op, side: False)
    monkeypatch.setattr(products, "GRAM_SAMPLES", 0)
    x = cohort_like(23, 600, complex).reshape(23, 20, 30)
    mask = np.arange(600).reshape(20, 30) > 200
    data = Counted(x, (2, 5, 30))
    with memory("40kB"):
        tiles = dsp.gram(dsp.Cohort(data.array, mask=mask), space=space)
    tiles.to_zarr(tmp_path / "gram.zarr", consolidated=False)
    rows = dense_truth(x[:, mask], space=space).rows
    np.testing.assert_allclose(
        xr.open_zarr(tmp_path / "gram.zarr", consolidated=False).gram, rows @ rows.conj().T
    )
    assert 1 < data.passes <= tiles.data.numblocks[0]  # both triangles would take nearly twice that


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=5), min_size=2, max_size=3),
    st.integers(1, 200),
)
def test_merged_and_cut_grids_cover_each_element_once(chunks, elements):
    grid, axes = Grid.of(chunks), range(len(chunks))
    assert grid.merged(axes, elements).reads_of(grid) == 1
    for changed in (grid.merged(axes, elements), grid.cut(axes, elements)):
        hits = np.zeros(grid.shape, int)
        for region in changed.boxes():
            for _, part in grid.overlaps(region):
                hits[part] += 1
        assert (hits == 1).all()
    assert np.prod(grid.cut(axes, elements).sides) <= elements


def test_query_planning_is_refused_clearly(monkeypatch):
    monkeypatch.setattr(da, "array_expr_enabled", lambda: True)
    with pytest.raises(dsp.InputError, match="query-planning"):
        dsp.decompose(da.ones((3, 4)), 1)


def test_importing_and_running_change_no_global_state():
    script = """
import os, warnings
import dask.array, distributed, numkong, numpy, scipy.stats, threadpoolctl, xarray, zarr
def state():
    threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    settings = dask.config.config, dict(xarray.get_options()), zarr.config.config, numpy.geterr()
    return repr((settings, threads, warnings.filters, dict(os.environ)))
before = state()
from dasksphere import *
decompose(dask.array.eye(1500, chunks=500)[:100], 2).compute()
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
