"""Time public functions through NumPy, xarray over zarr, a two-worker cluster and their commands.

Each row gives milliseconds, peak memory, passes over the store, the floor and the fastest peer. A
row that is neither within 1.5 times its floor nor twice as fast as its peer also gives its profile.
"""

import argparse
import csv
import os
import re
import shutil
import tempfile
from dataclasses import astuple, fields
from itertools import product
from pathlib import Path

import dask

from benchmarks.harness import machine
from benchmarks.survey.case import INTERFACES, all_cases
from benchmarks.survey.inputs import OWN, PLAIN, SIZES, Data
from benchmarks.survey.interfaces import Cluster, Command, InProcess
from benchmarks.survey.rows import Row, Surveyor


def _options():
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="to find in 'area function input'")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--variants", nargs="*", help="all if left out, and none if empty")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the stores for another run")
    parser.add_argument("--csv", type=Path, default=os.devnull, help="a file for the rows")
    return parser.parse_args()


def _inputs(cases, options, folder, scratch):
    for kind, size in product(dict.fromkeys(case.kind for case in cases), options.sizes):
        wanted = kind.variants if options.variants is None else options.variants
        variants = [name for name in kind.variants if size == "usual" and name in wanted]
        for variant in (PLAIN, *variants):
            yield Data(kind, size, variant, folder, scratch)


def _applies(case, data, interface):
    if case.kind is not data.kind or interface.name not in case.interfaces:
        return False
    if data.kind is OWN and case.interfaces is INTERFACES:
        return interface.name in ("numpy", "command")
    return data.variant == PLAIN or (case.variants and interface.name == "zarr")


def _rows(surveyor, cases, inputs, interfaces):
    for data in inputs:
        for case in cases:
            through = [interface for interface in interfaces if _applies(case, data, interface)]
            trial = case.trial(data) if through else None
            for interface in through if trial else ():
                if trial.command or interface.name != "command":
                    yield surveyor.row(case, trial, data, interface)
            shutil.rmtree(data.scratch)
            data.scratch.mkdir()


def survey(options, temporary):
    cases = [
        case
        for case in all_cases()
        if re.search(options.pattern, f"{case.area} {case.name} {case.kind.name}")
    ]
    folder, scratch, surveyor = options.keep or temporary, temporary / "scratch", Surveyor()
    scratch.mkdir()
    local = [InProcess("numpy"), InProcess("zarr"), Command(folder.resolve() / "bytecode")]
    local = [interface for interface in local if interface.name in options.interfaces]
    yield from _rows(surveyor, cases, _inputs(cases, options, folder, scratch), local)
    if "cluster" in options.interfaces:  # last, since even an idle cluster takes time from the rest
        with Cluster.started() as cluster:
            yield from _rows(surveyor, cases, _inputs(cases, options, folder, scratch), [cluster])


def _line(row):
    peer = f"{row.peer_ms / row.ms:.1f}x ahead of {row.peer}" if row.peer else "no peer"
    peer += f" (inexact: {row.inexact_peers})" * bool(row.inexact_peers)
    return (
        f"{row.function:<28} {row.input:<10} {row.variant or row.size:<9} {row.interface:<7} "
        f"{row.ms:>7g} ms {row.peak_mb:>5} MB {row.passes or '':>3} "
        f"{row.ms / row.floor_ms:>6.1f}x floor, {peer}: {row.verdict}  {row.profile}"
    )


def main():
    options = _options()
    print(machine())
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as temporary,
        options.csv.open("w", newline="", buffering=1) as file,
        dask.config.set({"dasksphere.progress": False}),
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(field.name for field in fields(Row))
        for row in survey(options, Path(temporary)):
            print(_line(row), flush=True)
            writer.writerow(astuple(row))


if __name__ == "__main__":
    main()
