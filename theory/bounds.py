"""Theorem 3.4, and the tighter bound that convex potentials can reach."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, isotonic_regression

from smd.theory.channel import Channel
from smd.theory.priors import Array
from smd.theory.problem import Problem
from smd.theory.risk import NEGLIGIBLE


@dataclass(frozen=True)
class Bound:
    """How low the risk of a minimum-potential interpolator can be.

    Attributes:
        risk: The least risk over separable convex potentials, which `optimal_potential` approaches.
        fisher: The paper's bound, the smallest root of equation (10).
        log_concave: Whether the paper's condition holds, in which case the two agree.
    """

    risk: float
    fisher: float
    log_concave: bool


def lower_bound(problem: Problem) -> Bound:
    """Return the least risk that any separable convex potential has on this problem.

    With ξ the score of V = B + αH/√δ, equation (10) is

        α² = δσ² / (1 − δ) + δ(1 − δ) / E[ξ²]

    No convex potential reaches that unless ξ is decreasing. Putting the nearest decreasing function
    in its place gives the tight bound.

    Example:
        >>> from smd.theory import SparseGaussian
        >>> bound = lower_bound(Problem(delta=0.3, sigma=0.1, prior=SparseGaussian(0.1)))
        >>> round(bound.fisher, 3), round(bound.risk, 3), bound.log_concave
        (0.027, 0.118, False)
    """
    least = NEGLIGIBLE * problem.euclidean_risk
    fisher = _smallest_root(problem, lambda channel: channel.score, max(problem.noise_floor, least))
    score = Channel(problem, fisher).score
    log_concave = bool((np.diff(score) <= 1e-12 * np.abs(score).max()).all())
    risk = fisher if log_concave else _smallest_root(problem, decreasing_score, fisher)
    return Bound(risk if risk > least else 0.0, fisher if fisher > least else 0.0, log_concave)


def decreasing_score(channel: Channel) -> Array:
    """Return the decreasing function nearest to the score, in mean square under V."""
    weights = np.maximum(channel.mass, 1e-300)  # between distant atoms the density underflows
    return np.asarray(
        isotonic_regression(channel.score, weights=weights, increasing=False).x, dtype=np.float64
    )


def _smallest_root(problem: Problem, score_of: Callable[[Channel], Array], lowest: float) -> float:
    """Return the first solution of equation (10), which can have three, from `lowest` up."""
    delta = problem.delta

    def gap(risk: float) -> float:
        channel = Channel(problem, risk)
        information = np.sum(channel.mass * score_of(channel) ** 2)
        return float((delta * problem.noise_floor + delta * (1 - delta) / information) / risk - 1)

    # The right side grows with α, so iterating it never passes the first root. That crawls near a root,
    # so each stride is at least 1%, and the ℓ2 risk is an upper bound.
    low = high = lowest
    while (excess := gap(high)) > 0:
        if high >= problem.euclidean_risk:
            return problem.euclidean_risk
        low, high = high, min(high * (1 + max(excess, 0.01)), problem.euclidean_risk)
    return float(brentq(gap, low, high, xtol=1e-12 * low)) if low < high else lowest
