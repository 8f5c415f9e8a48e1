"""Chains of passes, in which each reads the last one's output: what may stay in memory."""

from dataclasses import replace

import numpy as np

from dasksphere.engine._costs import Cost
from dasksphere.engine.iteration import run_once
from dasksphere.engine.lazy import Array, as_array, is_lazy
from dasksphere.engine.operator import Operator

_HELD_SHARE = 0.125  # of the budget, for what is held beside the data that are kept


def feeding(op: Operator) -> Operator:
    """For a pass whose output the next may keep. Two large arrays would not fit the budget, so the
    data are kept only if they are small."""
    layout = op.matrix.layout
    if layout.nbytes <= _HELD_SHARE * layout.resources.memory * layout.resources.processes:
        return op
    return replace(op, matrix=op.matrix.streamed())


def is_holdable(nbytes: float, op: Operator) -> bool:
    """Whether so many bytes are small beside the budget of `op`."""
    return nbytes <= _HELD_SHARE * op.matrix.layout.resources.memory


def held_if_small(array: Array, op: Operator, count: int) -> Array:
    """`array`, computed only once if `count` of its size are small beside the budget of `op`.

    A larger one is computed again whenever it is read, as any lazy array is.
    """
    if not (is_lazy(array) and is_holdable(count * array.nbytes, op)):
        return array
    held = run_once(np.asarray, array, name="hold", estimate=lambda: Cost(held=int(array.nbytes)))
    return as_array(held, array.shape, array.dtype)
