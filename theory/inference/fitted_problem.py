"""A `Problem` estimated from features and labels."""

import math
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials.coordinates import as_array
from smd.theory.inference.design import Design
from smd.theory.inference.learning import learn_prior, refine_prior
from smd.theory.inference.message_passing import MessagePassing
from smd.theory.priors.base import Array
from smd.theory.priors.mixtures import GaussianMixture
from smd.theory.regression.problem import Problem
from smd.theory.regression.spectrum import Spectrum

_CHANCE = 3.0  # the variance of the columns' log variances that counts as none, over a Gaussian sample's
_RESOLUTION = 0.02  # of the spectrum, in the logarithm


class CorrelationWarning(UserWarning):
    """The features are too correlated for the theory's risks to hold."""


@dataclass(frozen=True, kw_only=True)
class FittedProblem(Problem):
    """The `Problem` that `fit_problem` estimates. Its weights, risks and penalties are in the data's units.

    Attributes:
        variances: Each feature's eigenvalue in the theory's units, which is what `bind` takes.
        correlation: The sum of a feature's squared correlations with the others, on average, beyond what
            chance gives. The theory assumes 0.
    """

    variances: Tensor = field(repr=False, compare=False)
    correlation: float


@dataclass(frozen=True)
class _StandardisedPrior:
    """The prior at each eigenvalue, when the weights share one only once their features are standardised."""

    shared: GaussianMixture
    n: int

    def __call__(self, eigenvalue: float) -> GaussianMixture:
        std = math.sqrt(eigenvalue / self.n)
        return GaussianMixture(self.shared.weights, self.shared.means / std, self.shared.stds / std)


def fit_problem(X: ArrayLike | Tensor, y: ArrayLike | Tensor) -> FittedProblem:
    """Return the prior, the noise and the spectrum that the data suggest, for a model with an intercept.

    The prior and the noise are empirical Bayes estimates, by vector approximate message passing. Features
    whose variances differ only by chance get one eigenvalue. Otherwise the likelihood decides whether the
    weights share a prior as they are, or once their features are standardised. Constant features are not
    counted.

    Args:
        X: The m × n features, in any units, as an array, a tensor or a data frame.
        y: The m labels.

    Warns:
        CorrelationWarning: If the features are too correlated for `predict` and `lower_bound` to hold.
        RuntimeWarning: If message passing has not settled.

    Examples:
        >>> from smd.theory import SparseGaussian
        >>> data = Problem(delta=0.8, sigma=0.5, prior=SparseGaussian(0.1)).sample(n=500, seed=0)
        >>> problem = fit_problem(data.X, data.y)
        >>> problem.delta, round(problem.sigma, 1)
        (0.8, 0.5)
    """
    design, labels = _standardised(X, y)
    if design.is_correlated:
        warnings.warn(
            "The features are too correlated for predict and lower_bound to hold: on average, a feature's "
            f"squared correlations with the others sum to {design.correlation:.2g} beyond chance. Take the "
            "test error from regress(...).leave_one_out, and ψ* from smd.estimators.MirrorRegressor.",
            CorrelationWarning,
            stacklevel=2,
        )
    passing, stds = MessagePassing(design, labels), design.stds[design.varies]
    eigenvalues = _eigenvalues(design.n * stds**2, design.m)
    estimate, point = refine_prior(passing, *learn_prior(passing), stds)
    prior: GaussianMixture | _StandardisedPrior = estimate.prior
    if estimate.units is not stds:
        standardised = _StandardisedPrior(estimate.prior, design.n)
        prior = standardised if np.ptp(eigenvalues) else standardised(eigenvalues[0])
    if not point.settled:
        warnings.warn(
            "Message passing has not settled, so the prior and the noise are rough. Take the test error from "
            "regress(...).leave_one_out.",
            RuntimeWarning,
            stacklevel=2,
        )
    variances = np.full(len(design.stds), eigenvalues.min())  # any will do for a constant feature
    variances[design.varies] = eigenvalues
    return FittedProblem(
        design.m / design.n,
        math.sqrt(point.belief.noise),
        prior,
        Spectrum(eigenvalues),
        variances=torch.from_numpy(variances),
        correlation=design.correlation,
    )


def _standardised(X: ArrayLike | Tensor, y: ArrayLike | Tensor) -> tuple[Design, Array]:
    features, labels = as_array(X), as_array(y)
    if features.ndim != 2 or labels.shape not in (features.shape[:1], (*features.shape[:1], 1)):
        raise ValueError(
            "fit_problem needs a matrix X and one label in y for each of its rows, got shapes "
            f"{features.shape} and {labels.shape}. Fit several targets one by one."
        )
    for name, values in (("X", features), ("y", labels)):
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds NaN or infinity. Drop those samples or fill them in.")
    if len(labels) < 3:
        raise ValueError(f"fit_problem needs at least 3 samples, got {len(labels)}.")
    if np.ptp(labels) == 0:
        raise ValueError("y is constant, so there is no problem to fit.")
    if not (design := Design(features)).n:
        raise ValueError("Every column of X is constant, so there is no problem to fit.")
    return design, labels.ravel() - labels.mean()


def _eigenvalues(variances: Array, m: int) -> Array:
    """Return the variances to within 1%, which bounds their number, or their mean if chance explains them."""
    logs, mean = np.log(variances), variances.mean()
    if logs.var() <= _CHANCE * 2 / m and np.abs(logs - math.log(mean)).max() < 6 * math.sqrt(_CHANCE * 2 / m):
        return np.full(len(variances), mean)
    return np.exp(_RESOLUTION * np.round(logs / _RESOLUTION))
