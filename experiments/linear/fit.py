"""Train many linear models with SMD, as one tensor, until each interpolates its data."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smd import SMD
from smd.potentials import Potential

_FIRST_RATE = 1e-3  # the features have unit variance, and the rate soon grows
_GROWTH = 1.05


@dataclass(frozen=True)
class Fit:
    """The trained models' `weights`, whether each `converged`, and the number of `steps`."""

    weights: Tensor
    converged: Tensor
    steps: int


def fit(
    features: Tensor,
    labels: Tensor,
    potential: Potential,
    *,
    momentum: float,
    tolerance: float,
    max_steps: int,
    on_step: Callable[[int, Tensor], None] = lambda step, residuals: None,
) -> Fit:
    """Run full-batch SMD from the potential's minimum, on features (runs, m, n) and labels (runs, m).

    Each run has its own step size, by which its gradient is multiplied. Its dual thus stays in the row
    space of its features, which is what makes the limit the minimum-potential interpolator.
    `on_step` gets each run's residual relative to its labels.
    """
    runs, _, n = features.shape
    weights = potential.inverse(features.new_zeros(runs, n))
    # With plain momentum and a varying step size, some runs at p = 3 never settle.
    optimizer = SMD(
        [weights], lr=1.0, momentum=momentum, nesterov=momentum > 0, potential=potential, scale=None
    )
    rates = features.new_full((runs,), _FIRST_RATE)
    label_sizes = labels.norm(dim=1).clamp(min=torch.finfo(labels.dtype).tiny)
    before = None
    for step in range(max_steps + 1):
        errors = (weights[:, None] @ features.mT)[:, 0] - labels
        residuals = errors.norm(dim=1) / label_sizes
        on_step(step, residuals)
        if step == max_steps or not (residuals > tolerance).any():
            break
        now = (weights.clone(), potential.mirror(weights), errors)
        if before is not None:
            # The curvature along the last step jumps as soon as a direction turns unstable.
            moved, dual_moved, errors_moved = (new - old for new, old in zip(now, before, strict=True))
            safe_rates = (moved * dual_moved).sum(dim=1) / (2 * errors_moved.square().sum(dim=1))
            rates = torch.fmin(_GROWTH * rates, torch.where(safe_rates > 0, safe_rates, torch.nan))
        before = now
        weights.grad = ((rates[:, None] * errors)[:, None] @ features)[:, 0]
        optimizer.step()
    return Fit(weights, residuals <= tolerance, step)
