"""Making small data take the ways that only large data would."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

from dasksphere.engine import operator
from dasksphere.engine._eigen import planner, products, schemes, triangles

WAYS = [
    ("one pass", "samples"),
    ("one pass", "features"),
    ("held tiles", "samples"),
    ("held tiles", "features"),
    ("two passes", "samples"),
    ("triangle", "samples"),
    ("triangle", "features"),
]


@contextmanager
def forced(way, side, basis=None, groups=2):
    """Yields the `method` with which `decompose` then iterates so, in float32 if it can."""
    usual = schemes._pass_schemes

    def only_that_way(op, tiling, *args):
        found = list(usual(op, tiling, *args)) if tiling.side == side else []
        return [scheme for scheme in found if scheme.way == way] or found[:1]

    patches = [
        (operator, "SINGLE_WORK", 0),
        (products, "THICKEST_TILE", 150),
        (planner, "is_direct", lambda *args: False),
        (schemes, "_pass_schemes", only_that_way),
        (triangles, "_BAND_HEIGHT", 70),
        (triangles, "_group_counts", lambda *args: [groups]),
    ]
    if basis:
        patches.append((schemes, "_bases", partial(_only_basis, *basis)))
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield {"samples": "gram", "features": "scatter"}[side] if way == "triangle" else "krylov"


def _only_basis(width, capacity, size, wanted, narrowest, in_bytes):
    return [schemes.Basis(max(width, narrowest), min(capacity, size))]
