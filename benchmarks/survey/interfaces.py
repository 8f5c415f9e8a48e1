"""Running a trial through NumPy, xarray over zarr, a cluster or the command line."""

import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import dask
import numpy as np
import psutil
import zarr
from distributed import Client
from numcodecs import Zstd

from benchmarks.survey.inputs import OWN
from benchmarks.survey.watch import Seen, Watch, seen_on_worker, start_on_worker

_ENOUGH_SECONDS, _MOST_REPEATS = 0.08, 7
LONG_SECONDS = 3.0  # a run so long is not repeated


def best(function, before=lambda: None, least=2):
    """The shortest of a few runs, and the last result. A first run may fault in new memory."""
    times = []
    while len(times) < _MOST_REPEATS and sum(times) < (
        LONG_SECONDS if len(times) < least else _ENOUGH_SECONDS
    ):
        before()
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def clear(data):
    shutil.rmtree(data.out.parent, ignore_errors=True)
    data.out.parent.mkdir()


def chunk_files(data):
    return [file for file in (data.store / "x" / "c").rglob("*") if file.is_file()]


def decoding_seconds(data):
    """Of zstd alone, on every core."""
    array, files = zarr.open_array(data.store / "x"), chunk_files(data)

    def decode(part):
        out = np.empty(array.chunks, array.dtype)
        for file in part:
            Zstd().decode(np.fromfile(file, np.uint8), out)

    cores = os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        return best(lambda: list(pool.map(decode, (files[i::cores] for i in range(cores)))))[0]


class InProcess:
    def __init__(self, name):
        self.name = name

    def start_seconds(self):
        """What the interface costs any program, floor and peers included."""
        return 0.0

    def input(self, data):
        return None if data.kind is OWN else data.values if self.name == "numpy" else data.lazy

    def run(self, trial, data):
        result = trial.run(self.input(data))
        return dask.compute(result, traverse=isinstance(result, tuple))[0]

    def settle(self, data):
        self.input(data)
        clear(data)

    def watched(self, trial, data):
        watch = Watch()
        try:
            self.run(trial, data)
        finally:
            seen = watch.seen()
        return seen


class Cluster(InProcess):
    def __init__(self, client):
        self.name, self.client = "cluster", client

    @classmethod
    @contextmanager
    def started(cls):
        addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=2, threads_per_worker=1, **addresses) as client:
            yield cls(client)

    def start_seconds(self):
        return best(lambda: dask.delayed(int)().compute())[0]

    def settle(self, data):
        """Until the scheduler forgets the last run's keys, the next one would reuse them."""
        super().settle(data)
        deadline = time.monotonic() + 0.5  # a trial may keep data on purpose
        while self.client.cluster.scheduler.tasks and time.monotonic() < deadline:
            time.sleep(0.002)

    def watched(self, trial, data):
        self.client.run(start_on_worker)
        try:
            here = super().watched(trial, data)
        finally:
            there = self.client.run(seen_on_worker)
        return sum(there.values(), here)


class Command(InProcess):
    def __init__(self, bytecode):
        self.name, self._imports = "command", {}
        cached = {"PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""}
        self._environment = os.environ | cached  # as after an install

    def start_seconds(self):
        arguments = [sys.executable, "-c", "import numpy, zarr"]
        return best(lambda: subprocess.run(arguments, check=True, env=self._environment))[0]

    def run(self, trial, data):
        self._peak_of(trial, data)

    def _peak_of(self, trial, data):
        """The whole process's memory."""
        arguments = [sys.executable, "-m", "dasksphere", *map(str, trial.command)]
        process, peak = (
            psutil.Popen(
                arguments, stdout=subprocess.DEVNULL, cwd=data.out.parent, env=self._environment
            ),
            0,
        )
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.01)
        if process.wait():
            raise subprocess.CalledProcessError(process.wait(), arguments)
        return peak

    def watched(self, trial, data):
        """A child's reading counts as its parent's. The first run's stands for the imports."""
        before = psutil.Process().io_counters().read_chars
        peak = self._peak_of(trial, data)
        read = psutil.Process().io_counters().read_chars - before
        imports = self._imports.setdefault(trial.run.__code__, read - stored_bytes(data))
        return Seen(peak, read - imports, Counter())


def stored_bytes(data):
    return 0 if data.kind is OWN else sum(file.stat().st_size for file in chunk_files(data))
