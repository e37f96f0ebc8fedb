"""What the theory needs from a distribution of the true weights."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from smd.potentials.coordinates import as_array

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


class Blur(NamedTuple):
    """The prior convolved with a Gaussian: the density p of V = B + τH, `score` p′/p and `curvature` p″/p."""

    density: Array
    score: Array
    curvature: Array


class Prior(ABC):
    """A distribution of the true weight B.

    The theory sees B through Gaussian noise, as V = B + τH. The methods that describe V take a
    matrix of points `v`, and a column `tau` with the noise's standard deviation for each row.

    Attributes:
        mean: E[B].
        second_moment: E[B²].
    """

    mean: float
    second_moment: float

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return n independent draws."""

    @abstractmethod
    def from_uniform(self, u: Array) -> Array:
        """Return B as a function of a uniform number in (0, 1)."""

    @abstractmethod
    def bumps(self, tau: Array) -> tuple[Array, Array]:
        """Return the centres, and the widths for each τ, of Gaussians that cover V's mass."""

    @abstractmethod
    def blur(self, v: Array, tau: Array) -> Blur:
        """Return V's density and its derivatives. That density is the prior's convolution with N(0, τ²)."""

    @abstractmethod
    def cdf(self, v: Array, tau: Array) -> Array:
        """Return P(V ≤ v)."""

    @abstractmethod
    def posterior(self, v: Array, tau: Array, extra: int = 0) -> tuple[Array, Array]:
        """Return the nodes and probabilities of a quadrature for B given V, along a new first axis.

        `extra` nodes give another rule, to hold the first against.
        """

    @property
    def information(self) -> float | None:
        """B's Fisher information where it has a closed form, which may be infinite, or else None."""
        return None

    @property
    def parameters(self) -> list[float] | None:
        """The numbers that fix a prior of this class, and in which it is smooth, or None if unknown."""
        return None

    @property
    def variance(self) -> float:
        """Var[B]."""
        return max(self.second_moment - self.mean**2, 0.0)

    def standardised_sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return n draws, shifted and scaled to come from mean 0 and variance 1."""
        return np.asarray((self.sample(n, rng) - self.mean) / self.variance**0.5)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and repr(self) == repr(other))

    def __hash__(self) -> int:
        return hash(repr(self))


def as_shares(owner: str, weights: ArrayLike | Tensor) -> Array:
    """Return probabilities that sum to exactly 1."""
    shares = np.atleast_1d(as_array(weights))
    if not ((shares >= 0).all() and math.isclose(shares.sum(), 1, rel_tol=1e-6)):
        shown = np.array2string(shares, separator=", ", threshold=8)
        raise ValueError(f"{owner}'s weights must not be negative and must sum to 1, got {shown}.")
    return shares / float(shares.sum())
