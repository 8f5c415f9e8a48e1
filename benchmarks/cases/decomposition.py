"""Decomposition.

Peers are tuned until their eigenvalues are within 1e-6. By default dasksphere also holds the
eigenvectors' residuals to that, which peers are asked to do only in the rows "at equal residuals".
There the error is the largest residual, and ARPACK is allowed 2e-6, which float32 can just reach.
"""

from dataclasses import replace
from functools import partial

import numpy as np

import dasksphere as dsp
from benchmarks.case import SIZES, Case, Peer
from benchmarks.cases import _eigensolvers as solvers
from benchmarks.cases import _spectra as spectra
from benchmarks.data import TALL, WIDE, stores, unit_rows
from benchmarks.inputs import InMemory, Store, sides

STORED = ("zarr", "cluster", "command")
UP_TO_USUAL = ("small", "usual")


def decompose(x, k, center, tol):
    space = "euclidean" if center else "sphere"
    pcs = dsp.decompose(x, k, center=center, space=space, tol=tol)
    return pcs.eigenvalues, pcs.eigenvectors


def largest_relative_error(eigenvalues, exact):
    return np.abs(eigenvalues / exact - 1).max()


def eigenproblem(name, title, inputs, peers, k=20, center=False, tol=1e-6, **options):
    def command(path):
        space = ["--center", "--space", "euclidean"] if center else ["--space", "sphere"]
        return ["decompose", path, "--components", k, *space, "--out", "pcs.zarr"]

    is_stored = isinstance(inputs["small"], Store)
    return Case(
        name,
        title,
        inputs,
        partial(decompose, tol=tol),
        peers,
        given=lambda x: {"k": k, "center": center},
        reference=solvers.exact_eigenvalues,
        summary=lambda answer, x: answer[0],
        error=largest_relative_error,
        command=command if is_stored else None,
        plan=(lambda x, k, center: dsp.plan(*decompose(x, k, center, tol))) if is_stored else None,
        **options,
    )


def at_equal_residuals(case):
    """The same job, with ARPACK tuned until its eigenvectors too are about as good as ours."""
    settings = [{"tol": tol, "dtype": "float32"} for tol in (1e-3, 1e-4, 1e-5, 1e-6, 1e-7)]
    return replace(
        case,
        name=f"{case.name}-residuals",
        title=f"{case.title}, at equal residuals",
        peers={"ARPACK": replace(case.peer("ARPACK"), settings=settings)},
        reference=lambda x, k, center: None,
        summary=partial(solvers.largest_residual, center=case.given(None)["center"]),
        error=lambda residual, _: residual,
        tolerance=2e-6,
        interfaces=["numpy"],
    )


def product(sizes=SIZES):
    solver = solvers.on_numpys_threads(solvers.float64_product)
    return {"float64 product": Peer(solver, lazy=True, sizes=sizes)}


def arpack(dense=True):
    """`tol` bounds residuals, and an eigenvalue errs by about its residual squared."""
    settings = [
        {"tol": tol, "dtype": dtype}
        for dtype in ("float32", "float64")
        for tol in (1e-1, 1e-2, 1e-3, 1e-4, 1e-6)
    ]
    solver = solvers.on_numpys_threads(solvers.arpack) if dense else solvers.arpack
    return {"ARPACK": Peer(solver, settings=settings)}


def randomized(columns, iterations, sizes=SIZES):
    """`columns` is the width that reaches 1e-6 in the fewest operations on that spectrum."""
    settings = [
        {"columns": columns, "iterations": count, "dtype": dtype}
        for dtype in ("float32", "float64")
        for count in iterations
    ]
    return {
        "randomized SVD": Peer(solvers.randomized, settings=settings, sizes=sizes),
        "`svd_compressed`": Peer(
            solvers.svd_compressed, lazy=True, settings=settings, sizes=sizes, interfaces=STORED
        ),
    }


def power_law(usual, large, **options):
    """`usual` and `large` are each a shape and its chunks."""
    sizes = {"small": ((120, 600), (50, 250)), "usual": usual, "large": large}
    if usual[0][0] > 2 * usual[0][1]:
        sizes["small"] = (600, 120), (250, 50)
    return {size: Store(spectra.power_law, *each, **options) for size, each in sizes.items()}


def text(n, p):
    return InMemory(spectra.sparse_text, n, p, label=f"{sides((n, p))}, sparse")


