"""Constants, fits and samplers beside SciPy and their floors, and the calibration of inference.

python -m benchmarks.distributions [constants fits sharing samplers inference calibration]
"""

import sys
import tempfile
from functools import partial

import dask
import numpy as np
from scipy import stats

import dasksphere as dsp
from benchmarks.harness import best_of, machine, print_table
from dasksphere.numerics.constants import axes_contour


def ms(seconds):
    return f"{1e3 * seconds:,.{2 if seconds < 0.01 else 0}f} ms"


def models(p):
    """About as concentrated as the brains in Dryden (2005)."""
    axes = dsp.wiener.uniform_frames(1, 11, p, seed=0).values[0]
    waves = dsp.wiener.uniform_frames(1, 10, p, seed=0, dtype=complex).values[0]
    a = 400 * p - np.append(0, np.geomspace(1500, 20_000, 9))
    return {
        "Uniform": dsp.Uniform(p),
        "von Mises-Fisher": dsp.VonMisesFisher(axes[0], 800 * p),
        "Watson": dsp.Watson(axes[0], 400 * p),
        "Bingham, rank 10": dsp.Bingham(axes[:10], a),
        "Fisher-Bingham, rank 10": dsp.FisherBingham(axes[10], 800 * p, axes[:10], a - 1500),
        "Complex Watson": dsp.ComplexWatson(waves[0], 800 * p),
        "Complex Bingham, rank 10": dsp.ComplexBingham(waves, 2 * a),
    }


def constants():
    rows = []
    for p in (100, 62_501, 1_000_000):
        some = models(p)
        names = ["von Mises-Fisher", "Bingham, rank 10", "Complex Bingham, rank 10"]
        times = [best_of(partial(getattr, some[name], "log_constant"), 20)[0] for name in names]
        rows.append([f"{p:,}", *map(ms, times)])
    print_table(["Log constant, p", *names], rows)


def fits():
    rows, mu = [], np.eye(64)[0]
    for n in (1000, 1_000_000):
        x = np.asarray(dsp.VonMisesFisher(mu, 50).sample(n, seed=0))
        ours, model = best_of(partial(dsp.VonMisesFisher.fit, x), 5)
        theirs, (_, kappa) = best_of(partial(stats.vonmises_fisher.fit, x), 3)
        floor, _ = best_of(lambda x=x: np.vecdot(x, x) ** -0.5 @ x, 5)
        difference = f"{abs(float(model.kappa) / kappa - 1):.0e}"
        speed = f"{theirs / ours:.1f}x"
        rows.append([f"{n:,} x 64", ms(ours), ms(theirs), speed, ms(floor), difference])
    header = ["Von Mises-Fisher fit", "dasksphere", "SciPy", "Speed-up", "Bare NumPy mean"]
    print_table([*header, "Difference in kappa"], rows)


def stored(n, p, folder):
    path = f"{folder}/{n}x{p}.zarr"
    dsp.datasets.cortical(n, p).to_dataset(name="radius").to_zarr(path, consolidated=False)
    return path


def sharing():
    def alone(path):
        return dsp.decompose(path, 10).compute()

    def together(path):
        x = dsp.open(path)
        return dask.compute(dsp.decompose(x, 10), dsp.Bingham.fit(x, 10))

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for n, p in [(74, 62_501), (500, 250_000), (400_000, 256)]:
            path = stored(n, p, folder)
            pairs = [[best_of(partial(f, path), 1)[0] for f in (alone, together)] for _ in range(7)]
            first, both = np.min(pairs, axis=0)
            after, _ = best_of(partial(dsp.Bingham.from_decomposition, alone(path)), 5)
            rows.append(
                [f"{n:,} x {p:,}", ms(first), ms(both), f"{both / first - 1:+.1%}", ms(after)]
            )
    print_table(
        ["zarr store", "decompose", "with Bingham.fit", "Added", "from_decomposition"], rows
    )


