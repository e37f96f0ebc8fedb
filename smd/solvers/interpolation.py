"""The minimum-potential interpolator."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials import Lp, Potential, Weighted
from smd.potentials.base import require_potential
from smd.potentials.check import require_convex
from smd.potentials.coordinates import at_one, matched
from smd.solvers.equations import PROMISED, Candidate, Equations
from smd.solvers.inputs import as_equations
from smd.solvers.interior import least_maximum, least_sum
from smd.solvers.newton import least_potential

_AIM = 1e-13  # the weights err by about the gap's square root
_PATIENCE = (2, 300)  # steps without progress, with a result in hand and without one


@dataclass(frozen=True, eq=False)
class Interpolator:
    """The result of `interpolate`, in float64 tensors on the data's device.

    Attributes:
        weights: The n weights.
        dual: ψ′ at the weights, which is Xᵀ·multipliers. For ℓ∞ it is a subgradient of max |w|.
        multipliers: The m Lagrange multipliers, which solve the dual problem.
        residual: |X·weights − y| / |y|.
        gap: The duality gap, as a share of how far the total potential is above its minimum.
    """

    weights: Tensor
    dual: Tensor
    multipliers: Tensor
    residual: float
    gap: float


def interpolate(X: ArrayLike | Tensor, y: ArrayLike | Tensor, potential: Potential) -> Interpolator:
    """Return the weights with the least total potential among those that fit the data exactly.

        minimise Σ ψ(wᵢ) subject to X·w = y

    That is where `SMD` ends when it starts at ψ's minimum, at scale 1 and without decay. The residual
    and the gap are below 1e-6. `Lp(1)` gives exact zeros, and `Lp(inf)` minimises the largest size.

    Args:
        X: The m × n features, as a tensor on any device or as an array. Rows may repeat.
        y: The m labels.
        potential: Any convex potential, which may vary over the n coordinates.

    Raises:
        ValueError: If the equations contradict one another, or the data hold NaN or do not match in shape.
        RuntimeError: If the solver has not converged.

    Examples:
        >>> interpolate([[1.0, 2.0, 0.5]], [4.0], Lp(1)).weights
        tensor([0.0000, 2.0000, 0.0000], dtype=torch.float64)
    """
    require_potential(potential)
    features, labels, rounding = as_equations(X, y)
    shape, n = at_one(potential).shape, features.shape[1]
    if shape.numel() not in (1, n) or shape.numel() != (shape[-1] if shape else 1):
        raise ValueError(
            f"{potential} varies over coordinates of shape {tuple(shape)}, but X has {n} columns."
        )
    if type(potential) is not Lp:  # the check takes a tenth of a small problem's time
        require_convex(potential)
    with torch.inference_mode():  # each call of torch costs a tenth less
        weights, multipliers, residual, gap = _best(
            features, labels, Equations(features, labels, rounding), potential
        )
    return Interpolator(weights.clone(), multipliers @ features, multipliers.clone(), residual, gap)


def _best(
    features: Tensor, labels: Tensor, equations: Equations, potential: Potential
) -> tuple[Tensor, Tensor, float, float]:
    """Return the weights, multipliers, residual and gap of the best candidate."""
    best, least, idle = None, math.inf, 0
    for weights, multipliers, gap in _candidates(equations, potential):
        fitted = features @ weights
        # Labels that are all zero give no scale, so the terms that have to cancel do.
        scale = labels.norm() if labels.any() else (features.abs() @ weights.abs()).norm()
        residual = float((fitted - labels).norm() / scale) if scale else 0.0
        error = max(residual, gap) if math.isfinite(residual + gap) else math.inf
        idle = 0 if error < least / 2 else idle + 1
        if error < least:
            best, least = (weights, equations.original(multipliers), residual, gap), error
        if least < _AIM or idle > _PATIENCE[least > PROMISED] or not math.isfinite(residual):
            break
    if best is None or least > PROMISED:
        low, high = potential.domain
        bounded = f"It may be that no weights between {low:g} and {high:g} fit the data."
        raise RuntimeError(
            f"interpolate has not converged for {potential}: its residual or gap is {least:.1e}. "
            + (bounded if potential.domain != Potential.domain else "Try features of more equal sizes.")
        )
    return best


def _candidates(equations: Equations, potential: Potential) -> Iterator[Candidate]:
    """Choose the method."""
    inner, factors = potential, torch.ones_like(equations.shortest)
    while type(inner) is Weighted:
        factors = (factors * matched(inner.factors, factors)).flatten()
        inner = inner.potential
    if not isinstance(inner, Lp):
        yield from least_potential(equations, potential)
    elif not equations.shortest.any() or potential == Lp(2):
        yield Candidate(equations.shortest, equations.shortest_multipliers, 0.0)
    elif inner.p == 1:
        yield from least_sum(equations, factors)
    elif inner.p == math.inf:
        if inner is not potential:
            raise ValueError("Lp(inf) is not a sum, so it cannot be weighted. Scale X's columns instead.")
        yield from least_maximum(equations)
    else:
        # Weights of about 1 keep a high power within float64's range.
        size = equations.shortest.square().mean().sqrt()
        for weights, multipliers, gap in least_potential(equations.divided(size), potential):
            yield Candidate(weights * size, multipliers * size ** (inner.p - 1), gap)
