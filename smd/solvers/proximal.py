"""The minimiser, step size, Jacobian, gap and line search that the proximal-point solvers share.

Adding |w − centre|² / 2t to the potential makes the weights prox(centre + t·z, t), a function of the dual
z with a bounded slope, even where ψ is straight. `newton.py` and `lagrangian.py` both work that way.
"""

import math

import torch
from torch import Tensor

from smd.potentials import Potential


def minimiser(potential: Potential, like: Tensor) -> Tensor:
    """Return the weights at which the potential is least."""
    if potential.homogeneous_degree() is not None:
        return torch.zeros_like(like)
    argmin = potential.inverse(torch.zeros_like(like)).flatten()
    if not argmin.isfinite().all():
        raise ValueError(f"{potential} has no minimum. A potential must grow on both sides.")
    return argmin


def typical_step(potential: Potential, argmin: Tensor, size: Tensor) -> float:
    """Return the ratio of a weight to its dual, for weights at this distance from the potential's minimum."""
    rises = torch.cat([potential.mirror(argmin + side * size).flatten().abs() for side in (1, -1)])
    return float(size / rises[rises.isfinite() & (rises > 0)].median().nan_to_num(1))


def prox_slopes(potential: Potential, t: float | Tensor, v: Tensor, weights: Tensor, size: Tensor) -> Tensor:
    """Return the diagonal of the Jacobian of prox(v, t), whose value is `weights`, by a finite difference."""
    nudge = 1e-7 * (v.abs() + size)
    return ((potential.prox(v + nudge, t).flatten() - weights) / nudge).clamp(0, 1)


def fenchel_gap(
    potential: Potential, weights: Tensor, subgradient: Tensor, dual: Tensor
) -> tuple[float, Tensor]:
    """Bound Σ ψ(w) + ψ*(z) − w·z from above without cancellation, given a `subgradient` of ψ at the weights.

    Where ψ′ levels off, z must first shrink into its range. The factor is returned with the bound.
    """
    if potential.homogeneous_degree() == 1:
        limits = potential.mirror(torch.ones_like(dual)).flatten()
        shrink = 1 / max(1.0, float((dual.abs() / limits).max()))
        return shrink, weights.abs() @ (limits - shrink * dual * weights.sign()).abs()
    for shrink in (1.0, 1 - 1e-14 - 2 * float((subgradient - dual).abs().max() / dual.abs().max())):
        gap = (
            ((weights - potential.inverse(shrink * dual).flatten()) * (subgradient - shrink * dual))
            .abs()
            .sum()
        )
        if gap.isfinite():
            break
    return shrink, gap


def line_search(
    potential: Potential,
    t: float | Tensor,
    v: Tensor,
    weights: Tensor,
    direction: Tensor,
    ascent: float,
    curvature: float = 0.0,
) -> tuple[float, Tensor]:
    """Return a step along the dual's direction that is near the top of the dual function, and its weights.

    `ascent` is the dual function's slope at the start, and `curvature` is the part of its curvature that a
    penalty adds.
    """
    low, low_rate, high, high_rate, step = 0.0, 1.0, math.inf, -1.0, 1.0
    best = 0.0, weights
    for _ in range(60):
        moved = potential.prox(v + step * t * direction, t).flatten()
        # The dual function's slope, as a share of that at the start.
        rate = float(1 - (direction @ (moved - weights) + step * curvature) / ascent)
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
