"""Choosing the number of components (Dryden 2005, section 6)."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from dasksphere._math.arrays import real_width
from dasksphere._math.seeds import Seed
from dasksphere.components._eigenbasis import MOST_SCORES, ComponentData
from dasksphere.components._math import rank_rules as rules
from dasksphere.components._math.scored_samples import ComponentProblem, ScoredSamples, from_gram
from dasksphere.engine.lazy import Deferred, Scalar, as_array, defer, needing
from dasksphere.engine.spectrum import spectrum
from dasksphere.errors import InputError, require_choice, require_count, require_fraction
from dasksphere.labels.axes import COMPONENT, labelled
from dasksphere.labels.cohort import Cohort
from dasksphere.labels.result import Result, Setting, Variable
from dasksphere.plot._figures import Drawings, ReportOptions, line_figure, standard_figures

_USUAL_TESTS = 10
_MATRICES = 4  # as large as the subsample's, that are alive while it is cross-validated
_LEADING = 20  # components of large data that cross-validation computes by default


class RankChoice(Result):
    """How many components to keep, the mode included. At `max_rank` there may be more."""

    rank = Variable("The number of components to keep")
    gains = Variable("What each component adds to the log density of a held-out sample")
    pvalues = Variable("For each component, that it is no larger than what follows it")
    max_rank = Setting("The number of components tried")
    method = Setting("'cross-validation', 'gap' or 'tracy-widom'")
    alpha = Setting("A test's accepted chance of keeping too many")
    center = Setting("Whether the mean was subtracted")
    space = Setting("'sphere' if samples were scaled to unit length, 'euclidean' or 'shape'")

    def _figures(self, options: ReportOptions) -> Drawings:
        if self.gains is not None:
            caption = "What each component adds to a held-out sample's log density."
            yield line_figure("gains", caption, gain=self.gains)
        yield from standard_figures(self, options)


def choose_rank(
    x: Any,
    max_rank: int | None = None,
    *,
    method: str = "cross-validation",
    alpha: float = 0.05,
    center: bool = False,
    space: str | None = None,
    independent: bool = False,
    seed: Seed = 0,
    sample_dim: Hashable | None = None,
) -> RankChoice:
    """Choose how many components of `decompose(x)` to keep, the mode included.

    Parameters
    ----------
    x : cohort, array or path
        The samples, without weights.
    max_rank : int, optional
        How many components to try. By default the two tests try ten, and cross-validation all
        that it can. Where n and p both exceed 2,048, it then judges those after the first 19 on
        2,048 of the samples, and may keep too few of them; with `max_rank` it computes them all.
    method : {"cross-validation", "gap", "tracy-widom"}
        "cross-validation" gives the lowest rank whose model predicts held-out samples as well as
        the best does: the one for `Bingham.fit`. "gap" keeps components up to the last whose
        held-out variance is clearly above that of the next, whatever the noise. "tracy-widom"
        keeps them until one is no larger than white, normal noise would make it. Other noise makes
        it keep too many.
    alpha : float
        For the two tests, the accepted chance of keeping too many.
    center, space, sample_dim
        As in `decompose`. Shapes are always centred.
    independent : bool
        Whether to take steps in time to be independent. Otherwise autocorrelation is an error.
    seed : int, Generator or None
        Of the samples that are held out.

    Returns
    -------
    RankChoice

    Examples
    --------
    >>> x = dsp.Bingham(np.eye(3, 200), [10_000, 9_900, 9_800]).sample(60, seed=0)
    >>> dsp.choose_rank(x).rank.item()
    3

    References
    ----------
    Tipping and Bishop (1999). Probabilistic principal component analysis. Journal of the Royal
    Statistical Society B 61, 611-622.

    Johnstone (2001). On the distribution of the largest eigenvalue in principal components
    analysis. Annals of Statistics 29, 295-327.
    """
    require_choice("method", method, ("cross-validation", "gap", "tracy-widom"))
    alpha = require_fraction("alpha", alpha)
    data = ComponentData.of(x, center, space, sample_dim, seed)
    count = _require_max_rank(max_rank, method, data.problem)
    if method == "gap":
        found = defer(_up_to_last_gap, _gap_pvalues(data, count), alpha)
    elif method == "tracy-widom":
        top = spectrum(data.op, count, center=data.center, scores=False)
        width = real_width(data.op.dtype)
        found = defer(_above_white_noise, top.values, top.rest, data.problem, width, alpha)
    elif not data.is_large:
        found = defer(_cross_validated, data.scored(), count, data.entropy)
    elif max_rank is not None:
        found = defer(_leading_cross_validated, data.scored_on(data.spectrum(count + 1)))
    else:
        subsample = data.problem._replace(n=len(data.subsample))
        count = _require_max_rank(None, method, subsample)
        found = defer(
            needing(_MATRICES * data.op.dtype.itemsize * subsample.n**2, _continued),
            defer(_leading_cross_validated, data.scored_on(data.spectrum(_LEADING))),
            subsample,
            data.subsample_gram,
            count,
            data.entropy,
        )
    found = data.unless_autocorrelated(found, independent)
    values = as_array(found, (count,), field=lambda found: found.evidence)
    evidence = labelled(values, (COMPONENT,), component=np.arange(count))
    is_test = method != "cross-validation"
    return RankChoice(
        rank=as_array(found, dtype=int, field=lambda found: found.rank),
        gains=None if is_test else evidence,
        pvalues=evidence if is_test else None,
        alpha=alpha if is_test else None,
        max_rank=count,
        method=method,
        center=data.center,
        space=data.response.space,
    )


def _require_max_rank(max_rank: int | None, method: str, problem: ComponentProblem) -> int:
    n, dimension, _ = problem
    fitted = {"cross-validation": n * (rules.FOLDS - 1) // rules.FOLDS, "gap": n // 2}.get(
        method, n
    )
    most = problem._replace(n=fitted).rank - 1
    usual = most if method == "cross-validation" else min(_USUAL_TESTS, most)
    count = usual if max_rank is None else require_count("max_rank", max_rank)
    if not 1 <= count <= most:
        raise InputError(
            f"With {n} samples in {dimension} dimensions this method tries at most {max(most, 0)} "
            "components. Lower max_rank, or add samples."
        )
    return count


class _ChosenRank(NamedTuple):
    rank: int
    evidence: np.ndarray  # for each component


def _likeliest(logliks: np.ndarray) -> _ChosenRank:
    return _ChosenRank(rules.simplest_as_good(logliks), np.diff(logliks.mean(axis=0)))


def _cross_validated(samples: ScoredSamples, count: int, entropy: int) -> _ChosenRank:
    return _likeliest(rules.cross_validated_logliks(samples, count, np.random.default_rng(entropy)))


def _leading_cross_validated(samples: ScoredSamples) -> _ChosenRank:
    return _likeliest(rules.leave_one_out_logliks(samples))


def _continued(
    leading: _ChosenRank, problem: ComponentProblem, gram: np.ndarray, count: int, entropy: int
) -> _ChosenRank:
    """If every `leading` component gains, a subsample's `gram` decides on the later ones."""
    k, subsample = len(leading.evidence), from_gram(problem, gram)
    goes_on = np.cumsum(leading.evidence).argmax() == k - 1 and leading.rank > 0
    folds = rules.FOLDS if goes_on else 1  # one is enough to show what they would lose
    logliks = rules.cross_validated_logliks(subsample, count, np.random.default_rng(entropy), folds)
    later = _likeliest(logliks[:, k:])
    rank = k + later.rank if goes_on and later.rank else leading.rank
    return _ChosenRank(rank, np.append(leading.evidence, later.evidence))


