"""Any potential, by Newton's method on the dual of a proximal-point problem.

Adding |w − centre|² / 2t to the potential makes the weights prox(centre + t·z, t), a function of the dual
z with a bounded slope, even where ψ is straight. The centre follows the weights and t grows, which
takes the added term to zero.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.cholesky import factorise, solve
from smd.solvers.equations import Candidate, Equations
from smd.solvers.hull import norm
from smd.solvers.rank import PROMISED

_STEPS = 1000
_ENDLESS = 1e30
# t is a multiple of the weights' size over the duals'. Past the last, rounding in t·z would show.
_FIRST_BOOST, _GROWTH, _LAST_BOOST = 3.0, 10.0, 1e7
_SETTLED = 0.03  # the centre moves once the residual is this share of the distance to it


def least_potential(equations: Equations, potential: Potential) -> Iterator[Candidate]:
    """Yield ever better solutions."""
    rows, labels = equations.rows, equations.labels
    bottom = potential.inverse(torch.zeros_like(equations.shortest)).flatten()
    if not bottom.isfinite().all():
        raise ValueError(f"{potential} has no minimum. A potential must grow on both sides.")
    centre, multipliers, boost = bottom, torch.zeros_like(labels), _FIRST_BOOST
    yield Candidate(bottom, multipliers, 0.0)

    size, scale = (equations.shortest - bottom).square().mean().sqrt(), (labels - rows @ bottom).norm()
    rises = torch.cat([potential.mirror(bottom + side * size).flatten().abs() for side in (1, -1)])
    t = boost * float(size / rises[rises.isfinite() & (rises > 0)].median().nan_to_num(1))
    v, weights, settled, least = centre, bottom, math.inf, potential.value(bottom)
    residual = math.inf
    for _ in range(_STEPS):
        misses, nudge = labels - rows @ weights, 1e-7 * (v.abs() + size)
        slopes = ((potential.prox(v + nudge, t).flatten() - weights) / nudge).clamp(0, 1)
        # At a kink the slope is zero, and too many of those would leave the equations singular.
        floor = 1e-6 * (misses.norm() / scale).clamp(1e-10, 1) * slopes.mean() + 1e-30
        change = solve(factorise(rows, t * (slopes + floor)), misses)
        step, weights = _line_search(potential, t, v, weights, change @ rows, float(change @ misses))
        if (step == 0 and centre is weights) or (step > _ENDLESS and potential.domain != Potential.domain):
            return  # rounding has stopped it, or the dual function has no top as nothing fits the data
        multipliers = multipliers + step * change
        dual = multipliers @ rows
        misses, own = labels - rows @ weights, dual - (weights - centre) / t
        shrink, fenchel = _fenchel_gap(potential, weights, own, dual)
        # A formula for ψ may cancel near its minimum, where the slopes still tell how far it has risen.
        rise = (potential.value(weights) - least).sum().maximum(own @ (weights - bottom) / 1e3)
        yield Candidate(weights, shrink * multipliers, float((fenchel + (multipliers @ misses).abs()) / rise))

        reach, previous, residual = (weights - bottom).norm(), residual, float(misses.norm() / scale)
        # A weight at an end of the domain has a dual of any size, which grows whenever t shrinks.
        inside = (weights > potential.domain[0]) & (weights < potential.domain[1])
        unit, before = float(reach / norm(dual * inside if inside.any() else dual, 2)), t
        if residual < min(_SETTLED * (weights - centre).norm() / reach, max(settled / 2, 1e-8)):
            centre, boost, settled = weights, min(_GROWTH * boost, _LAST_BOOST), residual
            t = boost * unit
        elif step == 0 or previous / 2 < residual < PROMISED:  # only rounding is left, which grows with t
            centre = weights
        elif t > 10 * boost * unit > 0:
            t = boost * unit
        v = centre + t * dual
        if t != before or centre is weights:
            weights = potential.prox(v, t).flatten()


def _fenchel_gap(potential: Potential, weights: Tensor, own: Tensor, dual: Tensor) -> tuple[float, Tensor]:
    """Bound Σ ψ(w) + ψ*(z) − w·z from above without cancellation, given the weights' `own` duals.

    Where ψ′ levels off, z must first shrink into its range. The factor is returned with the bound.
    """
    for shrink in (1.0, 1 - 1e-14 - 2 * float((own - dual).abs().max() / dual.abs().max())):
        gap = ((weights - potential.inverse(shrink * dual).flatten()) * (own - shrink * dual)).abs().sum()
        if gap.isfinite():
            break
    return shrink, gap


def _line_search(
    potential: Potential, t: float, v: Tensor, weights: Tensor, direction: Tensor, ascent: float
) -> tuple[float, Tensor]:
    """Return a step along the dual's direction that is near the top of the dual function, and its weights."""
    low, low_rate, high, high_rate, step = 0.0, 1.0, math.inf, -1.0, 1.0
    best = 0.0, weights
    for _ in range(60):
        moved = potential.prox(v + step * t * direction, t).flatten()
        rate = float(1 - direction @ (moved - weights) / ascent)  # as a share of that at the start
        if (-0.1 if step == 1 else -0.01) <= rate <= 0.1:
            return step, moved
        if rate > 0:
            low, low_rate, best = step, rate, (step, moved)
        else:
            high, high_rate = step, rate
        share = low_rate / (low_rate - high_rate)
        step = (
            4 * step if high == math.inf else low + (high - low) * (min(share, 0.8) if share > 0.2 else 0.2)
        )
    return best
