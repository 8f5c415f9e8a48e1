import json
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dasksphere as dsp
from dasksphere.labels import replacing, saving
from tests.support import cohort_like, memory


def labelled_volume(chunks=None):
    x = xr.DataArray(
        cohort_like(12, 30, complex).reshape(12, 5, 6),
        dims=("subject", "y", "x"),
        coords={
            "subject": [f"s{i}é" for i in range(12)],
            "scanned": ("subject", pd.date_range("2020-01-01", periods=12)),
            "group": ("subject", pd.Categorical(["a", "b"] * 6)),
            "x": np.arange(6),
            "area": (("y", "x"), np.linspace(1, 2, 30).reshape(5, 6)),
        },
        attrs={"units": "mm", "affine": np.eye(2)},
    )
    return x if chunks is None else x.copy(data=x.variable.chunk(chunks).data)


@pytest.fixture
def pcs():
    return dsp.decompose(cohort_like(10, 20), 3)


@pytest.mark.parametrize("chunks", [None, {"y": 2}])
def test_a_loaded_result_is_the_saved_one_and_works(tmp_path, chunks):
    x = labelled_volume(chunks)
    with memory("4kB"):
        pcs = dsp.decompose(dsp.Cohort(x, mask=x.x > 0, feature_weights="area"), 3, center=True)
    pcs.save(tmp_path / "r.zarr")
    loaded = dsp.load(tmp_path / "r.zarr")
    assert type(loaded) is dsp.Decomposition
    assert loaded.settings == pcs.settings
    for name, variable in pcs.compute().variables.items():
        np.testing.assert_allclose(loaded.variables[name], variable, atol=1e-14)
        assert set(loaded.variables[name].coords) == set(variable.coords)
    assert loaded.scores.sel(subject="s3é").group == "b"
    np.testing.assert_array_equal(loaded.scores.scanned, x.scanned)
    np.testing.assert_allclose(
        loaded.transform(x.isel(x=slice(None, None, -1))), pcs.scores, atol=1e-12
    )


@pytest.mark.filterwarnings("error")
def test_plain_xarray_opens_it(tmp_path):
    pcs = dsp.decompose(labelled_volume(), 2)
    pcs.save(tmp_path / "r.zarr")
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "r.zarr").eigenvectors, pcs.eigenvectors)


def test_stacked_features_survive(tmp_path):
    x = labelled_volume().stack(pixel=("y", "x"))
    dsp.decompose(x, 2).save(tmp_path / "r.zarr")
    assert dsp.load(tmp_path / "r.zarr").eigenvectors.unstack().sizes == {
        "component": 2,
        "y": 5,
        "x": 6,
    }


def test_a_coordinate_may_share_a_variables_name(tmp_path):
    x = labelled_volume().assign_coords(scores=("subject", np.arange(12)), mean=("x", np.ones(6)))
    dsp.decompose(x, 2).save(tmp_path / "r.zarr")
    loaded = dsp.load(tmp_path / "r.zarr")
    np.testing.assert_array_equal(loaded.scores.coords["scores"], np.arange(12))
    assert set(loaded.features.coords) == {"x", "area", "mean"}
    np.testing.assert_allclose(loaded.transform(x), loaded.scores, atol=1e-14)


@pytest.mark.filterwarnings("error")
def test_coordinates_keep_any_name(tmp_path):
    names = ["age at scan", "age_at_scan", "kg/m2", "a\\b", "..", "zarr.json", 3, "Group"]
    x = labelled_volume().rename(x="m/z")
    x = x.assign_coords({name: ("subject", np.arange(12) + i) for i, name in enumerate(names)})
    x = x.assign_coords(feature_mask=x.area > 1.5, feature_weights=x.area**2)
    pcs = dsp.decompose(dsp.Cohort(x, feature_weights="area"), 2)
    pcs.save(tmp_path / "r.zarr")
    pcs.save(tmp_path / "r.zarr", overwrite=True)
    loaded = dsp.load(tmp_path / "r.zarr")
    xr.testing.assert_equal(loaded.eigenvectors, pcs.eigenvectors)
    for name in names:
        np.testing.assert_array_equal(loaded.scores.coords[name], x.coords[name])
    np.testing.assert_allclose(loaded.transform(x.sortby(-x["m/z"])), pcs.scores, atol=1e-12)


