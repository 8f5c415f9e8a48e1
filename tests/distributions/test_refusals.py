import dask.array as da
import numpy as np
import pytest

import dasksphere as dsp
from tests.distributions.models import WITH_PARAMETERS
from tests.support import cohort_like

E1, WIDE, TALL = np.eye(3)[0], cohort_like(5, 20), cohort_like(30, 3)
EQUATOR = dsp.from_lat_lon(0, np.arange(0, 360, 10))
LOW_RANK = cohort_like(10, 2) @ cohort_like(2, 30)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dsp.Uniform(1), "at least 2"),
        (lambda: dsp.Uniform(2.5), "whole number"),
        (lambda: dsp.VonMisesFisher([1, 1, 0], 1), "length 1.41"),
        (lambda: dsp.VonMisesFisher([1], 1), "at least 2"),
        (lambda: dsp.VonMisesFisher([1j, 0], 1), "real"),
        (lambda: dsp.VonMisesFisher("north", 1), "numbers"),
        (lambda: dsp.VonMisesFisher(E1, -1), "negative"),
        (lambda: dsp.VonMisesFisher(E1, np.nan), "finite"),
        (lambda: dsp.VonMisesFisher(E1, 1e30), "at most"),
        (lambda: dsp.Watson(E1, [1, 2]), "one number"),
        (lambda: dsp.Bingham([E1, E1], [1, 2]), "orthonormal"),
        (lambda: dsp.Bingham(np.eye(3, 2), [1, 2]), "Transpose"),
        (lambda: dsp.Bingham(np.eye(2, 3), [1]), "each of the 2"),
        (lambda: dsp.FisherBingham([1, 0], 1, E1, 1), "shape"),
        (lambda: dsp.Kent(np.eye(4), 1, 0), "3 axes"),
        (lambda: dsp.Kent(np.eye(3), 1, -1), "beta"),
        (lambda: dsp.Uniform(3).logpdf(TALL, "lebesgue"), "measure"),
        (lambda: dsp.Uniform(3).logpdf(WIDE), "shape"),
        (lambda: dsp.Uniform(3).logpdf([[1, 2, 3], [0, 0, 0]]), "[Ss]ample 1"),
        (lambda: dsp.Watson(E1, 1).logpdf(TALL * 1j), "real data"),
        (lambda: dsp.Uniform(3).sample(-1), "whole number"),
        (lambda: dsp.Uniform(3).sample(1, seed="x"), "seed"),
        (lambda: dsp.Uniform(3).sample(10**15), "chunks"),
        (lambda: dsp.Bingham.fit(WIDE), "rank of at most 4"),
        (lambda: dsp.Bingham.fit(WIDE, rank=5), "rank of at most 4"),
        (lambda: dsp.Bingham.fit(TALL, rank=3), "rank of at most 2"),
        (lambda: dsp.Bingham.fit(TALL, rank=0), "whole number"),
        (lambda: dsp.Bingham.fit(TALL[:1], rank=1), "at least 2 samples"),
        (lambda: dsp.Bingham.fit(TALL, method="moments"), "method"),
        (lambda: dsp.Bingham.fit(LOW_RANK, rank=2), "lower rank"),
        (lambda: dsp.Bingham.fit(LOW_RANK.astype("f4"), rank=3), "lower rank"),
        (lambda: dsp.Bingham.fit(EQUATOR), "lower rank"),
        (lambda: dsp.Bingham.fit(TALL * 1j), "these are complex"),
        (lambda: dsp.Bingham.from_decomposition(dsp.decompose(WIDE, 2, center=True)), "centring"),
        (lambda: dsp.Bingham.from_decomposition(dsp.decompose(WIDE, 2), 3), "2 components"),
        (lambda: dsp.ComplexBingham.fit(TALL), "these are real"),
        (lambda: dsp.ComplexWatson.fit(TALL * 1j, rank=2), "ComplexBingham"),
        (lambda: dsp.FisherBingham.fit(WIDE, rank=4), "rank of at most 3"),
        (lambda: dsp.Watson.fit(WIDE, kind="girdle"), "fewer samples"),
        (lambda: dsp.Watson.fit(EQUATOR), "subspace"),
        (lambda: dsp.Kent.fit(WIDE), "3 dimensions"),
        (lambda: dsp.VonMisesFisher.fit(TALL[:, :1]), "at least 2"),
        (lambda: dsp.VonMisesFisher.fit(TALL * [1, np.nan, 1]), "NaN"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(dsp.InputError, match=message):
        call()


@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_identical_rows_have_no_fit(name):
    family = dsp.distributions.FAMILIES[name]
    rank = {"rank": 1} if "bingham" in name else {}
    for n, p in [(20, 3)] if name == "kent" else [(20, 3), (6, 50)]:
        x = np.arange(1, n + 1)[:, None] * cohort_like(1, p, family.dtype)
        lazy = family.fit(da.from_array(x, chunks=4), **rank)
        with pytest.raises(dsp.InputError, match=r"infinite.*identical"):
            lazy.compute()
