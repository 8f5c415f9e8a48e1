"""Two-block partial least squares."""

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dasksphere import plot
from dasksphere._math.permutation import require_permutations
from dasksphere._math.seeds import Seed, entropy_of, integer_seed
from dasksphere.design import Lookup, subject_codes, time_order
from dasksphere.engine.lazy import as_array, defer, needing
from dasksphere.engine.spectrum import project
from dasksphere.errors import InputError, require_choice, require_count
from dasksphere.labels.axes import COMPONENT, require_free
from dasksphere.labels.cohort import as_new_samples
from dasksphere.labels.result import Result, Setting, Variable
from dasksphere.labels.spaces import marked
from dasksphere.plot._figures import Drawing, Drawings, ReportOptions, bar_figure, standard_figures
from dasksphere.prediction._blocks import COVARIATE, Spaces, blocks_of
from dasksphere.prediction._cross_covariance import singular_pairs
from dasksphere.prediction._math import covariation
from dasksphere.prediction._math.association import association, permutation_bytes
from dasksphere.shapes._response import Response

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PREFIX = "y_"


class PLS(Result):
    """Pairs of directions, one in each block, along which the two covary most."""

    singular_values = Variable("The covariance of each pair of scores, with the divisor n")
    correlations = Variable("The correlation of each pair of scores")
    pvalue = Variable("The permutation p-value for no association between the blocks")
    shifted = Variable("Whether the test shifted one series in time, as both are autocorrelated")
    x_vectors = Variable("The orthonormal directions in x")
    y_vectors = Variable("The orthonormal directions in y")
    x_scores = Variable("Each centred sample of x along its vectors")
    y_scores = Variable("Each centred sample of y along its vectors")
    x_mean = Variable("The mean of x")
    space = Setting("What a sample of x is")
    y_space = Setting("What a sample of y is")
    n_permutations = Setting("The number of permutations")
    seed = Setting("Their seed")
    renamed = Setting("The dimensions and coordinates of y that have `y_` added, as x has them too")

    def transform(self, x: Any, *, sample_dim: Hashable | None = None) -> xr.DataArray:
        """The scores of new samples of the first block.

        Parameters
        ----------
        x : cohort, array or path
            Several raw samples or one. Their features are matched by label.
        sample_dim : str, optional
            The dimension of the samples, unless its name says so.
        """
        cohort = as_new_samples(x, self.features, sample_dim)
        vectors, mean = map(self.features.flatten, (self.x_vectors, self.x_mean))
        scores = project(cohort.operator(self.space), vectors, mean)
        labelled = cohort.samples.label(scores, COMPONENT, component=np.arange(len(vectors)))
        return marked(labelled.rename("x_scores"), "euclidean")

    def plot_scores(self, component: int = 0, **options: Any) -> "Axes":
        """Scatter the two blocks' scores against each other.

        Parameters
        ----------
        component : int
            The position of the pair.
        **options
            Passed to `plot.trend`, such as `groups` and `ax`.
        """
        name = f"PLS{self._require_component(component) + 1}"
        options.setdefault("labels", (f"{name} of x", f"{name} of y"))
        return plot.trend(self.x_scores[:, component], self.y_scores[:, component], **options)

    def plot_vector(self, component: int = 0, block: str = "x", **options: Any) -> "Axes":
        """Draw one block's direction on its features.

        Parameters
        ----------
        component : int
            The position of the pair.
        block : {"x", "y"}
            Whose direction to draw.
        **options
            Passed to `plot.difference`, such as `mesh`, `on` and `ax`.
        """
        require_choice("block", block, ("x", "y"))
        vector = self._vector(block, self._require_component(component))
        options.setdefault("label", f"PLS{component + 1} of {block}")
        if block == "x" and self.space == "shape":
            options.setdefault("on", getattr(self.features.preparation, "mean", None))
        return plot.difference(vector, **options)

    def _vector(self, block: str, component: int) -> xr.DataArray:
        if block == "x":
            return self.x_vectors.isel({COMPONENT: component}, drop=True)
        names = {_PREFIX + name: name for name in self.renamed}
        return self.y_vectors.isel({COMPONENT: component}, drop=True).rename(names)

    def _require_component(self, component: int) -> int:
        count = self.singular_values.size
        if require_count("component", component, least=0) >= count:
            raise InputError(f"component={component} is past the last, which is {count - 1}.")
        return component

    def _figures(self, options: ReportOptions) -> Drawings:
        yield from standard_figures(self, options)
        caption = "The covariance of each pair of scores."
        yield bar_figure("singular_values", caption, self.singular_values, "Singular value")
        if "x_scores" in self.variables:
            draw = partial(self.plot_scores, groups=options.groups)
            yield Drawing("scores", "The first pair of scores.", draw)
        for block in "xy":
            vector, caption = self._vector(block, 0), f"The first direction in {block}."
            if vector.dims == (COVARIATE,):
                yield bar_figure(f"{block}_vector", caption, vector, "Loading")
            else:
                maps = options.of_maps() if block == "x" else {}
                draw = partial(self.plot_vector, 0, block, **maps)
                yield Drawing(f"{block}_vector", caption, draw)


