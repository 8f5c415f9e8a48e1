"""What every decomposition promises, over shapes, chunkings, dtypes, routes and schedulers."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import dasksphere as dsp
from tests.support import (
    Counted,
    assert_matches,
    cohort_like,
    dense_truth,
    memory,
    nothing_computed,
)

SHAPES = {"wide": (24, 300), "tall": (300, 24), "square": (40, 40), "volume": (20, 6, 5, 7)}
CHUNKINGS = {
    "whole": lambda shape: shape,
    "subjects": lambda shape: (1 if shape[0] < 50 else 7, *shape[1:]),
    "features": lambda shape: (shape[0], *(size // 5 + 1 for size in shape[1:])),
    "ragged": lambda shape: tuple(size // 3 + 1 for size in shape),
}
DTYPES = ["float64", "float32", "int16", "complex128", "complex64"]
TOO_SMALL_TO_KEEP = "4kB"


def values_of(shape, dtype):
    return cohort_like(shape[0], int(np.prod(shape[1:])), dtype).reshape(shape)


@pytest.fixture(scope="module")
def cluster_client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    name = "threads" if request.param == "threads" else request.getfixturevalue("cluster_client")
    with dask.config.set(scheduler=name):
        yield name


def cases():
    """Every shape with every chunking, and each dtype with each of both."""
    for i, shape in enumerate(SHAPES):
        for j, chunking in enumerate(CHUNKINGS):
            yield shape, chunking, DTYPES[(i + j) % 5]
            yield shape, chunking, DTYPES[(i + j + 3) % 5]


@pytest.mark.parametrize(("shape", "chunking", "dtype"), list(cases()))
def test_the_answer_is_that_of_numpy_input_signs_included(scheduler, shape, chunking, dtype):
    values = values_of(SHAPES[shape], dtype)
    expected = dsp.decompose(values, 4)
    assert_matches(expected, dense_truth(values))
    with memory(TOO_SMALL_TO_KEEP if dtype != "float32" else "1GB"):
        found = dsp.decompose(da.from_array(values, CHUNKINGS[chunking](values.shape)), 4).compute()
    for name, variable in expected.variables.items():
        xr.testing.assert_allclose(found.variables[name], variable, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("budget", [TOO_SMALL_TO_KEEP, "1GB"])
@pytest.mark.parametrize(("shape", "chunking", "dtype"), list(cases())[::2])
def test_nothing_is_read_early_and_reads_are_as_planned(shape, chunking, dtype, budget):
    data = Counted(values_of(SHAPES[shape], dtype), CHUNKINGS[chunking](SHAPES[shape]))
    with memory(budget), nothing_computed():
        planned, pcs = dsp.plan(data.array, 4), dsp.decompose(data.array, 4)
        assert "lazy" in repr(pcs)
        repr(planned), repr(dsp.Cohort(data.array)), pcs.to_dataset(), pcs.mode
        pcs.inverse_transform(pcs.transform(data.array))
    assert planned.lazy
    assert data.passes == 0
    pcs.compute()
    lone_chunk = data.array.npartitions == 1  # which dask holds between the passes
    assert data.passes == (1 if lone_chunk else planned.passes)
    assert planned.passes == (1 if budget == "1GB" else 2)


@pytest.mark.parametrize("shape", ["wide", "tall"])
def test_eigenvalues_alone_take_one_read(shape):
    data = Counted(values_of(SHAPES[shape], float), 12)
    with memory(TOO_SMALL_TO_KEEP):
        dsp.decompose(data.array, 3).eigenvalues.compute()
    assert data.passes == 1


def test_results_share_one_gram_matrix():
    data = Counted(values_of(SHAPES["wide"], complex), (24, 50))
    with memory(TOO_SMALL_TO_KEEP):
        dask.compute(
            dsp.decompose(data.array, 3).eigenvalues,
            dsp.gram(data.array),
            dsp.decompose(data.array, 5, center=True, space="euclidean").scores,
        )
    assert data.passes == 1


def test_results_come_back_in_order(scheduler):
    values = values_of(SHAPES["wide"], complex)
    x = da.from_array(values, (24, 50))
    first, total, products, second = dask.compute(
        dsp.decompose(x, 2),
        x.sum(),
        dsp.gram(x, space="euclidean"),
        dsp.decompose(x, 3, center=True),
    )
    assert_matches(first, dense_truth(values))
    np.testing.assert_allclose(total, values.sum())
    np.testing.assert_allclose(products, values @ values.conj().T)
    assert_matches(second, dense_truth(values, center=True))


def test_a_persisted_result_reads_no_more():
    values = values_of(SHAPES["wide"], float)
    data = Counted(values, (24, 50))
    held = dsp.decompose(data.array, 3).persist()
    before = data.passes
    assert_matches(held, dense_truth(values))
    assert data.passes == before == 1


def test_a_client_computes_and_persists_results(cluster_client):
    values = values_of(SHAPES["tall"], float)
    with dask.config.set(scheduler=cluster_client), memory(TOO_SMALL_TO_KEEP):
        pcs = dsp.decompose(cluster_client.persist(da.from_array(values, 50)), 3)
        assert_matches(cluster_client.compute(pcs).result(), dense_truth(values))
        assert_matches(cluster_client.persist(pcs), dense_truth(values))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("space", ["sphere", "euclidean"])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"), [("wide", complex), ("tall", complex), ("volume", float)]
)
def test_every_route_gives_the_same_answer(shape, dtype, center, space, weighted):
    values = values_of(SHAPES[shape], dtype)
    weights = np.arange(len(values)) % 4 if weighted else None
    cohort = dsp.Cohort(values, weights=weights)
    results = [
        dsp.decompose(cohort, 4, center=center, space=space, method=method)
        for method in ("gram", "scatter", "krylov")
    ]
    for pcs in results:
        assert_matches(pcs, dense_truth(values, center=center, space=space, weights=weights))
        np.testing.assert_allclose(pcs.eigenvectors, results[0].eigenvectors, atol=1e-7)
        np.testing.assert_allclose(pcs.transform(values), pcs.scores, atol=1e-7)
