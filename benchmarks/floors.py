"""Time the steps that no decomposition of a store can do without: python -m benchmarks.floors"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numcodecs
import numkong
import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import threadpool_limits

from benchmarks.cases.decomposition import SPIKES, SQUARE_TILES, TALL_TILES, WIDE_TILES
from benchmarks.pages import figure, publish, table
from dasksphere._math.tile_sizes import row_tiles
from dasksphere.engine._math.scratch import Scratch
from dasksphere.engine._math.thin_products import rows_times, small_products_pay
from dasksphere.engine._math.tiles import Tile, single_tile

STORES = {"Wide": WIDE_TILES["large"], "Tall": TALL_TILES["large"], "Square": SQUARE_TILES["large"]}
THREADS, ROUNDS = len(os.sched_getaffinity(0)), 3
DEPTH, VECTORS = 4000, 20
SETTLING_SECONDS = 5  # after which a virtual machine has given freed memory back to its host


def seconds(work, prepare=lambda: None, pick=min):
    """`work(thread)` does one thread's share. `prepare` is off the clock."""
    times = []
    for _ in range(ROUNDS):
        prepare()
        with ThreadPoolExecutor(THREADS) as pool, threadpool_limits(1):
            start = time.perf_counter()
            list(pool.map(work, range(THREADS)))
            times.append(time.perf_counter() - start)
    return pick(times)


def reading(store):
    """Into memory that is used again and again."""
    chunks = np.ones((THREADS, *store.chunks), np.float32)
    encoded = np.ones((THREADS, 2 * chunks[0].nbytes), np.uint8)

    def work(thread):
        for path in store.files()[thread::THREADS]:
            with path.open("rb", buffering=0) as file:
                size = file.readinto(encoded[thread])
            numcodecs.Zstd().decode(encoded[thread, :size], chunks[thread])

    return seconds(work)


def on_tiles(store, step, dtype=np.float32, level=0):
    """One tile for each thread, scaled up to the store."""
    side, across = sorted(store.shape)
    noise = np.random.default_rng(0).integers(-99, 99, (THREADS, side, DEPTH), np.int8)
    tiles = np.empty(noise.shape, dtype)
    fill = partial(np.add, noise, tiles.dtype.type(level), out=tiles)
    return seconds(lambda thread: step(tiles[thread]), fill) * across / (THREADS * DEPTH)


def holding(floats):
    size = floats // THREADS
    kept = []  # freed memory would be quick to get again
    settle = partial(time.sleep, SETTLING_SECONDS)
    return seconds(lambda _: kept.append(np.ones(size, np.float32)), settle, median)


def split(tile):
    return single_tile(tile, None, Scratch(), overwrite=True)


def thin_product(tile):
    return rows_times(rows_times(np.ones((VECTORS, len(tile)), tile.dtype), tile), tile.T)


def exact_lift(tile):
    return Tile.of(tile).exact_times(np.ones((VECTORS, len(tile))))


def rounded(tile):
    """To 8 bits, in both of the orders that a thin product needs."""
    turned = np.empty(tile.T.shape, np.int8)
    for rows in row_tiles(*tile.shape, least=64):
        scales = 127 / np.maximum(tile[rows].max(axis=1), -tile[rows].min(axis=1))
        turned[:, rows] = np.rint(tile[rows] * scales[:, None]).astype(np.int8).T


def thin_byte_product(tile):
    """Two bytes for each entry of a vector. The tile stands for its transpose too."""
    for rows in (tile, tile.reshape(tile.T.shape)):
        digits = np.ones((2 * VECTORS, rows.shape[1]), np.int8)
        numkong.dots_packed(rows, numkong.dots_pack(digits))


def row(name, store):
    steps = {
        "One read": reading(store),
        "New memory to hold it": holding(np.prod(store.shape)),
        "Splitting off the mode": on_tiles(store, split, level=3000),
        "Its smaller product, float32": on_tiles(store, lambda tile: tile @ tile.T),
        f"A product with {VECTORS} vectors": on_tiles(store, thin_product),
        "The other side, float64": on_tiles(store, exact_lift),
        "Rounding to 8 bits": on_tiles(store, rounded),
        "The smaller product, 8 bits": on_tiles(store, numkong.dots_symmetric, np.int8),
        f"{VECTORS} vectors, 8 bits": on_tiles(store, thin_byte_product, np.int8),
    }
    return {"Store": f"{name}, {store.label}"} | {step: figure(s) for step, s in steps.items()}


def flat_spectrum(x):
    """The seconds of the Gram route's steps, all in float32 and with no copies or checks."""
    n, times = len(x), [time.perf_counter()]
    gram = blas.ssyrk(1, x.T, trans=1)
    times.append(time.perf_counter())
    product = LinearOperator(gram.shape, partial(blas.ssymv, 1, gram), dtype=gram.dtype)
    values, vectors = eigsh(product, VECTORS, tol=1e-6, ncv=3 * VECTORS, v0=np.ones(n))
    times.append(time.perf_counter())
    rest = blas.ssyrk(1, vectors * values**0.5, -1, gram, overwrite_c=True)
    rest[np.diag_indices(n)] += values[0]
    lapack.spotrf(rest, overwrite_a=True, clean=False)
    times.append(time.perf_counter())
    blas.sgemm(1, x.T, vectors)
    return np.diff([*times, time.perf_counter()])


def flat_row(store):
    x = store.load()
    names = "The Gram matrix", "Lanczos", "The check for ties", "The other side"
    steps = dict(zip(names, np.min([flat_spectrum(x) for _ in range(ROUNDS)], axis=0), strict=True))
    steps["New memory for it in float32 and float64"] = holding(3 * len(x) ** 2)
    return {"Input": f"Ten spikes, {store.label}"} | {step: figure(s) for step, s in steps.items()}


if __name__ == "__main__":
    with threadpool_limits(1):
        kernels = "AVX-512" if small_products_pay() else "AVX2"
    tables = [row(name, store) for name, store in STORES.items()], [flat_row(SPIKES["usual"])]
    for rows in tables:
        print(table(rows, aligned=True))
    publish("floors", kernels, "\n\n".join(map(table, tables)))
