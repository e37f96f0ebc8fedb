"""The regression problem, which feeds both the theory and a simulation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.theory.levels import MOST_LEVELS, Levels
from smd.theory.prior import Prior
from smd.theory.spectrum import ISOTROPIC, Spectrum

_NEGLIGIBLE = 1e-16  # as a share of the labels' variance; beyond it, rounding hides τH beside B


@dataclass(frozen=True, eq=False)
class Data:
    """One draw of a `Problem`, in float64 tensors.

    Attributes:
        X: The m × n features, whose rows have covariance Σ/n.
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
        return (
            self.variances * (as_weights("risk", weights, self.beta) - self.beta) ** 2
        ).mean().item() + self.sigma**2


@dataclass(frozen=True)
class Problem:
    """Linear regression on independent Gaussian features, with fewer samples than weights.

    Args:
        delta: Samples per weight, m/n, between 0 and 1.
        sigma: The standard deviation of the noise on the labels.
        prior: The distribution of each true weight, or a function from an eigenvalue to that.
        spectrum: The distribution of the features' variances. By default all are 1.

    Examples:
        >>> from smd.theory import Rademacher
        >>> data = Problem(delta=0.3, sigma=0.5, prior=Rademacher()).sample(n=100, seed=0)
        >>> tuple(data.X.shape), data.risk(data.beta)
        ((30, 100), 0.25)
    """

    delta: float
    sigma: float
    prior: Prior | Callable[[float], Prior]
    spectrum: Spectrum = ISOTROPIC
    levels: Levels = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not 0 < self.delta < 1:
            raise ValueError(f"delta is samples per weight and must lie between 0 and 1, got {self.delta}.")
        if not 0 <= self.sigma < math.inf:
            raise ValueError(f"sigma must be finite and not negative, got {self.sigma}.")
        # A float32 scalar would take the arithmetic down to its own precision.
        object.__setattr__(self, "delta", float(self.delta))
        object.__setattr__(self, "sigma", float(self.sigma))
        object.__setattr__(self, "levels", levels_of(self.prior, self.spectrum))

    @property
    def noise_floor(self) -> float:
        """The risk that fitting the noise costs every interpolator: σ² / (1 − δ)."""
        return self.sigma**2 / (1 - self.delta)

    @property
    def typical_risk(self) -> float:
        """The risk of the interpolator with the least wᵀΣw, which is ℓ2's if the features are isotropic."""
        return self.noise_floor + (1 - self.delta) * self.levels.power

    @property
    def least_risk(self) -> float:
        """The least risk that the theory looks for. Reaching it without noise is exact recovery."""
        return max(self.noise_floor, _NEGLIGIBLE * self.levels.power)

    def risk_at(self, log_risk: float) -> float:
        """Return the risk to report for a root, which is the noise floor if it fell to `least_risk`."""
        return math.exp(log_risk) if log_risk > math.log(self.least_risk) else self.noise_floor

    def sample(self, n: int, seed: int | Sequence[int] = 0, features: Prior | None = None) -> Data:
        """Draw n variances and true weights and round(δ·n) samples, without any global random state.

        `features` gives the shape of the features' distribution, if that is not to be Gaussian.
        """
        m = round(self.delta * n)
        if not 0 < m < n:
            raise ValueError(f"n={n} is too small for delta={self.delta}: it gives {m} samples.")
        if not (features is None or (isinstance(features, Prior) and features.variance > 0)):
            raise ValueError(
                f"features must be a prior with some spread, such as Laplace(), got {features!r}."
            )
        rng, entries = np.random.default_rng(seed), np.empty((m, n))  # first, so that too many fail at once
        level, beta = self.levels.sample(n, rng)
        variances = self.levels.variances[level]
        if features is None:
            rng.standard_normal(out=entries)
        else:
            entries = features.standardised_sample(m * n, rng).reshape(m, n)
        entries *= np.sqrt(variances) * n**-0.5
        rows, weights = torch.from_numpy(entries), torch.from_numpy(beta)
        labels = rows @ weights + self.sigma * torch.from_numpy(rng.standard_normal(m))
        return Data(rows, labels, weights, torch.from_numpy(variances), self.sigma)


def as_weights(purpose: str, weights: Tensor | ArrayLike, true: Tensor) -> Tensor:
    """Return weights as a vector like the true ones."""
    estimate = torch.as_tensor(weights, dtype=torch.float64, device=true.device).detach()
    if estimate.squeeze().shape != true.squeeze().shape:
        raise ValueError(f"{purpose} needs {len(true)} weights, got shape {tuple(estimate.shape)}.")
    return estimate.flatten()


def levels_of(prior: Prior | Callable[[float], Prior], spectrum: Spectrum) -> Levels:
    """Return each eigenvalue with its prior."""
    if not isinstance(spectrum, Spectrum):
        raise TypeError(f"spectrum must be a Spectrum(eigenvalues), got {type(spectrum).__name__}.")
    if (levels := _levels(prior, spectrum)).power == 0:
        raise ValueError("The prior must not be zero throughout.")
    return levels


def _levels(prior: Prior | Callable[[float], Prior], spectrum: Spectrum) -> Levels:
    if isinstance(prior, Prior):
        return Levels.join([(prior, spectrum.values, spectrum.weights)])
    places: dict[Prior, list[int]] = {}
    for place, value in enumerate(spectrum.values.tolist()):
        own = prior(value) if callable(prior) and not isinstance(prior, type) else prior
        if not isinstance(own, Prior):
            raise TypeError(
                "prior must be a prior such as SparseGaussian(0.3), or a function from an eigenvalue to "
                f"one, got {own!r}."
            )
        places.setdefault(own, []).append(place)
        if len(places) > MOST_LEVELS:
            raise ValueError(
                f"A problem may have at most {MOST_LEVELS:,} different priors. Use fewer eigenvalues."
            )
    return Levels.join((own, spectrum.values[at], spectrum.weights[at]) for own, at in places.items())
