"""Theorem 3.1: the risk of the minimum-potential interpolator."""

import math
from dataclasses import dataclass, field

from smd.potentials import Potential
from smd.potentials.base import require_potential
from smd.potentials.check import require_convex
from smd.theory.levels import Levels, settle
from smd.theory.problem import Problem
from smd.theory.system import System
from smd.theory.weights import WeightDistribution


@dataclass(frozen=True)
class Prediction:
    """The solution of system (6).

    Attributes:
        risk: The expected squared error on a new sample, α², noise included.
        excess_risk: The risk less the noise's σ².
        alpha: The paper's α.
        u: The paper's u, which is NaN where the risk is 0. For ℓ∞ it is α/√δ times the largest weight.
        weights: The distribution of the interpolator's weights.
    """

    risk: float
    excess_risk: float
    alpha: float
    u: float
    weights: WeightDistribution = field(repr=False, compare=False)


def predict(problem: Problem, potential: Potential) -> Prediction:
    """Return the risk of the interpolator with the least potential, as m and n grow at a fixed ratio.

    That interpolator is what `interpolate` returns, and where `SMD` ends when it starts at ψ's minimum,
    at scale 1 and without decay. With V = B + αH/(√δΛ) and η = prox(·, θ/Λ²), Stein's lemma turns
    system (6) into

        E[η′(V)] = δ        α² = σ² + E[Λ²(η(V) − B)²]

    Raises:
        RuntimeError: If the system has no solution, or the solver has not converged.

    Examples:
        >>> from smd.potentials import Lp
        >>> from smd.theory import SparseGaussian
        >>> round(predict(Problem(delta=0.3, sigma=0.3, prior=SparseGaussian(0.3)), Lp(1)).risk, 4)
        0.9053
    """
    require_potential(potential, bound=False)
    return predict_from(problem, potential, None)


def predict_from(problem: Problem, potential: Potential, start: tuple[float, float] | None) -> Prediction:
    """Do the work of `predict`, from a guess of α² and θ if there is one."""
    potential, borders = potential.for_spectrum(problem.spectrum.values)
    _check(potential, problem.levels)
    cuts = borders.numpy()
    systems: list[System] = []

    def solve(levels: Levels) -> float:
        systems.append(systems[-1].on(levels) if systems else System(problem, potential, levels, start))
        return systems[-1].solve()

    risk, _ = settle(problem.levels, solve, cuts)
    system = systems[-1]
    u = math.sqrt(risk / problem.delta) / math.exp(system.log_theta) if risk else math.nan
    return Prediction(
        risk, risk - problem.sigma**2, math.sqrt(risk), u, WeightDistribution(system, risk, cuts)
    )


def _check(potential: Potential, levels: Levels) -> None:
    if not potential.maps_verified:
        require_convex(potential.bind(levels.variances[:: math.ceil(len(levels) / 16), None]))
    if not potential.unbound and potential.coordinate_shape():
        raise ValueError(
            f"predict needs one ψ for all coordinates, but {potential} varies by coordinate. If that is "
            "with their variances, pass it unbound, as optimal_potential and ByVariance give it."
        )
