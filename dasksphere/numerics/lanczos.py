"""Block Lanczos for the leading eigenvectors of H = A A*, fed one product at a time."""

from typing import NamedTuple, Self

import numpy as np

from dasksphere.numerics import spectra
from dasksphere.numerics.panels import hermitian_product, squared_lengths


class Ritz(NamedTuple):
    """The best eigenpairs within the basis."""

    values: np.ndarray  # falling
    mixing: np.ndarray  # row j mixes the basis into vector j
    residuals: np.ndarray  # |H v - value v|


class Lanczos:
    """An orthonormal basis V, its images T = A* V, and the block to multiply next.

    Vectors are rows. The eigenvalues come from T rather than from H V, so they have the accuracy of
    an SVD, and T holds the singular vectors of the other side without another product.
    """

    def __init__(self, block: np.ndarray, other: int, capacity: int) -> None:
        self.block = block
        self.size = 0
        self._basis = np.empty((capacity, block.shape[1]), block.dtype)
        self._images = np.empty((capacity, other), block.dtype)
        self._projected = np.zeros((capacity, capacity), block.dtype)

    @classmethod
    def start(cls, vectors: np.ndarray, other: int, capacity: int) -> Self:
        return cls(_orthonormal(vectors, vectors[:0]), other, capacity)

    def step(self, images: np.ndarray, products: np.ndarray, floor: float) -> Ritz:
        """Take in A* and H times `block`, and choose the next block.

        Eigenvalues up to `floor` are zero. A full basis is cut back to its best vectors.
        """
        newest = self._append(self.block, images)
        basis = self._basis[: self.size]
        values, vectors, _ = spectra.root_spectrum(
            spectra.graded_root(self._projected[: self.size, : self.size]), floor
        )
        width = len(self.block)
        mixing = vectors.conj().T
        outside = _without(products, basis)
        ritz = Ritz(values, mixing, np.sqrt(squared_lengths(mixing[:width, newest] @ outside)))
        room = basis.shape[1] - self.size
        self.block = _orthonormal(outside[:room], basis)
        if self.size + len(self.block) <= len(self._basis):
            return ritz
        kept = max(width, (len(self._basis) - width) // 2)
        vectors, images = self.vectors(ritz, kept)
        self.size = 0
        self._append(vectors, images)
        return ritz._replace(mixing=np.eye(kept))

    def vectors(self, ritz: Ritz, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The leading Ritz vectors and their images."""
        mixing = ritz.mixing[:count]
        return mixing @ self._basis[: self.size], mixing @ self._images[: self.size]

    def restart(self, ritz: Ritz, width: int) -> None:
        """Forget every product, and go on from the Ritz vectors."""
        self.block, self.size = self.vectors(ritz, width)[0], 0

    def state(self) -> dict[str, np.ndarray]:
        held = slice(0, self.size)
        return {"block": self.block, "basis": self._basis[held], "images": self._images[held]}

    @classmethod
    def resume(cls, state: dict[str, np.ndarray], capacity: int) -> Self:
        capacity = max(capacity, len(state["basis"]) + len(state["block"]))
        lanczos = cls(state["block"], state["images"].shape[1], capacity)
        lanczos._append(state["basis"], state["images"])
        return lanczos

    def _append(self, vectors: np.ndarray, images: np.ndarray) -> slice:
        new = slice(self.size, self.size + len(vectors))
        self._basis[new], self._images[new], self.size = vectors, images, new.stop
        overlaps = self._images[: self.size] @ images.conj().T
        self._projected[: self.size, new] = overlaps
        self._projected[new, : self.size] = overlaps.conj().T
        return new


def _without(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return vectors - (vectors.conj() @ basis.T).conj() @ basis


def _orthonormal(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """As many orthonormal rows, orthogonal to `basis`, whose span with it holds `vectors`.

    Whitening through the small matrix of inner products is several times faster than Householder
    QR, and each round gains eight digits. Directions lost to rounding are replaced at random.
    """
    rng = np.random.default_rng(len(basis))
    for _ in range(12):
        sizes = np.sqrt(squared_lengths(vectors))
        vectors = vectors / np.where(sizes > 0, sizes, 1.0)[:, None]
        vectors[sizes == 0] = (
            rng.standard_normal(vectors[sizes == 0].shape) / vectors.shape[1] ** 0.5
        )
        vectors = _without(vectors, basis)
        values, turn = np.linalg.eigh(hermitian_product(vectors))
        whitening = turn.conj().T / np.sqrt(np.maximum(values, spectra.EPS))[:, None]
        vectors = whitening @ vectors
        if values.min(initial=1.0) > 0.01:
            return vectors
        vectors[squared_lengths(vectors) < 1e-12] = 0
    raise np.linalg.LinAlgError("The Krylov block cannot be made orthonormal.")
