"""Data that fit the memory budget, read once into graph keys that every pass then shares."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from typing import Any, Self

import numpy as np
from dask.task_spec import Task

from dasksphere.engine.blocks import Frame
from dasksphere.engine.grid import Grid, Index, Region
from dasksphere.engine.heap import recycling
from dasksphere.engine.jobs import share_out, task_count
from dasksphere.engine.layout import Layout
from dasksphere.engine.lazy import Layer, Lazy, evaluate
from dasksphere.engine.sources import Mosaic, Reader, Source


class KeptSource(Source):
    """Each holder is a key whose value maps some of the cells to their values."""

    def __init__(self, grid: Grid, dtype: np.dtype, holders: dict[Index, Lazy]) -> None:
        self.chunks, self.dtype, self._holders = grid, dtype, holders

    @classmethod
    def of(cls, source: Source, frame: Frame, layout: Layout, token: str) -> Self:
        grid = layout.stored
        cells = [i for i in np.ndindex(*grid.counts) if frame.uses(grid.region(i))]
        groups = share_out(cells, task_count(layout, layout.nbytes))
        layer = Layer("read", token)
        readers = source.readers(layer, [list(map(grid.region, group)) for group in groups])
        tasks = [
            layer.task((number,), _read_cells, read, {i: grid.region(i) for i in group})
            for number, (group, read) in enumerate(zip(groups, readers, strict=True))
        ]
        pairs = zip(groups, layer.values(tasks), strict=True)
        return cls(grid, source.dtype, {i: held for group, held in pairs for i in group})

    def __dask_tokenize__(self) -> object:
        return [held.key for held in self._holders.values()]

    def persist(self) -> Self:
        distinct = dict.fromkeys(self._holders.values())
        done = {held.key: held for held in evaluate(*distinct, keep=True)}
        return type(self)(
            self.chunks, self.dtype, {i: done[h.key] for i, h in self._holders.items()}
        )

    def groups(self, regions: list[Region], count: int) -> list[list[Region]]:
        """Each within one holder where the blocks allow it, or a cluster would move the data."""
        owned: dict[object, list[Region]] = defaultdict(list)
        owner = self._holders_of(regions)[:1]
        for region in regions:
            owner = self._holders_of([region]) or owner
            if len(owner) > 1:
                return share_out(regions, count)
            owned[tuple(owner)].append(region)
        each = ceil(count / len(owned))
        return [group for own in owned.values() for group in share_out(own, each)]

    def readers(self, layer: Layer, tasks: Sequence[Sequence[Region]]) -> list[Any]:
        needs = (map(layer.argument, self._holders_of(regions)) for regions in tasks)
        return [Task(None, Mosaic, self.chunks, self.dtype, *held) for held in needs]

    def _holders_of(self, regions: Sequence[Region]) -> list[Lazy]:
        """A cell that is wholly masked has none."""
        cells = (i for region in regions for i, _ in self.chunks.overlaps(region))
        return list(dict.fromkeys(self._holders[i] for i in cells if i in self._holders))


def _read_cells(read: Reader, regions: dict[Index, Region]) -> dict[Index, np.ndarray]:
    with recycling():
        return {index: read(region) for index, region in regions.items()}
