"""Test statistics for one term of a model, each with its permutation and its textbook p-value."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from dasksphere.engine.lazy import defer, evaluate
from dasksphere.engine.spectrum import spectrum
from dasksphere.errors import InputError, require_count
from dasksphere.groups.permuted import PermutedSums, Squares
from dasksphere.groups.response import Response
from dasksphere.numerics import shape_space
from dasksphere.numerics.permutation import Permutations, Term, exceedance, permuted_pillai
from dasksphere.shapes.generalized import procrustes


class Outcome(NamedTuple):
    statistic: float
    pvalue: float
    pvalue_se: float
    pvalue_asymptotic: float
    effect_size: float
    df: float
    df_error: float


def _outcome(
    ranked: np.ndarray, statistic: float, share: float, df: float, df_error: float
) -> Outcome:
    """`ranked` rises with the statistic: first as observed, then under each permutation."""
    p = float(exceedance(ranked[0], ranked[1:]))
    error = np.sqrt(p * (1 - p) / len(ranked))
    return Outcome(statistic, p, error, fdtrc(df, df_error, statistic), share, df, df_error)


def f_test(response: Response, term: Term, sums: PermutedSums) -> Any:
    """The ratio of mean squares, summed over all features. Its F distribution needs isotropy."""
    return defer(_f_outcome, sums.squares(term.basis, term), term, response.dimension)


def _f_outcome(squares: Squares, term: Term, dimension: int) -> Outcome:
    shares = term.share(*squares)
    statistic = float(term.f_ratio(shares[0]))
    return _outcome(shares, statistic, shares[0], dimension * term.df, dimension * term.df_error)


def watson_williams(response: Response, members: np.ndarray, sums: PermutedSums) -> Any:
    """(n - g) (sum R_j - R) / ((g - 1) (n - sum R_j)), from the groups' resultant lengths R_j."""
    if response.space != "sphere":
        raise InputError("The Watson-Williams test is for directions; it needs space='sphere'.")
    g, n = members.shape
    squares = sums.squares(np.vstack([members, np.ones(n)]))
    return defer(_watson_williams_outcome, squares, g, n, response.dimension)


def _watson_williams_outcome(squares: Squares, g: int, n: int, dimension: int) -> Outcome:
    resultants = np.sqrt(np.maximum(squares.values, 0))
    apart, together = resultants[:-1].sum(axis=0), resultants[-1, 0]
    if n - together < 1e-14 * n:
        raise InputError("The samples all have the same direction, so there is nothing to test.")
    shares = np.clip((apart - together) / (n - together), 0, 1)
    with np.errstate(divide="ignore"):
        statistic = shares[0] / (1 - shares[0]) * (n - g) / (g - 1)
    return _outcome(shares, statistic, shares[0], dimension * (g - 1), dimension * (n - g))


def goodall(response: Response, members: np.ndarray, term: Term, sums: PermutedSums) -> Any:
    """Goodall's F, from full Procrustes distances to and between each group's own mean.

    The permutations are those of the F in the pooled tangent space, which it nearly equals.
    """
    shapes = response.shapes
    if shapes is None or shapes.loss != "l2" or not shapes.scale:
        raise InputError(
            "Goodall's test is for shapes fitted by least squares with scaling: give the result of "
            "procrustes(landmarks), or the landmarks with space='shape'."
        )
    dim, sizes = response.cohort.sample_dim, members.sum(axis=1)
    fits = [
        procrustes(shapes.aligned[row > 0], reflect=shapes.reflect, sample_dim=dim)
        for row in members
    ]
    means = np.stack([fit.mean.values for fit in fits])
    apart = np.sin(shape_space.riemannian_distance(means[:, None], means, shapes.reflect)) ** 2
    between = sizes @ apart @ sizes / (2 * sizes.sum())
    within = sum(np.sum(np.sin(evaluate(fit.distances.data)[0]) ** 2) for fit in fits)
    return defer(_with_share, f_test(response, term, sums), term, between / (between + within))


def _with_share(pooled: Outcome, term: Term, share: float) -> Outcome:
    statistic = float(term.f_ratio(np.asarray(share)))
    textbook = fdtrc(pooled.df, pooled.df_error, statistic)
    return pooled._replace(statistic=statistic, pvalue_asymptotic=textbook, effect_size=share)


def manova(response: Response, term: Term, sums: PermutedSums, n_components: int | None) -> Any:
    """Pillai's trace on leading components. With two groups its F is that of Hotelling's T^2.

    On the sphere these are the components after the mode, and otherwise the centred ones.
    """
    op = sums.op
    width = 1 + op.is_complex
    most = min(response.dimension, term.df_error) // width
    if n_components is None and response.dimension > term.df_error:
        raise InputError(
            f"{op.n} samples are too few to test all {response.dimension} dimensions in this way. "
            f"Give n_components, well below {most}, or use the default test."
        )
    k = most if n_components is None else require_count("n_components", n_components)
    if k > most:
        raise InputError(f"n_components={k} is too many for this test; ask for at most {most}.")
    found = spectrum(op, k + op.unit, center=not op.unit)
    return defer(_manova_outcome, found.scores[:, int(op.unit) :], term, sums.permutations)


def _manova_outcome(scores: np.ndarray, term: Term, permutations: Permutations) -> Outcome:
    scores = np.ascontiguousarray(scores).view(float)
    d, rank = scores.shape[1], np.linalg.matrix_rank(term.residuals(scores), rtol=1e-10)
    if rank < d:
        raise InputError(f"The data vary in only {rank} dimensions; lower n_components.")
    s = min(d, term.df)
    shares = np.minimum(permuted_pillai(term, scores, permutations) / s, 1)
    df, df_error = d * term.df, s * (term.df_error - d + s)
    with np.errstate(divide="ignore"):
        statistic = shares[0] / (1 - shares[0]) * df_error / df
    return _outcome(shares, statistic, shares[0], df, df_error)
