"""Priors that are mixtures of Gaussians and atoms."""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, roots_hermitenorm, softmax
from torch import Tensor

from smd.potentials.coordinates import as_array
from smd.theory.priors.base import Array, Blur, Prior, as_shares

_hermite = cache(roots_hermitenorm)


class GaussianMixture(Prior):
    """A mixture of Gaussians, in which a standard deviation of 0 makes an atom.

    Args:
        weights: The components' probabilities, which sum to 1.
        means: Their means.
        stds: Their standard deviations.

    Examples:
        >>> GaussianMixture(weights=[0.5, 0.5], means=[0, 2], stds=[0, 1]).second_moment
        2.5
    """

    def __init__(
        self, weights: ArrayLike | Tensor, means: ArrayLike | Tensor, stds: ArrayLike | Tensor
    ) -> None:
        shares, centres, widths = (np.atleast_1d(as_array(x)) for x in (weights, means, stds))
        if not (shares.ndim == 1 and shares.shape == centres.shape == widths.shape):
            raise ValueError(
                "weights, means and stds must be flat lists of one length, got shapes "
                f"{shares.shape}, {centres.shape} and {widths.shape}."
            )
        if not np.isfinite([shares, centres, widths]).all():
            raise ValueError("A prior's weights, means and stds must be finite.")
        if (widths < 0).any():
            raise ValueError(f"A prior's stds must not be negative, got {widths.tolist()}.")
        used = shares > 0
        self.weights: Array = as_shares("A prior", shares)[used]
        self.means: Array = centres[used]
        self.stds: Array = widths[used]
        self.mean = float(self.weights @ self.means)
        self.second_moment = float(self.weights @ (self.means**2 + self.stds**2))

    def __repr__(self) -> str:
        return f"GaussianMixture({self.weights.tolist()}, {self.means.tolist()}, {self.stds.tolist()})"

    @property
    def parameters(self) -> list[float]:
        return [*self.weights.tolist(), *self.means.tolist(), *self.stds.tolist()]

    @property
    def information(self) -> float | None:
        return None if self.stds.all() else math.inf

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        component = rng.choice(len(self.weights), size=n, p=self.weights)
        return self.means[component] + self.stds[component] * rng.standard_normal(n)

    def from_uniform(self, u: Array) -> Array:
        starts = self.weights.cumsum() - self.weights
        component = np.searchsorted(starts, u) - 1
        within = ((u - starts[component]) / self.weights[component]).clip(1e-16, 1 - 1e-16)
        return np.asarray(self.means[component] + self.stds[component] * ndtri(within))

    def bumps(self, tau: Array) -> tuple[Array, Array]:
        return self.means, np.hypot(self.stds, tau)

    def blur(self, v: Array, tau: Array) -> Blur:
        logs, scores, precisions = self._components(v, tau)
        top = logs.max(axis=0)  # between distant atoms the density underflows, and the score must not
        parts = np.exp(logs - top)
        total = parts.sum(axis=0)
        score, curvature = ((parts * x).sum(axis=0) / total for x in (scores, scores**2 - precisions))
        return Blur(np.exp(top) * total, score, curvature)

    def cdf(self, v: Array, tau: Array) -> Array:
        below = ndtr((v - self.means[:, None, None]) / np.hypot(self.stds[:, None, None], tau))
        return np.asarray(np.tensordot(self.weights, below, 1))

    def posterior(self, v: Array, tau: Array, extra: int = 0) -> tuple[Array, Array]:
        logs, scores, precisions = self._components(v, tau)
        stds = self.stds[:, None, None]
        nodes, shares = (x[:, None, None, None] for x in _hermite(24 + extra if self.stds.any() else 1))
        points = self.means[:, None, None] - stds**2 * scores + nodes * stds * tau * np.sqrt(precisions)
        return points.reshape(-1, *v.shape), (shares / shares.sum() * softmax(logs, 0)).reshape(-1, *v.shape)

    def _components(self, v: Array, tau: Array) -> tuple[Array, Array, Array]:
        """Return each component's weighted log density, its score and its precision, along a new axis."""
        precisions = 1 / (self.stds[:, None, None] ** 2 + tau**2)
        offsets = self.means[:, None, None] - v
        scores = offsets * precisions
        heights = np.log(self.weights[:, None, None] * np.sqrt(precisions / (2 * math.pi)))
        return heights - offsets * scores / 2, scores, precisions


class Gaussian(GaussianMixture):
    """A normal prior, by default the standard one."""

    def __init__(self, mean: float = 0.0, std: float = 1.0) -> None:
        super().__init__([1.0], [mean], [std])


class SparseGaussian(GaussianMixture):
    """A prior that is normal with probability `density` and else zero, with second moment 1."""

    def __init__(self, density: float) -> None:
        if not 0 < density <= 1:
            raise ValueError(f"density is the share of non-zero weights, in (0, 1], got {density}.")
        super().__init__([1 - density, density], [0.0, 0.0], [0.0, density**-0.5])


class Rademacher(GaussianMixture):
    """A prior that is −1 or 1, equally often."""

    def __init__(self) -> None:
        super().__init__([0.5, 0.5], [-1.0, 1.0], [0.0, 0.0])
