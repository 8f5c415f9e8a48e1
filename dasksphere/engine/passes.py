"""One pass over the data: a kernel run on groups of blocks, and its partial results combined."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from math import ceil, prod
from typing import Any, NamedTuple, Self

import dask
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from dasksphere.engine.blocks import Frame
from dasksphere.engine.grid import Grid, Index, Region, merge_edges
from dasksphere.engine.layout import Layout
from dasksphere.engine.lazy import Array, Layer, Lazy, evaluate, is_lazy
from dasksphere.engine.resources import Resources, Turnstile, admitted
from dasksphere.engine.sources import Mosaic, Reader, Source

Kernel = Callable[..., Any]
_FAN_IN = 4
_SUMS_SHARE = 1 / 16  # of the budget, for partial sums beyond one a lane


class Job(NamedTuple):
    """One task's share of a pass."""

    kernel: Kernel
    regions: list[Region]
    turnstile: Turnstile
    reduce: np.ufunc


def _run(job: Job, read: Reader, frame: Frame, earlier: Any, *args: Any) -> Any:
    """Blocks are read one at a time, and only if the kernel asks for them."""
    blocks = (frame.block(region, read(region)) for region in job.regions if frame.uses(region))
    # Kernels check what they compute, and then name the value to blame.
    with admitted(job.turnstile), np.errstate(invalid="ignore", over="ignore"):
        return combine(job.reduce, job.kernel(blocks, *args), earlier)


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


