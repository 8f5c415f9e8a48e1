"""Speed of registration, medians and rank tests: python -m benchmarks.location"""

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


def stored(values, folder, chunks):
    path = Path(folder) / f"{'x'.join(map(str, values.shape))}.zarr"
    zarr.create_array(path, data=values, chunks=chunks)
    return path


def registration(folder):
    template = RNG.normal(size=(50, 3))
    template -= template.mean(axis=0)
    cohort = template + 0.05 * RNG.normal(size=(10_000, 50, 3))
    cohort = cohort @ Rotation.random(len(cohort), rng=RNG).as_matrix()
    cohort -= cohort.mean(axis=1, keepdims=True)  # align_vectors fits no translation
    path = stored(cohort, folder, (2500, 50, 3))
    loop, turns = milliseconds(lambda: [Rotation.align_vectors(template, x)[0] for x in cohort])
    ours = dsp.register(cohort, template).rotation
    error = np.abs(ours - Rotation.concatenate(turns).as_matrix()).max().item()

    def read(data, loss, name):
        return lambda: getattr(dsp.register(data, template, loss=loss), name).values

    jobs = {
        "L2": read(cohort, "l2", "rotation"),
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
    rows = []
    for n, p, chunks in [
        (17, 3, (17, 3)),
        (1_000_000, 3, (250_000, 3)),
        (100_000, 100, (25_000, 100)),
        (200, 50_000, (200, 12_500)),
    ]:
        x = 1 + RNG.standard_t(3, size=(n, 1)) * RNG.normal(size=(n, p)) * np.geomspace(1, 0.1, p)
        path = stored(x, folder, chunks)

        def median(data, tol=1e-8):
            return dsp.m_estimate(data, loss="l1", space="euclidean", tol=tol).compute()

        exact = median(x, 1e-13).location.values
        (ours, fit), (lazy, _) = (
            milliseconds(lambda x=x: median(x)),
            milliseconds(lambda path=path: median(path), 2),
        )
        peer = peer_error = "not run"
        if n <= 100_000:  # it loops over the samples in Python
            time, found = milliseconds(lambda x=x: compute_geometric_median(x, ftol=1e-15), 1)
            peer, peer_error = f"{time:.1f}", f"{np.abs(found.median - exact).max():.0e}"
        error = np.abs(fit.location.values - exact).max()
        rows.append(
            [
                f"{n:,} x {p:,}",
                int(fit.n_iter),
                f"{ours:.1f}",
                f"{lazy:.0f}",
                f"{error:.0e}",
                peer,
                peer_error,
            ]
        )
    header = [
        "Spatial median",
        "Iterations",
        "NumPy, ms",
        "zarr, ms",
        "Error",
        "geom-median, ms",
        "Its error",
    ]
    print_table(header, rows)


def rank_tests(folder):
    rows = []
    for n, p, chunks in [
        (17, 3, (17, 3)),
        (500, 3, (500, 3)),
        (1_000_000, 3, (250_000, 3)),
        (200, 50_000, (200, 12_500)),
    ]:
        center = np.ones(p)
        x = center + RNG.normal(size=(n, p))
        path = stored(x, folder, chunks)
        times = [
            milliseconds(
                lambda: getattr(dsp.rank_test(data, center, seed=RNG.integers(10**6)), name).values
            )[0]
            for data, name in [(x, "statistic"), (x, "pvalue"), (path, "pvalue")]
        ]
        rows.append([f"{n:,} x {p:,}", *(f"{time:.1f}" for time in times)])
    print_table(["Wilcoxon test", "Statistic, ms", "With `pvalue`, ms", "From zarr, ms"], rows)


if __name__ == "__main__":
    print(machine(), end="\n\n")
    for benchmark in (registration, medians, rank_tests):
        with tempfile.TemporaryDirectory() as folder:
            benchmark(folder)
