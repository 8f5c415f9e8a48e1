"""The iterations of a Procrustes analysis: one for the mean, and one more after each slide."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dasksphere._landmarks import SpecimenNames, Specimens, sum_specimens
from dasksphere._math.tile_sizes import SMALL_TILE
from dasksphere.engine.checkpoint import Checkpoint
from dasksphere.engine.holding import held_if_small
from dasksphere.engine.iteration import iterate, report, warn
from dasksphere.engine.lazy import Deferred, defer, value_of
from dasksphere.engine.operator import Operator
from dasksphere.errors import InputError
from dasksphere.shapes._math import aligner
from dasksphere.shapes._math.filling import GapFiller
from dasksphere.shapes._math.mean_shape import FoundMean, MeanSearch
from dasksphere.shapes._math.shape_space import Blames, require_shapes
from dasksphere.shapes._math.sliding import Semilandmarks, SlidingStep, seem_to_count_from_one
from dasksphere.shapes._math.superimposition import MeanSums, Superimposition
from dasksphere.shapes._specimens import PAIRS_REMEDY, has_numbered_landmarks

_USUAL_PASSES = 6
_MOST_STARTS = 16  # specimens, of which the most complete is the first mean
# Diffuse or nearly flat shapes take either hand by chance, and gain about their own variance from
# a reflection. A specimen that was recorded in a mirror gains several times that.
_MIRROR_GAIN = 3
_SIMPLEX_GAIN = 9  # triangles and tetrahedra gain more by chance
_ROUGH_TOL = 1e-3
_MOST_NAMED = 10


@dataclass(frozen=True)
class MeanProblem:
    method: Superimposition
    tol: float
    max_iter: int
    m: int
    names: SpecimenNames
    refuses_mirrored: bool


def find_means(
    specimens: Specimens,
    problem: MeanProblem,
    checkpoint: Checkpoint,
    semilandmarks: Semilandmarks,
    criterion: str,
    n_slides: int,
) -> tuple[list[Deferred[FoundMean]], Specimens]:
    """The mean before each sliding step and after the last, and the specimens after it."""
    means: list[Deferred[FoundMean]] = []
    planning: dict[str, Any] = {"passes": _USUAL_PASSES}
    is_numbered = has_numbered_landmarks(specimens.features)
    while True:
        arguments = problem, checkpoint, *means
        means.append(iterate(_find_mean, specimens.op, *arguments, name="procrustes", **planning))
        if len(means) > n_slides:
            return means, specimens
        slid = specimens.map(
            aligner.slide,
            problem.method,
            defer(_filler_of, means[0], problem.method.reflect),
            defer(_step_towards, means[-1], semilandmarks, criterion, is_numbered),
            paired=[specimens.names],
            shape=specimens.shape,
            **semilandmarks.demands(specimens.shape, criterion),
        )
        specimens = specimens.with_values(held_if_small(slid, specimens.op, n_slides))
        # Reading the slid specimens repeats the steps so far, in a graph that `plan` cannot see.
        demands = semilandmarks.demands(specimens.shape, criterion, len(means))
        planning |= {"scratch": demands["scratch"], "work": demands["work"] / _USUAL_PASSES}


def _filler_of(found: FoundMean, reflect: bool) -> GapFiller:
    return GapFiller(found.template, reflect)


def _step_towards(
    found: FoundMean, semilandmarks: Semilandmarks, criterion: str, is_numbered: bool
) -> SlidingStep:
    if not is_numbered and seem_to_count_from_one(semilandmarks.curves, found.mean):
        raise InputError(
            "curves follow the mean shape far better with every number lowered by 1. Landmarks "
            "without numbers of their own count from 0, so subtract 1 from a table made for R. If "
            "the table is right, give the landmarks their numbers as a coordinate."
        )
    return SlidingStep(found.mean, semilandmarks, criterion)


def _find_mean(
    op: Operator, problem: MeanProblem, checkpoint: Checkpoint, *earlier: FoundMean
) -> FoundMean:
    checkpoint = checkpoint.extended()  # to see what the earlier iterations have saved
    saved, key = checkpoint.restored or {}, f"mean_{len(earlier)}" if earlier else "mean"

    def add_up(function: Callable[..., Any], mean: np.ndarray, threshold: float) -> MeanSums:
        checkpoint.save(saved | {key: mean})
        sums: Deferred[MeanSums] = sum_specimens(
            op, problem.m, function, mean, threshold, names=problem.names, sum_size=op.p
        )
        return value_of(sums)

    if key in saved:
        start = saved[key]
    else:
        start = earlier[-1].mean if earlier else _fullest_of_the_first(op, problem)
    method, watch = problem.method, partial(report, tol=problem.tol)
    found = MeanSearch(method, add_up, watch, problem.tol, problem.max_iter).run(start)
    if found.mirrored and problem.refuses_mirrored and not earlier:
        reflecting = replace(method, reflect=True)
        search = MeanSearch(reflecting, add_up, watch, _ROUGH_TOL, problem.max_iter)
        _require_one_hand(op, problem, found, search.run(start))
    checkpoint.save(saved | {key: found.mean})
    if method.reflect and 2 * found.mirrored > op.n:
        # The mean takes the hand of the majority, not that of the start.
        mirror = np.append(np.ones(problem.m - 1), -1)
        return found._replace(mean=found.mean * mirror, template=found.template * mirror)
    if found.mirrored and not (method.reflect or earlier):
        warn(
            f"{-(-found.mirrored // problem.names.copies)} of {op.n // problem.names.copies} "
            "specimens fit the mean better as mirror images; "
            "`mirrored` of procrustes(x, reflect=False) marks them. Correct them, or use "
            "procrustes(x, reflect=True)."
        )
    return found


def mirror_limit(found: FoundMean) -> float:
    """The gain from a reflection past which a specimen is plainly a mirror image."""
    k, m = found.mean.shape
    return (_MIRROR_GAIN if k > m + 1 else _SIMPLEX_GAIN) * found.squares


def _require_one_hand(
    op: Operator, problem: MeanProblem, found: FoundMean, reflected: FoundMean
) -> None:
    if (found.squares - reflected.squares) * op.n / found.mirrored <= mirror_limit(reflected):
        return
    names, n = problem.names, op.n // problem.names.copies
    method, rarer = replace(problem.method, reflect=True), 2 * reflected.mirrored <= op.n
    model = aligner.Aligner(method, reflected.mean, _filler_of(reflected, True))
    listed = sum_specimens(op, problem.m, partial(_of_hand, model, rarer), names=names)
    odd = sorted(set(value_of(listed)))
    if names.copies > 1 and 2 * len(odd) > n:  # specimens differ in hand from their own copies
        raise InputError(f"pairs do not mirror each other on the mean shape. {PAIRS_REMEDY}")
    named = ", ".join(map(names.name_of, odd[:_MOST_NAMED])) + ", ..." * (len(odd) > _MOST_NAMED)
    raise InputError(
        f"{len(odd)} of {n} specimens fit the rest better as mirror images ({named}), and "
        f"{aligner.MIRROR_REMEDY}."
    )


def _of_hand(
    model: aligner.Aligner, mirrored: bool, specimens: np.ndarray, names: SpecimenNames, _: Any
) -> list[int]:
    return names.owners(aligner.align(specimens, names, model).mirrored == mirrored)


def _fullest_of_the_first(op: Operator, problem: MeanProblem) -> np.ndarray:
    first = op.select(np.arange(min(op.n, _MOST_STARTS, max(1, SMALL_TILE // op.p))))
    listed = value_of(sum_specimens(first, problem.m, _listed, names=problem.names))
    return min(listed, key=lambda specimen: np.isnan(specimen).sum())


def _listed(specimens: np.ndarray, names: Blames, _: np.ndarray) -> list[np.ndarray]:
    require_shapes(specimens, names)
    return list(specimens)
