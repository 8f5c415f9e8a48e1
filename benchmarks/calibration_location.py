"""Error rates on synthetic data: python -m benchmarks.calibration_location [TABLE ...]

Each cell is a percentage: the default's, and in brackets the textbook formula's.
"""

import sys

import numpy as np

import dasksphere as dsp
from benchmarks.harness import print_table

ERRORS = ("isotropic", "anisotropic", "heavy-tailed")
SIZES = [(10, 3), (40, 3), (40, 200), (15, 2000), (600, 30)]


def errors(rng, kind, shape):
    """Normal; with standard deviations falling as 1, 1/2, 1/3, ...; or Student's t with 3 df."""
    normal = rng.normal(size=shape)
    if kind == "anisotropic":
        return normal / np.arange(1, shape[-1] + 1)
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


def registration():
    rng = np.random.default_rng(0)
    sources = {
        "the hand, 12 x 3": dsp.datasets.hands().left.values,
        "8 x 3": 2 * rng.normal(size=(8, 3)),
        "40 x 3": 2 * rng.normal(size=(40, 3)),
        "8 x 2": 2 * rng.normal(size=(8, 2)),
        "20 x 2": 2 * rng.normal(size=(20, 2)),
        "5 x 3": 2 * rng.normal(size=(5, 3)),
    }
    rows = []
    for name, source in sources.items():
        for kind in ERRORS:
            targets = source + 0.2 * errors(rng, kind, (4000, *source.shape))
            for loss in ("l2", "l1", "huber"):
                rows.append([name, kind, loss, *cells(registered(source, targets, loss))])
    header = ["Scale covered", "Rotation covered", "Centroid covered", "Unit scale rejected"]
    print_table(["Landmarks", "Errors", "Loss", *header], rows)


def registered(source, targets, loss):
    fit, identity = dsp.register(source, targets, loss=loss), np.eye(source.shape[1])
    shift = abs(fit.centroid - source.mean(axis=0))[:, 0]
    outcomes = [
        [abs(fit.scale - 1) < 1.96 * se for se in (fit.scale_se, fit.scale_se_asymptotic)],
        [fit.confidence_region(method=m).contains(identity) for m in ("calibrated", "asymptotic")],
        [shift < 1.96 * se for se in (fit.centroid_se[:, 0], fit.centroid_se_asymptotic)],
        [pvalue <= 0.05 for pvalue in (fit.scale_pvalue, fit.scale_pvalue_asymptotic)],
    ]
    return np.moveaxis(np.array(outcomes), -1, 0)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (ranks, regions, harmonics, registration)}
    for name in sys.argv[1:] or tables:
        tables[name]()