def _gap_pvalues(data: ComponentData, count: int) -> Deferred[np.ndarray]:
    """Large data are split once, since each split takes a decomposition of its own."""
    if not data.is_large:
        return defer(_split_often, data.scored(), count, data.entropy)
    held_out, weights = data.some(min(data.op.n // 2, MOST_SCORES)), np.ones(data.op.n)
    weights[held_out] = 0
    training = Cohort(data.response.cohort, weights=weights).operator(data.response.space)
    scores = spectrum(training, count + 1, center=data.center).scores
    return defer(_split_once, scores[held_out])


def _split_often(samples: ScoredSamples, count: int, entropy: int) -> np.ndarray:
    return rules.gap_pvalues(samples, count, np.random.default_rng(entropy))


def _split_once(scores: np.ndarray) -> np.ndarray:
    return ndtr(-rules.gap_statistics(scores))


def _up_to_last_gap(pvalues: np.ndarray, alpha: float) -> _ChosenRank:
    is_gap = np.append(True, pvalues < alpha / len(pvalues))
    return _ChosenRank(int(np.flatnonzero(is_gap)[-1]), pvalues)


def _above_white_noise(
    values: np.ndarray, rest: Scalar, problem: ComponentProblem, width: int, alpha: float
) -> _ChosenRank:
    tails = rules.tail_sums(values) + max(rest - values[1:].sum(), 0.0)
    pvalues = rules.tracy_widom_pvalues(values, tails, problem.freedom, problem.dimension, width)
    return _ChosenRank(int(np.cumprod(pvalues < alpha).sum()), pvalues)
