"""Procrustes analysis beside ktch: `python -m benchmarks.shapes [speed] [variants] [memory]`."""

import sys
import tempfile

import dask
import dask.array as da
import numpy as np
from scipy.spatial.transform import Rotation

import dasksphere as dsp
from benchmarks.harness import best_of, machine, print_table
from benchmarks.stores import isolated


def specimens(n, k, seed=0):
    """Synthetic: one template, with noise, at random positions, sizes and attitudes."""
    rng = np.random.default_rng(seed)
    shapes = np.random.default_rng(1).normal(size=(k, 3)) + 0.1 * rng.normal(size=(n, k, 3))
    turned = shapes @ Rotation.random(n, rng).as_matrix()
    return turned * rng.uniform(0.5, 2, (n, 1, 1)) + rng.normal(size=(n, 1, 3))


def ktch_mean(x):
    """ktch may reflect, and forms a k by k matrix for each specimen."""
    from ktch.landmark import GeneralizedProcrustesAnalysis

    peer = GeneralizedProcrustesAnalysis(n_dim=3)
    peer.fit_transform(x.reshape(len(x), -1))
    return peer.mu_


def speed():
    x = specimens(10_000, 50)
    ours, gpa = best_of(lambda: dsp.procrustes(x))
    theirs, mean = best_of(lambda: ktch_mean(x), 2)
    apart = float(dsp.shape_distance(gpa.mean, mean, reflect=True))
    row = [
        "10,000 x 50 x 3",
        f"{ours:.3f}",
        f"{theirs:.2f}",
        f"{theirs / ours:.0f}",
        f"{apart:.0e}",
    ]
    print_table(["Data", "Seconds", "ktch, s", "Ratio", "Means apart, radians"], [row])


def variants():
    x = specimens(10_000, 50)
    gaps = np.where(np.random.default_rng(2).random((*x.shape[:2], 1)) < 0.05, np.nan, x)
    rows = []
    for name, data, options in (
        ("size-and-shape", x, {"scale": False}),
        ("5% of landmarks missing", gaps, {}),
        ("Huber", x, {"loss": "huber"}),
        ("L1", x, {"loss": "l1"}),
    ):
        seconds, gpa = best_of(lambda: dsp.procrustes(data, **options), 1)  # noqa: B023
        rows.append([name, f"{seconds:.2f}", gpa.n_iter])
    print_table(["10,000 x 50 x 3", "Seconds", "Passes"], rows)


def _analyse_within_budget(folder):
    with dask.config.set({"dasksphere.memory": "400MB"}):
        gpa = dsp.procrustes(f"{folder}/landmarks")
        gpa.save(f"{folder}/aligned")
        gpa.pca(10).save(f"{folder}/components")


def memory():
    rows = []
    for n, k, step in ((3_000_000, 20, 25_000), (250, 100_000, 5)):
        blocks = (dask.delayed(specimens)(step, k, seed) for seed in range(n // step))
        x = da.concatenate([da.from_delayed(block, (step, k, 3), float) for block in blocks])
        with tempfile.TemporaryDirectory() as folder:
            x.to_zarr(f"{folder}/landmarks")
            _, peak, idle, _ = isolated(_analyse_within_budget, folder)
        sizes = (f"{size / 1e9:.2f}" for size in (x.nbytes, peak - idle))
        rows.append([f"{n:,} x {k:,} x 3", *sizes])
    print_table(
        ["Aligned, decomposed and saved in 400 MB", "Data, GB", "Peak above idle, GB"],
        rows,
    )


if __name__ == "__main__":
    print(machine(), end="\n\n")
    parts = {"speed": speed, "variants": variants, "memory": memory}
    for part in sys.argv[1:] or parts:
        parts[part]()
