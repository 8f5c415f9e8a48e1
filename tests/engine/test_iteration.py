"""Lazy iterations run once, report, stop when nobody waits, and leave nothing behind."""

import gc
import threading
import time
from collections import Counter
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from distributed import Client, get_worker

import dasksphere as dsp
from dasksphere.engine import _driver, _progress
from dasksphere.engine.iteration import iterate, report, warn
from dasksphere.engine.lazy import array_of, as_array, defer, evaluate
from dasksphere.engine.span import Span
from tests.support import (
    LOOPBACK_CLUSTER,
    Counted,
    cohort_like,
    dense_truth,
    memory,
    nothing_computed,
    wait_until,
)

X = cohort_like(60, 40)
steps = Counter()


def power_method(op, name, start=None):
    vector = np.ones((1, op.p)) if start is None else start
    for _ in range(100):
        steps[name] += 1
        image = array_of(op.combine(op.inner(vector).conj().T))
        image /= np.linalg.norm(image)
        residual, vector = np.linalg.norm(image - vector), image
        report(residual, 1e-9)
        if residual < 1e-9:
            return vector
    raise dsp.ConvergenceError("no mode")


def mode_of(array, name):
    op = dsp.Cohort(array).operator("sphere")
    return as_array(iterate(power_method, op, name, name="mode"), (1, op.p))


def assert_is_mode(vector, x=X):
    assert abs(np.vdot(dense_truth(x).vectors[0], vector)) == pytest.approx(1, abs=1e-12)


def endless(op, name):
    while True:
        steps[name] += 1
        evaluate(op.mean())


def has_stopped(name):
    before = steps[name]
    time.sleep(0.3)
    return steps[name] == before


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, **LOOPBACK_CLUSTER) as client:
        yield client


@pytest.fixture(autouse=True)
def on_threads():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request, client):
    with dask.config.set(scheduler="threads" if request.param == "threads" else client):
        yield


def test_an_iteration_waits_and_then_runs_once(anywhere, request):
    data, name = Counted(X, (20, 40)), request.node.name
    mode, again = mode_of(data.array, name), mode_of(data.array, name)
    assert (data.passes, steps[name]) == (0, 0)
    assert_is_mode(mode.compute())
    taken = steps[name]
    assert_is_mode(-(-again).compute())
    assert (data.passes, steps[name]) == (1, taken)


def test_what_an_iteration_started_from_is_not_read_again(anywhere, request):
    data = Counted(X, (20, 40))
    op = dsp.Cohort(data.array).operator("sphere")
    mode = iterate(power_method, op, request.node.name, op.mean()[None], name="mode")
    assert_is_mode(evaluate(mode)[0])
    passes = data.passes
    assert evaluate(defer(np.linalg.norm, mode))[0] == pytest.approx(1)
    assert data.passes == passes


def test_an_iteration_on_the_output_of_another(anywhere, request):
    first, second = request.node.name, request.node.name + " again"
    array = Counted(X, (30, 40)).array
    with memory("1kB"):
        mode = mode_of(array, first)
        found = mode_of(array + 5 * mode, second).compute()
    assert_is_mode(found, X + 5 * mode.compute())
    mode_of(X, "in memory " + first)
    assert steps[first] == steps["in memory " + first]


def test_an_iteration_that_failed_raises_each_time(anywhere):
    bad = X.copy()
    bad[7, 3] = np.nan
    mode = mode_of(Counted(bad, (20, 40)).array, "failing")
    for _ in range(2):
        with pytest.raises(dsp.InputError, match="Sample 7"):
            mode.compute()


def test_the_residual_and_the_time_left_are_shown(anywhere, capsys, monkeypatch):
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(_driver, "_REPORT_SECONDS", 0)
    shown = []
    monkeypatch.setattr(_progress.tqdm, "set_postfix_str", lambda _, text, **__: shown.append(text))
    with dask.config.set({"dasksphere.progress": True}):
        mode = mode_of(Counted(X, (20, 40)).array, "shown")
        mode.compute()
        wait_until(lambda: len(shown) > 2 and not _progress.IterationBars._open)
    assert "of 1e-09" in shown[0]
    assert "left" in shown[2]
    assert "mode" in capsys.readouterr().err


