"""The prior of the true weights, estimated from effective observations: each weight plus Gaussian noise.

A few hundred noisy observations say little about a distribution, so the most likely mixture overfits. This
takes a fixed family of shapes, from Gaussian to very sparse, and averages them by their posterior
probabilities. Only their common scale is fitted.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import logsumexp, softmax

from smd.theory.priors.base import Array
from smd.theory.priors.mixtures import GaussianMixture

_BINS = 8  # to a standard deviation of the noise, and to a factor of e in its variance
_UNLIKELY = 2e-3  # a shape's posterior probability, below which it is left out of the average
# Correlated noise can pass for a mean, so each unit of correlation costs a located shape this much evidence.
_DOUBT = 5.0
_LONGEST_STEP = 0.5  # in the logarithm of the scale

# A shape is a slab, which a share of the weights come from, over a background of small or zero weights.
_DENSE = 0.3  # the prior probability that the slab has all the weights
_BACKGROUNDS = {0.0: 0.5, 0.1: 0.17, 0.3: 0.17, 0.6: 0.16}  # share of the second moment: prior probability
# A slab's signs, and its squared mean as a share of its second moment: prior probability
_SLABS = {((0,), 0.0): 0.9, ((-1, 1), 0.8): 0.02, ((-1, 1), 1.0): 0.02}
_SLABS |= {((sign,), share): 0.006 for sign in (-1, 1) for share in (0.2, 0.5, 0.8, 0.92, 1.0)}

_Shape = dict[tuple[float, float], float]  # the weight of each mean and variance


class _Family(NamedTuple):
    """Shapes of second moment 1, each a row of `weights` over Gaussians with these `means` and `variances`.

    A shape is `located` if it has a component whose mean is not zero.
    """

    means: Array
    variances: Array
    weights: Array
    log_probabilities: Array
    located: Array


class _Comparison(NamedTuple):
    """Binned observations against a family. Matrices have a row for each bin and a column for each Gaussian.

    Attributes:
        counts: The observations in each bin.
        densities: Their densities, up to a factor for each row.
        scores: The derivatives of the log densities in the Gaussians' means.
        precisions: The reciprocals of their variances.
        joint: For each shape, the log of its prior probability times its likelihood.
    """

    counts: Array
    densities: Array
    scores: Array
    precisions: Array
    joint: Array


class PriorEstimate(Protocol):
    """An estimate of the `prior` that the observed weights share once they are divided by `units`."""

    units: Array
    prior: GaussianMixture

    def evidence(self, observations: Array, tau_squared: float) -> float:
        """Return the log marginal likelihood of observations whose noise has this variance."""

    def update(self, observations: Array, tau_squared: float) -> GaussianMixture:
        """Refit the prior to the observations, and return it."""


class AveragedEstimate:
    """The average of the shapes, followed as message passing improves the observations.

    Args:
        units: For each feature, the factor from the weight that has the prior to the one that is observed.
        second_moment: A first guess of the observed weights' mean square.
        correlation: The design's, which the observations' noise inherits.

    Attributes:
        prior: The estimate from the last `update`.
    """

    prior: GaussianMixture

    def __init__(self, units: Array, second_moment: float, correlation: float) -> None:
        self.units, self._family = units, _family(len(units).bit_length())
        self._scale = math.sqrt(second_moment / np.mean(units**2))
        self._log_probabilities = self._family.log_probabilities - _DOUBT * correlation * self._family.located

    def evidence(self, observations: Array, tau_squared: float) -> float:
        """Return the observations' log marginal likelihood."""
        joint = self._compare(observations, tau_squared).joint
        return float(logsumexp(joint) - np.log(math.sqrt(2 * math.pi) * self.units).sum())

    def update(self, observations: Array, tau_squared: float) -> GaussianMixture:
        """Return the prior, given the observations and their noise's variance, and refit the scale."""
        counts, densities, scores, precisions, joint = self._compare(observations, tau_squared)
        posterior = np.maximum(softmax(joint) - _UNLIKELY, 0)
        weights = posterior @ self._family.weights / posterior.sum()
        means, variances = self._components()
        self.prior = GaussianMixture(weights, means, np.sqrt(variances))

        # One step of Fisher scoring. The 1 is a flat prior on the scale, which keeps it from falling to 0.
        members = densities * weights * (counts / (densities @ weights))[:, None]
        slope = (members * (means * scores + variances * (scores**2 - precisions))).sum() + 1
        information = (members * (means**2 * precisions + 2 * (variances * precisions) ** 2)).sum() + 1
        self._scale *= math.exp(np.clip(slope / information, -_LONGEST_STEP, _LONGEST_STEP))
        return self.prior

    def _components(self) -> tuple[Array, Array]:
        return self._scale * self._family.means, self._scale**2 * self._family.variances

    def _compare(self, observations: Array, tau_squared: float) -> _Comparison:
        counts, points, noises = binned(observations / self.units, tau_squared / self.units**2)
        means, variances = self._components()
        precisions = 1 / (variances + noises[:, None])
        scores = (points[:, None] - means) * precisions
        logs = (np.log(precisions) - scores**2 / precisions) / 2
        top = logs.max(axis=1, keepdims=True)
        densities = np.exp(np.maximum(logs - top, -600))  # so that no shape's underflows
        likelihoods = counts @ (top + np.log(densities @ self._family.weights.T))
        return _Comparison(counts, densities, scores, precisions, likelihoods + self._log_probabilities)


def binned(observations: Array, noises: Array) -> tuple[Array, Array, Array]:
    """Return the count, the mean observation and the mean noise of each bin that is not empty."""
    keys = np.round(_BINS * observations / np.sqrt(noises)) + 1j * np.round(
        _BINS * np.log(noises / noises[0])
    )
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return (
        counts.astype(float),
        np.bincount(places, observations) / counts,
        np.bincount(places, noises) / counts,
    )


@lru_cache
def _family(octaves: int) -> _Family:
    shapes, probabilities = zip(*_shapes(octaves), strict=True)
    components = sorted({component for shape in shapes for component in shape})
    weights = np.array([[shape.get(component, 0.0) for component in components] for shape in shapes])
    means, variances = np.array(components).T
    return _Family(means, variances, weights, np.log(probabilities), weights @ np.abs(means) > 0)


def _shapes(octaves: int) -> Iterator[tuple[_Shape, float]]:
    """Yield each shape with its prior probability. The slabs' second moments are the powers of 2."""
    for (signs, located), of_slab in _SLABS.items():
        for octave in range(octaves):
            moment = 2.0**octave
            slab = [(sign * math.sqrt(located * moment), (1 - located) * moment) for sign in signs]
            if not octave:
                yield dict.fromkeys(slab, 1 / len(slab)), of_slab * _DENSE
                continue
            for background, of_background in ({0.0: 1.0} if located else _BACKGROUNDS).items():
                share = (1 - background) / moment
                shape = dict.fromkeys(slab, share / len(slab)) | {(0.0, background): 1 - share}
                yield shape, of_slab * (1 - _DENSE) / (octaves - 1) * of_background
