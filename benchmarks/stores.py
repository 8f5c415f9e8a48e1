"""Synthetic zarr stores for the benchmarks, and running a contender in a process of its own."""

import multiprocessing
import shutil
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import zarr
from threadpoolctl import threadpool_limits

import dasksphere as dsp


@contextmanager
def cortical_store(shape, chunks, keep_in=None):
    """The path of a float32 array, in a group, with zarr's default codecs. Deleted unless kept."""
    folder = Path(keep_in or tempfile.mkdtemp())
    path = folder / f"{shape[0]}x{shape[1]}-in-{chunks[0]}x{chunks[1]}.zarr" / "radius"
    try:
        if not path.exists():
            # Thin chunks are slow to generate one by one, so each task writes many of them.
            groups = [
                -(-least // side) * side for least, side in zip((128, 1024), chunks, strict=True)
            ]
            values = dsp.datasets.cortical(*shape, chunks=tuple(groups)).data
            draft = path.parent.with_suffix(".draft")
            array = zarr.create_group(draft, overwrite=True).create_array(
                path.name,
                shape=shape,
                chunks=chunks,
                dtype="f4",
                dimension_names=("subject", "ray"),
            )
            with threadpool_limits(1):
                values.store(array, lock=False)
            draft.rename(path.parent)
        _warm(path)
        yield path
    finally:
        if keep_in is None:
            shutil.rmtree(folder)


def _warm(path):
    """Bring the store into the page cache, if it fits, so that no contender waits for the disk."""
    files = [file for file in path.rglob("*") if file.is_file()]
    if sum(file.stat().st_size for file in files) < psutil.virtual_memory().available / 2:
        for file in files:
            np.fromfile(file, np.uint8)


class PeakMemory:
    """A process's highest resident size while the block runs, and its size before, in bytes."""

    def __init__(self, pid=None):
        self._process, self._done = psutil.Process(pid), threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self):
        self.idle = self.peak = self._process.memory_info().rss
        self._watcher.start()
        return self

    def __exit__(self, *error):
        self._done.set()
        self._watcher.join()

    def _watch(self):
        while not self._done.wait(0.01):
            self.peak = max(self.peak, self._process.memory_info().rss)


def _measure(function, args, repeats):
    dsp.decompose([[1.0, 2.0]], 1)  # imports are not timed
    times = []
    with PeakMemory() as memory:
        for _ in range(repeats):
            start = time.perf_counter()
            result = function(*args)
            times.append(time.perf_counter() - start)
    return min(times), memory.peak, memory.idle, result


def isolated(function, *args, repeats=1):
    """The best seconds, the peak and idle memory, and the result, from a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, function, args, repeats).result()
