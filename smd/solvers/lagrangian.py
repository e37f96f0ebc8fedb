"""Least squares with any potential as the penalty, by a semismooth Newton augmented Lagrangian method.

    minimise |y − X·w|² / 2 + λ·Σ ψ(w),    whose multipliers ν solve    X·w + λ·ν = y and ψ′(w) = Xᵀ·ν

The method is that of Li, Sun and Toh for the lasso (2018), with the prox of any potential. As in
`newton.py`, the centre of the proximal term follows the weights, and its step t grows.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from smd.solvers.candidates import Candidate
from smd.solvers.hull import norm
from smd.solvers.jacobian import Jacobian
from smd.solvers.objective import Objective
from smd.solvers.proximal import line_search, prox_slopes, typical_step
from smd.solvers.rank import PROMISED

_STEPS = 1000
# t is a multiple of the weights' size over the duals'. Past the last, rounding in t·z would show.
_FIRST_BOOST, _GROWTH, _LAST_BOOST = 10.0, 10.0, 1e7
_SETTLED = 0.1  # the centre moves once the residual is this share of the distance to it
_EVEN = 30  # the ratio of the columns' squared norms up to which they share one t, which makes a prox faster


def newton_steps(
    objective: Objective, jacobian: Jacobian, squares: Tensor, start: Candidate
) -> Iterator[Candidate]:
    """Yield the candidate after each Newton step.

    Each column's t is divided by its squared norm in `squares`, so that the columns' units do not matter.
    """
    rows, labels, potential, penalty, argmin = objective
    if not (scale := float((labels - rows @ argmin).norm())):
        yield Candidate(argmin, torch.zeros_like(labels), 0.0)
        return
    centre, multipliers, _ = start
    norms, typical = squares.sqrt(), float(squares.median())
    divisors = typical if squares.max() < _EVEN * squares.min() else squares
    sizes, dual = scale / math.sqrt(len(centre)) / norms, multipliers @ rows

    def length(vector: Tensor) -> float:
        return float(norm(vector * norms, 2))

    if dual.any():
        unit = length(centre - argmin) / length(dual / squares)
    else:
        unit = typical_step(potential, argmin, sizes.median()) * typical
    boost, error, settled = _FIRST_BOOST, 1.0, math.inf
    stride = boost * (unit + penalty)
    for _ in range(_STEPS):
        t = stride / divisors
        v = centre + t * dual
        weights = potential.prox(v, t).flatten()
        misfit = labels - rows @ weights - penalty * multipliers
        slopes, step = prox_slopes(potential, t, v, weights, sizes), 0.0
        if slopes.count_nonzero() < len(rows):  # too many kinks leave only the penalty, which may be tiny
            slopes += 1e-6 * min(max(error, 1e-10), 1) * (float(slopes.mean()) or 1)
        change = jacobian.solve(t * slopes, penalty, misfit)
        if (ascent := float(change @ misfit)) > 0:
            curvature = penalty * float(change @ change)
            step, weights = line_search(potential, t, v, weights, change @ rows, ascent, curvature)
            multipliers = multipliers + step * change
        residuals, dual = labels - rows @ weights, multipliers @ rows
        yield objective.certify(weights, residuals, multipliers, dual, dual - (weights - centre) / t)
        if step == 0 and torch.equal(weights, centre):
            return

        # Newton's decrement tells how far the weights have yet to go, however ill conditioned the rows are.
        reach, previous = length(weights - argmin) or scale, error
        error = math.sqrt(stride) * jacobian.decrement(residuals - penalty * multipliers) / reach
        unit = reach / (length(dual / squares) or reach / unit)
        if error < min(_SETTLED * length(weights - centre) / reach, max(settled / 2, 1e-8)):
            centre, boost, settled = weights, min(_GROWTH * boost, _LAST_BOOST), error
            stride = boost * (unit + penalty)
        elif step == 0 or previous / 2 < error < PROMISED:  # only rounding is left, which grows with t
            centre = weights
        elif stride > 10 * boost * (unit + penalty):
            stride = boost * (unit + penalty)
