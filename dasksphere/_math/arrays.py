"""Small operations on rows of real or complex numbers."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dasksphere._math import compressed

SHORT_ROW = 12  # up to this, a loop along each row is mostly overhead


def double(dtype: np.dtype) -> np.dtype:
    """float64, or complex128 for complex data."""
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def fits_single(dtype: np.dtype) -> bool:
    """Whether float32 or complex64 holds every value of `dtype` exactly."""
    return np.can_cast(dtype, np.complex64)


def squared_lengths(rows: np.ndarray) -> np.ndarray:
    """The squared length of each row, in the rows' own precision."""
    if sparse.issparse(rows):
        return compressed.squared_lengths(rows)
    if rows.shape[-1] <= SHORT_ROW:
        return (rows.conj() * rows).real @ np.ones(rows.shape[-1], rows.real.dtype)
    if rows.strides[-1] == rows.itemsize:
        return np.vecdot(rows, rows).real
    return np.einsum("...j,...j->...", rows.conj(), rows).real


def hermitian_product(rows: np.ndarray) -> np.ndarray:
    """rows @ rows*, at half the cost of a general product."""
    if rows.dtype.kind != "c":
        return rows @ rows.T
    # NumPy has no herk; two real syrk calls and one gemm cost the same.
    real, imag = rows.real.copy(order="K"), rows.imag.copy(order="K")
    mixed = imag @ real.T
    return (real @ real.T + imag @ imag.T) + 1j * (mixed - mixed.T)


def centered_gram(gram: np.ndarray, shares: np.ndarray) -> np.ndarray:
    centered = gram - shares @ gram
    centered -= (centered @ shares)[:, None]
    return centered


def real_width(values: NDArray | np.dtype) -> int:
    """The real numbers in each entry: two for complex values, and otherwise one."""
    dtype = values if isinstance(values, np.dtype) else values.dtype
    return 2 if dtype.kind == "c" else 1


def real_view(vectors: NDArray) -> NDArray:
    """Complex vectors (..., p) as real ones (..., 2p) with the same distances."""
    if not np.iscomplexobj(vectors):
        return vectors
    return np.ascontiguousarray(vectors).view(vectors.real.dtype)


def reference_vector(columns: np.ndarray) -> np.ndarray:
    """Fixed, patternless entries in [0.5, 1.5). Each component is turned to point along it."""
    bits = (columns.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return 0.5 + (bits >> np.uint64(11)) * 2.0**-53
