"""Keeping the tasks that run at once in a process within its memory and its cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dasksphere.engine._passes.blas_threads import blas_limited
from dasksphere.engine._passes.heap import hand_back

_ROUNDING = 1e-9  # so that n shares of 1 / n fit


class TaskLimits(NamedTuple):
    """The share of a process's working memory that a task takes, and its BLAS threads."""

    share: float
    blas_threads: int | None
    hands_back: bool = False  # whether what it frees is too much of the budget to leave idle


_state = threading.Condition()
_shares: dict[int, float] = {}  # of the running tasks, by thread


@contextmanager
def admitted(limits: TaskLimits) -> Iterator[None]:
    """Wait for room."""
    me = threading.get_ident()
    if me in _shares:  # the data are themselves the lazy output of a pass
        yield
        return
    with _state:
        _state.wait_for(lambda: sum(_shares.values()) + limits.share <= 1 + _ROUNDING)
        _shares[me] = limits.share
    try:
        with blas_limited(limits.blas_threads):
            yield
    finally:
        if limits.hands_back:
            hand_back()
        with _state:
            del _shares[me]
            _state.notify_all()
