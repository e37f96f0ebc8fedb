"""Theorem 3.4, Corollary 3.5, and the tighter bound that convex potentials can reach."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy.optimize import brentq, isotonic_regression, minimize_scalar

from smd.theory._quadrature.channel import Channel
from smd.theory._quadrature.levels import Levels, settle
from smd.theory.priors.base import Array
from smd.theory.regression.problem import Problem
from smd.theory.regression.system import falling_root

# A panel's parts for the score, which turns sharply between atoms, and for the kinks of its projection.
_SMOOTH, KINKED = 4, 16
_STRIDE = 0.25  # in log α², over which equation (10) cannot turn twice
_LEAST_ERROR = 1e-16  # of a denoiser, as a share of its input's: rounding can take it below 0


@dataclass(frozen=True)
class Bound:
    """How low the risk can be, among interpolators or with a penalty.

    Attributes:
        risk: The least risk over separable convex potentials, which `optimal_potential` approaches.
        fisher: The paper's bound, the smallest root of equation (10), or of its form with a penalty.
        log_concave: Whether the paper's condition holds at every eigenvalue, in which case the two agree.
        closed_form: Corollary 3.5's weaker bound (12), or None with a penalty, or if the features are not
            isotropic.
    """

    risk: float
    fisher: float
    log_concave: bool
    closed_form: float | None
    _problem: Problem = field(repr=False, compare=False)

    @cached_property
    def posterior_mean(self) -> float:
        """The risk of message passing with the posterior mean, which is free of convexity and an exact fit.

        That is the Bayes risk, the least of any method, where its fixed point is unique. Otherwise this is
        the largest fixed point, at which message passing stops.
        """
        return settle(self._problem.levels, _Equation(self._problem, penalised=True).largest_root)[0]


def lower_bound(problem: Problem, penalised: bool = False) -> Bound:
    """Return the least risk that any separable convex potential has on this problem.

    With ξ the score of V = B + αH/(√δΛ) given Λ, equation (10) is

        α² = δσ² / (1 − δ) + δ(1 − δ) / E[ξ²/Λ²]

    No convex potential reaches that unless ξ is decreasing. Putting the nearest decreasing function
    in its place gives the tight bound.

    Args:
        problem: The distribution of the data.
        penalised: Whether the fit may have a penalty. The equation is then α² = σ² + E[Λ²τ²(1 − τ²ξ²)],
            with τ = α/(√δΛ). Without one, every potential has the risk of least squares above δ = 1.

    Examples:
        >>> from smd.theory import SparseGaussian
        >>> problem = Problem(delta=0.3, sigma=0.1, prior=SparseGaussian(0.1))
        >>> bound = lower_bound(problem)
        >>> round(bound.fisher, 3), round(bound.risk, 3), bound.log_concave
        (0.027, 0.118, False)
        >>> round(lower_bound(problem, penalised=True).risk, 3), round(bound.posterior_mean, 3)
        (0.116, 0.022)
    """
    equation = _Equation(problem, penalised)
    if problem.delta >= 1 and not penalised:
        return Bound(problem.noise_floor, problem.noise_floor, True, None, problem)
    fisher, levels = settle(problem.levels, equation.smallest_root)
    noise = max(fisher, equation.risks.least) / problem.delta
    log_concave = _is_log_concave(Channel(levels.with_ends_of(problem.levels), noise, parts=_SMOOTH))
    risk = fisher if log_concave else equation.convex_root(fisher)
    return Bound(
        max(risk, fisher), fisher, log_concave, None if penalised else _closed_form(problem), problem
    )


def decreasing_score(channel: Channel) -> Array:
    """Return the decreasing function nearest to each level's score, in mean square under V."""
    nearest = np.empty_like(channel.score)
    for rows in channel.rows_by_level():
        nearest[rows] = nearest_decreasing(channel.score[rows], channel.mass[rows])
    return nearest


