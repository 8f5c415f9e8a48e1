"""Intervals for eigenvalues, cones for eigenvectors, and the choice of rank."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import dasksphere as dsp
from benchmarks.calibration.simulation import Simulation, rejects
from benchmarks.data import unit_rows
from dasksphere.components import _eigenbasis
from dasksphere.components._math import scored_samples
from dasksphere.distributions._math.normalising_constants import axes_contour
from dasksphere.distributions._math.null_samples import CongruentSampler

RULES = ("cross-validation", "gap", "tracy-widom")
CENTRED = {"center": True, "space": "euclidean"}


def bingham(rng, n, p, concentrations, dtype=float):
    """Samples with the inner products of a Bingham model's, and its first three eigenvalues."""
    a = np.array(concentrations, float)
    width = 2 if dtype is complex else 1
    truth = axes_contour(p, a, width=width).squares / [1, 1, p - 2]
    return CongruentSampler(p, a, np.zeros_like(a), np.ones(n) / n, width).rows(rng), truth


def cluster(rng, n, p):
    """Skewed samples about the first axis, with variances as a power law, and three eigenvalues."""
    return _cluster_samples(rng, n, p), _cluster_eigenvalues(p)


def _cluster_samples(rng, n, p):
    noise = rng.exponential(size=(n, p - 1)) - 1
    return unit_rows(np.insert(noise * np.arange(1, p) ** -0.75, 0, 30, axis=1))


@cache
def _cluster_eigenvalues(p):
    rng = np.random.default_rng(1)
    batches = [_cluster_samples(rng, 10_000, p)[:, :3] ** 2 for _ in range(20)]
    return np.mean(batches, axis=(0, 1))


def normal(rng, n, variances, df=None):
    """Euclidean samples about the mean 1, and the variances along their axes."""
    x = rng.standard_normal((n, len(variances))) * np.sqrt(variances)
    return 1 + (x if df is None else x * np.sqrt((df - 2) / rng.chisquare(df, (n, 1)))), variances


