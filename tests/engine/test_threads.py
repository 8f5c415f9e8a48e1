import multiprocessing
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from dasksphere.engine._math.long_rows import LongRows
from dasksphere.engine._passes.blas_threads import blas_limited
from dasksphere.engine._passes.threads import in_threads


def squares(count):
    return list(in_threads([partial(pow, number, 2) for number in range(count)], 2))


def test_a_job_may_run_jobs_in_turn():
    assert list(in_threads([partial(squares, 3)] * 4, 2)) == [[0, 1, 4]] * 4


def test_passes_share_their_threads():
    jobs = [threading.current_thread] * 4
    assert len({thread for _ in range(5) for thread in in_threads(jobs, 2)}) <= 2


def test_an_error_leaves_no_job_running_or_waiting():
    started, finished = [], []

    def slow():
        started.append(None)
        time.sleep(0.05)
        finished.append(None)

    with pytest.raises(ZeroDivisionError):
        list(in_threads([lambda: 1 / 0, *[slow] * 100], 2))
    count = len(finished)
    time.sleep(0.1)
    assert count == len(started) < 100


def test_threads_end_with_their_caller():
    used = []
    caller = threading.Thread(
        target=lambda: used.extend(in_threads([threading.current_thread] * 2, 2))
    )
    caller.start()
    caller.join()
    for thread in used:
        thread.join(10)
    assert [thread.is_alive() for thread in used] == [False, False]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_starts_its_own():
    squares(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(squares, (3,)).get(20) == [0, 1, 4]


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    """The tests run on one. This is set as the environment would, by a thread that then ends."""

    def allow(count):
        setter = threading.Thread(target=threadpool_limits, args=(count, "blas"))
        setter.start()
        setter.join()

    before = max(blas_threads())
    allow(2)
    yield
    allow(before)


def test_blas_gets_its_threads_back_when_the_first_task_ends_first(two_blas_threads):
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def first():
        with blas_limited(1):
            first_is_in.set()
            second_is_in.wait(10)
        first_is_out.set()

    def second():
        first_is_in.wait(10)
        with blas_limited(1):
            second_is_in.set()
            first_is_out.wait(10)
            return blas_threads()

    assert list(in_threads([first, second], 2)) == [None, {1}]
    assert blas_threads() == {2}
    with threadpool_limits(1):  # the user's own limits still take effect
        assert blas_threads() == {1}


def test_a_task_never_raises_the_users_limit(two_blas_threads):
    with threadpool_limits(1), blas_limited(2):
        assert blas_threads() == {1}


FIRST_TASKS_DURING_IMPORTS = """
import threading
from dasksphere.engine._passes.blas_threads import _SharedLimit

imports = threading.Thread(target=__import__, args=["scipy.stats"])
imports.start()
while imports.is_alive():
    with _SharedLimit().during_task(1):
        pass
print("done")
"""


def test_a_first_task_may_start_while_its_worker_still_imports():
    command = [sys.executable, "-c", FIRST_TASKS_DURING_IMPORTS]
    assert subprocess.check_output(command, text=True, timeout=60) == "done\n"


@pytest.mark.parametrize("dtype", [float, complex])
def test_threads_share_products_of_long_rows(dtype):
    rng = np.random.default_rng(0)
    basis, vectors = (rng.normal(size=(count, 20_001)).astype(dtype) for count in (40, 17))
    vectors *= 1 + 2j if dtype is complex else 1
    long = LongRows(3, partial(in_threads, threads=3))
    overlaps = long.overlaps(vectors, basis)
    assert len(long.by_columns(id, len(vectors), basis)) == 3
    np.testing.assert_allclose(overlaps, vectors @ basis.conj().T, atol=1e-10)
    np.testing.assert_allclose(long.mixed(overlaps, basis), overlaps @ basis, atol=1e-9)
