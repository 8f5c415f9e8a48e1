"""Timing and tables, shared by the benchmarks."""

import os
import platform
import time

import numpy  # noqa: F401  (loads the BLAS that `machine` reports)
from threadpoolctl import threadpool_info


def best_of(function, repeats=3):
    """The shortest of `repeats` runs in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def machine():
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    return (
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"{blas['internal_api']} {blas['version']} ({blas.get('architecture')} kernels)"
    )


def print_table(header, rows):
    """Print a Markdown table, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
