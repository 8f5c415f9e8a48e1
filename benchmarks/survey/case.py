"""How to put a function in the survey.

    @case("gram", WIDE, why="The result is float64, and the floor's is float32.")
    def gram(data):
        rows = data.rows  # set-up is not timed
        return Trial(lambda x: dsp.gram(x), floor=lambda: rows @ rows.T, peers={...})

The function is called once for each size and variant of each kind of input, and returns None to
skip one. The survey hands `run` the input through each interface, and computes what it returns (one
lazy thing, or a tuple). Floors and peers work on `data.rows` or `data.values` in memory; the survey
adds the reading to them. A case of the kind OWN runs in process and by its command, unless it names
its `interfaces`.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.survey import cases
from benchmarks.survey.inputs import Data, Kind

INTERFACES = ("numpy", "zarr", "cluster", "command")


@dataclass(frozen=True)
class Trial:
    run: Callable  # of an array, a DataArray or a Cohort; of None for the kind OWN
    floor: Callable  # the BLAS or other library calls that no implementation could spare
    peers: Mapping[str, Callable] = field(default_factory=dict)
    agrees: Callable | None = (
        None  # agrees(ours, theirs); a peer that does not is listed as inexact
    )
    command: Sequence | None = None  # after `dasksphere`; may use data.store and data.out
    reads: int = 1  # the least number of times that the input has to be read


@dataclass(frozen=True, eq=False)
class Case:
    name: str  # the public names that it times, with commas between, then any note in brackets
    kind: Kind
    trial: Callable[[Data], Trial | None]
    interfaces: Sequence[str]
    variants: bool
    why: str  # what its profile shows, where rows meet neither the floor's nor the peer's target

    @property
    def area(self):
        return self.trial.__module__.rpartition(".")[2]

    @property
    def public_names(self):
        return self.name.partition(" (")[0].split(", ")


_CASES = []


def case(name, *kinds, interfaces=INTERFACES, variants=True, why=""):
    """`variants=False` spares the odd dtypes and layouts, if another case runs the same kernel."""

    def register(trial):
        _CASES.extend(Case(name, kind, trial, interfaces, variants, why) for kind in kinds)
        return trial

    return register


def all_cases():
    for module in pkgutil.iter_modules(cases.__path__, f"{cases.__name__}."):
        importlib.import_module(module.name)
    return _CASES
