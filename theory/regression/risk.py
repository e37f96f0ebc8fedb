"""Theorem 3.1: the risk of the minimum-potential interpolator, and of the fit with a penalty."""

import math
from dataclasses import dataclass, field

import numpy as np

from smd.potentials import Lp, Potential
from smd.potentials.base import require_potential
from smd.potentials.check import require_convex
from smd.theory._quadrature.levels import Levels, settle
from smd.theory.regression.problem import Problem
from smd.theory.regression.system import System
from smd.theory.regression.weights import WeightDistribution

_NO_SHRINKAGE = 1e-300  # a θ at which the prox is the identity


@dataclass(frozen=True)
class Prediction:
    """The solution of system (6).

    Attributes:
        risk: The expected squared error on a new sample, α², noise included.
        excess_risk: The risk less the noise's σ².
        alpha: The paper's α.
        u: The paper's u, which is NaN where the risk is 0 and for least squares. For ℓ∞ it is α/√δ times
            the largest weight.
        weights: The distribution of the fitted weights.
    """

    risk: float
    excess_risk: float
    alpha: float
    u: float
    weights: WeightDistribution = field(repr=False, compare=False)


def predict(problem: Problem, potential: Potential, penalty: float = 0.0) -> Prediction:
    """Return the risk of the minimiser of ‖y − Xw‖²/2 + λ·Σψ(wᵢ), as m and n grow at a fixed ratio.

    With V = B + αH/(√δΛ) and η = prox(·, θ/Λ²), Stein's lemma turns system (6) into

        θ·(δ − E[η′(V)]) = λ        α² = σ² + E[Λ²(η(V) − B)²]

    Args:
        problem: The distribution of the data.
        potential: The convex potential ψ.
        penalty: λ, as `regress` takes it. At 0 and δ < 1 the fit is the interpolator with the least
            potential, which `interpolate` returns, and where `SMD` ends when it starts at ψ's minimum, at
            scale 1 and without decay. At 0 and δ > 1 it is least squares.

    Raises:
        ValueError: At δ = 1 with noise and no penalty, where the risk is infinite.
        RuntimeError: If the system has no solution, or the solver has not converged.

    Examples:
        >>> from smd.potentials import Lp
        >>> from smd.theory import SparseGaussian
        >>> round(predict(Problem(delta=0.3, sigma=0.3, prior=SparseGaussian(0.3)), Lp(1)).risk, 4)
        0.9053
        >>> round(predict(Problem(delta=2, sigma=0.5, prior=SparseGaussian(0.2)), Lp(1), penalty=0.2).risk, 4)
        0.364
    """
    require_potential(potential, bound=False)
    if not 0 <= penalty < math.inf:
        raise ValueError(f"penalty must be finite and not negative, got {penalty}.")
    if penalty and potential.homogeneous_degree() == math.inf:
        raise ValueError(
            "A penalty needs a potential that is a sum over the weights, and the maximum norm is not one. "
            "Use a high power, such as Lp(20)."
        )
    if problem.delta >= 1 and not penalty:
        return _least_squares(problem, potential)
    return predict_from(problem, potential, float(penalty), None)


def predict_from(
    problem: Problem, potential: Potential, penalty: float, start: tuple[float, float] | None
) -> Prediction:
    """Return `predict`'s result, warm-started from a guess of α² and θ if there is one."""
    potential, borders = potential.for_spectrum(problem.spectrum.values)
    _check(potential, problem.levels)
    cuts = borders.numpy()
    systems: list[System] = []

    def solve(levels: Levels) -> float:
        systems.append(
            systems[-1].on(levels) if systems else System(problem, potential, levels, start, penalty)
        )
        return systems[-1].solve()

    risk, _ = settle(problem.levels, solve, cuts)
    system = systems[-1]
    u = math.sqrt(risk / problem.delta) / math.exp(system.log_theta) if risk else math.nan
    return Prediction(
        risk, risk - problem.sigma**2, math.sqrt(risk), u, WeightDistribution(system, risk, cuts)
    )


def _least_squares(problem: Problem, potential: Potential) -> Prediction:
    """Return the prediction where the data leave the potential no choice, so that W is V itself."""
    if potential.domain != Potential.domain:
        raise ValueError(
            f"At delta = {problem.delta:g} the least-squares weights may leave the domain of {potential}. "
            "A small penalty predicts the fit that stays inside."
        )
    risk, least, _ = problem.risk_range(penalised=False)
    system = System(problem, Lp(2), problem.levels.reduced(8), (least, _NO_SHRINKAGE))
    weights = WeightDistribution(system, risk, np.empty(0))
    return Prediction(risk, risk - problem.sigma**2, math.sqrt(risk), math.nan, weights)


def _check(potential: Potential, levels: Levels) -> None:
    if not potential.maps_verified:
        require_convex(potential.bind(levels.variances[:: math.ceil(len(levels) / 16), None]))
    if not potential.unbound and potential.coordinate_shape():
        raise ValueError(
            f"predict needs one ψ for all coordinates, but {potential} varies by coordinate. If that is "
            "with their variances, pass it unbound, as optimal_potential and ByVariance give it."
        )
