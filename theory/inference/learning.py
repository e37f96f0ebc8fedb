"""The prior, the noise and ψ*, learned from one data set by message passing."""

from typing import NamedTuple

import numpy as np

from smd.potentials import Tabulated
from smd.theory.inference.deconvolution import FreeEstimate
from smd.theory.inference.denoisers import ConvexDenoiser, PosteriorMean
from smd.theory.inference.empirical_bayes import AveragedEstimate, PriorEstimate
from smd.theory.inference.message_passing import Belief, FixedPoint, MessagePassing
from smd.theory.priors.base import Array


class LearnedPenalty(NamedTuple):
    """ψ* for the standardised features' weights.

    Attributes:
        potential: ψ*.
        penalty: Its factor, which is the noise's variance.
        weights: An approximation to the fit.
        settled: Whether message passing reached a fixed point.
    """

    potential: Tabulated
    penalty: float
    weights: Array
    settled: bool


def learn_prior(passing: MessagePassing) -> tuple[PriorEstimate, FixedPoint]:
    """Return the prior of the standardised features' weights, and the fixed point that has the noise.

    The posterior mean gives the sharpest observations. On strongly correlated features it can diverge, as
    its slope may exceed 1, and then the convex denoiser takes its place.
    """
    estimate = _first_estimate(passing, np.ones(passing.design.n))
    point = passing.run(passing.ridge_belief, PosteriorMean(estimate), learn_noise=True)
    if point.settled:
        return estimate, point
    estimate = _first_estimate(passing, estimate.units)

    def convex(observations: Array, tau_squared: float) -> tuple[Array, float]:
        return ConvexDenoiser(estimate.update(observations, tau_squared))(observations, tau_squared)

    return estimate, passing.run(passing.ridge_belief, convex, learn_noise=True)


def refine_prior(
    passing: MessagePassing, estimate: PriorEstimate, point: FixedPoint, stds: Array
) -> tuple[PriorEstimate, FixedPoint]:
    """Return the result of `learn_prior`, or of another kind of prior if that has more evidence.

    One rival is a prior for the weights of the features as they were, with these standard deviations. The
    other is a mixture of any shape.
    """

    def challenged_by(rival: PriorEstimate, belief: Belief) -> tuple[PriorEstimate, FixedPoint]:
        reached = passing.run(belief, PosteriorMean(rival), learn_noise=True)
        if not reached.settled:
            return estimate, point
        # Each is judged on both runs' observations, as its own are the kinder to it.
        observed = [(at.observations, at.tau_squared) for at in (point, reached)]
        lead = sum(rival.evidence(*pair) - estimate.evidence(*pair) for pair in observed)
        return (rival, reached) if lead > 0 else (estimate, point)

    estimate, point = challenged_by(_first_estimate(passing, stds), passing.ridge_belief)
    if passing.design.is_correlated:
        return estimate, point  # a free mixture would fit the correlated noise
    return challenged_by(
        FreeEstimate.best(estimate.units, point.observations, point.tau_squared), point.belief
    )


def learn_penalty(passing: MessagePassing) -> LearnedPenalty:
    """Return the best convex penalty for the learned prior and noise.

    ψ* depends on τ², and τ² on ψ*. A second run finds the pair for the features' own singular values, where
    `optimal_potential` would take those of independent features.
    """
    estimate, point = learn_prior(passing)
    denoiser, design = ConvexDenoiser(estimate.prior), passing.design
    point = passing.run(point.belief, denoiser, learn_noise=False)
    potential = denoiser.potential(point.observations, point.tau_squared, design.m / design.n)
    return LearnedPenalty(potential, point.belief.noise, point.weights, point.settled)


def _first_estimate(passing: MessagePassing, units: Array) -> PriorEstimate:
    return AveragedEstimate(units, passing.ridge_belief.variance, passing.design.correlation)
