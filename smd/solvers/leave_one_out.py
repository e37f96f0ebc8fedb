"""Approximate leave-one-out residuals, from one Newton step away from the fit to all the samples.

With the multipliers ν, D = diag(1/ψ″(w)) and K = X·D·Xᵀ + λ·I, sample i's residual is νᵢ / (K⁻¹)ᵢᵢ. That is
exact for ℓ2. Rahnama Rad and Maleki (2020) analyse the estimate.
"""

import math

import torch
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.cholesky import lower_gram, solve_triangular
from smd.solvers.errors import NoEstimateError
from smd.solvers.samples import Samples


def curvatures(potential: Potential, weights: Tensor) -> Tensor:
    """Return ψ″ by a central difference, which is all but infinite at a kink or an end of the domain."""
    nudge = 1e-5 * weights.abs() + 1e-150
    below, above = weights - nudge, weights + nudge
    secants = (potential.mirror(above) - potential.mirror(below)).flatten() / (above - below)
    inside = (below >= potential.domain[0]) & (above <= potential.domain[1]) & ~secants.isnan()
    return secants.clamp(min=0).where(inside, math.inf)


def left_out_residuals(
    rows: Tensor,
    labels: Tensor,
    samples: Samples,
    potential: Potential,
    penalty: float,
    weights: Tensor,
    multipliers: Tensor,
) -> Tensor:
    """Return each sample's residual under a fit to the others."""
    slopes, squares = 1 / curvatures(potential, weights), torch.einsum("ij,ij->j", rows, rows)
    active = slopes * squares > 1e-14 * penalty
    slopes = slopes.minimum(1e9 * penalty / squares) if penalty else slopes
    columns = rows[:, active].mul_(slopes[active].sqrt())
    if columns.shape[1] >= len(rows):
        gram = lower_gram(columns)
        gram.diagonal().add_(penalty)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            raise NoEstimateError("singular")
        inverse = solve_triangular(factor.T, torch.eye(len(rows)).to(rows), upper=True)
        return (
            samples.expand(multipliers[:, None])[:, 0]
            / samples.expand(inverse).square().sum(dim=1)
            / samples.roots
        )
    gram = lower_gram(columns.T)
    gram.diagonal().add_(penalty)
    basis = solve_triangular(torch.linalg.cholesky(gram), columns.T, upper=False).T
    leverages = samples.expand(basis).square().sum(dim=1) + samples.axis.square()
    return samples.expand((labels - rows @ weights)[:, None])[:, 0] / (1 - leverages) / samples.roots
