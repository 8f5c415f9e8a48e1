"""Each sample's principal component scores under the fit that leaves it out, without refitting.

In the basis of the components, leaving out a sample with centred scores z turns the sums of
squares L into L - c z z*, with c = n / (n - 1), and the sample lies at c z from the new mean.
The new eigenvalues m solve the secular equation

    1 = c sum_l |z_l|^2 / (L_l - m),

one between each pair of old ones, and the new eigenvectors are (L - m)^-1 z.
"""

import numpy as np
from scipy.optimize.elementwise import find_root

BLOCK_VALUES = 2**18


def leave_one_out(
    squares: np.ndarray, remainder: np.ndarray, eigenvalues: np.ndarray, n: int, n_components: int
) -> np.ndarray:
    """(samples, 2): squared distances within and from the components fitted without each sample.

    `squares` (samples, m) are the squared scores of some of the n samples, on the leading centred
    components with these `eigenvalues` (m,). `remainder` is the squared length that they leave.
    The answer is exact where that is zero. Otherwise the later eigenvalues are taken as equal,
    which is close for p >> n and harmless for n >> p.
    """
    m = len(eigenvalues)
    # Tied eigenvalues and zero scores would put a root on a pole; this moves both by rounding only.
    sums = n * np.minimum.accumulate(eigenvalues) * (1 - 1e-13 * np.arange(m))
    spare_leverage = np.maximum(1 - 1 / n - squares @ (1 / sums), 1e-9)
    last = np.minimum(remainder / spare_leverage, sums[-1] * (1 - 1e-9))
    step = max(1, BLOCK_VALUES // (m * n_components))
    blocks = []
    for start in range(0, len(squares), step):
        rows = slice(start, start + step)
        poles = np.column_stack([np.broadcast_to(sums, squares[rows].shape), last[rows]])
        weights = np.column_stack([squares[rows], remainder[rows]]) * n / (n - 1)
        blocks.append(_downdate(poles, np.maximum(weights, 1e-22 * sums[-1]), n_components))
    roots, held_out = (np.concatenate(part) for part in zip(*blocks, strict=True))
    held_out *= n / (n - 1)
    length = (squares.sum(axis=1) + remainder) * (n / (n - 1)) ** 2
    within = (held_out / (roots / (n - 1))).sum(axis=1)
    return np.column_stack([within, np.maximum(length - held_out.sum(axis=1), 0)])


def _downdate(poles: np.ndarray, weights: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k largest eigenvalues of diag(poles) - w w', and w's squared scores on their vectors.

    `weights` are the squares of w; each row is one problem.
    """
    row, j = (index.ravel() for index in np.indices((len(poles), k)))
    offsets = poles[row] - poles[row, j, None]  # measured from the pole above the root
    gap = -offsets[np.arange(len(row)), j + 1]
    upper, lower = weights[row, j], weights[row, j + 1]
    others = weights[row]
    for side in (j, j + 1):
        others[np.arange(len(row)), side] = 0
        offsets[np.arange(len(row)), side] = np.inf

    def secular(drop: np.ndarray, i: np.ndarray) -> np.ndarray:
        """The secular function times drop (gap - drop), which removes the two nearest poles."""
        far = 1 - (others[i] / (offsets[i] + drop[:, None])).sum(axis=1)
        rest = gap[i] - drop
        return drop * rest * far - upper[i] * rest + lower[i] * drop

    drop = find_root(secular, (np.zeros_like(gap), gap), args=(np.arange(len(row)),)).x
    rest = np.maximum(gap - drop, 1e-16 * gap)
    slope = upper / np.maximum(drop, 1e-100 * gap) ** 2 + lower / rest**2
    slope += (others / (offsets + drop[:, None]) ** 2).sum(axis=1)
    return (poles[row, j] - drop).reshape(-1, k), (1 / slope).reshape(-1, k)
