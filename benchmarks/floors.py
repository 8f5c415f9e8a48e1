"""Time the steps that no decomposition of a store can do without: python -m benchmarks.floors"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numcodecs
import numkong
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cases.decomposition import SQUARE_TILES, TALL_TILES, WIDE_TILES
from benchmarks.pages import figure, publish, table

STORES = {"Wide": WIDE_TILES["large"], "Tall": TALL_TILES["large"], "Square": SQUARE_TILES["large"]}
THREADS, ROUNDS = len(os.sched_getaffinity(0)), 3
DEPTH, VECTORS = 4096, 20
SETTLING_SECONDS = 5  # after which a virtual machine has given freed memory back to its host


def seconds(work, settling=0):
    """`work(thread)` does one thread's share."""
    times = []
    for _ in range(ROUNDS):
        time.sleep(settling)
        with ThreadPoolExecutor(THREADS) as pool, threadpool_limits(1):
            start = time.perf_counter()
            list(pool.map(work, range(THREADS)))
            times.append(time.perf_counter() - start)
    return median(times)


def decoding(store):
    encoded = [np.fromfile(path, np.uint8) for path in store.files()]
    chunks = np.ones((THREADS, *store.chunks), np.float32)

    def work(thread):
        for each in encoded[thread::THREADS]:
            numcodecs.Zstd().decode(each, chunks[thread])

    return seconds(work)


def multiplying(store, product, dtype):
    """One tile for each thread, scaled up to the store."""
    side, across = sorted(store.shape)
    tiles = np.random.default_rng(0).integers(-99, 99, (THREADS, side, DEPTH), "i1").astype(dtype)
    return seconds(lambda thread: product(tiles[thread])) * across / (THREADS * DEPTH)


def holding(store):
    size = np.prod(store.shape) // THREADS
    kept = []  # freed memory would be quick to get again
    return seconds(lambda _: kept.append(np.ones(size, np.float32)), SETTLING_SECONDS)


def thin_product(tile):
    return (np.ones((VECTORS, len(tile)), tile.dtype) @ tile) @ tile.T


def row(name, store):
    steps = {
        "Decoding it once": decoding(store),
        "New memory to hold it": holding(store),
        "Its smaller product, float32": multiplying(store, lambda tile: tile @ tile.T, np.float32),
        "The same, 8 bits": multiplying(store, numkong.dots_symmetric, np.int8),
        f"A product with {VECTORS} vectors": multiplying(store, thin_product, np.float32),
    }
    return {"Store": f"{name}, {store.label}"} | {step: figure(s) for step, s in steps.items()}


if __name__ == "__main__":
    rows = [row(name, store) for name, store in STORES.items()]
    print(table(rows, aligned=True))
    publish("floors", "steps", table(rows))
