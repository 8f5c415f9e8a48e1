import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dasksphere as dsp
from dasksphere.prediction import _ridge, _solvers
from dasksphere.prediction._math import shifted_cg
from dasksphere.prediction._math.splits import Splits, dealt
from dasksphere.preparation import _fold_grams
from tests.support import Counted, memory, nothing_computed, pickled_size, unwritten, workers

linear_model = pytest.importorskip("sklearn.linear_model")
FLAT = {"space": "euclidean"}
PENALTIES = [3000.0, 300, 30, 3, 0.3]


def problem(n, p, seed=0):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, 2))
    x = 5 + latent @ rng.normal(size=(2, p)) + rng.normal(size=(n, p))
    return x, 50 + 10 * latent[:, 0] + 3 * rng.normal(size=n)


def nested(x, columns, folds):
    """Each fold's penalty and then the whole fit's, by fitting every inner fold afresh."""

    def errors(left_out, tested):
        train = ~np.isin(folds, left_out)
        mean, center = x[train].mean(axis=0), columns[train].mean(axis=0)
        u, s, v = np.linalg.svd(x[train] - mean, full_matrices=False)
        fits = (v.T * (s / (s**2 + a)) @ u.T @ (columns[train] - center) for a in PENALTIES)
        rows = folds == tested
        return [np.sum((center + (x[rows] - mean) @ w - columns[rows]) ** 2) for w in fits]

    every = np.unique(folds)
    sums = [np.sum([errors([f, g], g) for g in every if g != f], axis=0) for f in [*every, -1]]
    return np.take(PENALTIES, np.argmin(sums, axis=1))