@pytest.mark.parametrize(
    "attrs",
    [{"units": "days since 2000-01-01"}, {"units": "days since baseline"}, {"dtype": "bool"},
     {"scale_factor": 2.0, "add_offset": 1.0}],
)  # fmt: skip
def test_the_datas_attributes_do_not_change_saved_values(tmp_path, attrs):
    visit = xr.Variable("subject", np.arange(5), attrs)
    x = xr.DataArray(cohort_like(5, 8), {"visit": visit}, ("subject", "f"), attrs=attrs)
    pcs = dsp.decompose(x, 2)
    pcs.save(tmp_path / "r.zarr")
    loaded = dsp.load(tmp_path / "r.zarr")
    for each in (loaded, xr.open_zarr(tmp_path / "r.zarr")):
        xr.testing.assert_equal(each.eigenvectors, pcs.eigenvectors)
        xr.testing.assert_equal(each.scores, pcs.scores)
    assert loaded.scores.visit.attrs == attrs


def test_a_large_result_loads_lazily(tmp_path, pcs, monkeypatch):
    pcs.save(tmp_path / "r.zarr")
    monkeypatch.setattr(saving, "_CHUNK_BYTES", 400)
    with memory("1kB"):
        loaded = dsp.load(tmp_path / "r.zarr")
    assert loaded.eigenvectors.chunks is not None
    np.testing.assert_array_equal(loaded.eigenvectors, pcs.eigenvectors)


@pytest.mark.parametrize("damage", ["flip", "delete chunk", "delete array", "edit", "truncate"])
def test_damage_is_noticed(tmp_path, pcs, damage):
    path = tmp_path / "r.zarr"
    pcs.save(path)
    chunk = path / "eigenvalues" / "c" / "0"
    if damage == "flip":
        chunk.write_bytes(bytes([chunk.read_bytes()[0] ^ 1]) + chunk.read_bytes()[1:])
    elif damage == "truncate":
        chunk.write_bytes(chunk.read_bytes()[:9])
    elif damage == "edit":
        (path / "zarr.json").write_text(
            (path / "zarr.json").read_text().replace('"sphere"', '"euclidean"')
        )
    else:
        (chunk if damage == "delete chunk" else path / "scores" / "zarr.json").unlink()
    with pytest.raises(dsp.StoreError, match="damaged"):
        dsp.load(path)


def test_a_newer_format_is_refused(tmp_path, pcs):
    pcs.save(tmp_path / "r.zarr")
    file = tmp_path / "r.zarr" / "zarr.json"
    metadata = json.loads(file.read_text())
    metadata["attributes"]["dasksphere"]["format"] = 99
    file.write_text(json.dumps(metadata))
    with pytest.raises(dsp.StoreError, match="format 99"):
        dsp.load(tmp_path / "r.zarr")


def test_overwriting_needs_asking_and_spares_other_files(tmp_path, pcs):
    path = tmp_path / "r.zarr"
    pcs.save(path)
    with pytest.raises(dsp.StoreError, match="overwrite=True"):
        pcs.save(path)
    dsp.decompose(cohort_like(10, 20), 2).save(path, overwrite=True)
    assert dsp.load(path).eigenvalues.size == 2
    assert list(tmp_path.iterdir()) == [path]
    (path / "notes.txt").write_text("mine")
    for target in (path, tmp_path, path / "notes.txt"):
        with pytest.raises(dsp.StoreError, match="no part of a saved result"):
            pcs.save(target, overwrite=True)
    assert (path / "notes.txt").read_text() == "mine"


