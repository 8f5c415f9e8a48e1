"""Speed of registration, medians and rank tests: python -m benchmarks.location

The peer for the median is the package geom-median.
"""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from geom_median.numpy import compute_geometric_median
from scipy.spatial.transform import Rotation

import dasksphere as dsp
from benchmarks.harness import best_of, machine, print_table

RNG = np.random.default_rng(0)


def milliseconds(function, repeats=3):
    seconds, result = best_of(function, repeats)
    return 1e3 * seconds, result


def stored(values, folder):
    """In zarr, with the longer of the first two axes cut in four if the data are large."""
    chunks = list(values.shape)
    chunks[np.argmax(chunks)] //= 4 if values.size > 10**6 else 1
    path = Path(folder) / f"{'x'.join(map(str, values.shape))}.zarr"
    zarr.create_array(path, data=values, chunks=tuple(chunks))
    return path


def registration(folder):
    template = RNG.normal(size=(50, 3))
    template -= template.mean(axis=0)
    cohort = template + 0.05 * RNG.normal(size=(10_000, 50, 3))
    cohort = cohort @ Rotation.random(len(cohort), rng=RNG).as_matrix()
    cohort -= cohort.mean(axis=1, keepdims=True)  # align_vectors fits no translation
    path = stored(cohort, folder)
    loop, turns = milliseconds(lambda: [Rotation.align_vectors(template, x)[0] for x in cohort])
    ours = dsp.register(cohort, template).rotation
    error = np.abs(ours - Rotation.concatenate(turns).as_matrix()).max().item()

    def read(data, loss, name):
        return lambda: getattr(dsp.register(data, template, loss=loss), name).values

    jobs = {
        "L2": read(cohort, "l2", "rotation"),
        "L2, residuals": read(cohort, "l2", "residuals"),
        "L2, asymptotic standard errors": read(cohort, "l2", "scale_se_asymptotic"),
        "L1, asymptotic standard errors": read(cohort, "l1", "scale_se_asymptotic"),
        "Huber, asymptotic standard errors": read(cohort, "huber", "scale_se_asymptotic"),
        "L1, calibrated standard errors": read(cohort, "l1", "scale_se"),
        "L2, from zarr": read(path, "l2", "rotation"),
        "L1, asymptotic standard errors, from zarr": read(path, "l1", "scale_se_asymptotic"),
    }
    times = {
        name: milliseconds(job, 1 if "calibrated" in name else 3)[0] for name, job in jobs.items()
    }
    print(f"Largest difference from SciPy's rotations: {error:.0e}\n")
    print_table(
        ["10,000 x 50 x 3", "ms", "Speed against the loop"],
        [["loop over `align_vectors`", f"{loop:.0f}", "1"]]
        + [[name, f"{time:.0f}", f"{loop / time:.2g}"] for name, time in times.items()],
    )


def medians(folder):
    shapes = [(17, 3), (1_000_000, 3), (100_000, 100), (200, 50_000)]
    header = ["Iterations", "NumPy, ms", "zarr, ms", "Gradient", "geom-median, ms", "Its gradient"]
    print_table(["Spatial median", *header], [median_row(folder, *shape) for shape in shapes])


def median_row(folder, n, p):
    x = 1 + RNG.standard_t(3, size=(n, 1)) * RNG.normal(size=(n, p)) * np.geomspace(1, 0.1, p)
    path = stored(x, folder)

    def median(data):
        return dsp.m_estimate(data, loss="l1", space="euclidean").compute()

    def gradient(point):
        signs = (x - point) / np.linalg.norm(x - point, axis=1, keepdims=True)
        return f"{np.linalg.norm(signs.mean(axis=0)):.0e}"

    (ours, fit), (lazy, _) = milliseconds(lambda: median(x)), milliseconds(lambda: median(path))
    peer = ["not run"] * 2
    if n <= 100_000:  # it loops over the samples in Python
        time, found = milliseconds(lambda: compute_geometric_median(x), 1)
        peer = [f"{time:.1f}", gradient(found.median)]
    times = [f"{ours:.1f}", f"{lazy:.0f}"]
    return [f"{n:,} x {p:,}", int(fit.n_iter), *times, gradient(fit.location.values), *peer]


def rank_tests(folder):
    shapes = [(17, 3), (500, 3), (1_000_000, 3), (200, 50_000)]
    header = ["Wilcoxon test", "Statistic, ms", "With `pvalue`, ms", "From zarr, ms"]
    print_table(header, [rank_row(folder, *shape) for shape in shapes])


def rank_row(folder, n, p):
    x = 1 + RNG.normal(size=(n, p))

    def time(data, name):
        def run():  # a new seed, so that no flips are reused
            return getattr(dsp.rank_test(data, np.ones(p), seed=RNG.integers(10**6)), name).values

        return f"{milliseconds(run)[0]:.1f}"

    times = [time(x, "statistic"), time(x, "pvalue"), time(stored(x, folder), "pvalue")]
    return [f"{n:,} x {p:,}", *times]


if __name__ == "__main__":
    print(machine(), end="\n\n")
    for benchmark in (registration, medians, rank_tests):
        with tempfile.TemporaryDirectory() as folder:
            benchmark(folder)
