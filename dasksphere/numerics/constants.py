"""The normalising constant of every distribution on the sphere, and its derivatives.

Split the p coordinates into groups. Group j has m_j coordinates, squared length q_j and first
coordinate t_j. For x uniform, the mean of exp(sum a_j q_j + g_j t_j) is

    Gamma(p/2) / (2 pi i) * integral of exp(K(s)) ds,
    K(s) = s - sum m_j log(s - a_j) / 2 + sum g_j^2 / (4 (s - a_j)),

along an upward path to the right of every a_j. The cost depends on the number of groups, not on p.
A complex coordinate is a group of two.
"""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

# A hyperbola through the saddle, in units of the saddle's width. On it the integrand falls at least
# as fast as exp(-0.35 cosh t), and is analytic for |Im t| < 0.32, so the trapezoid rule with this
# range and step is exact to rounding. The lower half is the conjugate of the upper.
_T = 0.05 * np.arange(120)
_PATH = 1j * np.sinh(_T) - (np.cosh(_T) - 1) / 2
_RULE = (np.cosh(_T) + 0.5j * np.sinh(_T)) * np.where(_T == 0, 0.5, 1.0)


def log_surface_area(p: int) -> float:
    """The log of the area of the unit sphere in `p` real dimensions."""
    return float(np.log(2) + p / 2 * np.log(np.pi) - gammaln(p / 2))


def saddle_distances(a: np.ndarray, m: np.ndarray, g: np.ndarray | float = 0.0) -> np.ndarray:
    """The distances s - a_j from the real saddle of K. The last axis runs over the groups."""
    gaps = a.max(axis=-1, keepdims=True) - a
    # K' is concave, so Newton's method climbs to its root from the largest one-group root.
    d = gaps + ((m / 2 + np.hypot(m / 2, g)) / 2 - gaps).max(axis=-1, keepdims=True)
    for _ in range(100):
        slope, curvature = _slope_and_curvature(d, m, g)
        if np.all(slope**2 <= 1e-8 * curvature):
            break
        d = d - slope / curvature
    return d


