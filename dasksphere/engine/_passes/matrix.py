"""One pass over the data: a kernel run on groups of blocks, and its partial results combined."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, pairwise
from math import prod
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef
from dask.utils import funcname
from numpy.typing import DTypeLike

from dasksphere._math.tile_sizes import CACHE_TILE
from dasksphere._tokens import tokenize
from dasksphere.engine._costs import Cost
from dasksphere.engine._passes.blocks import Block, ColumnMap
from dasksphere.engine._passes.grid import Box, Grid, merge_edges
from dasksphere.engine._passes.jobs import Kernel, Reduction, combine, share_out, task_count
from dasksphere.engine._passes.kernels import exhaust
from dasksphere.engine._passes.layout import KEPT_SHARE, SLACK, Layout
from dasksphere.engine._passes.model import Demand, PassModel
from dasksphere.engine._passes.resources import Resources
from dasksphere.engine._passes.threads import in_threads
from dasksphere.engine._sources.base import ArraySource, Data, Reader, Source
from dasksphere.engine._sources.kept import KeptSource
from dasksphere.engine._sources.mapped import MappedSource
from dasksphere.engine._sources.selected import SelectedRows
from dasksphere.engine.lazy import Array, Layer, is_lazy

_PLAIN = Demand()


class _Total(NamedTuple):
    """One sum of a pass."""

    kernel: Kernel
    groups: list[list[Box]]  # the blocks of each task


@dataclass(frozen=True, eq=False)
class Matrix:
    """A source seen as an n by p matrix, over which passes are run.

    A pass runs at once if neither the source nor an argument is lazy.
    """

    source: Source
    frame: ColumnMap
    layout: Layout
    persisted: Data | None = None

    @classmethod
    def of(
        cls,
        source: Source,
        frame: ColumnMap,
        resources: Resources | None = None,
        keep: bool | None = None,
    ) -> Self:
        if isinstance(source, KeptSource):
            return cls(source.origin, frame, replace(source.layout, p=frame.p), source)
        resources = resources or (Resources.current() if source.lazy else Resources.local())
        sizes = source.dtype, source.chunk_bytes, frame.p
        options = resources, keep, source.reads_ahead
        return cls(source, frame, Layout(source.chunks, *sizes, *options, density=source.density))

    @cached_property
    def _token(self) -> str:
        layout = self.layout
        choices = layout.keep, layout.reserved, layout.keeps_columns
        return tokenize(self.source, self.frame, layout.resources, *choices)

    def __dask_tokenize__(self) -> object:
        return self._token

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the graphs that it remembers."""
        return type(self), (self.source, self.frame, self.layout, self.persisted)

    @property
    def unchecked(self) -> Self:
        """Without the check of unit length, to share reads with results that do not make it."""
        # Caching `self` would make a cycle, and kept data would wait for the garbage collector.
        return self._without_check if self.frame.expect_unit else self

    @cached_property
    def _without_check(self) -> Self:
        return replace(self, frame=replace(self.frame, expect_unit=False))

    @cached_property
    def _keeper(self) -> "Matrix":
        """Of the values that are kept. Unless the mapped ones are asked for, those are the raw
        ones, so that one copy serves every preparation, fold and weighting of a cohort."""
        source, layout = self.source, replace(self.layout, reserved=0)
        frame = ColumnMap(self.frame.shape, self.frame.mask)
        if isinstance(source, MappedSource) and not layout.keep:
            source = source.raw
            own = Matrix.of(source, frame, layout.resources).layout
            layout = replace(own, keeps_columns=layout.keeps_columns)
        return Matrix(source, frame, layout)

    @cached_property
    def _kept(self) -> Data:
        if self.persisted:
            return self.persisted
        if isinstance(self.source, MappedSource) and self.source is not self._keeper.source:
            return self.source.over(self._kept_blocks)
        return self._kept_blocks

    @cached_property
    def _kept_blocks(self) -> KeptSource:
        keeper = self._keeper
        return KeptSource.of(keeper.source, keeper.frame, keeper.layout, keeper._token)

    @property
    def kept_name(self) -> str | None:
        """Of the data that passes will read once and keep, unless those are there already."""
        return self._keeper._token if self.layout.keeps and not self.persisted else None

    @property
    def kept_here(self) -> list[Any]:
        """Values for a task to take, so that data kept in this process last while it runs."""
        is_here = self.kept_name and not self.layout.resources.workers
        return self._kept_blocks.values if is_here else []

    def _source_for(self, grid: Grid) -> Source:
        return self._kept if self.layout.draws_on_kept(grid) else self.source

    def persist(self) -> Self:
        """With data that fit the budget read now, for passes that are computed one by one."""
        if self.persisted:
            return self
        if self.layout.keeps:
            return replace(self, persisted=self._kept.persist())
        source = self.source.persist()
        return self if source is self.source else replace(self, source=source)

    def streamed(self) -> Self:
        """With the data read at every pass, which leaves the whole budget to the passes."""
        if self.persisted or not self.layout.keeps:
            return self
        return replace(self, layout=replace(self.layout, keep=False))

    def kept_by_columns(self) -> Self:
        """With the data kept in bands of whole features, if there is room for a second copy."""
        layout, columns = self.layout, replace(self.layout, keeps_columns=True)
        has_room = 2 * layout.kept_bytes <= KEPT_SHARE * layout.resources.memory
        if self.persisted or not (layout.spread and has_room) or columns.stored == layout.stored:
            return self
        return replace(self, layout=columns)

    def leaving(self, reserved: int) -> Self:
        """With so many bytes of each process's budget left for something else."""
        if reserved == self.layout.reserved:
            return self
        return replace(self, layout=replace(self.layout, reserved=reserved))

    @cached_property
    def seldom_read(self) -> Self:
        """For a pass or two. Decoding a local store again is quicker than filling new memory."""
        layout = self.layout
        if layout.resources.workers or layout.nbytes < SLACK or not self.source.is_local_store:
            return self
        streamed = self.streamed().leaving(layout.kept_bytes)  # other passes may still keep them
        grid = streamed.layout.columns if layout.wide else streamed.layout.rows
        suits = streamed.layout.reads(grid) == 1 and len(grid) >= 2 * layout.lanes
        return streamed if suits else self

    def may_overwrite(self, grid: Grid) -> bool:
        """Whether each block belongs to its task alone."""
        return self.source.is_local_store and not self.layout.draws_on_kept(grid)

    def laid_out_again(self) -> Self:
        """For the workers that are there now."""
        resources = self.layout.resources.refreshed()
        if self.persisted or resources == self.layout.resources:
            return self
        return replace(self, layout=replace(self.layout, resources=resources))

    def select(self, rows: np.ndarray) -> "Matrix":
        """Of the samples at these rising positions."""
        names = None if self.frame.names is None else self.frame.names[rows]
        from_memory = self.layout.keeps and self.layout.in_memory
        source = SelectedRows(self._kept if from_memory else self.source, rows)
        return Matrix.of(source, replace(self.frame, names=names), self.layout.resources)

    def small_block(self) -> Block | None:
        """The whole of an array in memory that is too small to be worth laying out."""
        if not isinstance(self.source, ArraySource) or prod(self.source.shape) > CACHE_TILE:
            return None
        box = tuple(slice(0, size) for size in self.source.shape)
        return self.frame.block(box, self.source(box))

    def model(self, grid: Grid, demand: Demand = _PLAIN, tasks: int | None = None) -> PassModel:
        work = demand.work * (4 if self.source.dtype.kind == "c" else 1)
        masked = self.frame.mask is not None
        return PassModel(self.layout, grid, replace(demand, work=work), masked, tasks)

    def cost(self, model: PassModel) -> Cost:
        kept = self.kept_name if self.layout.draws_on_kept(model.grid) else None
        return replace(model.cost(), kept=kept)

    def total(
        self,
        grid: Grid,
        kernel: Kernel,
        *args: Any,
        demand: Demand = _PLAIN,
        reduce: np.ufunc = np.add,
    ) -> Any:
        """kernel(blocks, *args), reduced over all blocks."""
        layout = self.layout
        if not (self.source.lazy or is_lazy(*args)):
            total = _Total(kernel, share_out(grid.boxes(), layout.lanes))
            return next(self._run_now(self.model(grid, demand), [total], reduce, args))
        layer = Layer(_label(kernel), self, grid.edges, kernel, reduce.__name__, *args)
        count = task_count(layout, layout.nbytes, demand.sum_bytes)
        # Where large sums call for fewer tasks, moving kept data costs less than more sums would.
        fewer = count < task_count(layout, layout.nbytes) and not layout.spread
        groups = (share_out if fewer else self._source_for(grid).groups)(grid.boxes(), count)
        keys = self._add_tasks(layer, grid, demand, [_Total(kernel, groups)], reduce, args)
        return layer.values(keys)[0]

    def totals(
        self, model: PassModel, parts: Sequence[tuple[Kernel, Grid]], *args: Any
    ) -> list[Any]:
        """As `total`, for each of several kernels over its own part of the model's grid."""
        source, count = self._source_for(model.grid), model.tasks // len(parts)
        groups = source.groups if self.layout.resources.workers else share_out
        totals = [_Total(kernel, groups(grid.boxes(), count)) for kernel, grid in parts]
        if not (self.source.lazy or is_lazy(*args)):
            return list(self._run_now(model, totals, np.add, args))
        kernels = [kernel for kernel, _ in parts]
        layer = Layer(_label(kernels[0]), self, model.grid.edges, kernels, count, *args)
        return layer.values(self._add_tasks(layer, model.grid, model.demand, totals, np.add, args))

    def banded(
        self,
        grid: Grid,
        axis: int,
        kernel: Kernel,
        finish: Callable[..., np.ndarray] | None,
        *args: Any,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        demand: Demand = _PLAIN,
        fills: bool = False,
    ) -> Array:
        """An array of shape (n, *shape) for axis 0, or (*shape, p) for axis 1, in bands of it.

        Each band is finish(sum of kernel(blocks, *args, band=band), band), with `band` its slice
        of rows or columns. A band of blocks that span the other axis goes to a single task. If
        the kernel `fills` such bands, a pass that runs at once gives it its own as `out`.
        """
        unit_bytes = max(prod(shape), 1) * np.dtype(dtype).itemsize
        bands, groups = zip(*self._bands(grid, axis, unit_bytes), strict=True)
        totals = list(map(_Total, (partial(kernel, band=band) for band in bands), groups))
        sizes, place = tuple(band.stop - band.start for band in bands), len(shape) if axis else 0
        demand = replace(demand, sum_bytes=max(sizes) * unit_bytes)
        runs_now = not (self.source.lazy or is_lazy(*args))
        if runs_now and fills:
            whole = np.zeros((*shape[:place], bands[-1].stop, *shape[place:]), dtype)
            parts = (whole[..., band] if axis else whole[band] for band in bands)
            totals = [
                total._replace(kernel=partial(total.kernel, out=part))
                for total, part in zip(totals, parts, strict=True)
            ]
            exhaust(self._run_now(self.model(grid, demand), totals, np.add, args))
            return whole
        if runs_now:
            sums = self._run_now(self.model(grid, demand), totals, np.add, args)
            return _joined(map(partial(_finished, finish), sums, bands), bands, place)
        layer = Layer(_label(kernel), self, grid.edges, axis, kernel, finish, sizes, *args)
        keys = self._add_tasks(layer, grid, demand, totals, np.add, args)
        out = Layer("bands", layer.name, shape, dtype)
        last = out.argument(finish)
        for number, (band, total) in enumerate(zip(bands, layer.values(keys), strict=True)):
            index = [0] * len(shape)
            index.insert(place, number)
            out.task(tuple(index), _finished, last, out.argument(total), band)
        chunks = [(size,) for size in shape]
        return out.array((*chunks[:place], sizes, *chunks[place:]), dtype)

    def _bands(
        self, grid: Grid, axis: int, unit_bytes: int
    ) -> Iterator[tuple[slice, list[list[Box]]]]:
        """Each band, and the blocks of each of its tasks."""
        layout, source, edges = self.layout, self._source_for(grid), grid.edges[axis]
        index_bytes = unit_bytes * (1 if axis == 0 else prod(grid.shape[2:]))
        longest, spans = layout.block_bytes / index_bytes, len(grid) == grid.counts[axis]
        # Bands that follow the kept data are uneven, and saving may then hold them all at once.
        small = index_bytes * edges[-1] <= layout.working_memory / 4
        if spans and not layout.reads(grid) and (small or layout.spread):
            tasks = source.groups(grid.boxes(), task_count(layout, layout.nbytes))
            runs = [(task[0][axis].start, *(block[axis].stop for block in task)) for task in tasks]
        else:
            runs, share = [edges], layout.task_bytes / layout.nbytes
            longest = min(longest, edges[-1] * share + grid.sides[axis] / 2)
            if spans and layout.resources.workers:  # rounding up would leave threads idle
                longest = min(longest, edges[-1] / layout.lanes)
        for run in runs:
            for start, stop in pairwise(merge_edges(run, longest)):
                inside = grid.with_edges(axis, tuple(e for e in run if start <= e <= stop))
                band = slice(start, stop) if axis == 0 else self.frame.band(slice(start, stop))
                nbytes = layout.nbytes * (stop - start) / edges[-1]
                sum_bytes = index_bytes * (stop - start)
                count = 1 if spans else task_count(layout, nbytes, sum_bytes)
                yield band, source.groups(inside.boxes(), count)

    def _run_now(
        self, model: PassModel, totals: list[_Total], reduce: np.ufunc, args: tuple[Any, ...]
    ) -> Iterator[Any]:
        limits = model.limits

        def run(kernel: Kernel, boxes: list[Box]) -> Any:
            blocks = _blocks(boxes, self.source, self.frame)  # type: ignore[arg-type]
            return Reduction(kernel, limits, reduce).run(blocks, None, *args)

        tasks = [partial(run, kernel, boxes) for kernel, groups in totals for boxes in groups]
        parts = in_threads(tasks, self.layout.slots)
        for total in totals:
            yield combine(reduce, *islice(parts, len(total.groups)))

    def _inputs(self, layer: Layer, source: Source, groups: list[list[Box]]) -> list[Task]:
        """For each task, the argument that arrives as its blocks."""
        used = [list(filter(self.frame.uses, group)) for group in groups]
        frame, readers = layer.argument(self.frame), source.readers(layer, used)
        return [Task(None, _blocks, *task, frame) for task in zip(groups, readers, strict=True)]

    def _add_tasks(
        self,
        layer: Layer,
        grid: Grid,
        demand: Demand,
        totals: list[_Total],
        reduce: np.ufunc,
        args: tuple[Any, ...],
    ) -> list[TaskRef]:
        """Add the tasks of each sum, and return the key of each total."""
        groups = [group for total in totals for group in total.groups]
        sent = sum(int(arg.nbytes) for arg in args if isinstance(arg, np.ndarray | da.Array))
        demand = replace(demand, argument_bytes=sent, sums=len(totals))
        model = self.model(grid, demand, len(groups))
        inputs = iter(self._inputs(layer, self._source_for(grid), groups))
        shared, estimate = list(map(layer.argument, args)), partial(self.cost, model)
        limits, keys = model.limits, []
        for number, (kernel, own) in enumerate(totals):
            tasks, chains = [next(inputs) for _ in own], model.chains_of(len(own))
            reduction = Reduction(kernel, limits, reduce)
            keys.append(reduction.add_tasks(layer, number, tasks, shared, chains, estimate))
        return keys


def _blocks(boxes: list[Box], read: Reader, frame: ColumnMap) -> Iterator[Block]:
    """Read one at a time, and only if the kernel asks for them."""
    return (frame.block(box, read(box)) for box in boxes if frame.uses(box))


def _finished(finish: Callable[..., np.ndarray] | None, total: Any, band: slice) -> np.ndarray:
    return total if finish is None else finish(total, band)


def _joined(parts: Iterator[np.ndarray], bands: Sequence[slice], axis: int) -> np.ndarray:
    """Each part is let go once it is in place, so the result is not held twice."""
    if len(bands) == 1:
        (whole,) = parts
        return whole
    for number, (band, part) in enumerate(zip(bands, parts, strict=True)):
        if number == 0:
            shape = (*part.shape[:axis], bands[-1].stop, *part.shape[axis + 1 :])
            whole = np.empty(shape, part.dtype)
        whole.swapaxes(0, axis)[band] = part.swapaxes(0, axis)
    return whole


def _label(kernel: Kernel) -> str:
    return funcname(kernel).strip("_").replace("_", "-")
