"""Theorem 3.1: the risk of the minimum-potential interpolator."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq, fsolve

from smd.potentials import Lp, Potential
from smd.potentials.base import require_potential
from smd.potentials.coordinates import at_one
from smd.theory.channel import Channel
from smd.theory.priors import Array
from smd.theory.problem import Problem

NEGLIGIBLE = 1e-12  # a risk below this share of the ℓ2 risk counts as exact recovery
_TOLERANCE = 1e-9
_LOG_RANGE = 690.0  # of float64


@dataclass(frozen=True)
class Prediction:
    """The solution of system (6).

    Attributes:
        risk: The expected squared error on a new sample, α², noise included.
        excess_risk: The risk less the noise's σ².
        alpha: The paper's α.
        u: The paper's u, which is NaN where the risk is 0.
    """

    risk: float
    excess_risk: float
    alpha: float
    u: float


def predict(problem: Problem, potential: Potential) -> Prediction:
    """Return the risk of the interpolator with the least potential, as m and n grow at a fixed ratio.

    That interpolator is where `SMD` ends when it starts at ψ's minimum, at scale 1 and without decay.
    With V = B + αH/√δ and η = prox(·, θ), Stein's lemma turns system (6) into

        E[η′(V)] = δ        α² = σ² + E[(η(V) − B)²]

    Raises:
        RuntimeError: If the system has no solution that the solver can find.

    Example:
        >>> from smd.theory import SparseGaussian
        >>> round(predict(Problem(delta=0.3, sigma=0.3, prior=SparseGaussian(0.3)), Lp(1)).risk, 4)
        0.9053
    """
    require_potential(potential)
    if at_one(potential).ndim:
        raise ValueError(f"predict needs one ψ for all coordinates, but {potential} varies by coordinate.")
    system = _System(problem, potential)
    log_risk, log_theta = system.solve_fast() or system.solve_surely()
    risk = math.exp(log_risk)
    u = math.sqrt(risk / problem.delta) / math.exp(log_theta) if risk else math.nan
    return Prediction(risk, risk - problem.sigma**2, math.sqrt(risk), u)


class _System:
    """The two equations, in the logarithms of α² and θ."""

    def __init__(self, problem: Problem, potential: Potential) -> None:
        self._problem, self._potential = problem, potential
        self._start = math.log(problem.euclidean_risk)
        self._lowest = math.log(max(problem.noise_floor / 2, NEGLIGIBLE * problem.euclidean_risk))
        self._log_theta = 0.0

    def solve_fast(self) -> tuple[float, float] | None:
        """Try a Newton-like method from the ℓ2 risk. The solution is unique, so any root will do."""

        def gaps(point: Array) -> tuple[float, float]:
            # Steps are measured from 1, because MINPACK sizes its differences relative to the point.
            log_risk, log_theta = np.clip(point + origin, [self._lowest, -_LOG_RANGE], [highest, _LOG_RANGE])
            return self._gaps(self._channel(log_risk), log_risk, log_theta)

        highest = self._start + 30
        self._match_slope(self._start, tolerance=1e-2)
        origin = np.array([self._start, self._log_theta]) - 1
        point, info, *_ = fsolve(
            gaps, np.ones(2), full_output=True, xtol=1e-11, epsfcn=1e-12, factor=1, maxfev=50
        )
        log_risk, log_theta = point + origin
        solved = np.abs(info["fvec"]).max() < _TOLERANCE and self._lowest < log_risk < highest
        return (log_risk, log_theta) if solved else None

    def solve_surely(self) -> tuple[float, float]:
        """Bracket the risk, and inside that θ, in which the first equation is monotone."""
        log_risk = _falling_root(self._match_slope, self._start, self._lowest, self._start + 60, _TOLERANCE)
        if log_risk == math.inf:
            raise RuntimeError(f"The risk of {self._potential} on {self._problem} has no finite solution.")
        return log_risk, self._log_theta

    def _match_slope(self, log_risk: float, tolerance: float = 1e-12) -> float:
        """Solve the first equation for θ, and return the gap left in the second."""
        channel = self._channel(log_risk)
        self._log_theta = _falling_root(
            lambda log_theta: self._gaps(channel, log_risk, log_theta)[0],
            self._log_theta,
            -_LOG_RANGE,
            _LOG_RANGE,
            tolerance,
        )
        if math.isinf(self._log_theta):
            raise RuntimeError(
                f"No multiple of {self._potential} solves equation (6a) for {self._problem}. "
                "The potential must be convex, and grow on both sides of its minimum."
            )
        return self._gaps(channel, log_risk, self._log_theta)[1]

    def _channel(self, log_risk: float) -> Channel:
        return Channel(self._problem, math.exp(log_risk))

    def _gaps(self, channel: Channel, log_risk: float, log_theta: float) -> tuple[float, float]:
        """Return each equation's relative error."""
        estimate = self._prox(channel.v, math.exp(log_theta))
        slope = -np.sum(channel.mass * channel.score * estimate)  # by parts, so η need not be smooth
        risk = (
            self._problem.sigma**2 + channel.doubt + np.sum(channel.mass * (estimate - channel.signal) ** 2)
        )
        return float(slope / self._problem.delta - 1), float(risk / math.exp(log_risk) - 1)

    def _prox(self, v: Array, theta: float) -> Array:
        if isinstance(self._potential, Lp) and self._potential.p == math.inf:
            # The maximum norm is not a sum. It clips all weights at one level, which takes θ's place.
            return np.clip(v, -1 / theta, 1 / theta)
        return self._potential.prox(torch.from_numpy(v), theta).detach().numpy()


def _falling_root(
    function: Callable[[float], float], start: float, lowest: float, highest: float, tolerance: float
) -> float:
    """Return where a function falls through zero, or ±infinity if that is beyond a limit."""
    here, stride = start, 0.5 if function(start) > 0 else -0.5
    while here != (highest if stride > 0 else lowest):
        there = min(max(here + stride, lowest), highest)
        if function(there) * stride < 0:
            return float(brentq(function, here, there, xtol=tolerance))
        here, stride = there, 2 * stride
    return math.copysign(math.inf, stride)
