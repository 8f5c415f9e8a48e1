import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import dasksphere as dsp
from dasksphere._landmarks import SpecimenNames
from dasksphere.shapes._math.sliding import Semilandmarks, SlidingStep
from tests.shapes import dense
from tests.shapes.synthetic import ellipsoids, scattered, with_labels
from tests.support import Counted, memory, nothing_computed, unwritten

CURVES = [[0, 1, 2], [1, 2, 3]]
SLIDERS = {"curves": CURVES, "surface": range(10, 30)}


def along(points):
    return np.column_stack([points[:-2], points[1:-1], points[2:]])


def outlines(n=6, k=12, seed=0):
    """Arcs of one ellipse, on which only the spacing of the points varies."""
    angles = np.linspace(0, 4, k) + np.random.default_rng(seed).normal(size=(n, k)) / (2 * k)
    angles[:, [0, -1]] = 0, 4
    return scattered(np.stack([2 * np.cos(angles), np.sin(angles)], axis=2))


def assert_one_step(x, atol=1e-8, **sliders):
    gpa = dsp.procrustes(x, n_slides=1, **sliders)
    reference = gpa.references.values[0]
    for number in (0, -1):
        expected = dense.slid(x[number], reference, **sliders)
        assert dsp.shape_distance(gpa.aligned[number], expected) < atol
    assert dsp.shape_distance(gpa.aligned[0], x[0]) > 1e-4


@pytest.mark.parametrize("slide", ["bending", "procrustes"])
@pytest.mark.parametrize("name", ["hummingbirds", "scallops"])
def test_against_geomorph(name, slide, morphometrics, from_r):
    data, expected = morphometrics(name), from_r["sliding"][name][slide]
    x, options = data["x"], {"curves": data["sliders"], "surface": data.get("surface")}
    one, step = dsp.procrustes(x, slide=slide, n_slides=1, **options), expected["one_step"]
    assert_allclose(dsp.shape_distance(one.aligned, data["slide_reference"]), step["rho"], 1e-7)
    assert dsp.shape_distance(one.aligned[0], step["first_specimen"]) < 1e-8

    three, steps = dsp.procrustes(x, slide=slide, **options), expected["three_steps"]
    assert_allclose(three.distances, steps["rho"], rtol=1e-7)
    assert dsp.shape_distance(three.mean, steps["mean"]) < 1e-8
    eigenvalues = three.pca(len(steps["eigenvalues"])).eigenvalues * len(x) / (len(x) - 1)
    assert_allclose(eigenvalues, steps["eigenvalues"], rtol=1e-6)
    assert_allclose(three.sizes, dsp.procrustes(x).sizes)


@pytest.mark.parametrize(
    ("noise", "fixed"),
    [(0.002, 20), (0.2, 20), (0.002, 0), (0.2, 2)],
    ids=["alike", "unlike", "none fixed", "unlike and two fixed"],
)
def test_dense_surfaces_slide_as_the_dense_system_says(noise, fixed):
    x = ellipsoids(12, 150, noise)
    assert_one_step(x, curves=along(np.arange(140, 150)), surface=range(fixed, 141))


@pytest.mark.parametrize("k", [12, 300])
def test_outlines_slide_as_the_dense_system_says(k):
    assert_one_step(outlines(k=k), 1e-6, curves=along(np.arange(k)))


def test_a_slide_that_bends_nothing_is_not_made():
    """Points on one of two parallel lines can all slide together, in a shear."""
    reference = np.column_stack([np.r_[0:5, 0:4], np.repeat([0.0, 1], [5, 4])])
    curves = np.array([[5, 6, 7], [6, 7, 8], [6, 5, 7], [6, 8, 7]])
    x = reference.copy()
    x[5:, 0] += [0.3, 0.1, 0.4, 0]
    step = SlidingStep(reference, Semilandmarks(curves, np.empty(0, int)), "bending")
    slid = step(x[None], SpecimenNames(str, range(1)))[0]
    assert_allclose(slid[5:] - reference[5:], [[0.2, 0]] * 4, atol=1e-12)


def test_trilobites_stay_on_their_curves(shared_data):
    """Their curves run side by side, and full steps left spikes and zigzags."""
    names = "WAM-07.273", "NM-L-8917", "MUST-RCSR-TRI-0001", "ANU_35207"
    folder = shared_data / "files" / "trilobites"
    x = dsp.read_landmarks([next(folder.glob(f"{name}*")) for name in names], curves=True)
    lengths = []
    for gpa in dsp.procrustes(x), dsp.procrustes(x, n_slides=0):
        z = gpa.aligned.values @ [1, 1j]
        z /= z[:, [1]] - z[:, [8]]  # two fixed landmarks
        lengths.append([abs(np.diff(z[:, x.curve == c])).sum(axis=1) for c in range(1, 5)])
    assert_allclose(*lengths, rtol=0.15)


