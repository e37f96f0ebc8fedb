"""Vector approximate message passing (Rangan, Schniter and Fletcher, 2019), which learns as it goes.

VAMP alternates two estimates of the weights. One is ridge regression about a Gaussian belief. The other
is a denoiser, which sees the effective observations: the true weights plus Gaussian noise of a known
variance τ². Each passes on its estimate less the Onsager term, which removes the echo of its own input. As in
Fletcher and Schniter (2017), the labels' noise and the prior are fitted between the two.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from smd.theory.inference.design import Design
from smd.theory.priors.base import Array

_MOST_STEPS = 100
_TOLERANCE = 4e-3  # the change of the fitted values that an undamped step makes, over the noise's size
_DIVERGED = 1e9  # such a change, from which there is no way back
_DAMPING, _RECOVERY = 0.5, 1.1  # the largest share of a step that is taken, and its growth when all is calm
_SLOPES = 1e-9, 1 - 1e-6  # the limits of a denoiser's mean slope, by which the Onsager term divides
_TRUST = 0.25  # the most by which a step may move the belief's residuals, over their expected size
_LEAST_NOISE = 1e-12  # as a share of the labels' variance

# From the effective observations and τ² to the estimated weights and the estimate's mean slope
Denoiser = Callable[[Array, float], tuple[Array, float]]


class Belief(NamedTuple):
    """What the ridge step assumes: weights of N(`means`, `variance`), and labels with `noise` as their σ²."""

    means: Array
    variance: float
    noise: float


class FixedPoint(NamedTuple):
    """Where message passing stopped.

    Attributes:
        belief: The last input of the ridge step.
        observations: The last effective observations.
        tau_squared: The variance of their noise.
        weights: The denoiser's estimate from them.
        settled: Whether the steps had become small.
    """

    belief: Belief
    observations: Array
    tau_squared: float
    weights: Array
    settled: bool


class MessagePassing:
    """VAMP for one design and one vector of centred labels, which must not all be zero."""

    def __init__(self, design: Design, labels: Array) -> None:
        self.design, self._coordinates = design, labels @ design.basis
        self._least_noise = _LEAST_NOISE * float(labels @ labels) / design.m
        # No weights reach the part of the labels outside the basis, so that part is noise alone.
        self._spare = design.m - 1 - len(design.eigenvalues)
        self._outside = float(np.square(labels - design.basis @ self._coordinates).sum())

    @cached_property
    def ridge_belief(self) -> Belief:
        """The Gaussian prior about zero and the noise, averaged over ridge's marginal likelihood."""
        eigenvalues, penalties, count = self.design.eigenvalues, self.design.penalties(10), self.design.m - 1
        totals = eigenvalues[:, None] + penalties
        variances = (self._coordinates**2 @ (1 / totals) + self._outside / penalties) / count
        deviances = count * np.log(variances) + np.log(totals).sum(axis=0) + self._spare * np.log(penalties)
        # The noise's share of the labels' variance has Jeffreys's prior.
        share = penalties / (penalties + self.design.n)
        posterior = softmax((np.log(share * (1 - share) + 1e-300) - deviances) / 2)
        variance, penalty = (math.exp(posterior @ np.log(x)) for x in (variances, penalties))
        return Belief(np.zeros(self.design.n), variance, max(variance * penalty, self._least_noise))

    def run(self, belief: Belief, denoiser: Denoiser, learn_noise: bool) -> FixedPoint:
        """Iterate from a belief, until the fitted values stop changing or the steps run out."""
        design, damping = self.design, _DAMPING
        means, variance, noise = belief
        residuals, last_step = self._coordinates - design.forward(means), np.zeros(design.n)
        for count in range(_MOST_STEPS):
            if learn_noise and count:
                for _ in range(2):
                    noise = self._likelier_noise(residuals, variance, noise)
            precisions = 1 / (noise + variance * design.eigenvalues)
            gain = float(design.eigenvalues @ precisions) / design.n
            observations = means + design.adjoint(precisions * residuals) / gain
            # That is 1/gain − variance, without the cancellation.
            unseen = design.n - len(precisions) + noise * float(precisions.sum())
            tau_squared = unseen / (design.n * gain)

            weights, slope = denoiser(observations, tau_squared)
            slope = min(max(slope, _SLOPES[0]), _SLOPES[1])
            step = (weights - slope * observations) / (1 - slope) - means
            moved, new_variance = design.forward(step), tau_squared * slope / (1 - slope)
            change = (1 - slope) * np.linalg.norm(moved) / math.sqrt(design.m * noise)
            settled = bool(count and max(change, abs(math.log(new_variance / variance)) / 10) < _TOLERANCE)
            point = FixedPoint(Belief(means, variance, noise), observations, tau_squared, weights, settled)
            if settled or not change < _DIVERGED:
                break
            expected = math.sqrt(design.m * noise + variance * design.eigenvalues.sum())
            damping = _next_damping(damping, step, last_step, float(np.linalg.norm(moved)) / expected)
            means, residuals, last_step = means + damping * step, residuals - damping * moved, step
            variance += damping * (new_variance - variance)
        return point

    def _likelier_noise(self, residuals: Array, variance: float, noise: float) -> float:
        """Return σ² after MacKay's fixed-point step on the marginal likelihood of the belief's residuals.

        A flat prior on σ adds the last term, which keeps σ² off 0 where the data say little about it.
        """
        shares = noise / (noise + variance * self.design.eigenvalues)
        squares = np.square(shares * residuals).sum() + self._outside + noise
        return max(float(squares / (shares.sum() + self._spare)), self._least_noise)


def _next_damping(damping: float, step: Array, last_step: Array, size: float) -> float:
    """Return the share of a step to take, given how far it moves the residuals, over their expected size.

    Correlated features make the iteration stiff: the denoiser moves a block of them together, and the ridge
    step overcorrects. After a reversal, the secant rule gives the share that would have cancelled it.
    """
    reversal = -float(step @ last_step) / (float(last_step @ last_step) or 1)
    damping = damping / (1 + reversal) if reversal > 0.5 else min(_RECOVERY * damping, _DAMPING)
    return min(damping, _TRUST / size) if size else damping
