"""Memory for blocks, which serves again once one is dropped: new memory has to be faulted in."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np

from dasksphere.engine._passes.heap import REUSED_BYTES

# The allocator itself reuses less, and more should not lie idle.
_SIZES = range(REUSED_BYTES, 2**27)
_MOST_WASTE = 2  # a buffer's size over its block's

_lock = threading.RLock()  # a buffer can come back at any time, in the thread that holds this
_threads: set[int] = set()
_spare: list[np.ndarray] = []


@contextmanager
def reusing_buffers() -> Iterator[None]:
    """For a task of a pass. The last one to end lets the spare buffers go."""
    me = threading.get_ident()
    with _lock:
        is_outermost = me not in _threads
        _threads.add(me)
    try:
        yield
    finally:
        with _lock:
            if is_outermost:
                _threads.remove(me)
            if not _threads:
                _spare.clear()


def empty_block(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """As `np.empty`. Its memory is not used again while any view of it lives."""
    size = int(prod(shape)) * dtype.itemsize
    if size not in _SIZES or dtype.hasobject or threading.get_ident() not in _threads:
        return np.empty(shape, dtype)
    with _lock:
        buffer = _spare.pop() if _spare else None
    if buffer is None or not size <= len(buffer) <= _MOST_WASTE * size:
        buffer = np.empty(size, np.uint8)
    flat = np.frombuffer(buffer.data[:size], dtype)  # the base of every view that follows
    weakref.finalize(flat, _keep, buffer).atexit = False
    return flat.reshape(shape)


def _keep(buffer: np.ndarray) -> None:
    with _lock:
        if len(_spare) < len(_threads):
            _spare.append(buffer)
