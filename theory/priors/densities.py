"""The Laplace and uniform priors."""

import math
from functools import cache

import numpy as np
from scipy.special import erfcx, expit, ndtr, softmax

from smd.theory.priors.base import Array, Blur, Prior

_legendre = cache(np.polynomial.legendre.leggauss)
_PEAK = (2 * math.pi) ** -0.5  # of the standard normal density


class Laplace(Prior):
    """The density exp(−|b − mean| / scale) / (2·scale), by default with second moment 1.

    Examples:
        >>> Laplace(scale=2).second_moment
        8.0
    """

    def __init__(self, mean: float = 0.0, scale: float = 0.5**0.5) -> None:
        if not (math.isfinite(mean) and 0 < scale < math.inf):
            raise ValueError(f"Laplace needs a finite mean and a positive scale, got {mean} and {scale}.")
        self.mean, self.scale = float(mean), float(scale)
        self.second_moment = self.mean**2 + 2 * self.scale**2

    def __repr__(self) -> str:
        return f"Laplace({self.mean}, {self.scale})"

    @property
    def parameters(self) -> list[float]:
        return [self.mean, self.scale]

    @property
    def information(self) -> float:
        return self.scale**-2

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return rng.laplace(self.mean, self.scale, n)

    def from_uniform(self, u: Array) -> Array:
        return np.asarray(self.mean + self.scale * np.sign(0.5 - u) * np.log(2 * np.minimum(u, 1 - u)))

    def bumps(self, tau: Array) -> tuple[Array, Array]:
        return np.full(3, self.mean), np.hypot(self.scale * np.array([0, 1, 4]), tau)

    def blur(self, v: Array, tau: Array) -> Blur:
        left, right = self._sides(v, tau)
        log_density = np.logaddexp(left, right) - math.log(self.scale)
        # The density p solves p − scale²·p″ = the noise's density.
        noise = _PEAK / tau * np.exp(-(((v - self.mean) / tau) ** 2) / 2 - log_density)
        return Blur(
            np.exp(log_density), np.tanh((left - right) / 2) / self.scale, (1 - noise) / self.scale**2
        )

    def cdf(self, v: Array, tau: Array) -> Array:
        left, right = np.exp(self._sides(v, tau))
        return np.asarray(ndtr((v - self.mean) / tau) + left - right)

    def posterior(self, v: Array, tau: Array, extra: int = 0) -> tuple[Array, Array]:
        left, right = self._sides(v, tau)
        pull, odds = tau**2 / self.scale, left - right
        below, low_shares = _truncated_normal(v + pull, tau, -math.inf, self.mean, extra)
        above, high_shares = _truncated_normal(v - pull, tau, self.mean, math.inf, extra)
        return np.vstack([below, above]), np.vstack([low_shares * expit(odds), high_shares * expit(-odds)])

    def _sides(self, v: Array, tau: Array) -> Array:
        """Return the logarithms of scale × the density that comes from B below its mean, and above."""
        ratio, x = tau / self.scale, np.multiply.outer([1, -1], (v - self.mean) / tau)
        edge = ratio + x
        tail = erfcx(np.abs(edge) / math.sqrt(2)) / 2
        # Two forms of one formula, each of which cancels where the other does not.
        inner = ratio * (ratio / 2 + x) + np.log1p(-tail * np.exp(-(edge**2) / 2))
        return np.asarray(np.where(edge > 0, np.log(tail) - x**2 / 2, inner) - math.log(2))


class Uniform(Prior):
    """The uniform prior from `low` to `high`, by default with second moment 1.

    Examples:
        >>> Uniform(0, 3).second_moment
        3.0
    """

    def __init__(self, low: float = -(3**0.5), high: float = 3**0.5) -> None:
        if not -math.inf < low < high < math.inf:
            raise ValueError(f"Uniform needs finite ends with low < high, got {low} and {high}.")
        self.low, self.high = float(low), float(high)
        self.mean, self._width = (self.low + self.high) / 2, self.high - self.low
        self.second_moment = self.mean**2 + self._width**2 / 12

    def __repr__(self) -> str:
        return f"Uniform({self.low}, {self.high})"

    @property
    def parameters(self) -> list[float]:
        return [self.mean, self._width]

    @property
    def information(self) -> float:
        return math.inf

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return rng.uniform(self.low, self.high, n)

    def from_uniform(self, u: Array) -> Array:
        return self.low + self._width * u

    def bumps(self, tau: Array) -> tuple[Array, Array]:
        return np.array([self.low, self.mean, self.high]), np.hypot([0, self._width / 20, 0], tau)

    def blur(self, v: Array, tau: Array) -> Blur:
        ends = self._ends(v, tau)
        (near, far), (near_height, far_height) = ends, _PEAK * np.exp(-(ends**2) / 2)
        inside = np.maximum(ndtr(near) - ndtr(far), 1e-300)
        score = np.sign(self.mean - v) * (near_height - far_height) / (tau * inside)
        return Blur(inside / self._width, score, (far * far_height - near * near_height) / (tau**2 * inside))

    def cdf(self, v: Array, tau: Array) -> Array:
        ends = self._ends(v, tau)
        near, far = ends * ndtr(ends) + _PEAK * np.exp(-(ends**2) / 2)
        beyond = (near - far) * tau / self._width
        return np.asarray(np.where(v < self.mean, beyond, 1 - beyond))

    def posterior(self, v: Array, tau: Array, extra: int = 0) -> tuple[Array, Array]:
        return _truncated_normal(v, tau, self.low, self.high, extra)

    def _ends(self, v: Array, tau: Array) -> Array:
        """Return where the nearer and the further end lie beyond v, outwards, in units of τ."""
        return np.asarray(np.subtract.outer([self._width / 2, -self._width / 2], np.abs(v - self.mean)) / tau)


def _truncated_normal(centre: Array, tau: Array, low: float, high: float, extra: int) -> tuple[Array, Array]:
    """Return a quadrature for N(centre, τ²) given that it lies between `low` and `high`."""
    mode = centre.clip(low, high)
    outside = np.abs(centre - mode)
    reach = (8 * tau) ** 2 / (np.hypot(outside, 8 * tau) + outside)  # the density falls by e³² within it
    start, end = np.maximum(low - mode, -reach), np.minimum(high - mode, reach)
    nodes, shares = (x[:, None, None] for x in _legendre(40 + extra))
    offsets = start + (end - start) * (1 + nodes) / 2
    logs = np.log(shares) - offsets * (offsets / 2 + (mode - centre)) / tau**2
    return mode + offsets, softmax(logs, axis=0)
