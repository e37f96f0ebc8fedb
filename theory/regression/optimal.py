"""Theorem 3.6: the potential with the least risk, as a table for each eigenvalue."""

import math
from typing import Literal, NamedTuple, overload

import numpy as np

from smd.potentials import SpectralTables, Tabulated
from smd.theory._quadrature.channel import Channel
from smd.theory._quadrature.levels import Levels
from smd.theory.priors.base import Array
from smd.theory.regression.bounds import KINKED, decreasing_score, lower_bound
from smd.theory.regression.curve import Curve
from smd.theory.regression.problem import Problem
from smd.theory.regression.risk import predict_from

_ALLOWED_EXCESS = 0.008  # over the bound, for the sake of curvature
_FIRST_FLOOR, _LAST_FLOOR = 3e-2, 1e-10  # under the mirror map's slope, as a share of its typical slope
_MOST_OWN_TABLES = 64  # beyond that, near eigenvalues share a table
_SHARED_WIDTHS = (0.15, 0.04, 0.01)  # of the eigenvalues that share, in their logarithm


class PenalisedPotential(NamedTuple):
    """The best convex `potential`, and the `penalty` that multiplies it in `regress` and `predict`."""

    potential: Tabulated | SpectralTables
    penalty: float


@overload
def optimal_potential(problem: Problem, penalised: Literal[False] = False) -> Tabulated | SpectralTables: ...
@overload
def optimal_potential(problem: Problem, penalised: Literal[True]) -> PenalisedPotential: ...
def optimal_potential(
    problem: Problem, penalised: bool = False
) -> Tabulated | SpectralTables | PenalisedPotential:
    """Return the separable convex potential ψ* with the least risk.

    With ξ the score of V at the bound, made decreasing, equation (13) is the curve

        w(v) = v + t·ξ(v)        ψ*′(w(v)) = −ξ(v)        t = (α²/δ − σ²/(1 − δ)) / Λ²

    Where the paper's condition fails, ψ* has straight pieces, across which SMD's weights would jump.
    They get a slight curvature, and the predicted risk stays within 1% of `lower_bound`.

    If the spectrum has several eigenvalues, ψ* depends on Σᵢᵢ. `predict` takes it as it is, and `SMD`
    and `interpolate` take `.bind(variances)`.

    Args:
        problem: The distribution of the data.
        penalised: Whether to return the best pair of a potential and a penalty, in place of the potential
            with the best interpolator. The penalty is σ², and the curve has t = α²/(δΛ²).

    Raises:
        ValueError: If many potentials are optimal: when a noiseless problem can be recovered exactly, and
            from δ = 1 up without a penalty.

    Examples:
        >>> from smd.theory import SparseGaussian, predict
        >>> problem = Problem(delta=0.3, sigma=0.3, prior=SparseGaussian(0.3))
        >>> round(predict(problem, optimal_potential(problem)).risk, 4), round(lower_bound(problem).risk, 4)
        (0.7537, 0.7537)
        >>> potential, penalty = optimal_potential(problem, penalised=True)
        >>> round(predict(problem, potential, penalty).risk, 4)
        0.7461
    """
    if problem.delta >= 1 and not penalised:
        raise ValueError(
            f"At delta = {problem.delta:g} every potential gives least squares, unless there is a penalty. "
            "Pass penalised=True."
        )
    risk, risks = lower_bound(problem, penalised).risk, problem.risk_range(penalised)
    if risk <= risks.least > risks.floor or (problem.delta >= 1 and not problem.sigma):
        raise ValueError(
            f"There is no unique optimal potential for {problem}: many recover the weights exactly."
        )
    if penalised:
        penalty = problem.sigma**2
        return PenalisedPotential(_tabulate(problem, risk, risk / problem.delta, penalty), penalty)
    return _tabulate(problem, risk, risk / problem.delta - problem.noise_floor, 0.0)


def _tabulate(problem: Problem, risk: float, theta: float, penalty: float) -> Tabulated | SpectralTables:
    """Return ψ* with as much curvature as its risk allows. System (6) holds for the exact ψ* at θ = Λ²·t."""
    few = len(problem.levels) <= _MOST_OWN_TABLES
    for width in (0.0,) if few else _SHARED_WIDTHS:
        levels = problem.levels.representatives(width)
        curves, floor, before = _curves(problem, levels, risk, theta), _FIRST_FLOOR, math.inf
        while floor > _LAST_FLOOR:
            potential = _tables(levels.variances, [curve.knots(floor) for curve in curves])
            excess = predict_from(problem, potential, penalty, (risk, theta)).risk / risk - 1
            if excess <= _ALLOWED_EXCESS:
                return potential
            if not few and before * 0.9 < excess < 0.1:
                break  # the sharing is to blame
            # The excess is about in proportion to the floor, and every bit of curvature speeds SMD up.
            floor, before = floor * min(max(0.9 * _ALLOWED_EXCESS / excess, 0.03), 0.7), excess
    raise RuntimeError(f"No table with usable curvature comes within 1% of the bound for {problem}.")


def _curves(problem: Problem, levels: Levels, risk: float, theta: float) -> list[Curve]:
    channel = Channel(levels, risk / problem.delta, parts=KINKED)
    duals, steps = -decreasing_score(channel), theta / levels.variances
    v, duals, mass = (x[:, 1:] for x in (channel.v, duals, channel.mass))  # neighbouring panels share a node
    return [
        Curve(v[rows].ravel(), duals[rows].ravel(), mass[rows].ravel(), step, min(problem.delta, 1))
        for rows, step in zip(channel.rows_by_level(), steps, strict=True)
    ]


def _tables(variances: Array, knots: list[Array]) -> Tabulated | SpectralTables:
    if len(knots) == 1:
        return Tabulated(*knots[0])
    # The tables must be of one length, so the shorter ones go on along their last piece.
    length = max(table.shape[1] for table in knots)
    longer = [
        np.hstack([table, table[:, -1:] + np.diff(table[:, -2:]) * np.arange(1, length - table.shape[1] + 1)])
        for table in knots
    ]
    order = np.argsort(variances)
    weights, duals = np.stack(longer, axis=1)[:, order]
    return SpectralTables(variances[order], weights, duals)
