"""Standard errors and intervals for eigenvalues and eigenvectors (Dryden 2005, (15) and (16))."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.special import chdtri, expit, ndtri

from dasksphere import plot
from dasksphere._math.seeds import Seed
from dasksphere.components._eigenbasis import ComponentData
from dasksphere.components._entry_errors import entry_errors
from dasksphere.components._math import eigen_bootstrap as errors
from dasksphere.components._math.resampling import RIGHT_ANGLE, Resampled, resample
from dasksphere.decomposition._variables import has_mode
from dasksphere.distributions.regions import METHODS, Cone, bounds
from dasksphere.engine.lazy import Array, as_array, defer, evaluate
from dasksphere.errors import InputError, require_choice, require_count, require_fraction
from dasksphere.labels.axes import COMPONENT, labelled
from dasksphere.labels.result import Result, Setting, Variable
from dasksphere.plot._figures import Drawing, Drawings, ReportOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_SAMPLES = 8
_LEAST_RESAMPLES, _MOST_RESAMPLES = 19, 20_000
_NEIGHBOURS = 4  # further components of large data, which decide the errors of the last
_RESAMPLE = "resample"
_ROUNDING = 1e-9


class EigenInference(Result):
    """The leading components with their sampling errors. Angles are in radians.

    The asymptotic ones are Anderson's, which Dryden gives for normal coordinates on a fixed basis.

    A component that cannot be told from its neighbour, or from the noise, may be any axis. Its
    eigenvalue cannot be corrected, and is known only to lie below the upper end of its interval.
    """

    eigenvalues = Variable("Eigenvalues of the mean of x x*")
    corrected_eigenvalues = Variable("The eigenvalues without their bias, or NaN where unknown")
    interval_centers = Variable("The same without NaN: the values that intervals are built on")
    eigenvalue_se = Variable("Standard errors of the corrected eigenvalues")
    eigenvalue_se_asymptotic = Variable("Standard errors by Dryden's (15)")
    eigenvectors = Variable("Orthonormal eigenvectors")
    eigenvector_se = Variable("Standard errors of each entry")
    eigenvector_se_asymptotic = Variable("Standard errors of each entry by Dryden's (16)")
    angle_se = Variable("Root mean square of the angle between estimate and truth")
    angle_se_asymptotic = Variable("The same by Dryden's (16)")
    angle_df = Variable("Degrees of freedom of the chi-squared law nearest to the squared angle's")
    pivots = Variable("Each resample's studentised error in the eigenvalue")
    angles = Variable("Each resample's angle from the eigenvector, widened for long tails")
    has_mode = Variable("Whether component 0 is the mode")
    n = Setting("The number of samples")
    center = Setting("Whether the mean was subtracted")
    space = Setting("'sphere' if samples were scaled to unit length, 'euclidean' or 'shape'")

    def eigenvalue_interval(
        self, level: float = 0.95, *, method: str = "calibrated"
    ) -> xr.DataArray:
        """(component, bound): an interval for each true eigenvalue.

        Parameters
        ----------
        level : float
            The chance that it holds the truth.
        method : {"calibrated", "asymptotic"}
            A bootstrap-t interval about the corrected eigenvalue, or Dryden's (15). The first
            starts at 0 where the component may be any axis.
        """
        require_choice("method", method, METHODS)
        tail = (1 - require_fraction("level", level)) / 2
        if method == "asymptotic":
            return self.eigenvalues + self.eigenvalue_se_asymptotic * ndtri(bounds(tail, 1 - tail))
        unit = self.space == "sphere"
        is_old = self.interval_centers is None  # saved by version 0.1.0
        centers = self.corrected_eigenvalues if is_old else self.interval_centers
        center, slope = errors.unbounded(centers, unit)
        upper, lower = (self._quantile(self.pivots, share) for share in (1 - tail, tail))
        ends = center - slope * self.eigenvalue_se * (bounds(1, 0) * upper + bounds(0, 1) * lower)
        ends = expit(ends) if unit else np.exp(ends)
        if is_old:
            return ends
        unresolved = self._quantile(self.angles, level) >= RIGHT_ANGLE
        # The last of several tied eigenvalues is too small, and may be as large as the one before.
        before = ends.where(unresolved, 0).shift({COMPONENT: 1}, fill_value=0)
        return ends.where(~unresolved, np.maximum(ends, before) * bounds(0, 1))

    def confidence_region(
        self, level: float = 0.95, *, method: str = "calibrated", component: int = 0
    ) -> Cone:
        """The axes near an eigenvector, by default the first, that hold the true one.

        Its angle is pi / 2, which admits every axis, if the component cannot be told from the next.

        Parameters
        ----------
        level : float
            The chance that it holds the truth.
        method : {"calibrated", "asymptotic"}
            From flipping the signs of the scores, or from Dryden's (16).
        component : int
            The eigenvector's number.
        """
        require_choice("method", method, METHODS)
        level = require_fraction("level", level)
        if require_count("component", component, least=0) >= len(self.eigenvalues):
            raise InputError(f"component must be below {len(self.eigenvalues)}, not {component}.")
        if method == "asymptotic":
            df = self.angle_df
            angle = self.angle_se_asymptotic * np.sqrt(chdtri(df, 1 - level) / df)
        else:
            angle = self._quantile(self.angles, level)
        one = {COMPONENT: component}
        center, angle = self.eigenvectors.isel(one, drop=True), angle.isel(one, drop=True)
        return Cone(self.features, center=center, angle=angle.clip(max=np.pi / 2), level=level)

    def plot_scree(
        self, level: float = 0.95, *, method: str = "calibrated", ax: Axes | None = None
    ) -> Axes:
        """Draw the eigenvalues, but for the mode's, with their intervals.

        Parameters
        ----------
        level, method
            As in `eigenvalue_interval`.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.
        """
        intervals = self.eigenvalue_interval(level, method=method)
        values, intervals, with_mode = evaluate(self.eigenvalues, intervals, self.has_mode)
        first = 1 if with_mode is None or with_mode else 0
        return plot.scree(
            values[first:], intervals[first:], first=first, percent=False, ax=ax,
            label="Eigenvalue", interval_label=f"{100 * level:g}% interval ({method})",
        )  # fmt: skip

    def _quantile(self, replicates: xr.DataArray, share: float) -> xr.DataArray:
        count = replicates.sizes[_RESAMPLE]
        if min(share, 1 - share) * (count + 1) < 1 - _ROUNDING:
            raise InputError(f"{count} resamples are too few for this level; raise n_resamples.")
        found = replicates.quantile(share, _RESAMPLE, method="weibull", skipna=False)
        return found.drop_vars("quantile")

    def _figures(self, options: ReportOptions) -> Drawings:
        yield Drawing("scree", "The eigenvalues, but for the mode's.", self.plot_scree)


def eigen_inference(
    x: Any,
    n_components: int,
    *,
    center: bool = False,
    space: str | None = None,
    n_resamples: int = 999,
    maps: bool = False,
    independent: bool = False,
    seed: Seed = 0,
    sample_dim: Hashable | None = None,
) -> EigenInference:
    """The sampling errors of the first components of `decompose(x)`, whose reads it shares.

    Eigenvalues are bootstrapped, and eigenvectors resampled by flipping the signs of their scores.

    Parameters
    ----------
    x : cohort, array or path
        At least 8 independent samples, without weights.
    n_components, center, space, sample_dim
        As in `decompose`. Shapes are always centred.
    n_resamples : int
        From 19 to 20,000. A 95% interval needs 39.
    maps : bool
        Whether to add standard errors for every entry of the eigenvectors. For wide data they take
        one more read.
    independent : bool
        Whether to take steps in time to be independent. Otherwise autocorrelation is an error.
    seed : int, Generator or None
        Of the resamples.

    Returns
    -------
    EigenInference

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(200, 3)) * [3, 2, 1]
    >>> found = dsp.eigen_inference(x, 1, center=True, space="euclidean")
    >>> lower, upper = found.eigenvalue_interval().values[0]
    >>> bool(lower < 9 < upper), [1, 0, 0] in found.confidence_region()
    (True, True)

    References
    ----------
    Anderson (1963). Asymptotic theory for principal component analysis. Annals of Mathematical
    Statistics 34, 122-148.

    Lawley (1956). Tests of significance for the latent roots of covariance and correlation
    matrices. Biometrika 43, 128-136.
    """
    data = ComponentData.of(x, center, space, sample_dim, seed)
    op, features = data.op, data.response.cohort.features
    k = require_count("n_components", n_components)
    if op.n < _LEAST_SAMPLES:
        raise InputError(f"Resampling needs at least {_LEAST_SAMPLES} samples, not {op.n}.")
    count = require_count("n_resamples", n_resamples, _LEAST_RESAMPLES)
    if count > _MOST_RESAMPLES:
        raise InputError(f"n_resamples must be at most {_MOST_RESAMPLES:,}, to fit in memory.")
    found = data.spectrum(max(k, min(k + _NEIGHBOURS, data.problem.rank)) if data.is_large else k)
    samples = data.scored_on(found) if data.is_large else data.scored()
    samples = data.unless_autocorrelated(samples, independent)
    resampled = defer(resample, samples, k, count, op.unit, bool(maps), data.entropy)
    numbers = xr.Coordinates({COMPONENT: np.arange(k)})

    def per_component(field: Callable[[Resampled], np.ndarray]) -> xr.DataArray:
        return labelled(as_array(resampled, (k,), field=field), (COMPONENT,), numbers)

    def per_resample(field: Callable[[Resampled], np.ndarray]) -> xr.DataArray:
        values = as_array(resampled, (count, k), field=field)
        return labelled(values, (_RESAMPLE, COMPONENT), numbers)

    def per_feature(values: Array) -> xr.DataArray:
        return features.label(values, COMPONENT, component=numbers[COMPONENT])

    entries = entry_errors(data, found, samples, resampled, k) if maps else None
    return EigenInference(
        features,
        eigenvalues=labelled(found.values[:k], (COMPONENT,), numbers),
        corrected_eigenvalues=per_component(lambda found: found.corrected_eigenvalues),
        interval_centers=per_component(lambda found: found.interval_centers),
        eigenvalue_se=per_component(lambda found: found.eigenvalue_se),
        eigenvalue_se_asymptotic=per_component(lambda found: found.eigenvalue_se_asymptotic),
        eigenvectors=per_feature(found.vectors[:k]),
        eigenvector_se=None if entries is None else per_feature(entries[:k]),
        eigenvector_se_asymptotic=None if entries is None else per_feature(entries[k:]),
        angle_se=per_component(lambda found: found.angle_se),
        angle_se_asymptotic=per_component(lambda found: np.sqrt(found.variances.sum(axis=1))),
        angle_df=per_component(lambda found: found.angle_df),
        pivots=per_resample(lambda found: found.pivots),
        angles=per_resample(lambda found: found.angles),
        has_mode=as_array(has_mode(op, found, data.center), dtype=bool),
        n=op.n,
        center=data.center,
        space=data.response.space,
    )
