"""How long importing dasksphere takes, and each command on tiny input, in a fresh process.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import best_of, machine, print_table

DEPENDENCIES = (
    "import dask.array, distributed, numpy, pandas, scipy.linalg, scipy.special, xarray, zarr"
)
ADDED = {
    "`import dasksphere`": "import dasksphere",
    "... and `decompose`": "from dasksphere import decompose",
    "... and every public name": "from dasksphere import *",
}
# In this order, each finds the files that it needs.
COMMANDS = (
    "ingest x.csv --out x.zarr",
    "plan x.zarr",
    "decompose x.zarr --out pcs.zarr",
    "fit x.zarr --model vmf",
    "compare x.zarr --groups arm",
    "apply pcs.zarr x.zarr --out new.csv",
    "export pcs.zarr scores --out old.csv",
    "report pcs.zarr --out pcs.html",
    "demo --subjects 6 --rays 200 --out demo",
)
TABLE = "id,arm,a,b,c\np,u,1,2,3\nq,u,2,2,3\nr,v,1,3,3\ns,v,1,2,5\n"


def python(*arguments, folder=None):
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, capture_output=True, cwd=folder).stdout


def command_seconds():
    """Of each command in turn, in a new folder."""
    with TemporaryDirectory() as folder:
        Path(folder, "x.csv").write_text(TABLE)
        for line in COMMANDS:
            start = time.perf_counter()
            python("-m", "dasksphere", *line.split(), folder=folder)
            yield time.perf_counter() - start


def added_seconds(statement):
    """Timed inside the process, since the dependencies' own time varies by more than this."""
    timed = f"start = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    return min(float(python("-c", f"import time\n{DEPENDENCIES}\n{timed}")) for _ in range(3))


def main():
    print(machine(), end="\n\n")
    whole = {
        "Python alone": ("-c", "pass"),
        "`dasksphere --help`": ("-m", "dasksphere", "--help"),
        "Importing the dependencies": ("-c", DEPENDENCIES),
    }
    rows = [(name, best_of(lambda a=a: python(*a))[0]) for name, a in whole.items()]
    best = map(min, *(list(command_seconds()) for _ in range(3)))
    rows += zip((f"`dasksphere {line.split()[0]}`" for line in COMMANDS), best, strict=True)
    print_table(("Whole process", "Seconds"), [(name, f"{value:.3f}") for name, value in rows])
    rows = [(name, f"{added_seconds(statement):.3f}") for name, statement in ADDED.items()]
    print_table(("After the dependencies", "Seconds"), rows)


if __name__ == "__main__":
    with TemporaryDirectory() as cache:  # an installed package has its bytecode
        os.environ.update(PYTHONPYCACHEPREFIX=cache, PYTHONDONTWRITEBYTECODE="")
        main()
