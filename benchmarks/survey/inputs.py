"""The survey's synthetic inputs, in shapes and chunks that nothing was tuned to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.spatial.transform import Rotation

import dasksphere as dsp

SIZES = ("small", "usual", "ten times")
PLAIN = "plain"
_ODD = ("complex", "int16", "float64", "volume", "masked", "sel")


def _groups(n):
    return np.arange(n) % 3


def _cohort(rng, shape):
    """A common direction, three groups, forty components that fall as a power law, and noise."""
    n, p = shape
    rank = min(40, p)
    scores = rng.standard_normal((n, rank), np.float32) / np.arange(2, rank + 2, dtype="f4")
    scores[np.arange(n), _groups(n)] += 1
    values = rng.standard_normal(shape, np.float32)
    values *= 0.03
    values += scores @ (0.3 * rng.standard_normal((rank, p), np.float32))
    values += 1 + rng.random(p, np.float32)
    return values


def _directions(rng, shape):
    values = rng.standard_normal(shape) * [0.3, 0.2, 0.2] + [0.2, 0.3, 1]
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def _landmarks(rng, shape):
    n, *each = shape
    shapes = rng.standard_normal(each) + 0.05 * rng.standard_normal(shape)
    turned = shapes @ Rotation.random(n, rng=rng).as_matrix()
    return turned * rng.uniform(0.8, 1.2, (n, 1, 1)) + rng.standard_normal((n, 1, 3))


@dataclass(frozen=True)
class Kind:
    name: str
    shapes: tuple = ((), (), ())  # of each size
    chunks: tuple = ()
    draw: Callable | None = None
    variants: tuple = ()  # of the usual size, through zarr
    dims: tuple = ("subject", "feature")


WIDE = Kind(
    "wide", ((37, 2_880), (260, 30_000), (260, 300_000)), (90, 11_000), _cohort, (*_ODD, "rows")
)
TALL = Kind("tall", ((900, 24), (70_000, 112), (700_000, 112)), (9_000, 112), _cohort, _ODD)
SQUARE = Kind("square", ((310, 420), (3_100, 4_400), (9_800, 13_900)), (1_300, 1_900), _cohort)
DIRECTIONS = Kind(
    "directions", ((45, 3), (120_000, 3), (1_200_000, 3)), (50_000, 3), _directions, ("sel",)
)
LANDMARKS = Kind(
    "landmarks", ((40, 11, 3), (6_000, 44, 3), (60_000, 44, 3)), (2_300, 44, 3), _landmarks,
    ("int16", "sel"), ("subject", "landmark", "coordinate"),
)  # fmt: skip
OWN = Kind("own")  # the case makes its own input, with `data.pick` and in `data.scratch`


@dataclass(frozen=True)
class Data:
    kind: Kind
    size: str
    variant: str
    folder: Path  # keeps the stores
    scratch: Path  # is emptied after each case

    def pick(self, small, usual, ten_times):
        return (small, usual, ten_times)[SIZES.index(self.size)]

    @property
    def out(self):
        """A path that does not exist when a run starts."""
        return self.scratch / "out" / "result.zarr"

    @cached_property
    def store(self):
        path = self.folder / f"{self.kind.name}-{self.size}-{self.variant}.zarr".replace(" ", "-")
        if not path.exists():
            draft = self.scratch / "draft.zarr"
            self._drawn().to_dataset(name="x").to_zarr(draft, consolidated=False)
            draft.rename(path)
        return path

    @cached_property
    def lazy(self):
        """The input through xarray over zarr."""
        x = self._labelled
        return dsp.Cohort(x, mask=self._mask) if self.variant == "masked" else x

    @cached_property
    def values(self):
        """The input in memory, in its own shape and dtype; (n, p) where it is masked."""
        values = self.read()
        return np.ascontiguousarray(values[:, self._mask]) if self.variant == "masked" else values

    @cached_property
    def rows(self):
        """(n, p), in the dtype that BLAS would take."""
        rows = self.values.reshape(len(self.values), -1)
        return rows.astype(np.result_type(rows, np.float32), copy=False)

    @property
    def groups(self):
        """(n,): the group of each sample, 0, 1 or 2."""
        return _groups(self.kind.shapes[SIZES.index(self.size)][0])[self._labelled.subject]

    def read(self):
        """What a peer has to do first."""
        return self._labelled.values

    @cached_property
    def _labelled(self):
        x = xr.open_zarr(self.store, consolidated=False).x
        if self.variant == "sel":
            return x.sel(subject=x.subject[np.random.default_rng(1).random(len(x)) < 0.7])
        return x

    @cached_property
    def _mask(self):
        """An ellipsoid."""
        axes = np.ix_(*(np.linspace(-1, 1, side) for side in self._labelled.shape[1:]))
        return sum(axis**2 for axis in axes) < 1.3

    def _drawn(self):
        rng, shape = np.random.default_rng(0), self.kind.shapes[SIZES.index(self.size)]
        values, dims, chunks = self.kind.draw(rng, shape), self.kind.dims, self.kind.chunks
        if self.variant == "complex":
            phases = np.exp(2j * np.pi * rng.random((len(values), 1))).astype("c8")
            values = (values + 1j * values[:, ::-1]) * phases
        elif self.variant in ("int16", "float64"):
            values = (values * 1000).astype(self.variant)
        elif self.variant in ("volume", "masked"):
            sides = (25, 40, 30) if shape[1] == 30_000 else (4, 4, 7)
            values, dims = values.reshape(-1, *sides), ("subject", "i", "j", "k")
            chunks = (chunks[0], 16, 32, 32)
        elif self.variant == "rows":
            chunks = (1, prod(shape[1:]))
        x = xr.DataArray(values, {"subject": np.arange(len(values))}, dims)
        return x.chunk(dict(zip(dims, chunks, strict=True)))
