"""Results as files that other programs open."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dasksphere.errors import StoreError, require_choice
from dasksphere.io.exports.frames import write_table
from dasksphere.io.exports.images import write_gifti, write_nifti
from dasksphere.io.paths import PathLike, local_path, suffix_of


def export(
    result: Any,
    path: PathLike,
    variable: str | None = None,
    *,
    triangles: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a result, a `Cohort` or a `DataArray` in the format that the extension of `path` names.

    `.csv`, `.tsv`
        The table of `to_pandas`. Text that a spreadsheet would run as a formula gets an apostrophe
        before it, which `read_table` removes.
    `.nii`, `.nii.gz`, `.gii`
        One variable on the grid, the vertices or the rays that it was ingested from, with 0 outside
        the mask. A further dimension, such as `component`, becomes a series of volumes or maps.
        Of two hemispheres, the one is written that the name gives, as in `mode.L.func.gii`.
    `.surf.gii`
        A surface: from radial lengths (ray,), or from vertices (vertex, coordinate) together with
        `triangles`, the path of any of the ingested meshes.
    """
    target = local_path(path)
    suffix = suffix_of(target)
    require_choice("extension", suffix, (".csv", ".tsv", ".nii", ".nii.gz", ".gii"))
    if target.is_dir() or (target.exists() and not overwrite):
        raise StoreError(f"{target} exists. Choose another path, or pass overwrite=True.")
    with drafted(target) as draft:
        if suffix in (".csv", ".tsv"):
            write_table(result, variable, draft)
        elif suffix == ".gii":
            write_gifti(result, variable, draft, local_path(triangles) if triangles else None)
        else:
            write_nifti(result, variable, draft)
    return target


@contextmanager
def drafted(target: Path) -> Iterator[Path]:
    """A path of the same name that takes the place of `target` once it is written in full."""
    try:
        with TemporaryDirectory(prefix=".export-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            yield draft
            draft.replace(target)
    except OSError as error:
        raise StoreError(f"Cannot write {target}: {error.strerror or error}.") from error
