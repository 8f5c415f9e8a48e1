from types import SimpleNamespace

import pytest

from tests.cluster.support import write_cohort
from tests.support import cohort_like, dense_truth

pytest.register_assert_rewrite("tests.cluster.containers")


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """A synthetic cohort in eight chunks of rows, or of columns, and its dense decomposition."""
    values, folder = cohort_like(400, 600), tmp_path_factory.mktemp("stored")
    rows, columns = folder / "rows.zarr", folder / "columns.zarr"
    write_cohort(rows, values, (50, 600))
    write_cohort(columns, values, (400, 75))
    return SimpleNamespace(rows=rows, columns=columns, values=values, truth=dense_truth(values))
