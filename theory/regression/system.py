"""System (6), in the logarithms of α² and θ = α/(u√δ), and its solvers.

A penalty λ changes only the first equation, from E[η′(V)] = δ to E[η′(V)] + λ/θ = δ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from smd.potentials import Potential
from smd.theory._quadrature.channel import Channel, Edges
from smd.theory._quadrature.levels import Levels
from smd.theory.priors.base import Array
from smd.theory.regression.problem import Problem
from smd.theory.regression.shrinkage import Shrinkage

_ACCURACY = 1e-7  # what one panel's error may do to the risk, by an estimate that errs on the safe side
_ROUNDING = 32 * np.finfo(np.float64).eps
_LOG_RANGE = 680.0  # of float64, with room for the eigenvalues
_MOST_NODES = 2 * 10**7


@dataclass(frozen=True)
class Sides:
    """The two equations at one point. Each of `slope` and `ratio` is followed by its two derivatives.

    Attributes:
        slope: E[η′(V)], which is δ − λ/θ at the solution.
        ratio: σ² + E[Λ²(η(V) − B)²] over α², which is 1 at the solution.
        resolved: Whether the quadrature was as accurate as asked.
    """

    slope: Array
    ratio: Array
    resolved: bool


class System:
    """The equations for one potential and penalty. Each evaluation refines the quadrature for the next."""

    def __init__(
        self,
        problem: Problem,
        potential: Potential,
        levels: Levels,
        start: tuple[float, float] | None = None,
        penalty: float = 0.0,
    ) -> None:
        self.problem, self.levels, self.shrinkage = problem, levels, Shrinkage.of(potential, levels)
        self._graph, self._graph_level = self.shrinkage.corners
        self._penalty, self._risks = penalty, problem.risk_range(penalised=penalty > 0)
        self.log_risk, self.log_theta = map(math.log, start or (self._risks.typical, math.nan))
        self._lowest = math.log(self._risks.least)
        self._highest = math.log(max(self._risks.typical, self._risks.least)) + 40

    def solve(self) -> float:
        """Find `log_risk` and `log_theta`, starting from any that it has, and return the risk."""
        with np.errstate(all="ignore"):  # a wild step may overflow, and is then caught as unconverged
            if math.isnan(self.log_theta):
                self.log_theta = self._first_log_theta()
            first = self.log_risk, self.log_theta
            if not self._by_newton():
                self._graph, self._graph_level = self.shrinkage.corners
                self.log_risk, self.log_theta = first
                self._by_brackets()
        return self._risks.risk_at(self.log_risk)

    def on(self, levels: Levels) -> "System":
        """Return the system at the same point, on another rule for the spectrum."""
        twin = System(self.problem, self.shrinkage.potential, levels, (1.0, 1.0), self._penalty)
        twin.log_risk, twin.log_theta = self.log_risk, self.log_theta
        return twin

    def channel(self, *cuts: Edges, parts: int = 1) -> Channel:
        """Return the quadrature at the present point."""
        kinks = self.shrinkage.cuts(self._graph, self._graph_level, math.exp(self.log_theta))
        return Channel(self.levels, math.exp(self.log_risk) / self.problem.delta, kinks, *cuts, parts=parts)

    def _first_log_theta(self) -> float:
        """Guess log θ, as the sum of the interpolator's θ and the penalty's part in the first equation."""
        delta = self.problem.delta
        if delta >= 1:
            return math.log(self._penalty / (delta - 0.5))
        sizes = np.sqrt(self.levels.second_moments + self._risks.typical / delta / self.levels.variances)
        interpolating = self.shrinkage.guess(sizes, self.levels.shares, delta)
        return float(np.logaddexp(interpolating, np.log(self._penalty / delta)))

    def _first_equation(self, sides: Sides) -> tuple[float, float, float]:
        """Return the first equation's gap, which falls as θ grows, and its derivatives in log α² and log θ.

        The gap is the logarithm of a ratio of two positive sums, into which the equation can be rearranged.
        Without a penalty it compares the slope's odds with δ's. Those are linear in log θ for ℓ2, and
        nearly so for the rest.
        """
        delta, ridge = self.problem.delta, self._penalty / math.exp(self.log_theta)
        slope, slope_by_risk, slope_by_theta = sides.slope
        slope = min(max(slope, 1e-13), 1 - 1e-13)
        below_one, capped = max(1 - delta, 0), min(delta, 1)
        left, right = below_one * slope + ridge, delta - capped * slope
        by_slope = below_one / left + capped / right
        by_theta = min(by_slope * min(slope_by_theta, 0) - ridge / left, -1e-300)
        return float(np.log(left / right)), by_slope * slope_by_risk, by_theta

    def _by_newton(self) -> bool:
        """Try a few steps of Newton's method. The solution is unique, so any root is the right one."""
        radius, last, tolerance = 4.0, 0.0, _ACCURACY
        for _ in range(25):
            sides = self._sides(tolerance)
            ratio, ratio_by_risk, ratio_by_theta = sides.ratio
            if not np.isfinite([sides.slope, sides.ratio]).all():
                return False

            gap, gap_by_risk, gap_by_theta = self._first_equation(sides)
            theta_step = -gap / gap_by_theta
            risk_step, sensitivity, near = 0.0, 1.0, False
            if abs(theta_step) > radius:
                theta_step = math.copysign(radius, theta_step)
                radius *= 2 if theta_step * last > 0 else 0.7
                last = theta_step
            elif abs(gap) < 0.5:
                # Along the curve on which the first equation holds, the ratio is nearly linear in 1/α².
                follow = -gap_by_risk / gap_by_theta
                sensitivity = max(-ratio_by_risk - ratio_by_theta * follow, 1e-5)
                excess = (ratio + ratio_by_theta * theta_step - 1) / sensitivity
                risk_step = max(-math.log1p(-min(excess, 0.9)), self._lowest - self.log_risk)
                # Where the slope has a plateau at δ, a small gap alone does not show that θ is near.
                near = max(abs(gap), abs(risk_step), 1e-2 * abs(theta_step)) < 1e-4
                theta_step += follow * risk_step
            self.log_risk = max(self.log_risk + risk_step, self._lowest)
            self.log_theta += theta_step
            if not (abs(self.log_theta) <= _LOG_RANGE and self.log_risk <= self._highest):
                return False
            if near and sides.resolved and tolerance <= 2 * _ACCURACY * sensitivity:
                return True  # the step just taken has squared that error
            tolerance = _ACCURACY * min(sensitivity, 1)
        return False

    def _by_brackets(self) -> None:
        """Bracket the risk, and inside that θ.

        The inner equation is (6b), which is monotone in θ for every potential, as (6a) is not. What is
        left is the derivative of a convex function of α.
        """
        potential = self.shrinkage.potential

        def constraint(log_theta: float) -> float:
            self.log_theta = log_theta
            slope, ratio = self._resolved_sides()
            return 2 * (slope + self._penalty / math.exp(log_theta)) / self.problem.delta - ratio - 1

        def excess(log_risk: float) -> float:
            self.log_risk = log_risk
            self.log_theta = falling_root(constraint, self.log_theta, -_LOG_RANGE, _LOG_RANGE, 1e-15)
            if self.log_theta == _LOG_RANGE:
                raise RuntimeError(
                    f"No multiple of {potential} solves system (6) for {self.problem}. "
                    "The potential must be convex, and grow on both sides of its minimum. A high power also "
                    "needs weights that are not too far from 1."
                )
            return self._resolved_sides()[1] - 1

        left = excess(falling_root(excess, self.log_risk, self._lowest, self._highest))
        recovered = self.log_risk == self._lowest
        if recovered and self._risks.least > self._risks.floor:
            return  # a domain alone can leave the true weights as the only fit, and then there is no θ
        if not (abs(constraint(self.log_theta)) < 1e-6 and (recovered or abs(left) < 1e-6)):
            raise RuntimeError(
                f"System (6) has no solution for {potential} on {self.problem}. If the potential has a "
                "bounded domain, no weights inside it may fit the data."
            )

    def _resolved_sides(self) -> tuple[float, float]:
        for _ in range(30):
            sides = self._sides(1e-2 * _ACCURACY)
            if sides.resolved and math.isfinite(sides.ratio[0]):
                return float(sides.slope[0]), float(sides.ratio[0])
        raise RuntimeError(
            f"The expectations for {self.shrinkage.potential} on {self.problem} have not converged. "
            "check_potential tells whether its prox is finite and right."
        )

    def _sides(self, tolerance: float) -> Sides:
        """Evaluate the equations, with derivatives moved onto V's density so that η need not be smooth."""
        channel, theta, delta = self.channel(), math.exp(self.log_theta), self.problem.delta
        v, mass, score, noise = channel.v, channel.mass, channel.score, channel.tau**2
        w = self.shrinkage(v, channel.level, theta)
        pull, slopes = v - w, channel.slopes(w)
        drift = self.shrinkage.drift(v, w, slopes)

        # With the pull V − η(V): E[η′] = 1 + E[pull·ξ], and the left side of (6b) is E[pull²/τ²].
        by_score, by_pull = mass * score, mass * pull / noise
        slope = np.array(
            [
                1 + (by_score * pull).sum(),
                (mass * slopes * channel.curvature * noise).sum() / 2,
                -(by_score * drift).sum(),
            ]
        )
        square = (by_pull * pull).sum()
        pulled = np.array(
            [square, (by_score * pull * (slopes - 1)).sum() - square, -2 * (by_pull * drift).sum()]
        )
        noise_share = self.problem.sigma**2 / math.exp(self.log_risk)
        ratio = (pulled + 2 * slope - [1, 0, 0]) / delta + [noise_share, -noise_share, 0]

        rough = channel.roughness(w) - _ROUNDING * np.abs(v[:, 0])
        errors = rough * (np.abs(by_score) + np.abs(by_pull)).sum(axis=1)
        far = min(abs(slope[0] / delta - 1) + abs(ratio[0] - 1), 1)
        rows, columns = channel.splits(errors / (delta * max(tolerance, 1e-5 * far**2)))
        if len(rows) and v.size < _MOST_NODES:
            level = channel.level[rows]
            points = self.shrinkage.graph(v[rows, columns], w[rows, columns], level, theta)
            self._graph = np.hstack([self._graph, points])
            self._graph_level = np.concatenate([self._graph_level, level])
        return Sides(slope, ratio, not len(rows))


def falling_root(
    function: Callable[[float], float],
    start: float,
    lowest: float,
    highest: float,
    tolerance: float = 1e-10,
    stride: float = 0.5,
) -> float:
    """Return where a function falls through zero, or the limit that it reaches first."""
    known: dict[float, float] = {}

    def remembered(x: float) -> float:
        # A finer quadrature could flip the sign at a bracket's end.
        if x not in known:
            known[x] = function(x)
        return known[x]

    here, stride = start, stride if remembered(start) > 0 else -stride
    while here != (highest if stride > 0 else lowest):
        there = min(max(here + stride, lowest), highest)
        if remembered(there) * stride < 0:
            return float(brentq(remembered, here, there, xtol=tolerance))
        here, stride = there, 2 * stride
    return here
