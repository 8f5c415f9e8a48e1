"""Each kind of file goes in through ingest, and images come out again through export."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import trimesh
import xarray as xr

import dasksphere as dsp

VOLUMES = np.random.default_rng(1).normal(size=(3, 4, 5, 6)).astype("f4")
MAPS = VOLUMES.reshape(3, -1)
AFFINE = np.array([[-2, 0, 0, 90], [0, 0, 2, -126], [0, 3, 0, -72.5], [0, 0, 0, 1]])
IDS = ["s0", "s1", "s2"]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ingest(files, store="out.zarr", **options):
    return dsp.ingest(files, store, **options).data


def save_volumes(suffix=".nii.gz"):
    for name, volume in zip(IDS, VOLUMES, strict=True):
        nib.save(nib.Nifti1Image(volume, AFFINE), name + suffix)


def save_gifti(path, *arrays):
    nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(*a) for a in arrays]).to_filename(path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mgz"])
def test_volumes_go_in_and_out_with_their_geometry(suffix):
    save_volumes(suffix)
    x = ingest(".")
    assert x.dims == ("subject", "i", "j", "k")
    assert x["subject"].values.tolist() == IDS
    image = nib.load(dsp.export(x, "all.nii.gz"))
    np.testing.assert_array_equal(image.dataobj, np.moveaxis(VOLUMES, 0, -1))
    np.testing.assert_allclose(image.affine, AFFINE)
    np.testing.assert_array_equal(ingest("all.nii.gz", "again.zarr", ids=IDS), VOLUMES)
    with pytest.raises(dsp.InputError, match="only part of its grid"):
        dsp.export(x[:, 1:], "part.nii")


def test_masked_volumes_go_back_to_their_voxels():
    save_volumes()
    inside = VOLUMES[0] > 0
    nib.Nifti1Image(inside.astype("u1"), AFFINE).to_filename("mask.nii.gz")
    ingest(["s0.nii.gz", "s1.nii.gz"], mask="mask.nii.gz")
    with pytest.raises(dsp.FileError, match="features differ"):
        ingest("s2.nii.gz", append=True, mask=inside[::-1])
    x = ingest("s2.nii.gz", append=True, mask="mask.nii.gz")
    np.testing.assert_array_equal(x, VOLUMES[:, inside])
    image = nib.load(dsp.export(x[1, ::-1], "one.nii"))
    np.testing.assert_array_equal(image.dataobj, VOLUMES[1] * inside)


def test_results_keep_the_geometry_through_saving():
    save_volumes()
    inside = VOLUMES[0] > 0
    dsp.decompose(dsp.ingest("s?.nii.gz", "out.zarr", mask=inside), 2).save("pcs.zarr")
    image = nib.load(dsp.export(dsp.load("pcs.zarr"), "pcs.nii", "eigenvectors"))
    rows = VOLUMES[:, inside] / np.linalg.norm(VOLUMES[:, inside], axis=1, keepdims=True)
    cosines = np.linalg.svd(rows)[2][:2] @ image.get_fdata()[inside]
    np.testing.assert_allclose(np.abs(cosines), np.eye(2), atol=1e-5)
    np.testing.assert_allclose(image.affine, AFFINE)


def test_images_on_another_grid_are_refused():
    save_volumes()
    nib.Nifti1Image(VOLUMES[0], AFFINE * [-1, 1, 1, 1]).to_filename("flipped.nii")
    nib.Nifti1Image(np.moveaxis(VOLUMES, 0, -1), AFFINE).to_filename("series.nii")
    with pytest.raises(dsp.FileError, match=r"affine is .* the mask flipped\.nii"):
        ingest("s?.nii.gz", mask="flipped.nii")
    ingest("s?.nii.gz")
    with pytest.raises(dsp.FileError, match=r"(?s)flipped.nii: its affine.*series.nii: it holds 3"):
        ingest(["flipped.nii", "series.nii"], append=True)


def test_packed_integers_are_unpacked():
    image = nib.Nifti1Image(VOLUMES[0], AFFINE)
    image.set_data_dtype("i2")
    image.to_filename("packed.nii")
    np.testing.assert_allclose(ingest("packed.nii")[0], VOLUMES[0], atol=1e-4)


def test_bids_names_find_their_participants(write):
    for name in ("sub-01_ses-1_T1w.nii", "sub-01_ses-2_T1w.nii", "sub-02_T1w.nii"):
        nib.Nifti1Image(VOLUMES[0], AFFINE).to_filename(name)
    write("sub-02_T1w.json", "{}")
    write("participants.tsv", "participant_id\tage\nsub-02\tn/a\nsub-01\t30\n")
    np.testing.assert_array_equal(
        ingest(".", covariates="participants.tsv")["age"], [30, 30, np.nan]
    )


def test_gifti_hemispheres_are_joined_masked_and_parted_again():
    for name, values in zip(IDS, MAPS, strict=True):
        save_gifti(f"{name}_hemi-R.shape.gii", [values[50:]])
        save_gifti(f"{name}_hemi-L.shape.gii", [values[:50]])
    ingest("s0*.gii", mask=MAPS[0] > 0)
    x = ingest("s[12]*.gii", mask=MAPS[0] > 0, append=True)
    assert x["subject"].values.tolist() == IDS
    right = nib.load(dsp.export(x, "out.R.func.gii"))
    np.testing.assert_array_equal(right.agg_data(), (MAPS * (MAPS[0] > 0))[:, 50:])
    assert right.meta["AnatomicalStructurePrimary"] == "CortexRight"
    with pytest.raises(dsp.InputError, match="both hemispheres"):
        dsp.export(x, "out.func.gii")
    with pytest.raises(dsp.FileError, match=r"s1_hemi-L\.shape\.gii: .*no partner"):
        ingest(["s0*", "s1_hemi-L*"], "other.zarr")


def test_a_freesurfer_subjects_folder(tmp_path):
    for name, values in zip(IDS, MAPS, strict=True):
        (tmp_path / name / "surf").mkdir(parents=True)
        nib.freesurfer.write_morph_data(f"{name}/surf/lh.thickness", values)
        nib.MGHImage(values[:, None, None], np.eye(4)).to_filename(f"{name}/surf/lh.curv.fwhm5.mgh")
    for pattern in ("lh.thickness", "lh.curv.fwhm5.mgh"):
        x = ingest(f"*/surf/{pattern}", pattern + ".zarr")
        np.testing.assert_array_equal(x.sel(subject=IDS), MAPS)
    cut = tmp_path / "s0/surf/lh.thickness"
    cut.write_bytes(cut.read_bytes()[:-8])
    with pytest.raises(dsp.FileError, match="cut short"):
        ingest(cut)


def test_cifti_keeps_its_brain_models():
    axes = nib.cifti2.cifti2_axes
    models = axes.BrainModelAxis.from_surface(np.arange(10, 110), 200, "CortexLeft")
    models += axes.BrainModelAxis.from_mask(np.ones((2, 2, 5)), "ThalamusLeft", AFFINE)
    for name, values in zip(IDS, MAPS, strict=True):
        image = nib.Cifti2Image(values[None], (axes.ScalarAxis(["map"]), models))
        image.to_filename(f"{name}.dscalar.nii")
    ingest("s0.dscalar.nii")
    x = ingest("s[12].dscalar.nii", append=True)
    np.testing.assert_array_equal(x.sel(subject=IDS), MAPS)
    assert x["vertex"][0] == 10
    assert x["structure"][-1] == "CIFTI_STRUCTURE_THALAMUS_LEFT"


def test_meshes_as_vertices_or_as_radial_lengths():
    balls = [trimesh.creation.icosphere(1, radius) for radius in (1, 2, 3)]
    for name, ball in zip(IDS, balls, strict=True):
        ball.export(f"{name}.ply")
    x = ingest("*.ply")
    np.testing.assert_allclose(x, [ball.vertices for ball in balls], atol=1e-6)
    points, faces = nib.load(dsp.export(x[1], "a.surf.gii", triangles="s0.ply")).agg_data()
    np.testing.assert_allclose(points, balls[1].vertices, atol=1e-6)
    np.testing.assert_array_equal(faces, balls[1].faces)

    trimesh.Trimesh(balls[0].vertices[::-1], 41 - balls[0].faces, process=False).export("s3.obj")
    with pytest.raises(dsp.FileError, match="do not correspond"):
        ingest("s3.obj", append=True)
    ingest("*.ply", "rays.zarr", origin=[0, 0, 0], rays=200)
    with pytest.raises(dsp.FileError, match="its origin is"):
        ingest("s3.obj", "rays.zarr", origin=[0, 0, 0.1], rays=200, append=True)
    lengths = ingest("s3.obj", "rays.zarr", origin=[0, 0, 0], rays=200, append=True)
    expected = dsp.radial_lengths(balls[0], [0, 0, 0], 200).values
    np.testing.assert_allclose(lengths, np.outer([1, 2, 3, 1], expected), rtol=1e-6)
    points, faces = nib.load(dsp.export(lengths[0], "b.surf.gii")).agg_data()
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), expected, rtol=1e-6)
    assert len(np.unique(faces)) == 200


def test_numpy_stacks_and_archives():
    np.save("all.npy", np.asfortranarray(MAPS))
    x = ingest("all.npy")
    np.testing.assert_array_equal(x, MAPS)
    assert x["subject"].values.tolist() == ["all:0", "all:1", "all:2"]
    np.save("mask.npy", MAPS[0] > 0)
    masked = ingest("all.npy", "masked.zarr", mask="mask.npy")
    np.testing.assert_array_equal(masked, MAPS[:, MAPS[0] > 0])
    np.savez("more.npz", x=MAPS[:2], y=[1, 2])
    with pytest.raises(dsp.FileError, match=r"variable= .* 'x', 'y'"):
        ingest("more.npz", append=True)
    np.testing.assert_array_equal(ingest("more.npz", append=True, variable="x")[3:], MAPS[:2])


def test_netcdf_is_matched_by_label():
    coords = {"subject": IDS, "age": ("subject", [5, 6, 7]), "nm": [0.4, 0.5, 0.6, 0.7]}
    whole = xr.DataArray(VOLUMES[..., 0], coords, ("subject", "nm", "spot"), name="light")
    whole[:2].transpose("nm", "subject", "spot").to_netcdf("a.nc")
    whole[2, ::-1].T.to_netcdf("b.nc")
    xr.testing.assert_equal(ingest("*.nc").compute(), whole)


def test_tables_of_every_kind_are_matched_by_column():
    frame = pd.DataFrame({"id": list("pqrstu"), "a": np.arange(6.0), "b": 0.5, "kind": "x"})
    frame[:2].to_csv("1.csv", sep=";", decimal=",", index=False)
    frame[2:3].iloc[:, ::-1].to_csv("2.tsv", sep="\t", index=False)
    frame[3:4].rename(columns={"a": "A"}).to_excel("3.xlsx", index=False)
    frame[4:].to_parquet("4.parquet")
    x = ingest(".")
    np.testing.assert_array_equal(x, frame[["a", "b"]])
    assert x["sample"].values.tolist() == list("pqrstu")
    assert x["kind"].values.tolist() == ["x"] * 6

    frame[4:].to_csv("5.csv", index=False)
    with pytest.raises(dsp.FileError, match=r"5\.csv, line 3: the ID 'u' is already"):
        ingest("5.csv", append=True)
    frame.rename(columns={"a": "c"}).to_csv("6.csv", index=False)
    with pytest.raises(dsp.FileError, match="lacks 'a' and adds 'c'"):
        ingest("6.csv", append=True)


def test_a_column_of_numbers_is_one_sample():
    for name, values in zip(IDS, MAPS, strict=True):
        np.savetxt(f"{name}.txt", values)
    np.testing.assert_array_equal(ingest("*.txt").sel(subject=IDS), MAPS)


def test_landmark_files(write):
    ingest([write(f"{name}.tps", f"LM=2\n1 2\n3 4\nSCALE=2\nID={name}\n") for name in IDS])
    x = ingest(write("s3.tps", "LM=2\n1 2\n-1 -1\nSCALE=3\n"), append=True)
    np.testing.assert_array_equal(x.sel(specimen="s3"), [[3, 6], [np.nan, np.nan]])
    with pytest.raises(dsp.FileError, match="share no unit"):
        ingest(write("s4.tps", "LM=2\n1 2\n3 4\n"), append=True)


def test_damaged_files_of_every_kind_are_reported(write):
    save_volumes()
    names = ["a.nii", "b.gii", "c.mgz", "d.ply", "e.npz", "f.nc", "g.thickness", "h.pial", "i.doc"]
    paths = [write(name, "not what it claims") for name in names]
    paths.append(write("j.nii.gz", Path("s1.nii.gz").read_bytes()[:-99]))
    with pytest.raises(dsp.FileError) as caught:
        ingest(["s0.nii.gz", *paths])
    assert [problem.path for problem in caught.value.problems] == list(map(str, paths))


def test_the_fifth_axis_of_a_nifti_file_is_a_vector_and_not_samples():
    field = np.moveaxis(VOLUMES, 0, -1)
    nib.save(nib.Nifti1Image(field[:, :, :, None], AFFINE), "warp.nii")
    x = ingest("warp.nii")
    assert x.dims == ("subject", "i", "j", "k", "vector")
    np.testing.assert_array_equal(x[0], field)


def test_a_gifti_index_of_vertices_is_not_a_map():
    order = np.arange(MAPS.shape[1], dtype="i4")
    save_gifti("a.gii", (order, "node index"), (MAPS[0],))
    np.testing.assert_array_equal(ingest("a.gii"), MAPS[:1])
    save_gifti("b.gii", (order[::-1], "node index"), (MAPS[0],))
    with pytest.raises(dsp.FileError, match="not in order"):
        ingest("b.gii", "b.zarr")


def test_p_values_are_one_outside_the_mask():
    save_volumes()
    inside = VOLUMES[0] > 0
    p = xr.full_like(ingest("*.nii.gz", mask=inside)[0], 0.25).rename("feature_pvalue")
    image = nib.load(dsp.export(p, "p.nii"))
    np.testing.assert_array_equal(image.dataobj, np.where(inside, 0.25, 1))
