"""One process's peak memory, bytes read and profile, while something runs. Linux only."""

import ctypes
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

_IDLE = {
    "threading",
    "queue",
    "selectors",
    "concurrent.futures.thread",
    "multiprocessing.connection",
}
_LIBRARIES = ("dask", "distributed", "xarray", "pandas", "zarr", "matplotlib", "importlib")


class Seen(NamedTuple):
    peak: int  # bytes above the start
    read: int
    profile: Counter  # CPU seconds, by `_owner`

    def __add__(self, other):
        return Seen(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Watch(threading.Thread):
    def __init__(self):
        super().__init__()
        ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would hide this run's
        self._process, self._done, self._profile = psutil.Process(), threading.Event(), Counter()
        self._idle = self._peak = self._process.memory_info().rss
        self._read = self._process.io_counters().read_chars
        self._clocks = _thread_clocks()
        self.start()

    def run(self):
        while not self._done.wait(0.001):
            self._peak = max(self._peak, self._process.memory_info().rss)
            frames, earlier, self._clocks = sys._current_frames(), self._clocks, _thread_clocks()
            for ident, clock in self._clocks.items():
                if ident != self.ident and (owner := _owner(frames.get(ident))):
                    before = earlier.get(ident, 0)  # more, if a new thread has an old one's ident
                    self._profile[owner] += clock - before * (before <= clock)

    def seen(self):
        self._done.set()
        self.join()
        read = self._process.io_counters().read_chars - self._read
        return Seen(self._peak - self._idle, read, self._profile)


def _thread_clocks():
    """Each thread's CPU seconds. Unlike pthread's, the kernel's clock id is safe once it ends."""
    clocks = {}
    for thread in threading.enumerate():
        with suppress(OSError, TypeError):
            clocks[thread.ident] = time.clock_gettime(~thread.native_id << 3 | 6)
    return clocks


def _owner(frame):
    """The innermost function of dasksphere, or library with overheads of its own; None if idle."""
    if frame is None or frame.f_globals.get("__name__") in _IDLE:
        return None
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if package == "dasksphere":
            return f"{module.rpartition('.')[2]}.{frame.f_code.co_name}"
        if package in _LIBRARIES:
            return package
        frame = frame.f_back
    return "other"


def start_on_worker(dask_worker):
    dask_worker.watch = Watch()


def seen_on_worker(dask_worker):
    return dask_worker.watch.seen()