def samplers():
    rng, rows = np.random.default_rng(0), {}
    sizes = [(2000, 4096), (200, 62_501), (16, 1_000_000)]
    for n, p in sizes:
        floor, _ = best_of(partial(rng.standard_normal, (n, p)), 5)
        rows.setdefault("NumPy's normals", []).append(ms(floor))
        for name, model in models(p).items():
            seconds, _ = best_of(partial(model.sample, n, 0))
            ratio = seconds / (model.width * floor)
            rows.setdefault(name, []).append(f"{ms(seconds)} ({ratio:.2f}x)")
    header = ["Sampler (time over that of the normals)", *(f"{n:,} x {p:,}" for n, p in sizes)]
    print_table(header, [[name, *cells] for name, cells in rows.items()])

    rows = []
    for n, p, kappa in [(1_000_000, 3, 50), (2000, 4096, 3000)]:
        mu = np.ones(p) / np.sqrt(p)
        ours, _ = best_of(partial(dsp.VonMisesFisher(mu, kappa).sample, n, 0))
        theirs, _ = best_of(partial(stats.vonmises_fisher(mu, kappa).rvs, n, 0), 1)
        rows.append([f"{n:,} x {p:,}", ms(ours), ms(theirs), f"{theirs / ours:.1f}x"])
    print_table(["Von Mises-Fisher draws", "dasksphere", "SciPy", "Speed-up"], rows)


def inference():
    def ratio_test(x):
        return dsp.likelihood_ratio_test(dsp.Bingham.fit(x, 2), dsp.Bingham.fit(x, 3))

    calls = {
        "VonMisesFisher.fit": dsp.VonMisesFisher.fit,
        "Watson.fit": dsp.Watson.fit,
        "Bingham.fit, rank 10": partial(dsp.Bingham.fit, rank=10),
        "FisherBingham.fit, rank 10": partial(dsp.FisherBingham.fit, rank=10),
        "project, 20 functions": partial(dsp.project, n_functions=20),
        "choose_rank": dsp.choose_rank,
        "eigen_inference, 3 components": partial(dsp.eigen_inference, n_components=3),
        "likelihood_ratio_test, rank 2 in 3": ratio_test,
    }
    with tempfile.TemporaryDirectory() as folder:
        wide, tall = stored(74, 62_501, folder), stored(200_000, 64, folder)
        inputs = [dsp.open(wide).data.values, wide, dsp.open(tall).data.values, tall]
        rows = [
            [name, *(ms(best_of(lambda f=f, x=x: f(x).compute(), 2)[0]) for x in data)]
            for name, f in calls.items()
            for data in [inputs[:2] if f is ratio_test else inputs]
        ]
    print_table(["Call", "74 x 62,501, NumPy", "zarr", "200,000 x 64, NumPy", "zarr"], rows)


def calibration(repeats=400):
    """How often 95% intervals hold the truth, for the mode and the next component."""
    rows = []
    for p, n, a in [
        (3, 30, [20, 10]),
        (10, 200, [100, 90]),
        (200, 70, [95, 80]),
        (5000, 74, [2e6, 2e6 - 1500]),
    ]:
        model = dsp.Bingham(np.eye(2, p), a)
        truth, covered = axes_contour(p, a).squares[:2], []
        for seed in range(repeats):
            found = dsp.eigen_inference(model.sample(n, seed), 2, n_resamples=199)
            for method in ("calibrated", "asymptotic"):
                lower, upper = found.eigenvalue_interval(0.95, method).values.T
                cones = [found.confidence_region(0.95, method, component=j) for j in (0, 1)]
                covered += list((lower < truth) & (truth < upper))
                covered += [
                    cone.contains(axis) for cone, axis in zip(cones, model.axes, strict=True)
                ]
        rates = np.reshape(covered, (repeats, 2, 4)).mean(axis=0).T
        rows.append([f"{n} x {p:,}", *(f"{ours:.1%} ({book:.1%})" for ours, book in rates)])
    header = ["Coverage (asymptotic)", "Eigenvalue 0", "Eigenvalue 1", "Mode", "Eigenvector 1"]
    print_table(header, rows)


if __name__ == "__main__":
    print(machine(), end="\n\n")
    for part in (constants, fits, sharing, samplers, inference, calibration):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
