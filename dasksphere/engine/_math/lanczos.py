"""Block Lanczos for the leading eigenvectors of H = A A*, of unit trace, fed a product at a time.

Each new block is taken from the residuals of the leading Ritz vectors, as in Davidson's method.
That spans the same Krylov space, and lets several targets share a basis through its restarts.
Vectors are rows.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dasksphere._math.arrays import hermitian_product, squared_lengths
from dasksphere._math.tile_sizes import row_tiles
from dasksphere._math.tolerances import EPS, TINY
from dasksphere.engine._math import spectra
from dasksphere.engine._math.long_rows import LongRows

_SVD_ROUNDING = 16 * EPS  # of a singular value
_UNWANTED = 1e-2  # the weight of residuals that only fill up a block
_MOST_REGRADINGS = 4
_MOST_WHITENINGS = 12
_UNSHARED = LongRows()


class RitzTarget(NamedTuple):
    """Eigenpairs of H, or of a matrix that differs from it only along the first basis vector."""

    tols: np.ndarray  # of each one's residual, relative to its eigenvalue
    skips_first: bool = False  # H with that direction projected out
    added_to_first: float = 0.0  # H with so much variance added along it


class Ritz(NamedTuple):
    """A target's best eigenpairs within the basis: at least as many as it wants."""

    values: np.ndarray  # falling
    mixing: np.ndarray  # row j mixes the basis into vector j
    residuals: np.ndarray  # |H v - value v| / value, of those that it wants

    @property
    def least_wanted(self) -> float:
        return float(self.values[len(self.residuals) - 1])


