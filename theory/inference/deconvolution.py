"""A few Gaussians of any means and widths, fitted to effective observations.

The method is extreme deconvolution (Bovy, Hogg and Roweis, 2011), which is expectation–maximisation for a
mixture seen through known noise. It suits a prior that is unlike all the shapes of `empirical_bayes.py`.
"""

import math

import numpy as np
from scipy.special import softmax

from smd.theory.inference.empirical_bayes import binned
from smd.theory.priors.base import Array
from smd.theory.priors.mixtures import GaussianMixture

_MOST_COMPONENTS = 5
_FIRST_STEPS, _STEPS = 200, 20  # of expectation–maximisation, at the start and at each update


class FreeEstimate:
    """The most likely mixture of a fixed number of Gaussians, followed as the observations improve.

    Args:
        units: For each feature, the factor from the weight that has the prior to the one that is observed.
        prior: The mixture to start from.
    """

    def __init__(self, units: Array, prior: GaussianMixture) -> None:
        self.units, self.prior = units, prior

    @staticmethod
    def best(units: Array, observations: Array, tau_squared: float) -> "FreeEstimate":
        """Return the estimate with the number of components that has the most evidence."""
        low, high = np.quantile(observations / units, [0.001, 0.999])
        estimates = []
        for size in range(2, _MOST_COMPONENTS + 1):
            width = (high - low) / size
            centres = low + width * (np.arange(size) + 0.5)
            estimates.append(
                FreeEstimate(units, GaussianMixture([1 / size] * size, centres, [width / 2] * size))
            )
            estimates[-1].update(observations, tau_squared, _FIRST_STEPS)
        return max(estimates, key=lambda estimate: estimate.evidence(observations, tau_squared))

    def evidence(self, observations: Array, tau_squared: float) -> float:
        """Return the Bayesian information criterion's estimate of the log marginal likelihood."""
        density = self.prior.blur(
            (observations / self.units)[None], tau_squared**0.5 / self.units[None]
        ).density
        parameters = 3 * len(self.prior.weights) - 1
        return float(np.log(density / self.units + 1e-300).sum() - parameters * math.log(len(self.units)) / 2)

    def update(self, observations: Array, tau_squared: float, steps: int = _STEPS) -> GaussianMixture:
        """Return the prior after more steps, given the observations and their noise's variance."""
        counts, points, noises = binned(observations / self.units, tau_squared / self.units**2)
        weights, means, variances = self.prior.weights, self.prior.means, self.prior.stds**2
        for _ in range(steps):
            precisions = 1 / (variances + noises[:, None])
            scores = (points[:, None] - means) * precisions
            logs = np.log(weights) + (np.log(precisions) - scores**2 / precisions) / 2
            members = counts[:, None] * softmax(logs, axis=1) + 1e-100
            # Plain EM crawls where a component is narrower than the noise. These steps have its fixed points.
            pull = (members * precisions).sum(axis=0)
            means = means + (members * scores).sum(axis=0) / pull
            variances = variances * (members * scores**2).sum(axis=0) / pull
            weights = members.sum(axis=0) / members.sum()
        self.prior = GaussianMixture(weights, means, np.sqrt(variances))
        return self.prior