@pytest.fixture(
    params=["moments", "gram", "iteration", "iteration on the gram matrix", "second iteration"]
)
def shape(request, monkeypatch):
    """One that takes each route."""
    if "iteration" in request.param:
        monkeypatch.setattr(_solvers, "GRAM_SAMPLES", 0)
        monkeypatch.setattr(_solvers, "_MOST_MOMENTS", 0)
    if "second" in request.param:
        monkeypatch.setattr(shifted_cg, "_MOST_FOLLOWED", 0)
    return (40, 60) if "gram" in request.param else (40, 8)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_every_route_matches_scikit_learn(shape, n_classes):
    x, y = problem(*shape)
    model, columns = linear_model.Ridge, y[:, None]
    if n_classes:
        y = np.array(list("abc"))[np.argsort(np.argsort(y)) % len(y) * n_classes // len(y)]
        model, columns = linear_model.RidgeClassifier, 2.0 * pd.get_dummies(y).to_numpy() - 1
    fit = dsp.ridge(x, y, folds=4, penalties=PENALTIES, **FLAT)
    folds, penalties = fit.fold.values, nested(x, columns, fit.fold.values)
    assert_array_equal([*fit.fold_penalties, fit.penalty], penalties)
    expected, same = y.copy(), assert_array_equal if n_classes else assert_allclose
    for fold, penalty in enumerate(penalties[:-1]):
        rows = folds == fold
        expected[rows] = model(penalty).fit(x[~rows], y[~rows]).predict(x[rows])
    same(fit.held_out, expected)
    score = np.mean(y == expected) if n_classes else 1 - np.mean((y - expected) ** 2) / y.var()
    assert_allclose(fit.score, score)
    whole = model(penalties[-1]).fit(x, y)
    assert_allclose(fit.coefficients, whole.coef_.squeeze(), atol=1e-7)
    assert_allclose(fit.intercept, np.squeeze(whole.intercept_), atol=1e-6)
    same(fit.predict(x[:5] + 0.1), whole.predict(x[:5] + 0.1))


def test_every_route_is_lazy_and_loses_no_digits_to_a_large_mean(shape):
    x, y = problem(*shape)
    expected = dsp.ridge(x, y, folds=3, **FLAT)
    with nothing_computed():
        fit = dsp.ridge(da.from_array(x + 1e6, (20, 30)), y, folds=3, **FLAT)
        predicted = fit.predict(x + 1e6)
    assert_allclose(fit.held_out, expected.held_out, 1e-6)
    assert_allclose(predicted, expected.predict(x), 1e-6)


def test_a_fold_does_not_see_its_own_y(shape):
    x, y = problem(*shape)
    fit = dsp.ridge(x, y, folds=5, **FLAT)
    rows = fit.fold.values == 2
    again = dsp.ridge(x, np.where(rows, -9 * y, y), folds=5, **FLAT)
    assert_allclose(again.held_out[rows], fit.held_out[rows], 1e-7)
    assert not np.allclose(again.held_out[~rows], fit.held_out[~rows])


def test_an_iteration_that_stops_short_says_so(monkeypatch):
    x, y = problem(30, 40)
    monkeypatch.setattr(_solvers, "GRAM_SAMPLES", 0)
    monkeypatch.setattr(shifted_cg, "MOST_STEPS", 6)
    with pytest.raises(dsp.ConvergenceError, match="larger penalties"):
        dsp.ridge(x, y, folds=3, **FLAT)
    with pytest.raises(dsp.ConvergenceError):
        dsp.ridge(x, y, folds=3, penalties=0.1, **FLAT)


@pytest.mark.parametrize(("folds", "space"), [(3, "euclidean"), (24, "sphere")])
def test_wide_data_take_two_reads_for_any_folds(folds, space):
    x, y = problem(24, 15_000)
    counted = Counted(x, (24, 1000))
    with memory("4MB"):
        fit = dsp.ridge(counted.array, y, folds=folds, space=space).compute()
    assert counted.passes == 2
    x = x / np.linalg.norm(x, axis=1, keepdims=True) if space == "sphere" else x
    expected = linear_model.Ridge(float(fit.penalty)).fit(x, y)
    assert_allclose(fit.coefficients, expected.coef_, atol=1e-7 * abs(expected.coef_).max())


@settings(max_examples=10)
@given(st.integers(3, 25), st.integers(0, 99))
def test_no_fit_sees_what_validates_it_and_subjects_stay_together(count, seed):
    subjects = np.random.default_rng(seed).permutation(np.arange(90) // 3)
    folds = dealt(subjects, [subjects % 2], count, seed)
    assert len(set(zip(subjects, folds, strict=True))) == 30
    assert all(np.ptp(np.bincount(folds[subjects % 2 == s], minlength=count)) <= 3 for s in (0, 1))
    splits = Splits(folds, [*((fold,) for fold in range(count)), ()], None)
    seen = [[*outer] for outer in splits.models]
    for left_out, validations in splits.fits.items():
        for model, inner in validations:
            assert left_out == tuple(sorted(splits.models[model] + inner))
            seen[model] += inner
    assert all(sorted(each) == list(range(count)) for each in seen)


def test_a_subjects_other_visits_do_not_give_it_away():
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    x = rng.normal(size=(30, 200))[subjects] + 0.3 * rng.normal(size=(90, 200))
    y = rng.normal(size=30)[subjects]
    assert dsp.ridge(x, y, folds=5, **FLAT).score > 0.8
    assert dsp.ridge(x, y, folds=5, subjects=subjects, **FLAT).score < 0.1


def test_random_labels_are_predicted_at_chance():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    scores = [dsp.ridge(x, y, folds=4, **FLAT).score for x in rng.normal(size=(20, 40, 60))]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)


def sites(n, p):
    x, age = problem(n, p)
    site = np.arange(n) % 3
    coords = {"age": ("sample", age), "site": ("sample", np.array(list("pqr"))[site])}
    coords["motion"] = "sample", np.random.default_rng(1).normal(size=n)
    return xr.DataArray(x * (1 + site[:, None]) ** 2, coords, ("sample", "feature"))


def test_each_fold_is_standardised_and_imputed_as_by_a_pipeline():
    from sklearn import impute, model_selection, pipeline, preprocessing

    x, y = problem(30, 40)
    x[::7, ::3] = np.nan
    fit = dsp.ridge(dsp.prepare(x, impute=True, standardize=True), y, folds=3, penalties=20)
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), linear_model.Ridge(20)
    model, folds = pipeline.make_pipeline(*steps), model_selection.PredefinedSplit(fit.fold)
    assert_allclose(fit.held_out, model_selection.cross_val_predict(model, x, y, cv=folds))
    assert_allclose(fit.predict(x), model.fit(x, y).predict(x))


