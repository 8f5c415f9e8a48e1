"""One contender's turn, in a process of its own: a rehearsal, a first run and repeated runs."""

import io
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir, contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import dask
from dask.utils import parse_bytes
from threadpoolctl import threadpool_info

from benchmarks.accuracy import computed, error_of
from benchmarks.case import find_cases
from benchmarks.inputs import Store
from benchmarks.meter import Meter

MOST_REPEATS = 5
REPEATING_SECONDS = 0.5  # repeats stop once they have taken this long
SPINNING_SECONDS = 0.2  # for which the threads of BLAS stay busy after the rehearsal
LONGEST_REPEATED = 60  # seconds
LEAST_WORKER_LIMIT = 2 * 10**9
_IMPORTED_BY_TASKS = ("benchmarks", "dasksphere", "dask", "scipy", "xarray", "zarr")


@dataclass(frozen=True)
class Turn:
    case: str
    size: str
    interface: str
    peer: str | None  # None for dasksphere
    setting: dict  # the peer's keyword arguments
    reference: str | None  # the path of its summary


def take_turn(turn):
    """The first run's measurements, with its error and the best time of the repeated runs."""
    (case,) = find_cases([turn.case]).values()
    config = {"dasksphere.progress": False, "dasksphere.memory": case.budget}
    on_cluster = turn.interface == "cluster" and (not turn.peer or case.peer(turn.peer).lazy)
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        dask.config.set(config),
        _two_workers(case.budget) if on_cluster else nullcontext() as client,
    ):
        _run(case, turn, case.inputs["small"], client, folder)  # so that no import is on the clock
        if client:
            client.run(_import_modules, list(sys.modules))
        source = case.inputs[turn.size]
        answer, first = _run(case, turn, source, client, folder, SPINNING_SECONDS)
        if turn.reference and answer is not None:
            first["error"] = error_of(answer, case, source, turn.reference)
        del answer
        repeats = []
        while _repeats_wanted(first["seconds"], repeats):
            repeats.append(_run(case, turn, source, client, folder)[1]["seconds"])
        if case.plan and not turn.peer:
            first |= _planned(case, turn, source)
    return first | {"repeated": min(repeats, default=None), "blas": _blas()}


def _repeats_wanted(first, repeats):
    enough = len(repeats) == MOST_REPEATS or sum(repeats) > REPEATING_SECONDS
    return first < LONGEST_REPEATED and not enough


def _run(case, turn, source, client, folder, pause=0):
    call = _call(case, turn, source)
    _clear_away_last_run(folder, client)
    time.sleep(pause)
    meter = Meter(client)
    answer = computed(call())
    return answer, meter.stop()


def _call(case, turn, source):
    """What goes on the clock. Everything else about the input is done here."""
    if not turn.peer and turn.interface == "command" and case.command:
        path = source.path if isinstance(source, Store) else source.open()
        return lambda: _run_command(case.command(path))
    x, given = _arguments(case, turn, source)
    if not turn.peer:
        return lambda: case.ours(x, **given)
    peer = case.peer(turn.peer)
    given |= turn.setting
    if isinstance(source, Store) and turn.interface != "numpy" and not peer.lazy:
        return lambda: peer.run(source.load(), **given)
    return lambda: peer.run(x, **given)


def _arguments(case, turn, source):
    x = source.open()
    in_memory = isinstance(source, Store) and turn.interface == "numpy"
    return source.load() if in_memory else x, case.given(x)


def _run_command(arguments):
    from dasksphere.cli import main

    with redirect_stdout(io.StringIO()):
        code = main([str(argument) for argument in arguments])
    if code:
        raise RuntimeError(f"dasksphere {arguments[0]} exited with {code}")


def _planned(case, turn, source):
    x, given = _arguments(case, turn, source)
    plan = case.plan(x, **given)
    return {
        "planned_reads": plan.passes,
        "planned_most_reads": plan.most_passes,
        "planned_seconds": plan.seconds,
        "planned_most_seconds": plan.most_seconds,
        "planned_peak": plan.peak_memory,
    }


def _clear_away_last_run(folder, client):
    for path in Path(folder).iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    # Until the scheduler forgets a run's keys, the next run would reuse their values.
    deadline = time.monotonic() + 2  # a case may keep data on purpose
    while client and client.cluster.scheduler.tasks and time.monotonic() < deadline:
        time.sleep(0.002)


@contextmanager
def _two_workers(budget):
    from distributed import Client

    limit = max(2 * parse_bytes(budget), LEAST_WORKER_LIMIT) if budget else "auto"
    with Client(
        n_workers=2,
        threads_per_worker=max(len(os.sched_getaffinity(0)) // 2, 1),
        memory_limit=limit,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as client:
        yield client


def _import_modules(names):
    """The rehearsal may have left a worker idle."""
    for name in names:
        if name.partition(".")[0] in _IMPORTED_BY_TASKS:
            with suppress(ImportError):  # compiled modules register names that are not files
                import_module(name)


def _blas():
    pool = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    return f"{pool['internal_api']} on its {pool.get('architecture', 'own')} kernels"


if __name__ == "__main__":
    request, reply = sys.argv[1:]
    Path(reply).write_text(json.dumps(take_turn(Turn(**json.loads(request)))))
