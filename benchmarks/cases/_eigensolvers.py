"""The decomposition's peers, each as fast as we could make it, and its reference.

Each gives `k` eigenvalues, descending and with divisor n, and the eigenvectors as rows. Samples
are centred if `center` is set, and otherwise scaled to unit length.
"""

from functools import partial, reduce
from operator import iadd

import dask
import dask.array as da
import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import ThreadpoolController, threadpool_limits

from benchmarks.data import unit_rows

BAND_VALUES = 2**25
LARGEST_PRODUCT = 10_000  # the side from which the reference would take minutes to form


def on_numpys_threads(solver):
    """Wheels give NumPy and SciPy a BLAS each. On dense data ARPACK alternates between them, and
    the idle one's threads would spin on the cores that the products need."""
    pools = ThreadpoolController()
    scipys = [pool.filepath for pool in pools.lib_controllers if "scipy.libs" in pool.filepath]
    return pools.select(filepath=scipys).wrap(limits=1)(solver)


def exact_eigenvalues(x, k, center):
    """The reference: the smaller product, in float64 and in place, a band of the data at a time."""
    (n, p), axis = x.shape, int(x.shape[0] <= x.shape[1])
    side = min(n, p)
    if side > LARGEST_PRODUCT:  # such residuals leave only float64's rounding in the eigenvalues
        return arpack(np.asarray(x, float), k, center, 1e-8, float)[0], None
    product, total = np.zeros((side, side), order="F"), np.zeros(side)
    for band in _slices(x.tocsr() if sparse.issparse(x) else x, axis, 4 * BAND_VALUES // side):
        band = band.toarray() if sparse.issparse(band) else band
        band = np.array(band, float) if center or axis else unit_rows(band)
        linalg.blas.dsyrk(1, band.T, 1, product, trans=axis, overwrite_c=True)
        total += band.sum(axis=axis)
    for row in range(side):
        product[row, :row] = product[:row, row]
    if axis:
        _standardize_gram(product, center)
    elif center:
        product -= np.outer(total, total / n)
    return _leading(product, k)[0] / n, None


def largest_residual(answer, x, center):
    """Of the eigenvectors, relative to their eigenvalues, outside the space that they span."""
    if answer is None:  # the reference
        return 0.0
    values, vectors = (np.asarray(each, float) for each in answer)
    x = x.astype(float) if sparse.issparse(x) else np.asarray(x, float)
    standardize, basis = _standardizer(x, center), np.linalg.qr(vectors.T)[0]
    products = x.T @ standardize(standardize(x @ vectors.T)) / x.shape[0]
    return (np.linalg.norm(products - basis @ (basis.T @ products), axis=0) / values).max()


def float64_product(x, k, center):
    """The smaller product by syrk, with no pass for the lengths or the mean."""
    x, (n, p) = x if isinstance(x, np.ndarray) else x.data, x.shape
    if n > p:
        sums = reduce(iadd, _over_bands(partial(_scatter_and_sum, center=center), x, axis=0))
        scatter, total = sums[:-1], sums[-1]
        values, vectors = _leading(scatter - np.outer(total, total / n) if center else scatter, k)
        return values / n, vectors
    gram = reduce(iadd, _over_bands(_gram, x, axis=1))
    lengths = _standardize_gram(gram, center)
    values, vectors = _leading(gram, k)
    weights = vectors / lengths / np.sqrt(values)[:, None]
    return values / n, np.hstack(list(_over_bands(weights.__matmul__, x, axis=1)))


def _over_bands(function, x, axis):
    """Bands span the other axis. dask gives each of its tasks one thread of BLAS."""
    width = BAND_VALUES // x.shape[1 - axis]
    if isinstance(x, np.ndarray):
        return map(function, _slices(x, axis, width))
    bands = x.rechunk({axis: min(x.chunksize[axis], width), 1 - axis: -1}).to_delayed().ravel()
    with threadpool_limits(1):
        return dask.compute(*map(dask.delayed(function), bands))


def _slices(x, axis, width):
    for start in range(0, x.shape[axis], width):
        yield x[:, start : start + width] if axis else x[start : start + width]


def _gram(band):
    band = band.astype(float)
    return band @ band.T


def _scatter_and_sum(band, center):
    band = band.astype(float) if center else unit_rows(band)
    return np.vstack([band.T @ band, band.sum(axis=0) if center else np.zeros(band.shape[1])])


def _standardize_gram(gram, center):
    """Centre or scale it in place, and return the lengths that were divided out."""
    if center:
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        return 1
    lengths = np.sqrt(gram.diagonal())
    gram /= lengths
    gram /= lengths[:, None]
    return lengths


def _leading(matrix, k):
    few = 20 * k < len(matrix)  # then Lanczos is the quicker
    values, vectors = eigsh(matrix, k, v0=_start(len(matrix))) if few else np.linalg.eigh(matrix)
    return values[: -k - 1 : -1], vectors.T[: -k - 1 : -1]


def _start(length):
    return np.random.default_rng(0).standard_normal(length)


def arpack(x, k, center, tol, dtype):
    """As SciPy's `svds`, with no centred or scaled copy of the data."""
    x = x.astype(dtype, copy=False)
    standardize = _standardizer(x, center)

    def combine(weights):
        return x.T @ standardize(weights)

    def project(vectors):
        return standardize(x @ vectors)

    side, wide = min(x.shape), x.shape[0] <= x.shape[1]
    outward, back = (combine, project) if wide else (project, combine)
    product = LinearOperator((side, side), lambda v: back(outward(v[:, None])), dtype=dtype)
    basis = eigsh(product, k, tol=tol, v0=_start(side))[1]
    return _rayleigh_ritz(basis, outward(basis), k, x.shape)


def randomized(x, k, center, columns, iterations, dtype):
    """As scikit-learn's `randomized_svd`."""
    from sklearn import config_context
    from sklearn.utils.extmath import randomized_range_finder

    x = x.astype(dtype, copy=False)
    x = _standardizer(x, center)(x)
    short = x if x.shape[0] <= x.shape[1] else x.T
    with config_context(assume_finite=True):
        basis = randomized_range_finder(short, size=columns, n_iter=iterations, random_state=0)
    return _rayleigh_ritz(basis, short.T @ basis, k, x.shape)


def _standardizer(x, center):
    """What centring or scaling `x` does to any matrix with a row for each sample."""
    if center:
        return lambda matrix: matrix - matrix.mean(axis=0)
    squares = (x * x).sum(axis=1) if sparse.issparse(x) else np.vecdot(x, x)
    scales = sparse.diags_array(squares**-0.5)
    return scales.__matmul__


def _rayleigh_ritz(basis, image, k, shape):
    """The libraries' last step, but in float64, so that float32 serves for all the rest."""
    basis, image = basis.astype(float), image.astype(float)
    values, turn = linalg.eigh(image.T @ image, basis.T @ basis)
    values, turn = values[: -k - 1 : -1], turn.T[: -k - 1 : -1]
    wide = shape[0] <= shape[1]
    return values / shape[0], turn / np.sqrt(values)[:, None] @ image.T if wide else turn @ basis.T


def svd_compressed(x, k, center, columns, iterations, dtype):
    """On data that dask has first put in memory."""
    x = x.data.astype(dtype)
    x = x - x.mean(axis=0) if center else x / da.sqrt((x * x).sum(axis=1, keepdims=True))
    options = {"n_oversamples": columns - k, "n_power_iter": iterations, "coerce_signs": False}
    with threadpool_limits(1):
        _, singular, vectors = da.linalg.svd_compressed(
            x.persist(), k, iterator="QR", seed=0, **options
        )
        singular, vectors = dask.compute(singular, vectors)
    return singular.astype(float) ** 2 / x.shape[0], vectors
