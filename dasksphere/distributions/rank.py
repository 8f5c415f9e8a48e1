"""Choosing the number of components (Dryden 2005, section 6)."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from dasksphere.decomposition import COMPONENT
from dasksphere.distributions.eigenbasis import Scored, require_unweighted, scored
from dasksphere.distributions.parameters import entropy_of
from dasksphere.engine.lazy import as_array, defer
from dasksphere.engine.spectrum import spectrum
from dasksphere.errors import InputError, require_choice, require_count, require_fraction
from dasksphere.labels.axes import labelled
from dasksphere.labels.cohort import as_cohort
from dasksphere.labels.result import Result, Setting, Variable
from dasksphere.numerics.rank import held_out_pvalues, tracy_widom_pvalues

_USUAL_MAX_RANK = 10
_SPLITS = 10


class RankChoice(Result):
    """How many components stand out, the mode included. At `max_rank` there may be more."""

    rank = Variable("The number of components to keep")
    pvalues = Variable("For each component, that it is no larger than what follows it")
    max_rank = Setting("The number of components tested")
    method = Setting("'resampling' or 'tracy-widom'")
    alpha = Setting("The accepted chance of keeping too many")


def choose_rank(
    x: Any,
    max_rank: int | None = None,
    *,
    method: str = "resampling",
    alpha: float = 0.05,
    space: str = "sphere",
    seed: Any = 0,
    sample_dim: Hashable | None = None,
) -> RankChoice:
    """Test the first `max_rank` components, ten by default, and choose a rank.

    "tracy-widom" keeps components until one is no larger than white noise would make it. Where
    the noise is not white it keeps too many. "resampling" assumes nothing of the noise: it keeps
    components up to the last whose held-out variance is clearly above that of the next.
    """
    require_choice("method", method, ("resampling", "tracy-widom"))
    cohort, alpha = as_cohort(x, sample_dim), require_fraction("alpha", alpha)
    require_unweighted(cohort)
    op = cohort.operator(space)
    most = min(op.n // 2 if method == "resampling" else op.n, op.p) - 1
    count = min(_USUAL_MAX_RANK, most) if max_rank is None else require_count("max_rank", max_rank)
    if not 1 <= count <= most:
        raise InputError(
            f"With {op.n} samples of {op.p} features this method tests at most {max(most, 0)} "
            "components. Lower max_rank, or add samples."
        )
    if method == "resampling":
        entropy = entropy_of(seed)
        pvalues = defer(_held_out, scored(cohort, space, entropy), count, entropy)
        rank = defer(_last_below, pvalues, alpha / count)
    else:
        found, width = spectrum(op, count, scores=False), 1 + op.is_complex
        pvalues = defer(_tracy_widom, found.values, found.rest, op.n, op.p, width)
        rank = defer(_run_below, pvalues, alpha)
    return RankChoice(
        rank=as_array(rank, dtype=int),
        pvalues=labelled(as_array(pvalues, (count,)), (COMPONENT,), component=np.arange(count)),
        max_rank=count,
        method=method,
        alpha=alpha,
    )


def _held_out(found: Scored, count: int, entropy: int) -> np.ndarray:
    return held_out_pvalues(found.scores, count, _SPLITS, np.random.default_rng(entropy))


def _tracy_widom(values: np.ndarray, rest: float, n: int, p: int, width: int) -> np.ndarray:
    others = max(rest - values[1:].sum(), 0.0)
    return tracy_widom_pvalues(values, others + np.cumsum(values[::-1])[::-1], n, p, width)


def _last_below(pvalues: np.ndarray, alpha: float) -> int:
    return int(np.flatnonzero(np.append(True, pvalues < alpha))[-1])


def _run_below(pvalues: np.ndarray, alpha: float) -> int:
    return int(np.cumprod(pvalues < alpha).sum())
