"""The decomposition against its peers and its floor.

    python -m benchmarks.decomposition [wide] [tall] [small] [memory] [--keep FOLDER]

Every contender gives 20 eigenvalues and eigenvectors of the samples scaled to unit length.
"""

import argparse
import os
import tempfile
import timeit
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import xarray as xr
import zarr
from numcodecs import Zstd
from threadpoolctl import threadpool_limits

import dasksphere as dsp
from benchmarks.harness import best_of, machine, print_table
from benchmarks.stores import cortical_store, isolated

K = 20
STORES = {"wide": ((1000, 500_000), (1000, 16_000)), "tall": ((1_500_000, 384), (40_000, 384))}


def ours(path, memory=None, through_xarray=False):
    x = xr.open_zarr(path.parent, consolidated=False)[path.name] if through_xarray else path
    with dask.config.set({"dasksphere.memory": memory}):
        pcs = dsp.decompose(x, K)
        return dask.compute(pcs.eigenvalues, pcs.eigenvectors)[0].values


def float64_product(path):
    """As fast as we could make it: syrk on each chunk, one BLAS thread a task, no norms pass."""
    x = da.from_zarr(path).astype(float)
    n, p = x.shape
    with threadpool_limits(1):
        if n > p:
            product = (
                x.map_blocks(_unit_scatter, chunks=(1, p, p), new_axis=2).sum(axis=0).compute()
            )
        else:
            product = x.map_blocks(_gram, chunks=(n, 1, n), new_axis=2).sum(axis=1).compute()
    if n > p:
        return np.linalg.eigh(product)[0][: -K - 1 : -1] / n
    lengths = np.sqrt(product.diagonal())
    values, vectors = np.linalg.eigh(product / np.outer(lengths, lengths))
    weights = vectors[:, -K:].T / lengths / np.sqrt(values[-K:, None])
    with threadpool_limits(1):
        x.map_blocks(lambda block: weights @ block, chunks=(K, x.chunks[1]), dtype=float).compute()
    return values[: -K - 1 : -1] / n


def _gram(block):
    return (block @ block.T)[:, None]


def _unit_scatter(block):
    block /= np.sqrt(np.vecdot(block, block))[:, None]
    return (block.T @ block)[None]


def float64_matmul(path):
    """As one would write it."""
    x = unit_rows(da.from_zarr(path).astype(float))
    n, p = x.shape
    values, vectors = np.linalg.eigh((x.T @ x if n > p else x @ x.T).compute())
    if n <= p:
        (vectors[:, -K:].T @ x).compute()
    return values[: -K - 1 : -1] / n


def unit_rows(x):
    return x / da.sqrt((x * x).sum(axis=1, keepdims=True))


def dask_svd(path):
    x = unit_rows(da.from_zarr(path))
    _, singular, vectors = da.linalg.svd(x)
    return dask.compute(singular[:K], vectors[:K])[0].astype(float) ** 2 / len(x)


def floor(path):
    """Seconds on all cores to read every chunk with zarr, and with zstd alone, and for the float32
    BLAS calls."""
    array = zarr.open_array(path)
    n, p = array.shape
    files = [file for file in (path / "c").rglob("*") if file.is_file()]
    block, cells = array.blocks[0, 0], list(np.ndindex(array.cdata_shape))
    weights = np.ones((K, len(block)), np.float32)

    def read(file):
        Zstd().decode(np.fromfile(file, np.uint8), np.empty_like(block))

    def multiply(_):
        return block.T @ block if n > p else (block @ block.T, weights @ block)

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        works = [(array.blocks.__getitem__, cells), (read, files), (multiply, files)]
        *reading, blas = (best_of(lambda w=work: deque(pool.map(*w), 0))[0] for work in works)
    return reading, blas * array.size / (block.size * len(files))


def compare(name, keep_in, quick):
    contenders = {
        "dasksphere": (ours,),
        "dasksphere, through xarray": (ours, None, True),
        "dasksphere, 1 GB budget": (ours, "1GB"),
        "float64 product in dask, tuned": (float64_product,),
    }
    slow = {
        "float64 product in dask, plain": (float64_matmul,),
        "dask.array.linalg.svd": (dask_svd,),
    }
    with cortical_store(*STORES[name], keep_in) as path:
        reading, blas = floor(path)
        runs = {
            label: isolated(run, path, *args, repeats=3)
            for label, (run, *args) in contenders.items()
        }
        runs |= {label: isolated(run, path) for label, (run,) in slow.items() if not quick}
    base, truth = runs["dasksphere"][0], runs["float64 product in dask, tuned"][-1]
    rows = [
        (
            label,
            f"{seconds:.2f}",
            f"{seconds / base:.2f}",
            f"{peak / 1e9:.2f}",
            f"{abs(values / truth - 1).max():.0e}",
        )
        for label, (seconds, peak, _, values) in runs.items()
    ]
    for reader, seconds in zip(("zarr", "zstd alone"), reading, strict=True):
        label, least = f"floor: {reader} {seconds:.2f} + BLAS {blas:.2f}", seconds + blas
        rows.append((label, f"{least:.2f}", f"{least / base:.2f}", "", ""))
    title = "{:,} x {:,}".format(*STORES[name][0])
    print_table((title, "seconds", "against dasksphere", "peak GB", "eigenvalue error"), rows)


def by_hand(x, k):
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    wide = len(x) <= x.shape[1]
    values, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    values, vectors = values[-k:], vectors[:, -k:]
    return vectors.T @ x / np.sqrt(values)[:, None] if wide else x @ vectors


def small():
    rows = []
    for shape in [(20, 3), (68, 500), (1000, 50), (177, 2399), (20_000, 64), (74, 62_501)]:
        x = dsp.datasets.cortical(*shape, dtype=float).values
        mine, theirs = (
            1e3 * min(timeit.repeat(lambda run=run, x=x: run(x, 3), number=1, repeat=30))
            for run in (dsp.decompose, by_hand)
        )
        rows.append(("{:,} x {:,}".format(*shape), f"{mine:.2f}", f"{theirs:.2f}"))
    print_table(("NumPy input", "dasksphere, ms", "by hand, ms"), rows)


def decompose_and_save(path):
    with dask.config.set({"dasksphere.memory": "1GB"}), tempfile.TemporaryDirectory() as folder:
        dsp.decompose(path, K).save(f"{folder}/result.zarr")
        return dsp.plan(path, K)


def memory(keep_in):
    rows = []
    for shape, chunks in [*STORES.values(), ((1000, 5_000_000), STORES["wide"][1])]:
        with cortical_store(shape, chunks, keep_in) as path:
            _, peak, idle, plan = isolated(decompose_and_save, path)
        sizes = (f"{size / 1e9:.2f}" for size in (plan.nbytes, peak, peak - idle, plan.peak_memory))
        rows.append(("{:,} x {:,}".format(*shape), *sizes))
    print_table(("1 GB budget, saved", "data GB", "peak GB", "above idle", "planned"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["small", "wide", "tall", "memory"])
    parser.add_argument("--keep", help="a folder in which to keep the stores for another run")
    parser.add_argument("--quick", action="store_true", help="leave out the slow peers")
    options = parser.parse_args()
    print(machine(), end="\n\n")
    for part in options.parts:
        if part == "small":
            small()
        elif part == "memory":
            memory(options.keep)
        else:
            compare(part, options.keep, options.quick)
