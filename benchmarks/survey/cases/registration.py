"""Registration of cohorts and of embeddings, and its inference."""

import numpy as np
from scipy.linalg import orthogonal_procrustes

import dasksphere as dsp
from benchmarks.survey.case import Trial, case
from benchmarks.survey.inputs import LANDMARKS, OWN

IN_MEMORY = {"interfaces": ["numpy"], "variants": False}
STEPS = 6  # of Newton's method, for a robust fit


def template_of(data):
    return data.values[0].astype(float)


def kabsch(cohort, template, weights=None):
    """The rotations and the aligned cohort, by one stacked SVD."""
    weights = np.ones(cohort.shape[:-1]) if weights is None else weights
    shares = (weights / weights.sum(axis=1, keepdims=True))[:, None]
    center, source = shares @ template, cohort - shares @ cohort
    left, values, right = np.linalg.svd((template - center).mT * shares @ source)
    signs = np.sign(np.linalg.det(left @ right))
    left[..., -1] *= signs[:, None]
    values[:, -1] *= signs
    rotations, scales = (
        left @ right,
        values.sum(axis=1) / np.vecdot(shares[:, 0], np.vecdot(source, source)),
    )
    return rotations, source @ (scales[:, None, None] * rotations.mT) + center


def reweighted(cohort, template):
    rotations, aligned = kabsch(cohort, template)
    for _ in range(400):
        lengths = np.maximum(np.linalg.norm(aligned - template, axis=-1), 1e-9)
        before, (rotations, aligned) = rotations, kabsch(cohort, template, 1 / lengths)
        if np.abs(rotations - before).max() < 1e-8:
            break
    return rotations, aligned


def same_rotations(ours, theirs):
    return np.allclose(ours.rotation, theirs[0], atol=1e-6)


def products(cohort, template, count=1):
    """The cross-products of each subject and a turn of its landmarks, so many times."""
    return [cohort @ (template.T @ cohort) for _ in range(count)]


@case(
    "register",
    LANDMARKS,
    why="The landmarks are copied into columns and centred, and stored cohorts also pay for a "
    "graph with six outputs.",
)
def least_squares(data):
    cohort, template = data.values.astype(float), template_of(data)
    return Trial(
        lambda x: dsp.register(x, template),
        lambda: products(cohort, template),
        {"a stacked SVD in NumPy": lambda: kabsch(cohort, template)},
        same_rotations,
    )


@case(
    "register (L1)",
    LANDMARKS,
    variants=False,
    why="Each of Newton's steps forms and solves a 7 by 7 system for every subject, from a "
    "score for each landmark.",
)
def robust(data):
    cohort, template = data.values[1:], template_of(data)
    peers = {"reweighting in NumPy": lambda: reweighted(cohort, template)}
    return Trial(
        lambda x: dsp.register(x[1:], template, loss="l1"),
        lambda: products(cohort, template, STEPS),
        peers if data.size == "small" else {},  # it takes hundreds of steps
        same_rotations,
    )


def inference(data, run, floor):
    fit = dsp.register(template_of(data), data.values[1:])
    aligned, residuals = fit.aligned.values, fit.residuals.values
    # A copy each time, since a result keeps what it has derived.
    return Trial(lambda _: run(fit._replace()), lambda: floor(aligned, residuals))


def axes_and_scatter(aligned, residuals):
    """Principal axes, residuals along them, and their covariance."""
    turned = residuals @ np.linalg.eigh(aligned.mT @ aligned).eigenvectors
    return turned.mT @ turned


@case(
    "Registration.variance, Registration.scale_se_asymptotic",
    LANDMARKS,
    **IN_MEMORY,
    why="The landmarks are copied into columns and centred, and the loss is taken with both "
    "derivatives.",
)
def asymptotic(data):
    def floor(aligned, residuals):
        return aligned.mT @ aligned, np.vecdot(aligned - residuals, residuals)

    return inference(data, lambda fit: (fit.variance, fit.scale_se_asymptotic), floor)


@case(
    "Registration.scale_se, Registration.confidence_region, RotationRegion.contains",
    LANDMARKS,
    **IN_MEMORY,
    why="Each subject takes four eigendecompositions, a dozen scatter matrices, and quantiles "
    "at its own degrees of freedom.",
)
def calibrated(data):
    def run(fit):
        return fit.scale_se, fit.centroid_se, fit.confidence_region().contains(np.eye(3))

    return inference(data, run, axes_and_scatter)


@case(
    "Registration.influence",
    LANDMARKS,
    **IN_MEMORY,
    why="Beside the principal axes it takes a median residual, to smooth the loss, and each "
    "landmark's torque in every plane.",
)
def influence(data):
    return inference(data, lambda fit: fit.influence, axes_and_scatter)


@case(
    "Registration.transform",
    LANDMARKS,
    variants=False,
    why="The points are matched to the fit by label, and stored ones go through a dask graph.",
)
def transform(data):
    fit = dsp.register(data.values, template_of(data))
    linear, shift = (fit.scale * fit.rotation).values.mT.copy(), fit.translation.values[:, None]
    return Trial(fit.transform, lambda: data.values @ linear + shift)


@case(
    "RotationRegion.boundary",
    OWN,
    why="The three ellipses are built by broadcasting along rows of three, and then labelled.",
)
def boundary(data):
    hands, count = dsp.datasets.hands(), data.pick(72, 7200, 72_000)
    region = dsp.register(hands.left, hands.right_flipped).confidence_region()
    turn = np.linspace(0, 2 * np.pi, count)
    return Trial(
        lambda _: region.boundary(count),
        lambda: np.column_stack([np.cos(turn), np.sin(turn)]) @ np.ones((2, 9)),
    )


@case(
    "register (embeddings)",
    OWN,
    why="Both sides are centred and one is weighted, in copies, before the floor's products.",
)
def embeddings(data):
    shape = data.pick((200, 20), (5000, 300), (50_000, 300))
    source, noise = np.random.default_rng(0).normal(size=(2, *shape))
    target = source + 0.3 * noise

    def scipy():
        centred = source - source.mean(axis=0)
        rotation, trace = orthogonal_procrustes(centred, target - target.mean(axis=0))
        return rotation.T, centred @ (rotation * trace / np.vdot(centred, centred))

    def floor():
        return source @ np.linalg.svd(source.T @ target).U

    return Trial(lambda _: dsp.register(source, target), floor, {"SciPy": scipy}, same_rotations)