def test_all_folds_are_prepared_from_one_kept_copy():
    x, y = unwritten((200, 1_000_000), (200, 50_000)), np.linspace(0, 1, 200)
    with nothing_computed(), workers(1, 2, 2e9):
        plan = dsp.plan(dsp.ridge(dsp.prepare(x, standardize=True), y, folds=3))
    assert plan.passes == 1
    assert plan.peak_memory < 2e9


def test_a_preparation_that_kept_y_does_not_give_it_away():
    x, steps = sites(36, 80), {"harmonize": "site", "keep": "age", "remove": "motion"}
    fit = dsp.ridge(dsp.prepare(x, **steps), "age", folds=3, **FLAT).compute()
    rows = fit.fold.values == 1
    changed = x.assign_coords(age=x.age.where(~rows, 200 - 2 * x.age))
    again = dsp.ridge(dsp.prepare(changed, **steps), "age", folds=3, **FLAT)
    assert_allclose(again.held_out[rows], fit.held_out[rows], 1e-7)
    assert fit.score > 0.5
    assert np.corrcoef(fit.predict(x.drop_vars("age")), x.age)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("steps", "y"),
    [
        ({"remove": "age"}, lambda x: np.log(x.age.values)),
        ({"remove": "age + motion"}, lambda x: x.age.values > 50),
        ({"harmonize": "site"}, lambda x: "site"),
    ],
)
def test_a_preparation_that_needs_each_samples_y_is_refused(steps, y):
    x = sites(18, 5)
    with pytest.raises(dsp.InputError, match="gives away"):
        dsp.ridge(dsp.prepare(x, **steps), y(x), **FLAT)


def test_brain_age_is_predicted_as_well_as_by_scikit_learn(dataset):
    x, age = dataset("thickness")["x"].astype(float), dataset("thickness")["age"]
    fit, theirs = dsp.ridge(x, age, **FLAT), np.empty(len(x))
    for rows in fit.fold.values == np.arange(10)[:, None]:
        model = linear_model.RidgeCV(np.logspace(-2, 4, 19)).fit(x[~rows], age[~rows])
        theirs[rows] = model.predict(x[rows])
    assert fit.score > 1 - np.mean((theirs - age) ** 2) / age.var() - 0.002


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (np.arange(12) % 2 + 1, [1, 2]),
        (np.arange(12) % 2 == 0, [False, True]),
        (pd.Categorical(list("zy") * 6, list("zxy")), ["z", "y"]),
        ("C(code)", [0, 1, 2]),
        ("I(code)", None),
        (np.arange(12) % 2.0, None),
    ],
)
def test_y_says_whether_it_holds_labels(y, classes, tmp_path):
    x, data = problem(12, 3)[0], {"code": np.arange(12) % 3}
    fit = dsp.ridge(x, y, data=data, folds=3, **FLAT)
    assert fit.classes == classes
    assert fit.table().shape == ((len(classes),) * 2 if classes else (1, 3))
    assert fit.held_out.dtype == fit.predict(x[0]).dtype == np.array(classes or [0.0]).dtype


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.arange(12) % 3}, "labels or amounts"),
        ({"y": np.ones(12)}, "nothing to predict"),
        ({"y": [np.nan, *range(11)]}, "y is missing"),
        ({"y": list("abcdefghijkl")}, "must recur"),
        ({"x": np.full((12, 3), 0.1)}, "does not vary"),
        ({"x": np.full((12, 30), 0.1)}, "does not vary"),
        ({"folds": 2}, "at least 3"),
        ({"subjects": np.arange(12) % 2}, "2 subjects"),
        ({"subjects": np.arange(12) // 2, "folds": np.arange(12) % 3}, "several folds"),
        ({"penalties": [1, 0]}, "above zero"),
    ],
)
def test_bad_input_is_named(change, message):
    x, y = problem(12, 3)
    with pytest.raises(dsp.InputError, match=message):
        dsp.ridge(**{"x": x, "y": y} | FLAT | change)


