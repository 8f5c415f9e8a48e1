"""Error rates on synthetic data: python -m benchmarks.calibration_location [TABLE]

Each cell is a percentage: the default's, and in any brackets the textbook formula's.
"""

import sys

import numpy as np

import dasksphere as dsp
from benchmarks.harness import print_table

ERRORS = ("isotropic", "anisotropic", "heavy-tailed")
SIZES = [(10, 3), (40, 3), (40, 200), (15, 2000), (600, 30)]
LOSSES = ("l2", "l1", "huber")
DESIGNS = [  # landmarks, coordinates, what is fitted, and draws
    *((k, p, "similarity", 6000) for k in (5, 8, 12, 20, 40) for p in (2, 3)),
    (12, 3, "hand", 6000),
    *((k, 3, group, 6000) for group in ("rigid", "sphere") for k in (5, 12)),
    (25, 8, "similarity", 2000),
    (90, 30, "similarity", 1000),
]


def errors(rng, kind, shape):
    """Normal; with standard deviations 1, 1/2, 1/3, ..., or 10:3:1; or Student's t with 3 df."""
    normal = rng.normal(size=shape)
    if kind == "anisotropic":
        return normal / np.arange(1, shape[-1] + 1)
    if kind == "10:3:1":
        return normal * np.resize([1, 0.3, 0.1], shape[-1])
    if kind == "heavy-tailed":
        return normal / np.sqrt(rng.chisquare(3, (*shape[:-1], 1)) / 3)
    return normal


def directions(rng, kind, n, p):
    """Samples about the last basis vector, typically 0.3 radians from it."""
    tangents = errors(rng, kind, (n, p - 1))
    spread = 0.3 if kind == "anisotropic" else 0.3 / np.sqrt(p - 1)
    return np.column_stack([spread * tangents, np.ones(n)])


def cells(outcomes):
    """`outcomes` is (draw, column, default or textbook)."""
    return [f"{ours:.1f} ({theirs:.1f})" for ours, theirs in 100 * np.mean(outcomes, axis=0)]


def rejections(*tests):
    return [(test.pvalue.item() <= 0.05, test.pvalue_asymptotic.item() <= 0.05) for test in tests]


def location_table(header, outcome, draws):
    rows = []
    for n, p in SIZES:
        rng, center = np.random.default_rng([n, p]), np.eye(1, p, p - 1)[0]
        for kind in ERRORS:
            outcomes = [outcome(directions(rng, kind, n, p), center) for _ in range(draws)]
            rows.append([n, p, kind, *cells(outcomes)])
    print_table(["n", "p", "Errors", *header], rows)


def ranks():
    def outcome(x, center):
        return rejections(dsp.rank_test(x, center))

    location_table(["Wilcoxon test rejects"], outcome, 2000)


def regions():
    def outcome(x, center):
        fits = (dsp.m_estimate(x, loss=loss) for loss in ("l2", "geodesic", "huber"))
        methods = ("calibrated", "asymptotic")
        return [[fit.confidence_region(method=m).contains(center) for m in methods] for fit in fits]

    location_table(["Mean", "Spherical median", "Huber"], outcome, 500)


def harmonics():
    rows = []
    for n, p in SIZES:
        rng, center, outcomes = np.random.default_rng([n, p]), np.eye(1, p, p - 1)[0], []
        for _ in range(2000):
            uniform, x = rng.normal(size=(n, p)), directions(rng, "heavy-tailed", n, p)
            tests = [dsp.uniformity_test(uniform, test=test) for test in ("rayleigh", "bingham")]
            outcomes.append(rejections(*tests, dsp.symmetry_test(x, center), dsp.symmetry_test(x)))
        rows.append([n, p, *cells(outcomes)])
    header = ["Rayleigh", "Bingham", "Symmetry, centre given", "Symmetry, centre estimated"]
    print_table(["n", "p", *header], rows)


def registration(*chosen):
    """Each design has a seed of its own, so `chosen` ones (by index) give the same rows."""
    rows = []
    for index in map(int, chosen) if chosen else range(len(DESIGNS)):
        (k, p, group, draws), rng = DESIGNS[index], np.random.default_rng([1995, index])
        source = dsp.datasets.hands().left.values if group == "hand" else rng.normal(size=(k, p))
        if group == "sphere":
            source /= np.linalg.norm(source, axis=1, keepdims=True)
        for kind in (*ERRORS, "10:3:1", "unequal"):
            if kind == "unequal":
                noise = errors(rng, "isotropic", (draws, k, p)) * 3 ** rng.random((k, 1)) / 3
            else:
                noise = errors(rng, kind, (draws, k, p))
            rates = [registered(source, source + 0.1 * noise, loss, group) for loss in LOSSES]
            rows.append([f"{k} x {p}", group, kind, *rates])
    print_table(["Landmarks", "Fit", "Errors", *LOSSES], rows)


def five_landmarks():
    """With so few, the rates depend on how the landmarks lie against the errors."""
    rng, rows = np.random.default_rng(5), []
    sources = rng.normal(size=(30, 1, 5, 3))
    for kind in (*ERRORS, "10:3:1"):
        cohorts = sources + 0.05 * errors(rng, kind, (30, 2000, 5, 3))
        for loss in ("l2", "l1"):
            fits = [dsp.register(x[0], y, loss=loss) for x, y in zip(sources, cohorts, strict=True)]
            rejected = [np.mean(fit.scale_pvalue <= 0.05) for fit in fits]
            covered = [fit.confidence_region().contains(np.eye(3)).mean() for fit in fits]
            ranges = 100 * np.quantile([rejected, covered], [0, 0.5, 1], axis=1).T
            rows.append([kind, loss, *(", ".join(f"{x:.1f}" for x in each) for each in ranges)])
    print_table(["Errors", "Loss", "Unit scale rejected", "Rotation covered"], rows)


def registered(source, targets, loss, group):
    """Unit scale rejected; scale, rotation, and first and last coordinates of centroid covered."""
    space = "sphere" if group == "sphere" else "euclidean"
    fit = dsp.register(source, targets, loss=loss, scale=group != "rigid", space=space)
    rejected, scale = fit.scale_pvalue <= 0.05, abs(fit.scale - 1) < 1.96 * fit.scale_se
    rotation = fit.confidence_region().contains(np.eye(source.shape[1]))
    centroid = abs(fit.centroid - source.mean(axis=0)) < 1.96 * fit.centroid_se
    rates = [
        percentage(rejected, 3.5, 6.5) if fit.fits_scale else "-",
        percentage(scale) if fit.fits_scale else "-",
        percentage(rotation),
        *(percentage(centroid[:, j]) if fit.fits_translation else "-" for j in (0, -1)),
    ]
    return " ".join(rates)


def percentage(outcomes, lowest=92, highest=98):
    rate = round(100 * outcomes.mean().item(), 1)
    return f"{rate}" if lowest <= rate <= highest else f"**{rate}**"


if __name__ == "__main__":
    tables = {
        table.__name__: table for table in (ranks, regions, harmonics, registration, five_landmarks)
    }
    for name in sys.argv[1:2] or tables:
        tables[name](*sys.argv[2:])
