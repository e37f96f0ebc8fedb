"""A prior fitted to real weights."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr
from torch import Tensor

from smd.potentials.coordinates import as_array
from smd.theory.priors.base import Array
from smd.theory.priors.mixtures import GaussianMixture

_ATOM_SHARE = 0.01  # rounding to bfloat16 gives no value of a bell curve that much
_BINS = 400
_NARROWEST = 1e-3  # a component's standard deviation, as a share of all weights'
_STEPS = 300


def fit_prior(weights: ArrayLike | Tensor, components: int = 8) -> GaussianMixture:
    """Return the mixture of atoms and Gaussians that describes an array of weights.

    A value that repeats and makes up 1% of the weights, as zero does after pruning, becomes an atom.
    The rest is fitted by expectation–maximisation, which keeps its mean and second moment.

    Expectation–maximisation is due to Dempster, Laird and Rubin (1977).

    Args:
        weights: An array or tensor of any shape.
        components: The most Gaussians to use. The Bayesian information criterion chooses how many.

    Examples:
        >>> weights = np.random.default_rng(0).normal(size=1000) * (np.arange(1000) < 300)
        >>> prior = fit_prior(weights)
        >>> prior.weights.round(2).tolist(), prior.stds.round(1).tolist()
        ([0.7, 0.3], [0.0, 1.0])
    """
    if not (isinstance(components, int) and components >= 1):
        raise ValueError(f"components must be a whole number from 1 up, got {components!r}.")
    samples = as_array(weights).ravel()
    if len(samples) < 2 or not np.isfinite(samples).all():
        cause = f"got {len(samples)}" if len(samples) < 2 else "but they hold NaN or infinity"
        raise ValueError(f"fit_prior needs two or more finite weights, {cause}.")
    values, counts = np.unique(samples, return_counts=True)
    atom = counts >= max(2, _ATOM_SHARE * len(samples))
    atom |= (~atom).sum() == 1  # one value has no spread to fit
    # Pruning leaves zeros of both signs, and adding zero makes their atom's positive.
    parts = np.stack([counts[atom], values[atom] + 0.0, np.zeros(atom.sum())])
    if not atom.all():
        parts = np.hstack([parts, _gaussians(values[~atom], counts[~atom].astype(float), components)])
    return GaussianMixture(parts[0] / len(samples), parts[1], parts[2])


def _gaussians(values: Array, counts: Array, most: int) -> Array:
    """Return rows of counts, means and standard deviations for sorted values."""
    total = counts.sum()
    mean = counts @ values / total
    std = math.sqrt(counts @ (values - mean) ** 2 / total)
    standard = (values - mean) / std

    # Bins, finer in the tails, keep the time of a step the same for any number of weights.
    starts = np.unique(np.searchsorted(counts.cumsum(), total * ndtr(np.linspace(-7, 6, _BINS))))
    moments = np.stack([np.add.reduceat(counts * standard**power, starts) for power in range(3)])

    best, least = np.empty(0), math.inf
    centres = moments[1] / moments[0]
    for size in range(1, min(most, max(len(starts) // 5, 1)) + 1):
        # Start from components side by side, and from components nested about the mean.
        for order in (np.argsort(centres), np.argsort(np.abs(centres)))[: min(size, 2)]:
            ranks = np.empty(len(order))
            ranks[order] = (moments[0, order].cumsum() - moments[0, order] / 2) / total
            fitted, likelihood = _maximise(moments, np.eye(size)[:, (ranks * size).astype(int)])
            if (criterion := 3 * fitted.shape[1] * math.log(total) - 2 * likelihood) < least:
                best, least = fitted, criterion
    return np.stack([best[0], mean + std * best[1], std * best[2]])


def _maximise(moments: Array, belonging: Array) -> tuple[Array, float]:
    """Run expectation–maximisation on the bins' counts, sums and sums of squares."""
    likelihood = -math.inf
    for _ in range(_STEPS):
        sums = belonging @ moments.T
        counts, first, second = sums[sums[:, 0] > 1e-6].T
        means = first / counts
        variances = np.maximum(second / counts - means**2, _NARROWEST**2)
        constants = np.log(counts / counts.sum() / np.sqrt(variances)) - means**2 / (2 * variances)
        logs = np.stack([constants, means / variances, -0.5 / variances], axis=1) @ (moments / moments[0])
        top = logs.max(axis=0)
        belonging = np.exp(logs - top)
        density = belonging.sum(axis=0)
        belonging /= density
        before, likelihood = likelihood, float(moments[0] @ (top + np.log(density)))
        if likelihood - before < 1e-8 * counts.sum():
            break
    return np.stack([counts, means, np.sqrt(variances)]), likelihood
