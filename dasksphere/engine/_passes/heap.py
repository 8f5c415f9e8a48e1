"""A reserve of heap memory, from which a task's temporaries are served again and again.

dask starts its workers with MALLOC_TRIM_THRESHOLD_ set. glibc then maps every array over 128 kB
afresh, so that each temporary of each tile is faulted in page by page, unless the heap has a gap
that is large enough. So a task leaves such a gap. Elsewhere glibc reuses memory for arrays up to
the largest that it has seen freed, so it is shown one. No setting of the allocator is changed.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np

from dasksphere._storage.buffers import REUSED_BYTES

_PIECE_BYTES = 120_000  # small enough to come from the heap
_RESERVE_BYTES = 54_000_000  # within one of a thread's heaps, which hold 64 MB


@contextmanager
def recycling() -> Iterator[None]:
    """The last piece keeps the freed ones from being handed back, until the block ends."""
    _raise_reuse_limit()
    count = _RESERVE_BYTES // _PIECE_BYTES if "MALLOC_TRIM_THRESHOLD_" in os.environ else 0
    pieces = [np.empty(_PIECE_BYTES, np.uint8) for _ in range(count)]
    del pieces[:-1]
    yield


@cache
def _raise_reuse_limit() -> None:
    """Only once: a second array would lie in the heap, and NumPy would give that huge pages."""
    np.empty(REUSED_BYTES, np.uint8)  # never touched, so it costs no memory


def hand_back() -> None:
    """Return freed memory to the system. glibc would keep it for the threads that had used it."""
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
