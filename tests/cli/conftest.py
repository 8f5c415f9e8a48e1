import json
from types import SimpleNamespace

import pytest
import xarray as xr

from dasksphere.cli import main
from tests.support import cohort_like


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*argv):
        code = main([str(word) for word in argv])
        out, err = capsys.readouterr()
        data = json.loads(out) if "--json" in argv else None
        return SimpleNamespace(code=code, out=out, err=err, data=data)

    return run


@pytest.fixture
def write_store(tmp_path):
    def write(values, name="x.zarr", dims=("subject", "ray"), **coords):
        array = xr.DataArray(values, dims=dims, coords=coords, name="x").chunk({dims[1]: 200})
        array.to_zarr(tmp_path / name, consolidated=False)
        return tmp_path / name

    return write


@pytest.fixture
def store(write_store):
    return write_store(cohort_like(12, 300))
