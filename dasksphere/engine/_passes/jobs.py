"""The tasks of a pass: how many there are, what each runs, and how their results are combined."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from dasksphere._storage.buffers import reusing_buffers
from dasksphere.engine._costs import Costed, Estimate
from dasksphere.engine._passes.admission import TaskLimits, admitted
from dasksphere.engine._passes.heap import recycling
from dasksphere.engine._passes.layout import BLOCK_BYTES, Layout
from dasksphere.engine.lazy import Layer

Kernel = Callable[..., Any]
FAN_IN = 4
_SUMS_SHARE = 1 / 16  # of the budget, for partial sums beyond one a lane


class Reduction(NamedTuple):
    """What each task of one sum does."""

    kernel: Kernel
    limits: TaskLimits
    reduce: np.ufunc = np.add

    def run(self, items: Iterable[Any], earlier: Any, *args: Any) -> Any:
        # Kernels check what they compute, and then name the value to blame.
        quiet = np.errstate(invalid="ignore", over="ignore")
        with admitted(self.limits), recycling(), reusing_buffers(), quiet:
            return combine(self.reduce, self.kernel(items, *args), earlier)

    def add_tasks(
        self,
        layer: Layer,
        number: int,
        inputs: list[Any],
        args: list[Any],
        chain_count: int,
        estimate: Estimate,
    ) -> TaskRef:
        """Add a task for each of `inputs`, and return the key of their total."""
        chains: list[Any] = [None] * chain_count
        run = Costed(self.run, estimate)
        for step, items in enumerate(inputs):
            chain = step % chain_count
            chains[chain] = layer.task((number, 0, step), run, items, chains[chain], *args)
        level = 0
        while len(chains) > 1:
            level += 1
            chains = [
                layer.task((number, level, step), combine, self.reduce, *group)
                for step, group in enumerate(share_out(chains, ceil(len(chains) / FAN_IN)))
            ]
        return chains[0]


def combine(reduce: np.ufunc, *parts: Any) -> Any:
    """Reduce arrays, or tuples of them, and join lists. None is empty. No part is changed, since
    a retried task sees its inputs again."""
    given = [part for part in parts if part is not None]
    if len(given) < 2:
        return given[0] if given else None
    first = given[0]
    if isinstance(first, list):
        return [item for part in given for item in part]
    if isinstance(first, tuple):
        fields = (combine(reduce, *field) for field in zip(*given, strict=True))
        return getattr(first, "_make", tuple)(fields)
    total = np.asarray(reduce(first, given[1]))
    for part in given[2:]:
        reduce(total, part, out=total)
    return total


def share_out(boxes: list[Any], count: int) -> list[list[Any]]:
    count = max(1, min(count, len(boxes)))
    cuts = [len(boxes) * part // count for part in range(count + 1)]
    return [boxes[start:stop] for start, stop in pairwise(cuts)]


def task_count(layout: Layout, nbytes: float, sum_bytes: int = 0) -> int:
    """Into how many tasks to cut so much reading: whole rounds of the lanes, where it fills one.

    A task should read several times as much as the sum that it sends on, and at least as much
    where threads would otherwise be idle.
    """
    worthwhile = max(nbytes / max(4 * sum_bytes, 1), layout.slots, min(layout.lanes, 4))
    if nbytes / layout.lanes >= max(sum_bytes, BLOCK_BYTES):
        worthwhile = max(worthwhile, layout.lanes)
    count = ceil(min(nbytes / layout.task_bytes, worthwhile) - 1e-9)
    return count if count < layout.lanes else ceil(count / layout.lanes) * layout.lanes


def chain_count(layout: Layout, tasks: int, sum_bytes: int) -> int:
    """Tasks hand their sum on in chains, since a tree would keep too many large sums alive."""
    affordable = int(layout.working_memory * _SUMS_SHARE) // max(sum_bytes, 1)
    return min(tasks, max(layout.slots, affordable) * layout.resources.processes)
