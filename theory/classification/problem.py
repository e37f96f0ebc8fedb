"""The classification problem, which feeds both the theory and a simulation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import expit
from torch import Tensor

from smd.theory._quadrature.levels import Levels
from smd.theory.classification.labels import Labels, Link, chances
from smd.theory.priors.base import Prior
from smd.theory.priors.mixtures import Gaussian
from smd.theory.regression.problem import as_weights, levels_of
from smd.theory.regression.spectrum import ISOTROPIC, Spectrum
from smd.theory.regression.system import falling_root

_NORMAL = Gaussian()


@dataclass(frozen=True, eq=False)
class LabelledData:
    """One draw of a `Classification`, in float64 tensors.

    Attributes:
        X: The m × n features, whose rows have covariance Σ.
        y: The m labels, −1 or 1.
        beta: The n true weights, scaled so that x·beta has the problem's strength.
        variances: The diagonal of Σ.
    """

    X: Tensor
    y: Tensor
    beta: Tensor
    variances: Tensor
    _labels: Labels = field(repr=False)

    def angle(self, weights: Tensor | ArrayLike) -> float:
        """Return the cosine between these weights and the true ones, in Σ's inner product."""
        roots = self.variances.sqrt()
        fitted, true = as_weights("angle", weights, self.beta) * roots, self.beta * roots
        return float((fitted @ true / (fitted.norm() * true.norm())).clamp(-1, 1))

    def error(self, weights: Tensor | ArrayLike) -> float:
        """Return the exact probability that these weights misclassify a new sample."""
        cosine = self.angle(weights)
        return self._labels.error(cosine / math.sqrt(max(1 - cosine**2, 1e-30)))


@dataclass(frozen=True)
class Classification:
    """Linear classification on independent Gaussian features, with P(y = 1) = link(x·β).

    Args:
        ratio: Features per sample.
        strength: The standard deviation of x·β.
        prior: The distribution of each true weight up to that scale, or a function from an eigenvalue to it.
        spectrum: The distribution of the features' variances. By default all are 1.
        link: A function of arrays or tensors that rises within [0, 1]. By default it is the logistic one.

    Examples:
        >>> round(Classification(ratio=2.0, strength=1.0).threshold, 4)
        0.4389
    """

    ratio: float
    strength: float = 1.0
    prior: Prior | Callable[[float], Prior] = _NORMAL
    spectrum: Spectrum = ISOTROPIC
    link: Link = expit
    levels: Levels = field(init=False, repr=False, compare=False)
    labels: Labels = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("ratio", "strength"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be positive and finite, got {getattr(self, name)}.")
            object.__setattr__(self, name, float(getattr(self, name)))
        object.__setattr__(self, "levels", levels_of(self.prior, self.spectrum))
        object.__setattr__(self, "labels", Labels(self.link, self.strength))

    @cached_property
    def threshold(self) -> float:
        """The ratio above which the data are separable: the least F₀(c, 1)² over c."""
        best = falling_root(lambda log_c: self.labels.hinge(0, math.exp(log_c))[2], 0.0, -25.0, 25.0)
        return self.labels.hinge(0, math.exp(best))[3]

    @property
    def bayes_error(self) -> float:
        """The test error of the true weights, which no others beat."""
        return self.labels.bayes_error

    def sample(self, n: int, seed: int | Sequence[int] = 0) -> LabelledData:
        """Draw n variances and true weights and round(n / ratio) samples, without any global random state."""
        if (m := round(n / self.ratio)) < 1:
            raise ValueError(f"n={n} is too small for ratio={self.ratio}: it gives no samples.")
        rng, rows = np.random.default_rng(seed), np.empty((m, n))  # first, so that too many fail at once
        level, beta = self.levels.sample(n, rng)
        variances = self.levels.variances[level]
        if not beta.any():
            raise ValueError(f"n={n} is too small for this prior: every true weight came out as zero.")
        beta *= self.strength / math.sqrt(variances @ beta**2)
        rng.standard_normal(out=rows)
        rows *= np.sqrt(variances)
        signs = np.where(rng.random(m) < chances(self.link, np.einsum("ij,j", rows, beta)), 1.0, -1.0)
        X, y, true, variance_tensor = map(torch.from_numpy, (rows, signs, beta, variances))
        return LabelledData(X, y, true, variance_tensor, self.labels)