WIDE_USUAL, WIDE_LARGE = (600, 81_924), (1_200, 327_684)
TALL_USUAL, TALL_LARGE = (150_000, 320), (900_000, 512)
SQUARE_USUAL, SQUARE_LARGE = (4_000, 14_853), (14_000, 59_412)
WIDE_TILES = power_law((WIDE_USUAL, (200, 10_000)), (WIDE_LARGE, (400, 20_000)))
WIDE_BANDS = power_law((WIDE_USUAL, (600, 7_000)), (WIDE_LARGE, (1_200, 7_000)))
WIDE_ROWS = power_law((WIDE_USUAL, (1, 81_924)), (WIDE_LARGE, (1, 327_684)))
TALL_TILES = power_law((TALL_USUAL, (25_000, 128)), (TALL_LARGE, (50_000, 128)))
TALL_BANDS = power_law((TALL_USUAL, (12_000, 320)), (TALL_LARGE, (16_000, 512)))
SQUARE_TILES = power_law((SQUARE_USUAL, (1_000, 4_096)), (SQUARE_LARGE, (1_000, 8_192)))
SQUARE_BANDS = power_law((SQUARE_USUAL, (4_000, 1_000)), (SQUARE_LARGE, (14_000, 600)))
EMBEDDINGS = power_law(
    ((100_000, 384), (16_000, 384)), ((600_000, 768), (16_000, 768)), common=0.5, dtype="float16"
)
HAPMAP = stores(spectra.hapmap, (957, 4_000), small=(120, 600), usual=(957, 14_389))
GENOTYPES = stores(
    spectra.genotypes,
    (1_000, 14_389),
    small=(120, 600),
    usual=(3_000, 14_389),
    large=(8_000, 14_389),
)
SPIKES = stores(
    spectra.ten_spikes,
    (1_000, 12_000),
    small=(240, 600),
    usual=(2_000, 4_000),
    large=(6_000, 12_000),
)
TEXT_SHAPES = {"small": (600, 320), "usual": (4_000, 3_000), "large": (15_842, 8_000)}

STEEP = (3, 4, 5, 6)  # numbers of iterations to try
# Where one side is short, no randomized method comes near the product.
DIRECT_PEERS = product() | arpack() | randomized(84, STEEP, UP_TO_USUAL)
SQUARE_PEERS = product(UP_TO_USUAL) | arpack() | randomized(84, STEEP)
GENOTYPE_PEERS = product() | arpack() | randomized(22, (6, 8, 10, 13, 16, 20, 25, 32))
SPIKE_PEERS = product() | arpack() | randomized(220, (16, 22, 30), UP_TO_USUAL)
TEXT_PEERS = product() | arpack() | randomized(300, (20, 26, 34), UP_TO_USUAL)
FROM_ZARR = {"interfaces": ("zarr", "numpy", "cluster", "command")}
ONLY_STORED = {"interfaces": ("zarr", "cluster")}
IN_MEMORY_FIRST = {"interfaces": ("numpy", "zarr")}


def many_scores(x):
    pcs = dsp.decompose(x, 100, center=True, space="euclidean")
    return pcs.eigenvalues, pcs.eigenvectors, pcs.scores


def scikit_learn_scores(x, dtype):
    from sklearn.decomposition import PCA

    pca = PCA(100, svd_solver="covariance_eigh")
    scores = pca.fit_transform(x.astype(dtype, copy=False))
    return pca.explained_variance_.astype(float) * (1 - 1 / len(x)), pca.components_, scores


def numpy_scores(x, pcs):
    return unit_rows(x) @ pcs.eigenvectors.values.T


def new_scores(name, inputs):
    return Case(
        f"transform-{name}",
        f"Scores of new samples, {name}",
        inputs,
        lambda x, pcs: pcs.transform(x),
        {"NumPy in float64": numpy_scores},
        given=lambda x: {"pcs": dsp.decompose(x[:30], 12, space="sphere").compute()},
        reference=numpy_scores,
    )


def beyond_memory(name, title, large, budget, interface):
    """Too large for any reference."""
    return Case(
        name,
        title,
        {"small": WIDE_TILES["small"], "large": large},
        lambda x: dsp.decompose(x, 20, space="sphere").save("components.zarr"),
        interfaces=[interface],
        budget=budget,
        plan=lambda x: dsp.plan(x, 20),
    )


