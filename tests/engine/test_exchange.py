"""Workers turn chunks of whole samples into kept bands of whole features."""

from unittest import mock

import dask.array as da
import numpy as np
import pytest
from distributed import Client, get_task_stream

import dasksphere as dsp
from dasksphere.engine._eigen import schemes
from dasksphere.engine._passes import layout
from dasksphere.labels.cohort import as_cohort
from tests.support import (
    LOOPBACK_CLUSTER,
    Counted,
    assert_matches,
    cohort_like,
    dense_truth,
    memory,
)

X = cohort_like(120, 1200)


@pytest.fixture(scope="module")
def cluster_client():
    with Client(n_workers=7, **LOOPBACK_CLUSTER) as client:
        yield client


@pytest.fixture
def client(cluster_client, monkeypatch):
    """The data fit its workers together, and none of them alone."""
    monkeypatch.setattr(layout, "BLOCK_BYTES", 2**16)
    with memory(int(1.3 * X.nbytes)):
        yield cluster_client


def exchanged(cohort):
    op = cohort.operator("euclidean")
    by_columns = op.on(op.matrix.kept_by_columns())
    assert by_columns.matrix.layout.exchanges
    assert by_columns.matrix.layout.stored.sides[0] == op.n
    return by_columns


def always_exchanging():
    """Data that are small enough for a test are quicker without."""
    usual = schemes.Scheme.price.fget
    price = property(lambda scheme: usual(scheme) * (not scheme.op.matrix.layout.exchanges))
    return mock.patch.object(schemes.Scheme, "price", price)


def test_a_decomposition_reads_once_and_its_plan_counts_the_bytes(client):
    data = Counted(X, (1, 1200))
    with always_exchanging():
        pcs = dsp.decompose(data.array, 3, method="krylov", tol=1e-9)
        plan = dsp.plan(pcs)
        assert_matches(pcs, dense_truth(X))
    assert data.passes == plan.passes == 1
    assert plan.moved > 0.8 * X.nbytes
    assert any("rechunk" in str(event) for event in client.run_on_scheduler(transitions))


def transitions(dask_scheduler):
    return [entry.key for entry in dask_scheduler.transition_log]


def test_masked_volumes_and_prepared_values_are_exchanged_too(client):
    mask = np.random.default_rng(0).random((10, 12, 10)) < 0.7
    mask[:3] = False
    volumes = dsp.Cohort(da.from_array(X.reshape(-1, *mask.shape), (1, -1, -1, -1)), mask=mask)
    inside = X[:, mask.ravel()]
    standardized = (inside - inside.mean(axis=0)) / inside.std(axis=0)
    prepared = dsp.prepare(volumes, standardize=True)
    for cohort, rows in [(volumes, inside), (as_cohort(prepared), standardized)]:
        found = exchanged(cohort).gram_times(np.eye(2, len(X)))
        np.testing.assert_allclose(found, rows[:2] @ rows.T, rtol=1e-9, atol=1e-9)


def test_bands_that_a_worker_takes_with_it_are_made_again(client):
    op = exchanged(dsp.Cohort(da.from_array(X, (1, 1200)))).persist()
    np.testing.assert_allclose(op.gram_times(np.eye(1, len(X))), X[:1] @ X.T)
    lost = next(w for w in client.cluster.workers.values() if "read-bands" in str(list(w.data)))
    client.sync(lost.close)
    np.testing.assert_allclose(op.gram_times(np.eye(2, len(X))), X[:2] @ X.T)


@pytest.mark.parametrize("stored", [True, False], ids=["zarr", "dask"])
def test_one_round_of_reads_goes_to_every_worker(cluster_client, tmp_path, stored):
    x = da.random.default_rng(0).normal(size=(7 * 2**12, 40), chunks=(2**12, 40))
    if stored:
        x.to_zarr(tmp_path / "x.zarr")
        x = da.from_zarr(tmp_path / "x.zarr")
    with mock.patch.object(layout, "BLOCK_BYTES", 2**21), get_task_stream() as stream:
        dsp.decompose(x, 2).eigenvalues.compute()
    readers = [task["worker"] for task in stream.data if task["key"][0].startswith("read-")]
    assert len(set(readers)) > 3
