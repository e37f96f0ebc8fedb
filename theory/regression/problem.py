"""The regression problem, which feeds both the theory and a simulation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.theory._quadrature.levels import MOST_LEVELS, Levels
from smd.theory.priors.base import Prior
from smd.theory.regression.spectrum import ISOTROPIC, Spectrum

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


class RiskRange(NamedTuple):
    """Where the theory looks for a risk.

    Attributes:
        floor: The risk that the noise alone costs.
        least: The floor, or the least risk that rounding lets the theory tell from it.
        typical: The risk of a simple fit, which the best one does not exceed.
    """

    floor: float
    least: float
    typical: float

    def risk_at(self, log_risk: float) -> float:
        """Return the risk to report for a root, which is the floor if the root fell to `least`."""
        return math.exp(log_risk) if log_risk > math.log(self.least) else self.floor


@dataclass(frozen=True)
class Problem:
    """Linear regression on independent Gaussian features.

    Args:
        delta: Samples per weight, m/n. Below 1 the data can be interpolated.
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
        if not 0 < self.delta < math.inf:
            raise ValueError(f"delta is samples per weight and must be finite and above 0, got {self.delta}.")
        if not 0 <= self.sigma < math.inf:
            raise ValueError(f"sigma must be finite and not negative, got {self.sigma}.")
        # A float32 scalar would take the arithmetic down to its own precision.
        object.__setattr__(self, "delta", float(self.delta))
        object.__setattr__(self, "sigma", float(self.sigma))
        object.__setattr__(self, "levels", levels_of(self.prior, self.spectrum))

    @property
    def noise_floor(self) -> float:
        """The risk that the noise costs without a penalty: σ²/(1 − δ), and σ²δ/(δ − 1) above δ = 1."""
        if self.delta == 1:
            return math.inf if self.sigma else 0.0
        return self.sigma**2 * max(self.delta, 1) / abs(1 - self.delta)

    @property
    def typical_risk(self) -> float:
        """The risk of the least-squares fit with the least wᵀΣw, which is ℓ2's for isotropic features."""
        return self.noise_floor + max(1 - self.delta, 0) * self.levels.power

    @property
    def least_risk(self) -> float:
        """The least risk that the theory looks for without a penalty. Without noise it is exact recovery."""
        return max(self.noise_floor, _NEGLIGIBLE * self.levels.power)

    def risk_at(self, log_risk: float) -> float:
        """Return the risk to report for a root, which is the noise floor if it fell to `least_risk`."""
        return self.risk_range(penalised=False).risk_at(log_risk)

    def risk_range(self, penalised: bool) -> RiskRange:
        """Return the limits of the risk, with or without a penalty.

        Raises:
            ValueError: If the risk is infinite, as it is for noisy labels at δ = 1 without a penalty.
        """
        if penalised:
            noise, power = self.sigma**2, self.levels.power
            return RiskRange(noise, max(noise, _NEGLIGIBLE * power), noise + power)
        if self.noise_floor == math.inf:
            raise ValueError(
                "At delta = 1 the risk without a penalty is infinite, which is the peak of double descent. "
                "Use a penalty or another delta."
            )
        return RiskRange(self.noise_floor, self.least_risk, self.typical_risk)

    def sample(self, n: int, seed: int | Sequence[int] = 0, features: Prior | None = None) -> Data:
        """Draw n variances and true weights and round(δ·n) samples, without any global random state.

        `features` gives the shape of the features' distribution, if that is not to be Gaussian.
        """
        m = round(self.delta * n)
        if m == 0 or (m == n and self.delta < 1):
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
        at_value = prior(value) if callable(prior) and not isinstance(prior, type) else prior
        if not isinstance(at_value, Prior):
            raise TypeError(
                "prior must be a prior such as SparseGaussian(0.3), or a function from an eigenvalue to "
                f"one, got {at_value!r}."
            )
        places.setdefault(at_value, []).append(place)
        if len(places) > MOST_LEVELS:
            raise ValueError(
                f"A problem may have at most {MOST_LEVELS:,} different priors. Use fewer eigenvalues."
            )
    return Levels.join(
        (at_value, spectrum.values[at], spectrum.weights[at]) for at_value, at in places.items()
    )
