"""Permutations beside their Gram matrix, and k-means beside scikit-learn, on synthetic data.

python -m benchmarks.groups [permutations] [kmeans] [memory_compare] [memory_kmeans]
"""

import sys
import tempfile
from contextlib import suppress
from functools import partial

import dask
import dask.array as da
import numpy as np

import dasksphere as dsp
from benchmarks.harness import best_of, machine, print_table
from benchmarks.stores import isolated


def noise(n, p, chunks):
    """Lazy float32 rows about a common direction."""
    return da.random.default_rng(0).random((n, p), np.float32, chunks=chunks) + np.float32(2)


def embeddings(n, p=384, k=50):
    """Lazy unit rows in `k` clusters that overlap, so that k-means takes many iterations."""
    centers = np.random.default_rng(0).standard_normal((k, p), np.float32) / 5

    def block(numbers):
        rng = np.random.default_rng(numbers[0] + 1)
        x = centers[rng.integers(k, size=len(numbers))]
        x += rng.standard_normal(x.shape, np.float32)
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    numbers = da.arange(n, chunks=12_500)
    return numbers.map_blocks(block, new_axis=1, chunks=(numbers.chunks[0], p), dtype=np.float32)


def permutations(n=1000, p=500_000):
    groups, rng = np.arange(n) % 3 == 0, np.random.default_rng(0)
    covariates = {"age": rng.uniform(20, 80, n), "sex": rng.random(n) < 0.5}
    jobs = {
        "Gram matrix alone": dsp.gram,
        "compare": partial(dsp.compare, groups=groups),
        "compare, two covariates": partial(dsp.compare, groups=groups, covariates=covariates),
    }
    x = noise(n, p, (n, 8192)).compute()
    times = {name: best_of(partial(job, x), 2)[0] for name, job in jobs.items()}
    rows = [
        [name, f"{t:.2f}", f"{t / times['Gram matrix alone'] - 1:+.0%}"]
        for name, t in times.items()
    ]
    print_table([f"{n:,} x {p:,} in memory, 9,999 permutations", "Seconds", "Added"], rows)


def per_iteration(fit, few=1, many=20):
    """The slope of time against iterations, which leaves out the set-up."""
    return (best_of(lambda: fit(many))[0] - best_of(lambda: fit(few))[0]) / (many - few)


def kmeans(n=200_000, k=50):
    from sklearn.cluster import KMeans

    x = embeddings(n).compute()

    def ours(data, iterations):
        with suppress(dsp.ConvergenceError):
            dsp.kmeans(data, k, init=x[:k], max_iter=iterations)
            raise AssertionError("converged before the timing ended")

    theirs = per_iteration(lambda i: KMeans(k, init=x[:k], max_iter=i, tol=0).fit(x))
    held = per_iteration(lambda i: ours(x, i))
    with tempfile.TemporaryDirectory() as folder, dask.config.set({"dasksphere.memory": "400MB"}):
        da.from_array(x, (12_500, -1)).to_zarr(folder)
        reading = best_of(
            lambda: da.from_zarr(folder).map_blocks(_corner, chunks=(1, 1)).compute()
        )[0]
        stored = per_iteration(lambda i: ours(folder, i))
    rows = [
        ["scikit-learn, in memory", f"{theirs:.3f}", ""],
        ["in memory", f"{held:.3f}", f"{held / theirs:.2f} of scikit-learn"],
        ["reading the store", f"{reading:.3f}", ""],
        [
            "from zarr, out of core",
            f"{stored:.3f}",
            f"{stored / (reading + theirs):.2f} of reading plus scikit-learn",
        ],
    ]
    print_table([f"One iteration, {n:,} x 384, {k} clusters", "Seconds", "Ratio"], rows)

    fits = {
        "dsp.kmeans(x, 50, n_init=1)": lambda: dsp.kmeans(x, k, n_init=1).labels.values,
        "dsp.kmeans(x, 50)": lambda: dsp.kmeans(x, k).labels.values,
        "scikit-learn's KMeans(50)": lambda: KMeans(k, random_state=0).fit(x).labels_,
    }
    rows = []
    for name, fit in fits.items():
        seconds, labels = best_of(fit, 1)
        resultants = sum(np.linalg.norm(x[labels == j].sum(axis=0, dtype=float)) for j in range(k))
        rows.append([name, f"{seconds:.2f}", f"{resultants / n:.5f}"])
    print_table(["Whole fit", "Seconds", "Mean cosine to the centre"], rows)


def _corner(block):
    return block[:1, :1].copy()


def _compare_within_budget():
    with dask.config.set({"dasksphere.memory": "1GB"}):
        dsp.compare(noise(1000, 5_000_000, (1000, 8192)), np.arange(1000) % 2).compute()


def _cluster_within_budget(path):
    with dask.config.set({"dasksphere.memory": "1GB"}):
        return dsp.kmeans(path, 50, tol=1e-3).n_iter  # later iterations need no more memory


def memory_compare():
    _, peak, idle, _ = isolated(_compare_within_budget)
    print(f"compare, 1,000 x 5,000,000 (20 GB): {(peak - idle) / 1e9:.2f} GB of a 1 GB budget\n")


def memory_kmeans():
    with tempfile.TemporaryDirectory() as folder:
        embeddings(2_000_000).to_zarr(folder)
        _, peak, idle, n_iter = isolated(_cluster_within_budget, folder)
    used = f"{(peak - idle) / 1e9:.2f} GB of a 1 GB budget"
    print(f"kmeans, 2,000,000 x 384 (3 GB), {n_iter} iterations: {used}\n")


if __name__ == "__main__":
    print(machine(), end="\n\n")
    parts = {f.__name__: f for f in (permutations, kmeans, memory_compare, memory_kmeans)}
    for part in sys.argv[1:] or parts:
        parts[part]()