CASES = [
    eigenproblem("wide", "20 components, wide, in tiles", WIDE_TILES, DIRECT_PEERS, **FROM_ZARR),
    eigenproblem(
        "wide-bands",
        "20 components, wide, in whole columns",
        WIDE_BANDS,
        DIRECT_PEERS,
        **ONLY_STORED,
    ),
    eigenproblem("tall", "20 components, tall, in tiles", TALL_TILES, DIRECT_PEERS, **FROM_ZARR),
    eigenproblem(
        "tall-bands", "20 components, tall, in whole rows", TALL_BANDS, DIRECT_PEERS, **ONLY_STORED
    ),
    eigenproblem(
        "square", "20 components, square, in tiles", SQUARE_TILES, SQUARE_PEERS, **FROM_ZARR
    ),
    eigenproblem(
        "square-bands",
        "20 components, square, in whole columns",
        SQUARE_BANDS,
        SQUARE_PEERS,
        **ONLY_STORED,
    ),
    eigenproblem(
        "square-eigenvalues",
        "20 components, square, in tiles, `tol=1e-3`",
        SQUARE_TILES,
        SQUARE_PEERS,
        tol=1e-3,
        **ONLY_STORED,
    ),
    eigenproblem(
        "float16", "20 components of float16 embeddings", EMBEDDINGS, DIRECT_PEERS, **FROM_ZARR
    ),
    eigenproblem(
        "hapmap",
        "10 components of HapMap 3, int8",
        HAPMAP,
        GENOTYPE_PEERS,
        k=10,
        center=True,
        **IN_MEMORY_FIRST,
    ),
    eigenproblem(
        "genotypes",
        "10 components of genotypes drawn from it",
        GENOTYPES,
        GENOTYPE_PEERS,
        k=10,
        center=True,
        **IN_MEMORY_FIRST,
    ),
    eigenproblem(
        "spikes",
        "20 components, ten of them noise",
        SPIKES,
        SPIKE_PEERS,
        center=True,
        **IN_MEMORY_FIRST,
    ),
    eigenproblem(
        "text",
        "100 components of TF-IDF",
        stores(spectra.dense_text, (1_000, 8_000), **TEXT_SHAPES),
        TEXT_PEERS,
        k=100,
        **IN_MEMORY_FIRST,
    ),
    eigenproblem(
        "text-sparse",
        "100 components of TF-IDF",
        {size: text(*shape) for size, shape in TEXT_SHAPES.items()},
        arpack(dense=False) | {"randomized SVD": TEXT_PEERS["randomized SVD"]},
        k=100,
    ),
    Case(
        "many-scores",
        "100 centred components with their scores, tall",
        power_law(((100_000, 384), (16_000, 384)), ((600_000, 384), (16_000, 384)), common=0.5),
        many_scores,
        {
            "scikit-learn": Peer(
                scikit_learn_scores, settings=[{"dtype": "float32"}, {"dtype": "float64"}]
            )
        },
        reference=lambda x: solvers.exact_eigenvalues(x, 100, center=True),
        summary=lambda answer, x: answer[0],
        error=largest_relative_error,
    ),
    new_scores("wide", WIDE),
    new_scores("tall", TALL),
    eigenproblem(
        "wide-budget", "20 components, in tiles", WIDE_TILES, {}, budget="1GB", **ONLY_STORED
    ),
    eigenproblem(
        "rows-budget",
        "20 components, a sample to a chunk",
        WIDE_ROWS,
        {},
        budget="1GB",
        **ONLY_STORED,
    ),
    eigenproblem(
        "square-budget", "20 components, in tiles", SQUARE_TILES, {}, budget="1.5GB", **ONLY_STORED
    ),
    eigenproblem(
        "spikes-budget",
        "20 components, ten of them noise",
        SPIKES,
        {},
        center=True,
        budget="450MB",
        interfaces=["zarr"],
    ),
    beyond_memory(
        "huge-wide",
        "20 components, saved",
        Store(spectra.cortical, (1_000, 5_000_000), (1_000, 16_000), blocks=(1_000, 16_000)),
        "1GB",
        "zarr",
    ),
    beyond_memory(
        "huge-square",
        "20 components, a sample to a chunk, saved",
        Store(spectra.cortical, (27_000, 300_000), (1, 300_000), blocks=(128, 300_000)),
        "1GB",
        "cluster",
    ),
]
_AGAINST_ARPACK = ("hapmap", "genotypes", "spikes", "text", "text-sparse")
CASES += [at_equal_residuals(case) for case in CASES if case.name in _AGAINST_ARPACK]