def _slope_and_curvature(
    d: np.ndarray, m: np.ndarray, g: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    central, offset = m / (2 * d), (g / (2 * d)) ** 2
    slope = 1 - (central + offset).sum(axis=-1, keepdims=True)
    return slope, ((central + 2 * offset) / d).sum(axis=-1, keepdims=True)


class Contour:
    """The constant and moments of the density exp(sum a_j q_j + g_j t_j) on the sphere.

    `a`, `m` and `g` broadcast to (..., groups); leading axes hold separate models. `m` is one
    vector of positive multiplicities, which sum to the real dimension.
    """

    def __init__(self, a: ArrayLike, m: ArrayLike, g: ArrayLike = 0.0) -> None:
        self._m = np.asarray(m, float)
        a, g, _ = np.broadcast_arrays(np.asarray(a, float), np.asarray(g, float), self._m)
        d = saddle_distances(a, self._m, g)
        slope, curvature = _slope_and_curvature(d, self._m, g)
        shift = _PATH / np.sqrt(curvature)
        u = shift[..., None, :] / d[..., None]
        # K(s) - K(saddle), with each term's linear part collected in the slope so nothing cancels.
        bend = self._m[:, None] / 2 * (u - _log1p(u)) + (g**2 / (4 * d))[..., None] * u**2 / (1 + u)
        terms = np.exp(slope * shift + bend.sum(axis=-2)) * _RULE
        total = terms.real.sum(axis=-1, keepdims=True)

        half = self._m.sum() / 2
        height = (g**2 / (4 * d) - self._m / 2 * np.log(d / half)).sum(axis=-1)
        width = np.log(total / np.sqrt(curvature))[..., 0]
        self._log_integral = a.max(axis=-1) + (d.min(axis=-1) - half + height + width)
        self._weights = (terms / total)[..., None, :]
        # Given s, each coordinate acts as a normal variable with this variance and mean.
        self._variance = 1 / (2 * d[..., None] * (1 + u))
        self._mean = g[..., None] * self._variance

    @property
    def log_constant(self) -> np.ndarray:
        """(...): the log of the mean of the density's kernel under the uniform distribution."""
        return self._log_integral - _uniform_log_integral(float(self._m.sum()))

    @cached_property
    def means(self) -> np.ndarray:
        """(..., groups): E t_j, the derivative of the log constant in g_j."""
        return self._average(self._mean)

    @cached_property
    def squares(self) -> np.ndarray:
        """(..., groups): E q_j, the derivative of the log constant in a_j."""
        return self._average(self._square)

    @cached_property
    def square_covariance(self) -> np.ndarray:
        """(..., groups, groups): the covariance of q."""
        within = 2 * self._m[:, None] * self._variance**2 + 4 * self._variance * self._mean**2
        return self._covariance(self._square, self._square, within)

    @cached_property
    def mean_covariance(self) -> np.ndarray:
        """(..., groups, groups): the covariance of t."""
        return self._covariance(self._mean, self._mean, self._variance)

    @cached_property
    def covariance(self) -> np.ndarray:
        """(..., 2 groups, 2 groups): the covariance of (q, t), the Hessian in (a, g)."""
        cross = self._covariance(self._square, self._mean, 2 * self._variance * self._mean)
        return np.block([[self.square_covariance, cross], [cross.mT, self.mean_covariance]])

    @cached_property
    def _square(self) -> np.ndarray:
        return self._m[:, None] * self._variance + self._mean**2

    def _average(self, values: np.ndarray) -> np.ndarray:
        return (self._weights * values).real.sum(axis=-1)

    def _covariance(self, left: np.ndarray, right: np.ndarray, within: np.ndarray) -> np.ndarray:
        """The law of total covariance over s; groups are independent given s."""
        left, right = (values - self._average(values)[..., None] for values in (left, right))
        between = ((self._weights * left) @ right.mT).real
        return between + self._average(within)[..., None] * np.eye(self._m.size)


@lru_cache(maxsize=256)
def _uniform_log_integral(p: float) -> float:
    """Dividing by this stands for Gamma(p/2), whose logarithm would cancel at large p."""
    return float(Contour([0.0], [p])._log_integral)


def _log1p(u: np.ndarray) -> np.ndarray:
    """NumPy's complex log1p loses small arguments."""
    x, y = u.real, u.imag
    return np.log1p(x * (2 + x) + y * y) / 2 + 1j * np.arctan2(y, 1 + x)


def axes_contour(p: int, a: ArrayLike, g: ArrayLike = 0.0, width: int = 1) -> Contour:
    """The contour of a model with terms `a` and `g` (..., k) on k axes, and none elsewhere.

    `width` is 2 if the `p` coordinates are complex. Where k < p, the other directions form one
    last group.
    """
    a, g = np.broadcast_arrays(np.asarray(a, float), np.asarray(g, float))
    m = np.ones(a.shape[-1])
    if m.size < p:
        rest = np.zeros((*a.shape[:-1], 1))
        a, g, m = np.append(a, rest, -1), np.append(g, rest, -1), np.append(m, p - m.size)
    return Contour(a, width * m, g)


def von_mises_fisher_log_constant(p: int, kappa: ArrayLike) -> np.ndarray:
    """The log of the mean of exp(kappa x_1) over the sphere, for each `kappa`."""
    return Contour(0.0, [p], np.asarray(kappa)[..., None]).log_constant


def watson_log_constant(p: int, kappa: ArrayLike, rank: int = 1, width: int = 1) -> np.ndarray:
    """The log of the mean of exp(kappa (|x_1|^2 + ... + |x_rank|^2)), for each `kappa`.

    `width` is 2 if the `p` coordinates are complex.
    """
    a = np.asarray(kappa)[..., None] * [1.0, 0.0]
    return Contour(a, [width * rank, width * (p - rank)]).log_constant