def test_sliders_may_be_a_frame_in_any_order_and_a_mask():
    x, mask = with_labels(ellipsoids(4, 30)), np.arange(30) >= 10
    frame = pd.DataFrame(CURVES, columns=["before", "slide", "after"])[["slide", "after", "before"]]
    for surface in mask, x.landmark.copy(data=mask)[::-1]:
        gpa = dsp.procrustes(x, curves=frame, surface=surface, n_slides=1)
        assert gpa.curves.values.tolist() == CURVES
        assert gpa.surface.values.tolist() == list(range(10, 30))
    with pytest.raises(dsp.InputError, match="mask of 29"):
        dsp.procrustes(x, surface=mask[1:])


def test_sliding_removes_the_spacing_of_points():
    x, curves = outlines(20, 30), along(np.arange(30))
    plain, slid = dsp.procrustes(x), dsp.procrustes(x, curves=curves, slide="procrustes")
    assert np.sum(slid.distances**2) < np.sum(plain.distances**2) / 100
    assert_allclose(dsp.procrustes(x, curves=curves, n_slides=0).aligned, plain.aligned)


@pytest.mark.parametrize(
    "options", [{}, {"slide": "procrustes", "scale": False}, {"reflect": True, "loss": "huber"}]
)
def test_a_saved_model_slides_new_specimens_alike(options, tmp_path):
    x = with_labels(ellipsoids(8, 30))
    x[1, 20] = np.nan
    x[2, :, 0] *= -1 if "reflect" in options else 1
    gpa = dsp.procrustes(x, n_slides=2, **SLIDERS, **options)
    gpa.pca(3).save(tmp_path / "pcs")
    pcs, new = dsp.load(tmp_path / "pcs"), x[:3, ::-1].copy(data=scattered(x.values[:3, ::-1]))
    new = x[:3, ::-1] if "scale" in options else new
    assert np.flatnonzero(gpa.mirrored).tolist() == ([2] if "reflect" in options else [])
    assert_allclose(gpa.transform(new), gpa.aligned[:3], atol=1e-7)
    for same in (new.chunk(), gpa.aligned.values[:3], gpa.align(new)):
        assert_allclose(pcs.transform(same), pcs.scores[:3], atol=1e-7)


@pytest.mark.parametrize("budget", ["1GB", "10kB"], ids=["held", "streamed"])
def test_sliding_is_lazy_and_the_budget_changes_nothing(budget, tmp_path):
    x = ellipsoids(12, 30)
    source, expected = Counted(x, (6, 30, 3)), dsp.procrustes(x, n_slides=2, **SLIDERS)
    with memory(budget):
        with nothing_computed():
            gpa = dsp.procrustes(source.array, n_slides=2, **SLIDERS)
            new = gpa.transform(x[:2])
        gpa, new = dask.compute(gpa, new)
    xr.testing.assert_allclose(gpa.to_dataset(), expected.to_dataset(), atol=1e-10)
    assert_allclose(new, expected.aligned[:2], atol=1e-10)
    assert source.passes <= (1 if budget == "1GB" else gpa.n_iter + 4)


def test_the_plan_holds_one_copy_of_many_surfaces_at_a_time():
    x = unwritten((20_000, 1_000, 3), (500, 1_000, 3), "float64")
    with memory("1GB"):
        plain = dsp.plan(dsp.procrustes(x).distances)
        slid = dsp.plan(dsp.procrustes(x, surface=range(20, 1_000), n_slides=1).distances)
    assert slid.nbytes < slid.peak_memory < slid.budget
    assert slid.seconds > 10 * plain.seconds


def test_an_interrupted_slide_resumes(tmp_path):
    x, options = ellipsoids(6, 30), SLIDERS | {"checkpoint": tmp_path / "state.npz"}
    dsp.procrustes(x, n_slides=1, **options)
    resumed, whole = (
        dsp.procrustes(x, n_slides=2, **options),
        dsp.procrustes(x, n_slides=2, **SLIDERS),
    )
    assert resumed.n_iter < whole.n_iter - 3
    assert_allclose(resumed.aligned, whole.aligned, atol=1e-9)
    with pytest.raises(dsp.StoreError, match="curves"):
        dsp.procrustes(x, **options | {"curves": CURVES[:1]})