@contextmanager
def by_method(large):
    """With `large`, the method for over 2,048 samples and features is used at a 16th the size."""
    shrinkage = 16 if large else 1
    with (
        mock.patch.object(_eigenbasis, "GRAM_SAMPLES", _eigenbasis.GRAM_SAMPLES // shrinkage),
        mock.patch.object(scored_samples, "RUN", scored_samples.RUN // shrinkage),
    ):
        yield


def coverage(rng, model, large=False):
    draw, *arguments = model
    x, truth = draw(rng, *arguments)
    options, k = CENTRED if draw is normal else {}, min(3, x.shape[1] - 1)
    with by_method(large):
        found = dsp.eigen_inference(x, k, n_resamples=199, seed=rng, **options)
    cosines, truth = np.abs(found.eigenvectors.values.diagonal()), np.array(truth[:k])

    def values(method):
        lower, upper = found.eigenvalue_interval(method=method).values.T
        return (lower < truth) & (truth < upper)

    def angle(component, method="calibrated"):
        return found.confidence_region(method=method, component=component).angle.item()

    held, second = values("calibrated"), angle(1)
    return {
        "Value 0": held[0],
        "Value 1": held[1],
        "Last value": held[-1],
        "Axis 0": cosines[0] >= np.cos(angle(0)),
        "Axis 1": cosines[1] >= np.cos(second),
        "Axis 1 may be any": np.isclose(second, np.pi / 2),
        "Value 1 by (15)": values("asymptotic")[1],
        "Axis 1 by (16)": cosines[1] >= np.cos(angle(1, "asymptotic")),
    }


def rank(rng, model, true_rank, large=False):
    draw, *arguments = model
    x, options = draw(rng, *arguments)[0], CENTRED if draw is normal else {}
    seen = {}
    for rule in RULES:
        with by_method(large):
            chosen = dsp.choose_rank(x, 6, method=rule, seed=rng, **options).rank.item()
        seen |= {f"{rule}: right": chosen == true_rank, f"{rule}: more": chosen > true_rank}
    return seen


def red_noise(rng, n, variances, r):
    """AR(1) steps in time, with these variances."""
    shocks = rng.standard_normal((n + 100, len(variances))) * np.sqrt(variances)
    values = lfilter([np.sqrt(1 - r**2)], [1, -r], shocks, axis=0)[100:]
    return xr.DataArray(values, dims=("time", "feature"))


def series(rng, n, p, r):
    x, y = (red_noise(rng, n, spikes(p, p, p / 3), r) for _ in "xy")
    options = CENTRED | {"sample_dim": "time", "seed": rng}
    errors = dsp.eigen_inference(x, 1, n_resamples=199, independent=True, **options)
    lower, upper = errors.eigenvalue_interval().values[0]
    try:
        is_refused, is_more = False, dsp.choose_rank(x, 6, **options).rank.item() > 2
    except dsp.InputError:
        is_refused, is_more = True, False
    tested = {"space": "euclidean", "n_permutations": 199, "seed": rng}
    return {
        "Refused": is_refused,
        "Answers with too high a rank": is_more,
        "Answers with a wrong interval": not (is_refused or lower < p < upper),
        "`pls` rejects": rejects(dsp.pls(x, y, 1, sample_dim="time", **tested).pvalue),
        "`pls` by permutation": rejects(dsp.pls(x.values, y.values, 1, **tested).pvalue),
    }


def drawn(rng, family, n, p, concentrations):
    """In all `p` coordinates, on which a rank depends."""
    model = getattr(dsp, family)(np.eye(len(concentrations), p), concentrations)
    return model.sample(n, rng).values, None


def spikes(p, *variances):
    return (*variances, *[1] * (p - len(variances)))


def power_law(p, power):
    return tuple(float(j) ** -power for j in range(1, p + 1))


MODELS = {
    "Bingham, 10 x 3": {"model": (bingham, 10, 3, [200, 180])},
    "Bingham, 200 x 10": {"model": (bingham, 200, 10, [100, 90])},
    "Bingham, 74 x 62,501": {"model": (bingham, 74, 62_501, [2.5e7, 2.5e7 - 1500])},
    "Complex Bingham, 40 x 300": {"model": (bingham, 40, 300, [1e5, 1e5 - 2000], complex)},
    "Skewed cluster, 40 x 200": {"model": (cluster, 40, 200)},
    "Centred, two spikes, 40 x 500": {"model": (normal, 40, spikes(500, 200, 50))},
    "Centred, variances 1 / sqrt(j), 40 x 500": {"model": (normal, 40, power_law(500, 0.5))},
    "Centred, variances 1 / j^2, t(5), 40 x 200": {"model": (normal, 40, power_law(200, 2), 5)},
    "Centred, two tied, 100 x 20": {"model": (normal, 100, spikes(20, 50, 10, 10))},
    "Large, two spikes, 150 x 400": {"model": (normal, 150, spikes(400, 40, 10)), "large": True},
    "Large, variances 1 / j, t(8), 150 x 200": {
        "model": (normal, 150, power_law(200, 1), 8),
        "large": True,
    },
}
RANKED = {
    "Bingham, rank 3, 60 x 500": {
        "model": (drawn, "Bingham", 60, 500, [1e5, 9.8e4, 9.6e4]),
        "true_rank": 3,
    },
    "Centred, rank 2, 200 x 20": {"model": (normal, 200, spikes(20, 8, 4)), "true_rank": 2},
    "Large, rank 2, 150 x 200": {
        "model": (normal, 150, spikes(200, 30, 12)),
        "true_rank": 2,
        "large": True,
    },
}

SERIES = {
    f"{n} x {p}, {r}": {"n": n, "p": p, "r": r}
    for n, p in [(40, 300), (200, 10)]
    for r in (0, 0.2, 0.5, 0.9)
}

SIMULATIONS = [
    Simulation("coverage", "Model, n x p", MODELS, coverage),
    Simulation("rank", "Model, n x p", RANKED, rank),
    Simulation("series", "n x p, autocorrelation", SERIES, series, draws=1000),
]