def nearest_decreasing(values: Array, mass: Array) -> Array:
    """Return the weighted isotonic regression of values that are in the order of their points."""
    weights = np.maximum(mass, 1e-300)  # between distant atoms the density underflows
    return isotonic_regression(values.ravel(), weights=weights.ravel(), increasing=False).x.reshape(
        mass.shape
    )


class _Equation:
    """Equation (10), or its form with a penalty. In both, the right side grows with α."""

    def __init__(self, problem: Problem, penalised: bool) -> None:
        self._problem, self._penalised, self.risks = problem, penalised, problem.risk_range(penalised)

    def smallest_root(self, levels: Levels) -> float:
        """Return the first solution with the plain score, of which there can be three."""
        gap = partial(self._gap, levels, False)
        return self.risks.risk_at(_first_root(gap, math.log(self.risks.least)))

    def largest_root(self, levels: Levels) -> float:
        """Return the last solution with the plain score."""
        start, end = (-math.log(risk) for risk in (self.risks.typical, self.risks.least))
        return self.risks.risk_at(-_first_root(lambda x: -self._gap(levels, False, -x), start, end))

    def convex_root(self, fisher: float) -> float:
        """Return the solution with the decreasing score, which is unique and not below `fisher`."""
        lowest, highest = math.log(max(fisher, self.risks.least)), math.log(2 * self.risks.typical)
        roots: list[float] = []

        def solve(levels: Levels) -> float:
            start, stride = (roots[-1], 1e-3) if roots else (lowest, 0.5)
            roots.append(falling_root(partial(self._gap, levels, True), start, lowest, highest, 1e-8, stride))
            return self.risks.risk_at(roots[-1])

        return settle(self._problem.levels, solve)[0]

    def _gap(self, levels: Levels, convex: bool, log_risk: float) -> float:
        """Return the logarithm of the right side over the left."""
        delta, risk = self._problem.delta, math.exp(log_risk)
        channel = Channel(levels, risk / delta, parts=KINKED if convex else _SMOOTH)
        score = decreasing_score(channel) if convex else channel.score
        information = channel.mean(score**2 / levels.variances[channel.level, None])
        if self._penalised:
            error = max(1 - information * risk / delta, _LEAST_ERROR)
            return math.log(self.risks.floor / risk + error / delta)
        return math.log((delta * self.risks.floor + delta * (1 - delta) / information) / risk)


def _first_root(gap: Callable[[float], float], start: float, end: float = math.inf) -> float:
    """Return the least fixed point from `start` on of the increasing map x + gap(x), or else `end`."""
    places, gaps = [start], [gap(start)]
    # Iterating the map never passes a root. That crawls near one, so a longer stride is taken there, and
    # a dip between strides is searched for a pair of roots.
    while gaps[-1] > 0:
        if places[-1] >= end:
            return end
        if len(gaps) > 2 and gaps[-2] < min(gaps[-3], gaps[-1]) and max(gaps[-3:]) > 2 * gaps[-2]:
            dip = minimize_scalar(gap, bounds=(places[-3], places[-1]))
            if dip.fun < 0:
                places[-2:] = [places[-3], dip.x]
                break
        places.append(min(places[-1] + max(gaps[-1], _STRIDE), end))
        gaps.append(gap(places[-1]))
    return float(brentq(gap, places[-2], places[-1], xtol=1e-10)) if len(places) > 1 else start


def _is_log_concave(channel: Channel) -> bool:
    scores = ((channel.score[rows] * channel.tau[rows]).ravel() for rows in channel.rows_by_level())
    return all((score - np.minimum.accumulate(score)).max() < 1e-7 * np.abs(score).max() for score in scores)


def _closed_form(problem: Problem) -> float | None:
    levels = problem.levels
    if len(levels) > 1:
        return None
    information = levels.runs[0][0].information
    if information is None:
        channel = Channel(levels, 0.0, parts=KINKED)
        information = channel.mean(channel.score**2)
    return problem.noise_floor + (1 - problem.delta) * float(levels.variances[0]) / information
