"""The iteration: each way of multiplying, its restarts and changes of course, and checkpoints."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import dasksphere as dsp
from dasksphere.engine._eigen import krylov, planner, schemes
from dasksphere.engine._math import tiles
from dasksphere.engine._math.lanczos import BlockLanczos, RitzTarget
from dasksphere.engine.operator import Operator
from tests.engine.forcing import WAYS, forced
from tests.support import Counted, assert_matches, cohort_like, dense_truth, memory, with_spectrum

X = with_spectrum(200, 250, np.r_[1, 0.05 / np.arange(1, 150)], complex_=True)
NOISE = np.random.default_rng(0).standard_normal((300, 400))
UNKEPT = "100kB"


def true_residuals(pcs, truth):
    """Without their parts along the mode, which turn a vector by far less."""
    vectors, values = pcs.eigenvectors.values, pcs.eigenvalues.values[:, None]
    left_over = (vectors.conj() @ truth.rows.T).conj() @ truth.rows / len(truth.rows)
    parts = (left_over - vectors * values) @ truth.vectors[int(not pcs.center) :].conj().T
    return np.linalg.norm(parts / values, axis=1)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("way", "side"), WAYS)
def test_every_way_converges_in_the_planned_reads(way, side, center):
    data = Counted(X, (100, 125))
    with forced(way, side) as method, memory("1GB" if way == "held tiles" else UNKEPT):
        pcs = dsp.decompose(data.array, 5, center=center, method=method)
        plan, pcs = dsp.plan(pcs), pcs.compute()
    truth = dense_truth(X, center=center)
    assert_matches(pcs, truth, atol=1e-6)
    assert pcs.route == plan.route == method
    assert plan.passes / 2 <= data.passes <= plan.passes
    assert max(true_residuals(pcs, truth).max(), pcs.residuals.max()) <= 1e-6


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("way", "side"), WAYS)
def test_float32_rounding_leaves_the_true_residuals_within_tol(way, side, center):
    x = with_spectrum(500, 400, np.r_[1, 0.05 / np.arange(1, 200) ** 0.75]).astype(
        "f4"
    )  # at its limit
    with forced(way, side) as method:
        pcs = dsp.decompose(x, 20, center=center, method=method)
    truth = dense_truth(x, center=center)
    assert true_residuals(pcs, truth).max() < 1e-6
    assert center or np.abs(pcs.eigenvectors[1:].values @ truth.vectors[0]).max() < 1e-9


@pytest.mark.parametrize("fall", [0.2, 0.35, 0.5])
@pytest.mark.parametrize("side", ["samples", "features"])
def test_finishing_in_float32_stays_within_the_reserve(side, fall):
    x = with_spectrum(500, 400, np.r_[1, 0.05 / np.arange(1, 200) ** fall]).astype("f4")
    with forced("held tiles", side) as method:
        pcs = dsp.decompose(x, 20, method=method)
    truth = dense_truth(x)
    assert (true_residuals(pcs, truth) < pcs.residuals + 3e-7).all()
    assert_matches(pcs, truth, rtol=1e-6, atol=1e-5)


def test_restarts_reach_a_flat_spectrum():
    with forced("held tiles", "samples", basis=(8, 40)) as method:
        assert_matches(dsp.decompose(NOISE, 4, method=method), dense_truth(NOISE), atol=1e-4)


@pytest.mark.parametrize("spread", [0, 1e-7, 1e-5])
def test_a_narrow_block_misses_no_copy_of_an_eigenvalue(spread):
    x = with_spectrum(200, 250, np.r_[1 + spread * np.linspace(1, 0, 14), 0.3 / np.arange(1, 99)])
    with forced("held tiles", "samples", basis=(8, 100)) as method:
        pcs = dsp.decompose(x, 18, space="euclidean", method=method)
    truth = dense_truth(x, space="euclidean")
    np.testing.assert_allclose(pcs.eigenvalues, truth.values[:18], rtol=1e-6)


def test_slow_convergence_is_an_error_with_the_last_iterate(monkeypatch):
    monkeypatch.setattr(krylov, "MOST_STEPS", 4)
    with pytest.raises(dsp.ConvergenceError, match="After 4 products") as raised:
        dsp.decompose(NOISE, 4, method="krylov")
    last = raised.value.last_iterate
    assert last.residuals.max() > 1e-6
    np.testing.assert_allclose(last.values, dense_truth(NOISE).values[:4], rtol=0.2)


@pytest.mark.parametrize(("way", "most"), [("one pass", planner.MOST_READS), ("held tiles", 1)])
def test_a_flat_spectrum_goes_over_to_the_triangle(way, most, monkeypatch):
    monkeypatch.setattr(schemes.Scheme, "price", property(lambda scheme: scheme.way == "triangle"))
    data = Counted(NOISE, (300, 100))
    with forced(way, "samples", basis=(16, 100)), memory(UNKEPT if most > 1 else "1GB"):
        pcs = dsp.decompose(data.array, 4).compute()
    assert_matches(pcs, dense_truth(NOISE), atol=1e-4)
    assert true_residuals(pcs, dense_truth(NOISE)).max() <= 1e-6
    assert pcs.route == "krylov"
    assert min(3, most) <= data.passes <= most


@pytest.mark.parametrize("side", ["samples", "features"])
def test_a_checkpoint_saves_the_passes_already_made(tmp_path, monkeypatch, side):
    fresh, resumed = Counted(X, (100, 125)), Counted(X, (100, 125))
    options = {"method": "krylov", "center": True, "checkpoint": tmp_path / "state.npz"}
    with forced("one pass", side, basis=(16, 100)), memory(UNKEPT):
        expected = dsp.decompose(fresh.array, 5, **options | {"checkpoint": tmp_path / "other.npz"})
        expected = expected.compute()
        with monkeypatch.context() as patch, pytest.raises(dsp.ConvergenceError):
            patch.setattr(krylov, "MOST_STEPS", 4)
            dsp.decompose(Counted(X, (100, 125)).array, 5, **options).compute()
        found = dsp.decompose(resumed.array, 5, **options).compute()
    np.testing.assert_allclose(found.eigenvectors, expected.eigenvectors, atol=1e-10)
    assert resumed.passes == fresh.passes - 3


def test_a_checkpoint_from_other_data_or_settings_is_refused(tmp_path):
    x, path = cohort_like(80, 90), tmp_path / "state.npz"
    dsp.decompose(x, 3, method="krylov", checkpoint=path)
    changed = x.copy()
    changed[41, 17] *= 1.00001
    for data, options, message in [
        (changed, {}, "other data"),
        (x[::-1], {}, "other data"),
        (x, {"center": True}, "center"),
        (x, {"space": "euclidean"}, "unit"),
        (dsp.Cohort(x, weights=np.arange(80)), {}, "weights"),
    ]:
        with pytest.raises(dsp.StoreError, match=message):
            dsp.decompose(data, 3, method="krylov", checkpoint=path, **options)
    path.write_text("notes")
    with pytest.raises(dsp.StoreError, match="no checkpoint"):
        dsp.decompose(x, 3, method="krylov", checkpoint=path)
    assert path.read_text() == "notes"


@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("side", ["samples", "features"])
def test_held_tiles_are_read_and_split_once(side, dtype, monkeypatch):
    split, sizes = tiles._split, []
    monkeypatch.setattr(tiles, "_split", lambda x, *args: sizes.append(x.size) or split(x, *args))
    x, mask = cohort_like(90, 400, dtype), np.arange(400) % 7 > 0
    data = Counted(x, (45, 50))
    with forced("held tiles", side) as method:
        pcs = dsp.decompose(dsp.Cohort(data.array, mask=mask), 5, method=method).compute()
    np.testing.assert_allclose(pcs.eigenvalues, dense_truth(x[:, mask]).values[:5], rtol=1e-6)
    assert data.passes == 1
    assert sum(sizes) == len(x) * mask.sum()


@pytest.mark.parametrize("way", ["held tiles", "one pass", "triangle"])
def test_tiles_overwrite_no_data_that_are_read_again(tmp_path, way):
    x = with_spectrum(90, 900, np.r_[1, 0.3, 1e-4 / np.arange(1, 40)]).astype("f4")
    dsp.Cohort(x).data.to_dataset(name="x").chunk(90).to_zarr(tmp_path / "x", consolidated=False)
    copy = x.copy()
    with forced(way, "samples") as method:
        for data in (x, dsp.open(tmp_path / "x", sample_dim="sample").persist(), tmp_path / "x"):
            pcs = dsp.decompose(data, 5, method=method)
            np.testing.assert_allclose(pcs.eigenvalues, dense_truth(x).values[:5], rtol=1e-6)
    np.testing.assert_array_equal(x, copy)


def test_the_solver_takes_the_memory_that_is_planned_for_it():
    size, basis, tols = 20_000, schemes.Basis(width=8, capacity=64), np.full(5, 1e-12)
    values, op = np.linspace(1, 2, size), Operator.of(np.ones((size, 1)))
    start = np.random.default_rng(0).standard_normal((basis.width, size))
    tracemalloc.start()
    solver = BlockLanczos([RitzTarget(tols)], *basis, precision=1e-9, grades=False)
    solver.start(start, None)
    for _ in range(12):  # past a restart
        solver.step(solver.block * values)
        solver.advance()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    planned = schemes.solver_bytes(op, "samples", [SimpleNamespace(tols=tols)], basis)
    assert 0.7 * planned < peak < 1.2 * planned
