"""How long importing dasksphere and asking for help take, each in a fresh process.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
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


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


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
    print_table(("Whole process", "Seconds"), [(name, f"{time:.3f}") for name, time in rows])
    rows = [(name, f"{added_seconds(statement):.3f}") for name, statement in ADDED.items()]
    print_table(("After the dependencies", "Seconds"), rows)


if __name__ == "__main__":
    with TemporaryDirectory() as cache:  # an installed package has its bytecode
        os.environ.update(PYTHONPYCACHEPREFIX=cache, PYTHONDONTWRITEBYTECODE="")
        main()