class BlockLanczos:
    """An orthonormal basis V with its products H V. Multiply `block`, `step`, then `advance`."""

    def __init__(
        self,
        targets: Sequence[RitzTarget],
        width: int,
        capacity: int,
        precision: float,
        grades: bool,
        long: LongRows = _UNSHARED,
    ) -> None:
        """An eigenvalue may lose `precision` to rounding, relatively. With `grades`, that holds
        down to the rounding of an SVD, which takes one target, and products A (A* v) in float64."""
        self._targets, self._width, self._capacity = targets, width, capacity
        self._precision, self._grades, self._long = precision, grades, long
        self._regradings, self._shift = 0, 0.0
        self.count = 0  # of vectors in the basis

    def start(self, vectors: np.ndarray, first: np.ndarray | None) -> None:
        """Begin a basis with `first`, a unit vector that stays in it, and then with `vectors`."""
        size, dtype = vectors.shape[1], vectors.dtype
        self._fixed = np.empty((0, size), dtype) if first is None else first[None].astype(dtype)
        others = orthonormal_extension(vectors[: size - len(self._fixed)], self._fixed)
        self.block = np.vstack([self._fixed, others])
        self._allocate(len(self.block))

    def state(self) -> dict[str, np.ndarray]:
        return {
            "block": self.block,
            "fixed": self._fixed,
            "basis": self._basis[: self.count],
            "products": self._products[: self.count],
        }

    def resume(self, state: dict[str, np.ndarray]) -> None:
        self.block, self._fixed = state["block"], state["fixed"]
        self._allocate(len(state["basis"]) + len(self.block))
        self._extend(state["basis"], state["products"])

    def step(self, products: np.ndarray) -> list[Ritz]:
        """Take in H times the `block`, and solve each target."""
        self._extend(self.block, products)
        del self.block, products
        self._directions: list[np.ndarray] = []
        self.found = [self._solve(target) for target in self._targets]
        return self.found

    @property
    def room(self) -> int:
        """How often the basis can `grow` and still have room for a `step`."""
        return (len(self._basis) - self.count - len(self.block)) // self._width

    def grow(self, products: np.ndarray) -> None:
        """Instead of `step` and `advance`: a plain Lanczos step, which solves nothing."""
        self._extend(self.block, products)
        self._before = np.empty((0, 0))  # a restart then keeps the basis a Krylov space
        basis, width = self._basis[: self.count], self._width
        # Taking out the large parts first lets one sweep of the basis restore orthogonality.
        recent = slice(max(self.count - 2 * width - 1, 0), self.count)
        known = self._projected[self.count - width : self.count, recent] @ basis[recent]
        self.block = orthonormal_extension(products[-width:] - known, basis, self._long)

    @property
    def has_converged(self) -> bool:
        pairs = zip(self._targets, self.found, strict=True)
        is_small = all((ritz.residuals <= target.tols).all() for target, ritz in pairs)
        return is_small and not self._needs_regrading()

    def advance(self) -> None:
        """Choose the next block. It ends the validity of the last `step`'s mixings."""
        directions, self._directions = np.vstack(self._directions), []
        if self._needs_regrading():
            self._regradings += 1
            first = self._fixed[0] if len(self._fixed) else None
            self.start(self.restarting_vectors(self.found[0]), first)
            return
        width = min(self._width, self._basis.shape[1] - self.count)
        directions = principal_rows(directions, width)
        wanted = np.vstack([ritz.mixing[: len(ritz.residuals)] for ritz in self.found])
        is_full = self.count + width > len(self._basis)
        self._before = self._shrink(len(self._basis) - width, wanted) if is_full else wanted
        self.block = orthonormal_extension(directions, self._basis[: self.count], self._long)

    def vectors(self, ritz: Ritz, count: int) -> np.ndarray:
        return ritz.mixing[:count] @ self._basis[: self.count]

    def restarting_vectors(self, ritz: Ritz) -> np.ndarray:
        return self.vectors(ritz, max(self._width, len(ritz.residuals)))

    @property
    def first_variance(self) -> float:
        """v* H v for the first basis vector."""
        return float(self._projected[0, 0].real)

    @property
    def first_product(self) -> np.ndarray:
        return self._products[0]

    def _allocate(self, least: int) -> None:
        size, dtype = self.block.shape[1], self.block.dtype
        capacity = min(max(self._capacity, least), size)
        self._basis, self._products = np.empty((2, capacity, size), dtype)
        self._projected = np.zeros((capacity, capacity), dtype)
        self._before = np.empty((0, 0), dtype)
        self._floor, self.count = spectra.rank_floor(size, 1.0), 0

    def _extend(self, vectors: np.ndarray, products: np.ndarray) -> None:
        """The projection is left as rounding made it, so that it cancels in the residuals."""
        old, new = slice(0, self.count), slice(self.count, self.count + len(vectors))
        self._basis[new], self._products[new], self.count = vectors, products, new.stop
        self._projected[new, : new.stop] = self._long.overlaps(products, self._basis[: new.stop])
        self._projected[old, new] = self._long.overlaps(self._products[old], vectors)

    def _solve(self, target: RitzTarget) -> Ritz:
        wanted, count = len(target.tols), self.count
        projected, skipped = self._projected[:count, :count], int(target.skips_first)
        matrix = (projected + projected.conj().T) / 2
        matrix[0, 0] += target.added_to_first
        values, mixing = self._eigenpairs(matrix[skipped:, skipped:], wanted)
        missing = max(wanted - len(values), 0)
        values, mixing = np.pad(values, (0, missing)), np.pad(mixing, [(0, missing), (skipped, 0)])

        leading = mixing[: wanted + self._width if target is self._targets[0] else wanted]
        outside = self._long.mixed(leading, self._products[:count])
        outside -= self._long.mixed(leading @ projected, self._basis[:count])
        lengths = np.sqrt(squared_lengths(outside))
        residuals = lengths[:wanted] / self._residual_scale(values[:wanted], target.tols)
        if count == outside.shape[1]:
            residuals[:] = 0
        elif missing:
            residuals[-missing:] = np.inf

        weights = np.full(len(outside), _UNWANTED)
        weights[:wanted][residuals > target.tols] = 1
        outside *= (weights / np.maximum(lengths, TINY))[:, None]
        self._directions.append(outside)
        return Ritz(values, mixing, residuals)

    def _eigenpairs(self, matrix: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(matrix)
        values, vectors = values[::-1], vectors[:, ::-1]
        if self._grades and len(values) and not self.resolves(values[:wanted][-1]):
            root, self._shift = _shifted_root(matrix, self._floor)
            values, vectors, _ = spectra.root_spectrum(root, 0)
            values = values - self._shift
        return np.where(values > self._floor, values, 0.0), vectors.conj().T

    def resolves(self, value: float) -> bool:
        """Whether an eigenvalue is large enough to survive rounding in any basis."""
        return self._precision * value >= EPS

    def _residual_scale(self, values: np.ndarray, tols: np.ndarray) -> np.ndarray:
        """Each eigenvalue, or more where `tols` of it is below the rounding of a float64 SVD."""
        values = np.maximum(values, self._floor)
        return np.maximum(values, _SVD_ROUNDING * np.sqrt(values) / tols)

    def _needs_regrading(self) -> bool:
        """Whether small eigenvalues are lost in the rounding of large basis vectors that mix into
        them. Products of the Ritz vectors themselves are each rounded to their own size."""
        ritz, wanted = self.found[0], len(self._targets[0].tols)
        is_early = self.count < min(wanted + len(self._fixed), self._basis.shape[1])
        if is_early or not self._grades or self._regradings == _MOST_REGRADINGS:
            return False
        values, variances = ritz.values[:wanted], np.abs(self._projected.diagonal()[: self.count])
        mixed = np.sqrt(np.abs(ritz.mixing[:wanted]) ** 2 @ variances + self._shift)
        # An error between two eigenvectors matters in proportion to both of their sizes.
        allowed = np.sqrt(values) * max(self._precision * ritz.least_wanted**0.5, _SVD_ROUNDING)
        return bool((EPS * mixed > np.maximum(allowed, self._floor)).any())

    def _shrink(self, room: int, wanted: np.ndarray) -> np.ndarray:
        """Keep the `wanted` mixings and those of the step before, as LOBPCG does, and next to them
        some of the best others. Returns `wanted` in the new basis."""
        fixed = np.eye(len(self._fixed), self.count)
        before = np.pad(self._before, [(0, 0), (0, self.count - self._before.shape[1])])
        spare = room - len(fixed) - len(wanted) - len(before)
        others = self.found[0].mixing[len(self.found[0].residuals) :]
        others = others[: max(spare // 2, min(spare, self._width))]
        turn = np.vstack([fixed, wanted, others, before])
        if not _is_orthonormal(turn):  # as the Ritz vectors of a single target are
            turn = np.linalg.qr(turn.T)[0].T
            turn[: len(fixed)] = fixed  # which QR may have negated
        old, new = slice(0, self.count), slice(0, len(turn))

        def turn_in_place(own: slice) -> None:
            for rows in (self._basis[:, own], self._products[:, own]):
                for columns in row_tiles(rows.shape[1], self.count):
                    rows[new, columns] = turn @ rows[old, columns]

        self._long.by_columns(turn_in_place, len(turn), self._basis[old])
        self._projected[new, new] = self._long.overlaps(self._products[new], self._basis[new])
        self.count = len(turn)
        return wanted @ turn.conj().T


def least_capacity(wanted: int, width: int) -> int:
    return 2 * wanted + 2 * width + 1


def steps_to_converge(gap: float, reduction: float) -> float:
    """By Chebyshev's bound, for a relative `gap` between the wanted and the unreached."""
    return float(np.log(max(reduction, 1)) / np.arccosh(1 + 2 * max(gap, 1e-8)))


def principal_rows(vectors: np.ndarray, count: int) -> np.ndarray:
    """The `count` longest orthogonal mixtures of `vectors`, and then rows of zeros."""
    turn = np.linalg.eigh(hermitian_product(vectors))[1][:, ::-1][:, :count].conj().T
    return np.pad(turn, [(0, count - len(turn)), (0, 0)]) @ vectors


def _is_orthonormal(rows: np.ndarray) -> bool:
    return bool(np.abs(hermitian_product(rows) - np.eye(len(rows))).max() < 64 * EPS)


def _shifted_root(matrix: np.ndarray, shift: float) -> tuple[np.ndarray, float]:
    """The Cholesky factor, after about the least shift that outweighs negative rounding errors."""
    while shift < 1:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrix + shift * np.eye(len(matrix))), shift
        shift *= 100
    raise np.linalg.LinAlgError("The Krylov basis has lost its rank.")


def orthonormal_extension(
    vectors: np.ndarray, basis: np.ndarray, long: LongRows = _UNSHARED
) -> np.ndarray:
    """As many orthonormal rows, orthogonal to `basis`, whose span with it holds `vectors`.

    Whitening through the small matrix of inner products is several times faster than Householder
    QR, and each round gains eight digits. Directions lost to rounding are replaced at random.
    """
    rng = np.random.default_rng(len(basis) + 1)
    for _ in range(_MOST_WHITENINGS):
        sizes = np.sqrt(squared_lengths(vectors))
        vectors = vectors / np.where(sizes > 0, sizes, 1.0)[:, None]
        lost = sizes == 0
        vectors[lost] = rng.standard_normal(vectors[lost].shape) / vectors.shape[1] ** 0.5
        vectors -= long.mixed(long.overlaps(vectors, basis), basis)
        values, turn = np.linalg.eigh(hermitian_product(vectors))
        whitening = turn.conj().T / np.sqrt(np.maximum(values, EPS))[:, None]
        if values.min(initial=1.0) > 0.01:
            # Turned back, so that strong and weak directions stay apart, and are rounded apart.
            return (turn @ whitening) @ vectors
        vectors = whitening @ vectors
        vectors[squared_lengths(vectors) < 1e-12] = 0
    raise np.linalg.LinAlgError("The Krylov block cannot be made orthonormal.")
