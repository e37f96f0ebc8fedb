"""Theorem 3.4, Corollary 3.5, and the tighter bound that convex potentials can reach."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import brentq, isotonic_regression, minimize_scalar

from smd.theory.channel import Channel
from smd.theory.levels import Levels, settle
from smd.theory.prior import Array
from smd.theory.problem import Problem
from smd.theory.system import falling_root

# A panel's parts for the score, which turns sharply between atoms, and for the kinks of its projection.
_SMOOTH, KINKED = 4, 16
_STRIDE = 0.25  # in log α², over which equation (10) cannot turn twice


@dataclass(frozen=True)
class Bound:
    """How low the risk of a minimum-potential interpolator can be.

    Attributes:
        risk: The least risk over separable convex potentials, which `optimal_potential` approaches.
        fisher: The paper's bound, the smallest root of equation (10).
        log_concave: Whether the paper's condition holds at every eigenvalue, in which case the two agree.
        closed_form: Corollary 3.5's weaker bound (12), or None if the features are not isotropic.
    """

    risk: float
    fisher: float
    log_concave: bool
    closed_form: float | None


def lower_bound(problem: Problem) -> Bound:
    """Return the least risk that any separable convex potential has on this problem.

    With ξ the score of V = B + αH/(√δΛ) given Λ, equation (10) is

        α² = δσ² / (1 − δ) + δ(1 − δ) / E[ξ²/Λ²]

    No convex potential reaches that unless ξ is decreasing. Putting the nearest decreasing function
    in its place gives the tight bound.

    Examples:
        >>> from smd.theory import SparseGaussian
        >>> bound = lower_bound(Problem(delta=0.3, sigma=0.1, prior=SparseGaussian(0.1)))
        >>> round(bound.fisher, 3), round(bound.risk, 3), bound.log_concave
        (0.027, 0.118, False)
    """
    fisher, levels = settle(problem.levels, partial(_smallest_root, problem))
    noise = max(fisher, problem.least_risk) / problem.delta
    log_concave = _is_log_concave(Channel(levels.with_ends_of(problem.levels), noise, parts=_SMOOTH))
    risk = fisher if log_concave else _convex_root(problem, fisher)
    return Bound(max(risk, fisher), fisher, log_concave, _closed_form(problem))


def decreasing_score(channel: Channel) -> Array:
    """Return the decreasing function nearest to each level's score, in mean square under V."""
    nearest = np.empty_like(channel.score)
    for rows in channel.rows_by_level():
        weights = np.maximum(channel.mass[rows], 1e-300)  # between distant atoms the density underflows
        fit = isotonic_regression(channel.score[rows].ravel(), weights=weights.ravel(), increasing=False)
        nearest[rows] = fit.x.reshape(weights.shape)
    return nearest


def _gap(problem: Problem, levels: Levels, convex: bool, log_risk: float) -> float:
    """Return the logarithm of the right side of equation (10) over its left."""
    delta, risk = problem.delta, math.exp(log_risk)
    channel = Channel(levels, risk / delta, parts=KINKED if convex else _SMOOTH)
    score = decreasing_score(channel) if convex else channel.score
    information = channel.mean(score**2 / levels.variances[channel.level, None])
    return math.log((delta * problem.noise_floor + delta * (1 - delta) / information) / risk)


def _convex_root(problem: Problem, fisher: float) -> float:
    """Return the solution with the decreasing score, which is unique and not below `fisher`."""
    lowest, highest = math.log(max(fisher, problem.least_risk)), math.log(2 * problem.typical_risk)
    roots: list[float] = []

    def solve(levels: Levels) -> float:
        start, stride = (roots[-1], 1e-3) if roots else (lowest, 0.5)
        roots.append(falling_root(partial(_gap, problem, levels, True), start, lowest, highest, 1e-8, stride))
        return problem.risk_at(roots[-1])

    return settle(problem.levels, solve)[0]


def _smallest_root(problem: Problem, levels: Levels) -> float:
    """Return the first solution of equation (10), which can have three."""
    gap: Callable[[float], float] = partial(_gap, problem, levels, False)
    places = [math.log(problem.least_risk)]
    gaps = [gap(places[0])]
    # The right side grows with α, so iterating it never passes a root. That crawls near one, so a longer
    # stride is taken there, and a dip between strides is searched for a pair of roots.
    while gaps[-1] > 0:
        if len(gaps) > 2 and gaps[-2] < min(gaps[-3], gaps[-1]) and max(gaps[-3:]) > 2 * gaps[-2]:
            dip = minimize_scalar(gap, bounds=(places[-3], places[-1]))
            if dip.fun < 0:
                places[-2:] = [places[-3], dip.x]
                break
        places.append(places[-1] + max(gaps[-1], _STRIDE))
        gaps.append(gap(places[-1]))
    return problem.risk_at(brentq(gap, places[-2], places[-1], xtol=1e-10) if len(places) > 1 else places[0])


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
