import datetime as dt
import json
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dasksphere as dsp
from dasksphere.labels._saved import writing
from dasksphere.labels.result import KINDS, Result, Setting, Variable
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


DAYS = pd.date_range("2020-03-28", periods=4)
LABELS = {
    "mixed": [1, "1", 2.5, (3, "a")],
    "text with gaps": ["a", None, "[b", np.nan],
    "text": ["[1]", "", "é\n", "nan"],
    "odd": [b"\xff", Decimal("1.10"), UUID(int=7), Path("a/b")],
    "odder": [1j, 10**30, pd.Timedelta(1, "ns"), dt.time(9, 30)],
    "dates": list(DAYS.date),
    "intervals": pd.interval_range(0.0, 2.0, 4, closed="left"),
    "periods": pd.period_range("2020Q1", periods=4, freq="Q"),
    "categories": pd.CategoricalIndex([3, 1, 7, 2], [7, 3, 2, 1, 0], ordered=True),
    "bins": pd.CategoricalIndex(pd.cut([1, 3, 5, 7], 4)),
    "times": DAYS.insert(1, pd.NaT)[:4].as_unit("s"),
    "times with a zone": DAYS.tz_localize("Europe/London") + pd.Timedelta(1, "ns"),
    "durations": pd.to_timedelta([1, 2, 3, 5], "D"),
    "bytes": np.array([b"a", b"\xfe", b"c", b"dd"]),
    "fixed text": np.array(["a", "bb", "c", "d"]),
    "big-endian": np.arange(4, dtype=">u8") + 2**63,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_every_kind_come_back_as_they_were(tmp_path, kind):
    labels = LABELS[kind]
    if isinstance(labels, list):
        labels = pd.Index(labels, object, tupleize_cols=False)
    coords = {"f": ("f", labels), "note": ("sample", labels)}
    x = xr.DataArray(cohort_like(4, 4), coords, ("sample", "f"))
    pcs = dsp.decompose(x, 2)
    pcs.save(tmp_path / "r.zarr")
    loaded = dsp.load(tmp_path / "r.zarr")
    for theirs, ours in [(loaded.mean.f, x.f), (loaded.scores.note, x.note)]:
        assert repr(theirs.to_index().tolist()) == repr(ours.to_index().tolist())
        assert kind == "big-endian" or theirs.to_index().dtype == ours.to_index().dtype
    np.testing.assert_allclose(loaded.transform(x[:, ::-1]), pcs.scores, atol=1e-12)
    plain = xr.open_zarr(tmp_path / "r.zarr").load()
    if kind in ("times", "durations", "text"):
        np.testing.assert_array_equal(plain.f, x.f)


def test_labels_of_an_unknown_type_become_text_with_a_warning(tmp_path):
    x = xr.DataArray(cohort_like(2, 4), {"sample": [Fraction(1, 2), 3]}, ("sample", "f"))
    with pytest.warns(UserWarning, match="Fraction"):
        dsp.decompose(x, 2).save(tmp_path / "r.zarr")
    assert dsp.load(tmp_path / "r.zarr").scores["sample"].values.tolist() == ["1/2", 3]


class Projection(Result):
    value = Variable("A number")
    option = Setting("Anything")


def test_settings_keep_their_types_in_strict_json(tmp_path):
    option = {1: (np.inf, None), "date": [pd.Timestamp("2020-01-01"), np.int8(3), pd.NaT]}
    Projection(value=np.nan, option=option).save(tmp_path / "r.zarr")
    json.loads((tmp_path / "r.zarr/zarr.json").read_text(), parse_constant=pytest.fail)
    assert dsp.load(tmp_path / "r.zarr").option == option


def test_a_users_class_does_not_take_the_place_of_ours(tmp_path):
    dsp.project(cohort_like(9, 20), n_functions=2).save(tmp_path / "r.zarr")
    assert KINDS[Projection._saved_as] is Projection
    assert type(dsp.load(tmp_path / "r.zarr")).__module__.startswith("dasksphere.")


def test_a_class_may_be_renamed_and_gain_fields(tmp_path, monkeypatch):
    Projection(value=1.5).save(tmp_path / "old.zarr")
    monkeypatch.setitem(KINDS, Projection._saved_as, Projection)

    class Later(Result, saved_as=Projection._saved_as):
        value = Variable("A number")
        added = Variable("Another")

    loaded = dsp.load(tmp_path / "old.zarr")
    assert (type(loaded), loaded.value, loaded.added) == (Later, 1.5, None)
    Later(value=1, added=2).save(tmp_path / "new.zarr")
    monkeypatch.undo()
    with pytest.raises(dsp.StoreError, match="'added', from a later version"):
        dsp.load(tmp_path / "new.zarr")
    with pytest.raises(dsp.StoreError, match="Use load"):
        dsp.open(tmp_path / "new.zarr")


def test_a_large_result_loads_lazily(tmp_path, pcs, monkeypatch):
    pcs.save(tmp_path / "r.zarr")
    monkeypatch.setattr(writing, "CHUNK_BYTES", 400)
    with memory("1kB"):
        loaded = dsp.load(tmp_path / "r.zarr")
    assert loaded.eigenvectors.chunks is not None
    np.testing.assert_array_equal(loaded.eigenvectors, pcs.eigenvectors)


@pytest.mark.parametrize(
    "damage", ["flip", "delete chunk", "delete array", "edit", "truncate", "retype"]
)
def test_damage_is_noticed(tmp_path, pcs, damage):
    path = tmp_path / "r.zarr"
    pcs.save(path)
    chunk = path / "eigenvalues" / "c" / "0"
    if damage == "flip":
        chunk.write_bytes(bytes([chunk.read_bytes()[0] ^ 1]) + chunk.read_bytes()[1:])
    elif damage == "truncate":
        chunk.write_bytes(chunk.read_bytes()[:9])
    elif damage == "retype":
        file = path / "eigenvalues" / "zarr.json"
        file.write_text(file.read_text().replace("float64", "int64").replace("0.0", "0"))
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
def test_an_old_result_that_was_moved_aside_is_found_and_replaced(tmp_path, pcs, url):
    path = url.format(tmp_path)
    pcs.save(f"{path}.dasksphere-previous")
    assert dsp.load(path).eigenvalues.size == 3
    other = dsp.decompose(cohort_like(10, 20), 2)
    with pytest.raises(dsp.StoreError, match="overwrite=True"):
        other.save(path)
    other.save(path, overwrite=True)
    assert dsp.load(path).eigenvalues.size == 2
    with pytest.raises(dsp.StoreError, match="No zarr store"):
        dsp.load(f"{path}.dasksphere-previous")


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
        try:
            return await write(store, key, value)
        finally:  # the write fails if another task is deleting the draft just then
            written.set()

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


@pytest.mark.parametrize("chunks", [None, 50])
def test_a_model_is_saved_without_its_training_samples(tmp_path, chunks):
    names = [f"patient-{i}" for i in range(200)]
    x = xr.DataArray(cohort_like(200, 6), {"scan": names}, ("scan", "f"))
    pcs = dsp.decompose(dsp.Cohort(x.chunk(chunks) if chunks else x, sample_dim="scan"), 3)
    pcs.save(tmp_path / "whole.zarr")
    for result in (pcs, dsp.load(tmp_path / "whole.zarr")):
        result.without_samples().save(tmp_path / "model.zarr", overwrite=True)
        assert "scan" not in xr.open_zarr(tmp_path / "model.zarr").dims
        model = dsp.load(tmp_path / "model.zarr")
        np.testing.assert_allclose(model.transform(x), pcs.scores, atol=1e-12)
        with pytest.raises(dsp.InputError, match="left scores out"):
            model.plot_scores()


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_a_truncated_result_is_the_one_with_fewer_components(wrap):
    x = wrap(cohort_like(10, 20))
    pcs = dsp.decompose(x, 5)
    xr.testing.assert_allclose(pcs.truncate(2).to_dataset(), dsp.decompose(x, 2).to_dataset())
    with pytest.raises(dsp.InputError, match="5"):
        pcs.truncate(6)
