"""The benchmarks still run, and judge fairly. No time is asserted."""

import pkgutil
import sys
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from benchmarks import calibration, pages, tables
from benchmarks.cache import fingerprint
from benchmarks.calibration.simulation import Progress, Simulation
from benchmarks.case import INTERFACES, SIZES, Case, Peer, case_module, find_cases
from benchmarks.cases import shapes
from benchmarks.contest import Rules, hold_contest
from benchmarks.inputs import InMemory

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the meter reads /proc")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DASKSPHERE_BENCHMARK_CACHE", str(tmp_path / "cache"))


def test_every_case_is_well_formed():
    cases = find_cases()
    packages = {name.partition(".")[0] for name in cases}
    assert len(cases) == sum(len(case_module(package).CASES) for package in packages)
    for name, case in cases.items():
        assert {"small"} < set(case.inputs) <= set(SIZES), name
        assert set(case.offered_interfaces()) <= set(INTERFACES), name
        assert case.reference or all(len(case.peer(p).settings) == 1 for p in case.peers), name


@linux_only
def test_a_case_runs_in_a_new_process():
    ((name, case),) = find_cases(["shapes.procrustes-dense"]).items()
    ours = hold_contest(name, case, "small", "zarr", Rules(rounds=1, peers=[])).ours
    assert ours.failure is None
    assert ours.figure("error") < case.tolerance
    assert ours.figure("read") > 0


@linux_only
def test_peers_are_tuned_and_only_exact_ones_reach_the_manual(tmp_path, monkeypatch):
    settings = [{"digits": digits} for digits in (2, 8, 12)]
    peers = {
        "wrong": lambda x: x,
        "rounded": Peer(lambda x, digits: np.sqrt(x).round(digits), settings=settings),
    }
    inputs = {"small": InMemory(np.arange, 9)}
    case = Case("roots", "Roots", inputs, np.sqrt, peers, reference=lambda x: x**0.5)
    monkeypatch.setattr(shapes, "CASES", [case])
    contest = hold_contest("shapes.roots", case, "small", "numpy", Rules(2, in_process=True))
    assert [len(each.turns) for each in contest.contenders] == [2, 1, 2]

    monkeypatch.setattr(pages, "PAGES", tmp_path)
    pages.publish("speed", "tables", "stale")
    pages.publish("speed", "tables", tables.speed_text([contest], {"shapes.roots": case}))
    page = (tmp_path / "speed.md").read_text()
    assert "| rounded, digits=8 |" in page
    assert "wrong" not in page
    assert "stale" not in page

    cases = {"shapes.roots": case, "shapes.other": replace(case, name="other", title="Other")}
    later = tables.speed_text([replace(contest, case="shapes.other")], cases)
    assert next(line for line in page.splitlines() if line.startswith("| Roots")) in later
    assert "| Other" in later


def test_a_cached_answer_depends_on_what_its_function_refers_to(monkeypatch):
    before = fingerprint(shapes.stacked_procrustes)
    monkeypatch.setattr(shapes, "standardized", shapes.mean_shape)
    assert fingerprint(shapes.stacked_procrustes) != before


def test_a_resumed_simulation_equals_an_unbroken_one(tmp_path):
    def trial(rng, shift=0):
        return {"z": rng.normal(shift, size=100) > 1.645}

    simulation = Simulation("z", "Design", {"only": {}}, trial, alternative={"shift": 1.645})
    Progress(simulation, tmp_path / "pieces.json").advance(700)
    resumed, whole = (Progress(simulation, tmp_path / name) for name in ("pieces.json", "one.json"))
    assert resumed.reached(700)
    for progress in (resumed, whole):
        progress.advance(4000)
    assert resumed.tallies == whole.tallies
    tally = whole.tallies["only"]
    assert tally.standard_error("z: power") == pytest.approx(0.5 / np.sqrt(4000), rel=0.01)
    assert tally.rate("z: level") == pytest.approx(0.05, abs=0.012)
    assert tally.rate("z: power") == pytest.approx(0.5, abs=0.025)


def test_every_simulation_imports():
    names = {module.name for module in pkgutil.iter_modules(calibration.__path__)}
    for name in names - {"simulation"}:
        module = import_module(f"{calibration.__name__}.{name}")
        assert name.startswith("_") or module.SIMULATIONS, name