@pytest.mark.parametrize("size", [(50_000, 300_000), (1_000_000, 100_000)], ids=str)
def test_no_size_is_refused(size):
    y = np.random.default_rng(0).normal(size=size[0])
    with memory("16GB"), nothing_computed():
        assert pickled_size(dsp.ridge(unwritten(size, (5000, 10_000)), y, **FLAT)) < 20e6


@pytest.mark.parametrize("form", ["data", "scores", "store", "prepared again"])
def test_values_that_their_own_outcome_entered_are_refused(form, tmp_path):
    rng = np.random.default_rng(0)
    table = {"age": rng.uniform(20, 80, 60), "site": np.arange(60) % 3}
    prepared = dsp.prepare(rng.normal(size=(60, 9)), harmonize="site", keep="age", data=table)
    x = {
        "data": lambda: prepared.data,
        "scores": lambda: dsp.decompose(prepared, 4).scores,
        "store": lambda: dsp.rechunk(prepared.data, tmp_path / "prepared.zarr"),
        "prepared again": lambda: dsp.prepare(prepared.data, standardize=True),
    }[form]()
    with pytest.raises(dsp.InputError, match="adjusted by their own 'age'"):
        dsp.ridge(x, table["age"] / 12)
    assert dsp.ridge(x, rng.normal(size=60), folds=3).score < 0.2
    assert dsp.ridge(prepared, "age", folds=3).score < 0.2


STEPS = [
    {"impute": True, "standardize": True},
    {"remove": "motion"},
    {"harmonize": "site", "keep": "age", "remove": "motion", "standardize": True},
]


@pytest.mark.parametrize("steps", STEPS)
def test_shared_reads_give_what_preparing_each_fold_gives(steps, monkeypatch):
    x = sites(36, 80)
    x[::7, ::3] = np.nan if "impute" in steps else 0
    cohort = dsp.Cohort(x, mask=np.arange(80) % 9 > 0, feature_weights=1 + np.arange(80) % 3)
    monkeypatch.setattr(_fold_grams, "_tile_size", lambda op: 36 * 10)
    monkeypatch.setattr(_fold_grams, "_MOST_VALUES", 3 * 36**2)
    shared = dsp.ridge(dsp.prepare(cohort, **steps), "age", folds=4, **FLAT)
    monkeypatch.setattr(_ridge, "shares_reads", lambda cohort: False)
    apart = dsp.ridge(dsp.prepare(cohort, **steps), "age", folds=4, **FLAT)
    for name in ("held_out", "coefficients", "fold_penalties"):
        assert_allclose(getattr(shared, name), getattr(apart, name), 1e-7)


@pytest.mark.parametrize(("steps", "reads"), list(zip(STEPS, [4, 3, 6], strict=True)))
@pytest.mark.parametrize("folds", [3, 12])
def test_reads_of_prepared_data_do_not_grow_with_the_folds(steps, reads, folds):
    x = sites(36, 2000)
    source = Counted(x.values, (36, 100))
    with memory(x.nbytes):
        fit = dsp.ridge(dsp.prepare(x.copy(data=source.array), **steps), "age", folds=folds, **FLAT)
        assert dsp.plan(fit).passes == reads
        fit.compute()
    assert source.passes == reads
