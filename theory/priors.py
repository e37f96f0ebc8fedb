"""Distributions of the true weights."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


class GaussianMixture:
    """A mixture of Gaussians, in which a standard deviation of 0 makes an atom.

    Args:
        weights: The components' probabilities, which sum to 1.
        means: Their means.
        stds: Their standard deviations.

    Example:
        >>> GaussianMixture(weights=[0.5, 0.5], means=[0, 2], stds=[0, 1]).second_moment
        2.5
    """

    def __init__(self, weights: ArrayLike, means: ArrayLike, stds: ArrayLike) -> None:
        shares, centres, widths = (np.array(x, dtype=np.float64, ndmin=1) for x in (weights, means, stds))
        if not (shares.ndim == 1 and shares.shape == centres.shape == widths.shape):
            raise ValueError(
                "weights, means and stds must be flat lists of one length, got shapes "
                f"{shares.shape}, {centres.shape} and {widths.shape}."
            )
        if not np.isfinite([shares, centres, widths]).all():
            raise ValueError("A prior's weights, means and stds must be finite.")
        if (shares < 0).any() or not math.isclose(shares.sum(), 1, rel_tol=1e-6):
            raise ValueError(
                f"A prior's weights must not be negative and must sum to 1, got {shares.tolist()}."
            )
        if (widths < 0).any():
            raise ValueError(f"A prior's stds must not be negative, got {widths.tolist()}.")
        used = shares > 0
        self.weights: Array = shares[used] / shares.sum()
        self.means: Array = centres[used]
        self.stds: Array = widths[used]
        if self.second_moment == 0:
            raise ValueError("A prior must not be zero throughout.")

    def __repr__(self) -> str:
        return f"GaussianMixture({self.weights.tolist()}, {self.means.tolist()}, {self.stds.tolist()})"

    @property
    def second_moment(self) -> float:
        """E[B²]."""
        return float(self.weights @ (self.means**2 + self.stds**2))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return n independent draws."""
        component = rng.choice(len(self.weights), size=n, p=self.weights)
        return self.means[component] + self.stds[component] * rng.standard_normal(n)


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
