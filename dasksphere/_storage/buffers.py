"""Memory to read into, which serves again once it is dropped: new memory has to be faulted in."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np

REUSED_BYTES = 2**24  # up to which the allocator itself reuses an array's memory
_SIZES = range(REUSED_BYTES, 2**27)  # more should not lie idle
_MOST_WASTE = 2  # a buffer's size over its block's
_HEADROOM = 1 / 16  # for the next encoded chunk, which may be a little longer
_SPARES_A_THREAD = 3  # a block, and a chunk of it both encoded and decoded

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
    buffer = _spare_for(size)
    if buffer is None:
        buffer = np.empty(size + int(size * _HEADROOM), np.uint8)
    flat = np.frombuffer(buffer.data[:size], dtype)  # the base of every view that follows
    weakref.finalize(flat, _keep, buffer).atexit = False
    return flat.reshape(shape)


def _spare_for(size: int) -> np.ndarray | None:
    """The smallest that is large enough."""
    with _lock:
        sizes = list(map(len, _spare))
        fitting = [each for each in sizes if size <= each <= _MOST_WASTE * size]
        return _spare.pop(sizes.index(min(fitting))) if fitting else None


def _keep(buffer: np.ndarray) -> None:
    with _lock:
        if len(_spare) < _SPARES_A_THREAD * len(_threads):
            _spare.append(buffer)