def test_a_warning_reaches_the_user(anywhere):
    op = dsp.Cohort(Counted(X, (20, 40)).array).operator("sphere")
    with pytest.warns(UserWarning, match="mirror"):
        evaluate(iterate(lambda _: warn("mirror images"), op, name="warning"))


def test_an_interrupted_iteration_stops():
    op = dsp.Cohort(Counted(X, (20, 40)).array).operator("sphere")

    def interrupt():
        wait_until(lambda: steps["interrupted"] > 1)
        raise KeyboardInterrupt

    result = as_array(iterate(endless, op, "interrupted", name="endless"))
    other = dask.array.from_delayed(dask.delayed(interrupt)(), (), float)
    with pytest.raises(KeyboardInterrupt):
        dask.compute(result, other, num_workers=2)
    wait_until(lambda: has_stopped("interrupted"))


def test_a_cancelled_iteration_stops_and_frees_the_cluster(client):
    with dask.config.set(scheduler=client):
        op = dsp.Cohort(Counted(X, (20, 40)).array).operator("sphere")
        future = client.compute(as_array(iterate(endless, op, "cancelled", name="endless")))
        wait_until(lambda: steps["cancelled"] > 1)
        future.cancel()
        wait_until(lambda: has_stopped("cancelled"))
        wait_until(lambda: gc.collect() >= 0 and not client.cluster.scheduler.tasks)


@pytest.mark.parametrize("dropped_first", [False, True])
def test_a_cluster_holds_a_result_only_while_it_can_be_asked_for(client, dropped_first):
    tasks = client.cluster.scheduler.tasks
    with dask.config.set(scheduler=client):
        mode = mode_of(Counted(X, (20, 40)).array, "held")
        future = client.compute(mode)
        if dropped_first:
            mode = None
        assert_is_mode(future.result())
        del future
        if not dropped_first:
            wait_until(lambda: gc.collect() >= 0 and len(tasks) == 1)
            del mode
        wait_until(lambda: gc.collect() >= 0 and not tasks)


def test_a_graph_built_before_the_cluster_iterates_on_it(client):
    def where(op):
        return get_worker().address, op.matrix.layout.resources.workers

    op = dsp.Cohort(Counted(X, (20, 40)).array).operator("sphere")
    address, workers = client.compute(iterate(where, op, name="where")).result()
    assert address in client.nthreads()
    assert workers == 2


def test_two_threads_share_one_run():
    mode = mode_of(Counted(X, (20, 40)).array, "shared")
    threads = [threading.Thread(target=mode.compute) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    mode_of(X, "alone")
    assert steps["shared"] == steps["alone"]


def from_included(op, included):
    return power_method(op, "span", included)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    ("shape", "passes"), [((60, 40), 1), ((30, 40_000), 3), ((40_000, 30), None)]
)
def test_a_method_of_inner_products_gives_one_answer_on_every_route(shape, passes, dtype):
    x = cohort_like(*shape, dtype)
    data = Counted(x, (shape[0] // 2, shape[1] // 2) if shape[0] < 100 else (10_000, 30))
    with memory("5MB"), nothing_computed():
        span = Span.of(dsp.Cohort(data.array).operator("sphere"), np.ones((1, shape[1]), dtype))
        found = span.iterate(from_included, name="mode")
        mode = span.lift(as_array(found, (1, span.size), dtype))
    assert_is_mode(mode.compute(), x)
    assert data.passes == passes if passes else data.passes > 3


def test_small_arguments_travel_with_their_tasks(client):
    driver = _driver.ClusterDriver("sharing", "sharing", client)
    small, middling, large = (np.arange(size) for size in (10, 30_000, 40_000))
    assert driver.share(small)() is small
    assert driver.share(middling) is None
    for value in (large, SimpleNamespace(values=large)):
        assert driver.share(value).key in client.who_has()