def test_curves_in_a_tps_file_supply_their_sliders(tmp_path):
    x = outlines()
    x = np.concatenate([x[:, [0, -1]], x.mean(axis=1, keepdims=True), x], axis=1)
    with (tmp_path / "arcs.tps").open("w") as file:
        for number, points in enumerate(x):  # the curve ends on two of the fixed landmarks
            rows = [f"{a:.17g} {b:.17g}" for a, b in points]
            lines = ["LM=3", *rows[:3], "CURVES=1", "POINTS=12", *rows[3:], f"ID=s{number}"]
            print(*lines, sep="\n", file=file)
    gpa = dsp.procrustes(dsp.read_landmarks(tmp_path / "arcs.tps", curves=True), n_slides=1)
    assert gpa.curves.values.tolist() == along(np.arange(3, 15)).tolist()
    expected = dense.slid(x[0, 2:], dense.unit(gpa.references.values[0, 2:]), along(range(1, 13)))
    assert dsp.shape_distance(gpa.aligned.values[0, 2:], expected) < 1e-5
    assert_allclose(dsp.procrustes(gpa.aligned).distances, gpa.distances, atol=1e-9)


def test_semilandmarks_are_named_by_label_or_position():
    x = with_labels(outlines())
    numbered = x.assign_coords(landmark=np.arange(1, 13))
    for data, curves in [(x, [("L0", "L1", "L2")]), (numbered, [1, 2, 3]), (numbered, [[0, 1, 2]])]:
        assert dsp.procrustes(data, curves=curves, n_slides=1).curves.values.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"curves": [[10, 11, 12]]}, "names 12.*subtract 1"),
        ({"curves": [[0, 1, 2.5]]}, "names 2.5"),
        ({"curves": [[0, 1, -1]]}, "names -1"),
        ({"curves": [["a", "b", "c"]]}, "names 'a'"),
        ({"curves": [[0, 1], [1, 2]]}, r"\(before, sliding, after\)"),
        ({"curves": [[0, 1, 2], [1, 2]]}, r"\(before, sliding, after\)"),
        ({"curves": [[0, 1, 0]]}, "Row 0 of curves repeats"),
        ({"curves": [[0, 1, 2], [3, 1, 4]]}, "slide twice"),
        ({"curves": [[4, 5, 6]]}, "Sample 2 has a semilandmark whose two neighbours coincide"),
        ({"surface": [3]}, "three coordinates"),
        ({"slide": "energy"}, "'bending'"),
        ({"n_slides": -1}, "n_slides"),
    ],
)
def test_bad_sliders(options, message):
    x = outlines()
    x[2, 4] = x[2, 6]
    with pytest.raises(dsp.InputError, match=message):
        dsp.procrustes(x, **options)


def test_too_many_landmarks_are_refused_at_once():
    x = dask.array.zeros((5, 10_001, 3))
    with nothing_computed():
        with pytest.raises(dsp.InputError, match=r"at most 10,000.*slide='procrustes'"):
            dsp.procrustes(x, surface=range(9, 10_001))
        dsp.procrustes(x, surface=range(9, 10_001), slide="procrustes")


def test_a_table_that_counts_from_one_is_refused(morphometrics):
    x, from_r = morphometrics("scallops")["x"], morphometrics("scallops")["sliders"] + 1
    with pytest.raises(dsp.InputError, match="subtract 1 from a table made for R"):
        dsp.procrustes(x, curves=from_r)
    dims = "specimen", "landmark", "coordinate"
    numbered = xr.DataArray(x, {"landmark": np.arange(1, 47)}, dims)
    expected = dsp.procrustes(x, curves=from_r - 1).aligned.values
    assert_allclose(dsp.procrustes(numbered, curves=from_r).aligned, expected)


@pytest.mark.parametrize("seed", range(5))
def test_an_arch_among_fixed_landmarks_shows_where_its_count_starts(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, np.pi, 10) + 0.03 * rng.normal(size=(8, 10))
    arches = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    fixed = rng.normal([0, -2], 0.3, (4, 2)) + 0.01 * rng.normal(size=(8, 4, 2))
    x, curves = np.hstack([fixed[:, :2], arches, fixed[:, 2:]]), along(np.arange(2, 12))
    assert dsp.procrustes(x, curves=curves).curves.values.tolist() == curves.tolist()
    with pytest.raises(dsp.InputError, match="lowered by 1"):
        dsp.procrustes(x, curves=curves + 1)
