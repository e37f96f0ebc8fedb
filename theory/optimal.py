"""Theorem 3.6: the potential with the least risk, as a table."""

import numpy as np

from smd.potentials import Tabulated
from smd.theory.bounds import decreasing_score, lower_bound
from smd.theory.channel import Channel
from smd.theory.priors import Array
from smd.theory.problem import Problem
from smd.theory.risk import predict

_CURVE_ERROR = 1e-3  # relative to the spread of the weights and of the duals
_ALLOWED_EXCESS = 0.005  # over the bound, for the sake of curvature
_SLOPE_FLOORS = (3e-2, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6)  # relative to the mirror map's typical slope


def optimal_potential(problem: Problem) -> Tabulated:
    """Return the separable convex potential ψ* whose interpolator has the least risk.

    With ξ the score of V at the bound, made decreasing, equation (13) is the curve

        w(v) = v + t·ξ(v)        ψ*′(w(v)) = −ξ(v)        t = α²/δ − σ²/(1 − δ)

    Where the paper's condition fails, ψ* has straight pieces, across which SMD's weights would jump.
    They get a slight curvature, and the predicted risk stays within 0.5% of `lower_bound`.

    Raises:
        ValueError: If the problem is noiseless and can be recovered exactly, as many potentials then do.

    Example:
        >>> from smd.theory import SparseGaussian
        >>> problem = Problem(delta=0.3, sigma=0.3, prior=SparseGaussian(0.3))
        >>> round(predict(problem, optimal_potential(problem)).risk, 4), round(lower_bound(problem).risk, 4)
        (0.7537, 0.7537)
    """
    risk = lower_bound(problem).risk
    if risk == 0:
        raise ValueError(
            f"There is no unique optimal potential for {problem}: many recover the weights exactly."
        )
    channel = Channel(problem, risk)
    duals = -decreasing_score(channel)
    weights = channel.v - (risk / problem.delta - problem.noise_floor) * duals

    # In these units the curve's typical slope is 1. Without noise, atoms can make the weights constant.
    dual_unit = _spread(duals, channel.mass)
    weight_unit = max(_spread(weights, channel.mass), 1e-3 * _spread(channel.v, channel.mass))
    curve = np.stack([weights / weight_unit, duals / dual_unit])

    # Build outwards from a knot at V's median, so that a symmetric prior has its minimum at exactly 0.
    shares = np.cumsum(channel.mass) - channel.mass / 2
    centre = np.array([[np.interp(0.5, shares, values)] for values in curve])
    centre[np.abs(centre) < _CURVE_ERROR] = 0
    below = _simplify(np.hstack([centre, curve[:, shares < 0.49][:, ::-1]]))
    above = _simplify(np.hstack([centre, curve[:, shares > 0.51]]))
    for floor in _SLOPE_FLOORS:
        lower, upper = (np.cumsum(_bent_pieces(half, floor), axis=1) for half in (-below, above))
        bent_weights, bent_duals = np.hstack([centre - lower[:, ::-1], centre, centre + upper])
        table = Tabulated(bent_weights * weight_unit, bent_duals * dual_unit)
        if predict(problem, table).risk <= (1 + _ALLOWED_EXCESS) * risk:
            return table
    raise RuntimeError(f"No table with usable curvature comes within 0.5% of the bound for {problem}.")


def _spread(values: Array, mass: Array) -> float:
    return float(np.sqrt(mass @ (values - mass @ values) ** 2))


def _simplify(curve: Array) -> Array:
    """Return the few points of a 2 × n curve whose chords stay near it (Ramer–Douglas–Peucker).

    A small table stays in the processor's cache.
    """
    knots, pending = [0], [curve.shape[1] - 1]
    while pending:
        first, last = knots[-1], pending[-1]
        dx, dy = curve[:, first : last + 1] - curve[:, [first]]
        areas = np.abs(dx * dy[-1] - dy * dx[-1])
        if areas.max() > _CURVE_ERROR * np.hypot(dx[-1], dy[-1]):
            pending.append(first + int(areas.argmax()))
        else:
            knots.append(pending.pop())
    return curve[:, knots]


def _bent_pieces(curve: Array, floor: float) -> Array:
    """Return each piece's run and rise, with its slope kept between `floor` and the reciprocal."""
    pieces = np.diff(curve, axis=1)
    return np.maximum(pieces, floor * pieces[::-1])
