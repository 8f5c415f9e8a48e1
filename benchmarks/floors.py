"""Time the steps that no decomposition of a store can do without: python -m benchmarks.floors"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numcodecs
import numkong
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cases.decomposition import SQUARE_TILES, TALL_TILES, WIDE_TILES
from benchmarks.pages import figure, publish, table
from dasksphere._math.tile_sizes import row_tiles
from dasksphere.engine._math.scratch import Scratch
from dasksphere.engine._math.tiles import single_tile

STORES = {"Wide": WIDE_TILES["large"], "Tall": TALL_TILES["large"], "Square": SQUARE_TILES["large"]}
THREADS, ROUNDS = len(os.sched_getaffinity(0)), 3
DEPTH, VECTORS = 4000, 20
SETTLING_SECONDS = 5  # after which a virtual machine has given freed memory back to its host


def seconds(work, prepare=lambda: None):
    """`work(thread)` does one thread's share. `prepare` is off the clock."""
    times = []
    for _ in range(ROUNDS):
        prepare()
        with ThreadPoolExecutor(THREADS) as pool, threadpool_limits(1):
            start = time.perf_counter()
            list(pool.map(work, range(THREADS)))
            times.append(time.perf_counter() - start)
    return median(times)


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


def holding(store):
    size = np.prod(store.shape) // THREADS
    kept = []  # freed memory would be quick to get again
    settle = partial(time.sleep, SETTLING_SECONDS)
    return seconds(lambda _: kept.append(np.ones(size, np.float32)), settle)


def split(tile):
    return single_tile(tile, None, Scratch(), overwrite=True)


def thin_product(tile):
    return (np.ones((VECTORS, len(tile)), tile.dtype) @ tile) @ tile.T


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
        "New memory to hold it": holding(store),
        "Splitting off the mode": on_tiles(store, split, level=3000),
        "Its smaller product, float32": on_tiles(store, lambda tile: tile @ tile.T),
        f"A product with {VECTORS} vectors": on_tiles(store, thin_product),
        "Rounding to 8 bits": on_tiles(store, rounded),
        "The smaller product, 8 bits": on_tiles(store, numkong.dots_symmetric, np.int8),
        f"{VECTORS} vectors, 8 bits": on_tiles(store, thin_byte_product, np.int8),
    }
    return {"Store": f"{name}, {store.label}"} | {step: figure(s) for step, s in steps.items()}


if __name__ == "__main__":
    rows = [row(name, store) for name, store in STORES.items()]
    print(table(rows, aligned=True))
    publish("floors", "steps", table(rows))
