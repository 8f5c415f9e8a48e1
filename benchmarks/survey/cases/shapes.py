"""Pre-shapes, shape distances, Procrustes analysis and its scikit-learn estimator."""

import numpy as np
from scipy.linalg import helmert

import dasksphere as dsp
from benchmarks.shapes import ktch_mean
from benchmarks.survey.case import Trial, case
from benchmarks.survey.cases.decomposition import K, float64_product, product_and_lift
from benchmarks.survey.inputs import LANDMARKS, PLAIN, Kind
from dasksphere.sklearn import ProcrustesAligner

SURFACES = Kind(
    "surfaces", ((12, 900, 3), (45, 11_000, 3), (45, 110_000, 3)), (7, 40_000, 3), LANDMARKS.draw,
    dims=LANDMARKS.dims,
)  # fmt: skip
BOTH = LANDMARKS, SURFACES
STACKED = "NumPy, stacked SVD"
WHY_CHECKED = (
    "Besides the products, each specimen is checked, centred in a copy and given its rotation, and "
    "its size, distance and hand are found."
)


def standardized(x):
    x = x - x.mean(axis=-2, keepdims=True)
    return x / np.sqrt(np.einsum("...km,...km->...", x, x))[..., None, None]


def turned(z, target):
    left, _, right = np.linalg.svd(z.mT @ target)
    left[..., -1] *= np.linalg.det(left @ right)[..., None]
    return z @ (left @ right)


def tangents(x, mean):
    aligned = turned(standardized(x), mean)
    return aligned - np.tensordot(aligned, mean)[:, None, None] * mean


def stacked_mean(x):
    z = standardized(x)
    mean, last = z[0], 0
    while np.linalg.norm(mean - last) > 1e-10:
        aligned = turned(z, mean)
        last, mean = mean, standardized(np.tensordot(np.tensordot(aligned, mean), aligned, 1))
    return mean


def products(x, count):
    """A floor: `count` products of every specimen with a matrix. A fit takes two."""
    x = x.astype(float)
    return lambda: [(x.mT @ x[0] if i % 2 else x @ x[0, :3]).shape for i in range(count)]


@case(
    "preshape",
    *BOTH,
    why="Specimens are checked, centred and scaled in a copy, and then put back in their own "
    "order.",
)
def preshape(data):
    x = data.values

    def in_numpy():
        z = -helmert(x.shape[1]) @ x
        return z / np.sqrt(np.einsum("nkm,nkm->n", z, z))[:, None, None]

    peers = {"NumPy": in_numpy} if data.kind is LANDMARKS else {}
    return Trial(dsp.preshape, lambda: np.cumsum(x, axis=1, dtype=float), peers, np.allclose)


def distance_trial(data, other):
    def in_numpy():
        target = standardized(other)
        chords = np.linalg.norm(turned(standardized(data.values), target) - target, axis=(1, 2))
        return 2 * np.arcsin(chords / 2)

    def run(x):
        return dsp.shape_distance(x, other)

    return Trial(run, products(data.values, 2), {STACKED: in_numpy}, np.allclose)


@case("shape_distance", *BOTH, why=WHY_CHECKED)
def to_one(data):
    return distance_trial(data, data.values[0])


@case("shape_distance (in pairs)", LANDMARKS, variants=False, why=WHY_CHECKED)
def in_pairs(data):
    return distance_trial(data, data.values[::-1].copy())


def fit_trial(data, run, mean_of):
    x, peers = data.values, {STACKED: lambda: stacked_mean(data.values)}
    if data.kind is LANDMARKS and data.size != "ten times" and data.variant == PLAIN:
        peers["ktch"] = lambda: ktch_mean(x)
    return Trial(
        run,
        products(x, 2 * dsp.procrustes(x).n_iter + 2),
        peers,
        lambda ours, theirs: dsp.shape_distance(mean_of(ours), theirs, reflect=True) < 1e-6,
    )


@case("procrustes", *BOTH, why=WHY_CHECKED)
def procrustes(data):
    return fit_trial(data, dsp.procrustes, lambda gpa: gpa.mean)


@case(
    "ProcrustesAligner.fit, ProcrustesAligner.fit_transform",
    LANDMARKS,
    interfaces=["numpy"],
    why=WHY_CHECKED,
)
def estimator(data):
    aligner = ProcrustesAligner()
    return fit_trial(data, aligner.fit_transform, lambda _: aligner.mean_)


def align_trial(data, mean, run):
    x = data.values
    return Trial(run, products(x, 2), {STACKED: lambda: turned(standardized(x), mean)})


@case("Procrustes.align, Procrustes.transform", *BOTH, variants=False, why=WHY_CHECKED)
def transform(data):
    gpa = dsp.procrustes(data.values[:12])
    return align_trial(data, gpa.mean.values, gpa.transform)


@case("ProcrustesAligner.transform", LANDMARKS, interfaces=["numpy"], why=WHY_CHECKED)
def estimator_transform(data):
    aligner = ProcrustesAligner(output="aligned").fit(data.values[:12])
    return align_trial(data, aligner.mean_, aligner.transform)


@case(
    "Procrustes.pca, Procrustes.tangent_cohort (with aligning)",
    *BOTH,
    variants=False,
    why=WHY_CHECKED,
)
def pca(data):
    gpa, x = dsp.procrustes(data.values[:12]), data.values
    aligning = products(x, 2)

    def in_numpy():
        rows = tangents(x, gpa.mean.values).reshape(len(x), -1)
        return float64_product(rows - rows.mean(axis=0))[:5]

    return Trial(
        lambda x: gpa.align(x).pca(5),
        lambda: (aligning(), product_and_lift(data.rows)),
        {STACKED: in_numpy},
        lambda ours, theirs: np.allclose(ours.eigenvalues, theirs, rtol=1e-6, atol=0),
    )


@case("ShapeComponents.transform", *BOTH, variants=False, why=WHY_CHECKED)
def scores(data):
    pcs, x = dsp.procrustes(data.values[:20]).pca(K), data.values
    aligning, vectors = products(x, 2), pcs.eigenvectors.values.reshape(K, -1).T
    offset = pcs.mean.values.ravel() @ vectors
    return Trial(
        pcs.transform,
        lambda: (aligning(), data.rows @ vectors),
        {STACKED: lambda: tangents(x, pcs.pole.values).reshape(len(x), -1) @ vectors - offset},
        np.allclose,
    )


@case(
    "ShapeComponents.inverse_transform",
    LANDMARKS,
    interfaces=["numpy"],
    why="It is `Decomposition.inverse_transform`, which adds the mean in a sweep of its own.",
)
def inverse(data):
    pcs = dsp.procrustes(data.values).pca(K)
    vectors = pcs.eigenvectors.values.reshape(K, -1)
    return Trial(lambda _: pcs.inverse_transform(pcs.scores), lambda: pcs.scores.values @ vectors)


@case(
    "Procrustes.from_tangent",
    *BOTH,
    interfaces=["numpy"],
    why="The shapes are centred and scaled again in a copy, lest the input be slightly off the "
    "tangent space.",
)
def from_tangent(data):
    gpa = dsp.procrustes(data.values)
    tangent, mean = gpa.tangent.values, gpa.mean.values

    def floor():
        squares = np.einsum("nkm,nkm->n", tangent, tangent)
        return tangent + np.multiply.outer(np.sqrt(1 - squares), mean)

    return Trial(lambda _: gpa.from_tangent(tangent), floor)