def share_out(regions: list[Any], count: int) -> list[list[Any]]:
    count = max(1, min(count, len(regions)))
    cuts = [len(regions) * part // count for part in range(count + 1)]
    return [regions[start:stop] for start, stop in pairwise(cuts)]


def task_count(layout: Layout, nbytes: float, sum_bytes: int = 0) -> int:
    """Into how many tasks to cut so much reading: whole rounds of the lanes, where it fills one.

    A task should read several times as much as the sum that it sends on.
    """
    worthwhile = max(nbytes / max(4 * sum_bytes, 1), layout.slots, min(layout.lanes, 4))
    count = ceil(min(nbytes / layout.task_bytes, worthwhile) - 1e-9)
    return count if count < layout.lanes else ceil(count / layout.lanes) * layout.lanes


def chain_count(layout: Layout, tasks: int, sum_bytes: int) -> int:
    """Tasks hand their sum on in chains, since a tree would keep too many large sums alive."""
    affordable = int(layout.working_memory * _SUMS_SHARE) // max(sum_bytes, 1)
    return min(tasks, max(layout.slots, affordable) * layout.resources.processes)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A source seen as an n by p matrix, over which passes are run.

    A pass runs at once if neither the source nor an argument is lazy.
    """

    source: Source
    frame: Frame
    layout: Layout
    persisted: "KeptSource | None" = None

    @classmethod
    def of(cls, source: Source, frame: Frame) -> Self:
        resources = Resources.current() if source.lazy else Resources.local()
        itemsize = source.dtype.itemsize
        return cls(
            source, frame, Layout(source.chunks, itemsize, source.chunk_bytes, frame.p, resources)
        )

    @cached_property
    def _token(self) -> str:
        return tokenize(self.source, self.frame, self.layout.resources)

    def __dask_tokenize__(self) -> object:
        return self._token

    @cached_property
    def _readable(self) -> Source:
        return self.persisted or (KeptSource.of(self) if self.layout.keeps else self.source)

    def persist(self) -> Self:
        """With data that fit the budget read now, for passes that are computed one by one."""
        kept = self._readable
        if self.persisted or not isinstance(kept, KeptSource):
            return self
        return replace(self, persisted=kept.persist())

    def total(
        self, grid: Grid, kernel: Kernel, *args: Any, sum_bytes: int = 0, reduce: np.ufunc = np.add
    ) -> Any:
        """kernel(blocks, *args), reduced over all blocks. `sum_bytes` is the size of its result."""
        if not (self.source.lazy or is_lazy(*args)):
            jobs = self._jobs(kernel, share_out(grid.regions(), self.layout.lanes), reduce)
            return combine(reduce, *self._run_now(jobs, args))
        layer = Layer(_label(kernel), self, grid.edges, kernel, reduce.__name__, *args)
        groups = share_out(grid.regions(), task_count(self.layout, self.layout.nbytes, sum_bytes))
        jobs = self._jobs(kernel, groups, reduce)
        return layer.values(self._add_tasks(layer, [jobs], args, sum_bytes))[0]

    def banded(
        self,
        grid: Grid,
        axis: int,
        kernel: Kernel,
        finish: Callable[..., np.ndarray],
        *args: Any,
        shape: tuple[int, ...],
        dtype: Any,
    ) -> Array:
        """An array of shape (n, *shape) for axis 0, or (*shape, p) for axis 1, in bands of it.

        Each band is finish(sum of kernel(blocks, *args, band=band), band), with `band` its slice
        of rows or columns. A band of blocks that span the other axis goes to a single task.
        """
        unit_bytes = max(prod(shape), 1) * np.dtype(dtype).itemsize
        bands = list(self._bands(grid, axis, kernel, unit_bytes))
        place = 0 if axis == 0 else len(shape)
        if not (self.source.lazy or is_lazy(*args)):
            sums = self._run_now([job for _, jobs in bands for job in jobs], args)
            parts = [
                finish(combine(np.add, *(next(sums) for _ in jobs)), band) for band, jobs in bands
            ]
            return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=place)
        sizes = tuple(band.stop - band.start for band, _ in bands)
        layer = Layer(_label(kernel), self, grid.edges, axis, kernel, finish, sizes, *args)
        totals = self._add_tasks(layer, [jobs for _, jobs in bands], args, max(sizes) * unit_bytes)
        out = Layer("bands", layer.name, shape, dtype)
        last = out.argument(finish)
        for number, ((band, _), total) in enumerate(zip(bands, layer.values(totals), strict=True)):
            index = [0] * len(shape)
            index.insert(place, number)
            out.task(tuple(index), _call, last, out.argument(total), band)
        chunks = [(size,) for size in shape]
        return out.array((*chunks[:place], sizes, *chunks[place:]), dtype)

    def _bands(
        self, grid: Grid, axis: int, kernel: Kernel, unit_bytes: int
    ) -> Iterator[tuple[slice, list[Job]]]:
        layout, length = self.layout, grid.shape[axis]
        per_index = 1 if axis == 0 else prod(grid.shape[2:])
        longest = min(
            length * layout.task_bytes / layout.nbytes + grid.sides[axis] - 1,
            layout.block_bytes / (unit_bytes * per_index),
        )
        spans = len(grid) == grid.counts[axis]
        for start, stop in pairwise(merge_edges(grid.edges[axis], longest)):
            inside = tuple(edge for edge in grid.edges[axis] if start <= edge <= stop)
            band = slice(start, stop) if axis == 0 else self.frame.band(slice(start, stop))
            count = 1 if spans else task_count(layout, layout.nbytes * (stop - start) / length)
            groups = share_out(grid.with_edges(axis, inside).regions(), count)
            yield band, self._jobs(partial(kernel, band=band), groups, np.add, len(grid) == 1)

    def _jobs(
        self,
        kernel: Kernel,
        groups: list[list[Region]],
        reduce: np.ufunc,
        alone: bool | None = None,
    ) -> list[Job]:
        alone = len(groups) == 1 if alone is None else alone
        turnstile = Turnstile(None, None) if alone else self.layout.turnstile
        return [Job(kernel, regions, turnstile, reduce) for regions in groups]

    def _run_now(self, jobs: list[Job], args: tuple[Any, ...]) -> Iterator[Any]:
        def run(job: Job) -> Any:
            return _run(job, self.source, self.frame, None, *args)  # type: ignore[arg-type]

        if len(jobs) == 1:
            return iter([run(jobs[0])])
        with ThreadPoolExecutor(self.layout.slots) as pool:
            return pool.map(run, jobs)

    def _add_tasks(
        self, layer: Layer, sums: list[list[Job]], args: tuple[Any, ...], sum_bytes: int
    ) -> list[TaskRef]:
        """Add the tasks of each list of jobs, and return the key of each list's total."""
        readers = iter(
            self._readable.readers(layer, [job.regions for jobs in sums for job in jobs])
        )
        frame, shared = layer.argument(self.frame), [layer.argument(arg) for arg in args]
        totals = []
        for number, jobs in enumerate(sums):
            chains: list[Any] = [None] * chain_count(self.layout, len(jobs), sum_bytes)
            for step, job in enumerate(jobs):
                chain = step % len(chains)
                inputs = (job, next(readers), frame, chains[chain], *shared)
                chains[chain] = layer.task((number, 0, step), _run, *inputs)
            level = 0
            while len(chains) > 1:
                level += 1
                chains = [
                    layer.task((number, level, step), combine, jobs[0].reduce, *group)
                    for step, group in enumerate(share_out(chains, ceil(len(chains) / _FAN_IN)))
                ]
            totals.append(chains[0])
        return totals


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _label(kernel: Kernel) -> str:
    return dask.utils.funcname(kernel).strip("_").replace("_", "-")


class KeptSource(Source):
    """A source that is read once, into graph keys that every pass then shares."""

    def __init__(self, grid: Grid, dtype: np.dtype, holders: dict[Index, Lazy]) -> None:
        self.chunks, self.dtype, self._holders = grid, dtype, holders

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        grid, layout = matrix.layout.stored, matrix.layout
        cells = [i for i in np.ndindex(*grid.counts) if matrix.frame.uses(grid.region(i))]
        groups = share_out(cells, task_count(layout, layout.nbytes))
        layer = Layer("read", matrix)
        readers = matrix.source.readers(layer, [list(map(grid.region, group)) for group in groups])
        tasks = [
            layer.task((number,), _read_cells, read, {i: grid.region(i) for i in group})
            for number, (group, read) in enumerate(zip(groups, readers, strict=True))
        ]
        pairs = zip(groups, layer.values(tasks), strict=True)
        return cls(grid, matrix.source.dtype, {i: held for group, held in pairs for i in group})

    def __dask_tokenize__(self) -> object:
        return [held.key for held in self._holders.values()]

    def persist(self) -> Self:
        distinct = list({held.key: held for held in self._holders.values()}.values())
        done = {held.key: held for held in evaluate(*distinct, keep=True)}
        return type(self)(
            self.chunks, self.dtype, {i: done[h.key] for i, h in self._holders.items()}
        )

    def readers(self, layer: Layer, tasks: Sequence[Sequence[Region]]) -> list[Any]:
        readers = []
        for regions in tasks:
            cells = {i for region in regions for i, _ in self.chunks.overlaps(region)}
            held = {self._holders[i].key: self._holders[i] for i in cells if i in self._holders}
            needs = map(layer.argument, held.values())
            readers.append(Task(None, Mosaic, self.chunks, self.dtype, *needs))
        return readers


def _read_cells(read: Reader, regions: dict[Index, Region]) -> dict[Index, np.ndarray]:
    return {index: read(region) for index, region in regions.items()}
