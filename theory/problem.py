"""The regression problem, which feeds both the theory and a simulation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.theory.priors import GaussianMixture


@dataclass(frozen=True, eq=False)
class Data:
    """One draw of a `Problem`, in float64 tensors.

    Attributes:
        X: The m × n features, with rows from N(0, Σ/n).
        y: The m labels, X·beta plus noise.
        beta: The n true weights.
        variances: The diagonal of Σ.
        sigma: The noise's standard deviation.
    """

    X: Tensor
    y: Tensor
    beta: Tensor
    variances: Tensor
    sigma: float

    def risk(self, weights: Tensor | ArrayLike) -> float:
        """Return the expected squared error of these weights on a new sample, noise included (4)."""
        estimate = torch.as_tensor(weights, dtype=torch.float64, device=self.beta.device).detach()
        if estimate.squeeze().shape != self.beta.squeeze().shape:
            raise ValueError(f"risk needs {len(self.beta)} weights, got shape {tuple(estimate.shape)}.")
        return (self.variances * (estimate.flatten() - self.beta) ** 2).mean().item() + self.sigma**2


@dataclass(frozen=True)
class Problem:
    """Linear regression on isotropic Gaussian features, with fewer samples than weights.

    Args:
        delta: Samples per weight, m/n, between 0 and 1.
        sigma: The standard deviation of the noise on the labels.
        prior: The distribution of each true weight.

    Example:
        >>> from smd.theory import Rademacher
        >>> data = Problem(delta=0.3, sigma=0.5, prior=Rademacher()).sample(n=100, seed=0)
        >>> tuple(data.X.shape), data.risk(data.beta)
        ((30, 100), 0.25)
    """

    delta: float
    sigma: float
    prior: GaussianMixture

    def __post_init__(self) -> None:
        if not 0 < self.delta < 1:
            raise ValueError(f"delta is samples per weight and must lie between 0 and 1, got {self.delta}.")
        if not 0 <= self.sigma < math.inf:
            raise ValueError(f"sigma must be finite and not negative, got {self.sigma}.")
        if not isinstance(self.prior, GaussianMixture):
            raise TypeError(f"prior must be a prior such as SparseGaussian(0.3), got {self.prior!r}.")

    @property
    def noise_floor(self) -> float:
        """The risk that fitting the noise costs every interpolator: σ² / (1 − δ)."""
        return self.sigma**2 / (1 - self.delta)

    @property
    def euclidean_risk(self) -> float:
        """The risk of the minimum-ℓ2 interpolator, which has a closed form."""
        return self.noise_floor + (1 - self.delta) * self.prior.second_moment

    def sample(self, n: int, seed: int | Sequence[int] = 0) -> Data:
        """Draw n true weights and round(δ·n) samples, without touching any global random state."""
        m = round(self.delta * n)
        if not 0 < m < n:
            raise ValueError(f"n={n} is too small for delta={self.delta}: it gives {m} samples.")
        rng = np.random.default_rng(seed)
        beta = torch.from_numpy(self.prior.sample(n, rng))
        features = torch.from_numpy(rng.normal(scale=n**-0.5, size=(m, n)))
        labels = features @ beta + self.sigma * torch.from_numpy(rng.standard_normal(m))
        return Data(features, labels, beta, torch.ones_like(beta), self.sigma)
