import os
import platform
import subprocess
import sys
import weakref
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from dask.core import get_dependencies

import dasksphere as dsp
from dasksphere._storage.buffers import empty_block, reusing_buffers
from dasksphere.engine._passes import jobs
from tests.support import memory


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((260, 300_000), (90, 11_000)),
        ((700_000, 112), (9_000, 112)),
        ((200, 70, 80, 60), (200, 16, 32, 32)),
    ],
)
def test_no_task_needs_kept_data_that_two_tasks_read(shape, chunks):
    pcs = dsp.decompose(da.ones(shape, chunks=chunks, dtype="f4"), 12)
    graph = dict(pcs.__dask_graph__())
    reads = [
        sum(need[0].startswith("read-") for need in get_dependencies(graph, key)) for key in graph
    ]
    assert max(reads) == 1
    assert np.count_nonzero(reads) > 8


_FAULTS = """
import resource, numpy as np, psutil
from dasksphere.engine._passes.heap import recycling

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        np.ones(2**17) + np.ones(2**17)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

outside, idle = faults(), psutil.Process().memory_info().rss
with recycling():
    inside = faults()
    [np.ones(2**17) for _ in range(40)]
print(inside, psutil.Process().memory_info().rss - idle, outside)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_worker_reuses_its_temporaries_and_then_hands_them_back():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", _FAULTS], env=environment)
    inside, retained, outside = map(int, printed.split())
    assert 10 * inside < outside
    assert retained < 5e6


def test_results_of_data_that_are_not_kept_have_even_chunks():
    """Or saving would rechunk them, and hold them whole meanwhile."""
    with memory("1GB"):
        pcs = dsp.decompose(da.ones((1000, 5_000_000), chunks=(1000, 16_000), dtype="f4"), 20)
    assert len(set(pcs.eigenvectors.chunks[1][:-1])) == 1


def test_a_block_s_memory_serves_again_only_when_no_view_of_it_lives():
    shape, dtype = (2**11, 2**11), np.dtype("f4")
    with reusing_buffers():
        view = empty_block(shape, dtype).T[1:]
        memory = weakref.ref(view.base.base.obj)
        other = empty_block(shape, dtype)
        assert not np.shares_memory(view, other)
        del view
        assert np.shares_memory(empty_block(shape, dtype), memory())
    assert memory() is None


def test_a_block_and_its_encoded_chunk_each_get_their_own_memory_again():
    byte = np.dtype("u1")
    with reusing_buffers():
        first = [empty_block([size], byte) for size in (2**24, 2**25)]
        places = [each.ctypes.data for each in first]
        del first
        again = [empty_block([size], byte) for size in (2**24 + 1000, 2**25)]
        assert [each.ctypes.data for each in again] == places


def test_the_tasks_of_a_pass_reuse_their_memory():
    with mock.patch.object(jobs, "recycling", wraps=jobs.recycling) as recycling:
        dsp.decompose(da.eye(4), 2).compute()
    assert recycling.called