def test_the_source_is_never_written_to(tmp_path):
    store = tmp_path / "x.zarr"
    xr.Dataset({"x": (("sample", "f"), cohort_like(6, 9))}).to_zarr(store, consolidated=False)
    (tmp_path / "link").symlink_to(store)
    before = sorted(store.rglob("*"))
    for x in (store, xr.open_zarr(store, consolidated=False).x):
        for target in (store, store / "x", store / "x" / "c" / "new", tmp_path / "link", tmp_path):
            with pytest.raises(dsp.StoreError):
                dsp.decompose(x, 2).save(target, overwrite=True)
    assert sorted(store.rglob("*")) == before


def test_a_failed_computation_leaves_the_old_result(tmp_path, pcs):
    pcs.save(tmp_path / "r.zarr")
    with pytest.raises(dsp.InputError, match="NaN"):
        dsp.decompose(da.full((5, 8), np.nan), 2).save(tmp_path / "r.zarr", overwrite=True)
    np.testing.assert_array_equal(dsp.load(tmp_path / "r.zarr").scores, pcs.scores)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("url", ["{}/r.zarr", "memory://{}/r.zarr"])
def test_an_interruption_between_the_two_moves_leaves_the_old_result(
    tmp_path, pcs, monkeypatch, url
):
    path, move = url.format(tmp_path), replacing._move
    pcs.save(path)

    def interrupted(source, target):
        if "draft" in source.path:
            raise KeyboardInterrupt
        move(source, target)

    other = dsp.decompose(cohort_like(10, 20), 2)
    with monkeypatch.context() as patch:
        patch.setattr(replacing, "_move", interrupted)
        with pytest.raises(KeyboardInterrupt):
            other.save(path, overwrite=True)
    assert dsp.load(path).eigenvalues.size == 3
    with pytest.raises(dsp.StoreError, match="overwrite=True"):
        other.save(path)
    other.save(path, overwrite=True)
    assert dsp.load(path).eigenvalues.size == 2


@pytest.fixture
def usual_ctrl_c():
    """Importing dask_jobqueue replaces the handler, and a background shell ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("usual_ctrl_c")
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_ctrl_c_during_a_write_leaves_no_draft(tmp_path, monkeypatch, wrap):
    write, written = zarr.storage.LocalStore.set, threading.Event()

    async def interrupted(store, key, value):
        if key != "mean/c/0":
            return await write(store, key, value)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        await write(store, key, value)
        return written.set()

    monkeypatch.setattr(zarr.storage.LocalStore, "set", interrupted)
    monkeypatch.setattr(zarr.storage.LocalStore, "_supports_sync_io", False, raising=False)
    pcs = dsp.decompose(wrap(cohort_like(10, 20)), 2)
    with (
        ThreadPoolExecutor(2) as pool,
        dask.config.set(pool=pool),
        pytest.raises(KeyboardInterrupt),
    ):
        pcs.save(tmp_path / "r.zarr")
    assert written.wait(5)
    assert list(tmp_path.iterdir()) == []


def test_a_result_cannot_be_changed(pcs):
    with pytest.raises(AttributeError):
        pcs.eigenvalues = None
    with pytest.raises(ValueError, match="read-only"):
        pcs.eigenvalues.values[0] = 0
    pcs.eigenvalues.attrs["note"] = 1
    assert not pcs.eigenvalues.attrs


@pytest.mark.parametrize("method", ["gram", "krylov"])
@pytest.mark.parametrize("run", [dask.compute, dask.persist])
def test_a_computed_result_needs_its_store_no_more(tmp_path, run, method):
    coords = {"age": ("subject", np.arange(1.0, 7)), "area": ("f", np.arange(1.0, 10))}
    stored = xr.Dataset({"x": (("subject", "f"), cohort_like(6, 9))}, coords)
    stored.to_zarr(tmp_path / "x.zarr", consolidated=False)
    x = xr.open_zarr(tmp_path / "x.zarr", consolidated=False).x
    (pcs,) = run(dsp.decompose(x, 2, method=method))
    shutil.rmtree(tmp_path / "x.zarr")
    np.testing.assert_array_equal(pcs.scores.age, stored.age)
    np.testing.assert_array_equal(pcs.eigenvectors.area, stored.area)
    np.testing.assert_array_equal(pcs.features.coords["area"], stored.area)