def pls(
    x: Any,
    y: Any,
    n_components: int,
    *,
    data: Any = None,
    subjects: Any = None,
    n_permutations: int = 9999,
    seed: Seed = 0,
    space: Spaces = None,
    sample_dim: Hashable | None = None,
) -> PLS:
    """Find the directions along which two blocks of data covary most, and test their association.

    Both blocks are centred, and neither is standardised.

    Parameters
    ----------
    x : cohort, array, path, Procrustes result or DataFrame
        The first block.
    y : cohort, array, Procrustes result or table
        The second, matched to the first by the samples' labels. A table is a DataFrame, a list of
        names, a formula, or a NumPy array (n,) or (n, q). Its numbers are used as they are, and
        each of its labels becomes a column of 0 and 1.
    n_components : int
        The number of pairs.
    data : DataFrame, Dataset or mapping, optional
        Where names are looked up, before the sample coordinates.
    subjects : str or array_like, optional
        Samples that share a label are dependent. The test exchanges whole subjects that have
        equally many samples. By default, the subjects that `ingest` found.
    n_permutations : int
        For the test, whose statistic is the sum of all squared covariances between the blocks.
        With 0 there is no test. Steps in time that are autocorrelated in both blocks are shifted
        instead, so the p-value is then at least 1 / (2 n).
    seed : int, Generator or None
        Of the permutations.
    space : {"sphere", "euclidean", "shape"} or a pair of them, optional
        What a sample is, for both blocks or for each. By default, what the data say.
    sample_dim : str, optional
        The dimension of the samples, unless its name says so.

    Returns
    -------
    PLS
        Lazy if either block is.

    References
    ----------
    Rohlf, F. J. and Corti, M. (2000). Use of two-block partial least-squares to study covariation
    in shape. Systematic Biology 49, 740-753.

    Escoufier, Y. (1973). Le traitement des variables vectorielles. Biometrics 29, 751-760.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(30, 6))
    >>> found = dsp.pls(x, 2 * x[:, :3], 2, space="euclidean", n_permutations=99)
    >>> float(found.pvalue)
    0.01
    """
    first, second, lookup = blocks_of(x, y, data, space, sample_dim)
    samples, features = first.cohort.samples, first.cohort.features
    require_free([COMPONENT], [*first.cohort.dims, *second.cohort.dims])
    k, most = require_count("n_components", n_components), min(first.op.p, second.op.p)
    if k > (most := min(most, samples.size - 1)):
        raise InputError(
            f"n_components={k} is too many for {samples.size} samples of {first.op.p} and "
            f"{second.op.p} features; ask for at most {most}."
        )
    count, seed = require_permutations(n_permutations, least=0), integer_seed(seed)
    codes = _exchangeable(first, second, lookup, subjects) if count else None
    found = singular_pairs(first.op, second.op, k)
    pvalue = shifted = None
    if count:
        steps = time_order(samples) if codes is None else None
        tested = needing(permutation_bytes(samples.size, first.op.p, second.op.p), association)
        test = defer(tested, *found.tested(), codes, steps, count, entropy_of(seed))
        pvalue = xr.DataArray(as_array(test, field=lambda test: test.pvalue))
        if steps is not None:
            shifted = xr.DataArray(as_array(test, dtype=bool, field=lambda test: test.shifted))
    numbers = {COMPONENT: np.arange(k)}
    per_pair = partial(xr.DataArray, coords=numbers, dims=COMPONENT)
    y_vectors = second.cohort.features.label(found.y.vectors, COMPONENT, **numbers)
    renamed = _clashes(y_vectors, first)
    return PLS(
        features,
        singular_values=per_pair(found.values),
        correlations=per_pair(
            as_array(defer(covariation.correlations, found.x.scores, found.y.scores), (k,))
        ),
        pvalue=pvalue,
        shifted=shifted,
        x_vectors=features.label(found.x.vectors, COMPONENT, **numbers),
        y_vectors=y_vectors.rename({name: _PREFIX + name for name in renamed}),
        x_scores=marked(samples.label(found.x.scores, COMPONENT, **numbers), "euclidean"),
        y_scores=marked(samples.label(found.y.scores, COMPONENT, **numbers), "euclidean"),
        x_mean=features.label(found.x.mean),
        space=first.space,
        y_space=second.space,
        n_permutations=count,
        seed=seed,
        renamed=renamed,
    )


def _exchangeable(
    first: Response, second: Response, lookup: Lookup, subjects: Any
) -> np.ndarray | None:
    """The subjects' codes, if some have several samples."""
    given = (each for each in (subjects, first.cohort.subjects, second.cohort.subjects))
    subjects = next((each for each in given if each is not None), None)
    codes = subject_codes(lookup, subjects)
    if codes is not None and np.bincount(np.bincount(codes)).max() < 2:
        raise InputError(
            "No two subjects have equally many samples, so the test can exchange none. Keep the "
            "same number of each subject, or pass n_permutations=0 to do without the test."
        )
    return codes


def _clashes(y_vectors: xr.DataArray, first: Response) -> list[str]:
    """The names on y's features that x has too. A result has one meaning for each name."""
    taken = {*first.cohort.dims, *first.cohort.coords}
    return sorted(str(name) for name in {*y_vectors.dims, *y_vectors.coords} & taken)
