"""The minimum-potential interpolator."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials import Lp, Potential
from smd.potentials.base import require_potential
from smd.solvers.candidates import Candidate, best_of
from smd.solvers.equations import Equations, relative_residual
from smd.solvers.errors import NotConvergedError
from smd.solvers.estimates import Fitted, LeaveOneOut
from smd.solvers.inputs import as_equations, epsilon, require_suitable, unshared
from smd.solvers.interior import basis_pursuit, minimum_linf
from smd.solvers.newton import least_potential
from smd.solvers.rank import PROMISED, Rounding, constraints, fits
from smd.solvers.samples import Samples

_AIM = 1e-13  # the weights err by about the gap's square root


@dataclass(frozen=True, eq=False)
class Interpolator(LeaveOneOut):
    """The result of `interpolate`, in float64 tensors on the data's device.

    If y has several columns, so has each tensor, and the residual and the gap are the worst column's.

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
    _fitted: Fitted = field(repr=False)


def interpolate(X: ArrayLike | Tensor, y: ArrayLike | Tensor, potential: Potential) -> Interpolator:
    """Return the weights with the least total potential among those that fit the data exactly.

        minimise Σ ψ(wᵢ) subject to X·w = y

    That is where `SMD` ends when it starts at ψ's minimum, at scale 1 and without decay. The gap is below
    1e-6, and so is the residual of the independent equations, scaled to equal sizes. `Lp(1)` gives exact
    zeros, and `Lp(inf)` minimises the largest size.

    Gunasekar, Lee, Soudry and Srebro (2018) prove that mirror descent converges to these weights.

    Args:
        X: The m × n features, as a tensor on any device, an array, a data frame or a sparse matrix. Rows may
            depend on one another, to within the rounding of X's dtype.
        y: The m labels, or an m × k matrix of them, whose columns are fitted one by one.
        potential: Any convex potential, which may vary over the n coordinates.

    Raises:
        InconsistentError: If the equations contradict one another.
        NotConvergedError: If the solver has not converged.
        ValueError: If the data hold NaN or do not match in shape.

    Examples:
        >>> interpolate([[1.0, 2.0, 0.5]], [4.0], Lp(1)).weights
        tensor([0.0000, 2.0000, 0.0000], dtype=torch.float64)
    """
    require_potential(potential)
    features, labels = as_equations(X, y)
    require_suitable(potential, features.shape[1])
    columns = labels.reshape(len(labels), -1)
    of_x, of_y = (Rounding.of(epsilon(given), features.shape) for given in (X, y))
    with torch.inference_mode():  # each call of torch costs a tenth less
        found = interpolators(features, columns, potential, of_x, of_y)
        pairs = zip(columns.T, found, strict=True)
        residual = max(relative_residual(features, column, each.weights) for column, each in pairs)
    weights = torch.stack([each.weights for each in found], dim=1).view(-1, *labels.shape[1:])
    multipliers = torch.stack([each.multipliers for each in found], dim=1).view_as(labels)
    samples, penalty = Samples(features.new_ones(len(features))), labels.new_zeros(())
    fitted = Fitted(
        unshared(features, X), unshared(labels, y), samples, potential, penalty, [found], of_x.mean
    )
    gap = max(each.gap for each in found)
    return Interpolator(weights, features.T @ multipliers, multipliers, residual, gap, fitted)


def interpolators(
    features: Tensor, columns: Tensor, potential: Potential, of_x: Rounding, of_y: Rounding
) -> list[Candidate]:
    """Return the interpolator of each column of labels, for data that have been checked."""
    for choice in constraints(features, columns, of_x, of_y):
        found = [_best(equations, potential) for equations in Equations.of(choice)]
        weights = torch.stack([each.weights for each in found], dim=1)
        if not choice.provisional or fits(choice, features @ weights - columns, columns, of_x, of_y):
            break
    return found


def _best(equations: Equations, potential: Potential) -> Candidate:
    """Return the candidate with the least residual and gap."""

    def scored() -> Iterator[tuple[Candidate, float, float]]:
        for candidate in _candidates(equations, potential):
            if not math.isfinite(residual := equations.residual(candidate.weights)):
                return
            error = max(residual, candidate.gap) if math.isfinite(candidate.gap) else math.inf
            # The residual in the user's units is worth more steps, but cannot turn convergence into failure.
            yield candidate, max(error, min(PROMISED, equations.unscaled_residual(candidate.weights))), error

    best, error = best_of(scored(), _AIM)
    if best is None or error > PROMISED:
        low, high = potential.domain
        bounded = f"It may be that no weights between {low:g} and {high:g} fit the data."
        steep = "X's rows may be too nearly dependent, or the potential too steep, for float64."
        raise NotConvergedError(
            f"interpolate has not converged for {potential}: its residual or gap is {error:.1e}. "
            + (bounded if potential.domain != Potential.domain else steep)
        )
    return best


def _candidates(equations: Equations, potential: Potential) -> Iterator[Candidate]:
    """Choose the method, and return its candidates for X's own weights and rows."""
    p, ones = potential.homogeneous_degree(), torch.ones_like(equations.shortest)
    if p is None:
        found = least_potential(equations, potential)
    elif not equations.shortest.any() or potential.is_euclidean():
        found = iter([Candidate(equations.shortest, equations.shortest_multipliers, 0.0)])
    elif p == 1:
        equations = equations.in_units(1 / potential.mirror(ones).flatten())
        found = basis_pursuit(equations)
    elif p == math.inf:
        if potential.coordinate_shape():
            raise ValueError("Lp(inf) is not a sum, so it cannot be weighted. Scale X's columns instead.")
        found = minimum_linf(equations)
    else:
        equations = equations.in_units(potential.mirror(ones).flatten() ** (-1 / p))  # ψ′(1) is each factor
        # Weights of about 1 keep a high power within float64's range.
        size = equations.shortest.square().mean().sqrt()
        equations, slope = equations.divided(size), size ** (p - 1)
        found = (x._replace(multipliers=x.multipliers * slope) for x in least_potential(equations, Lp(p)))
    return (equations.original(candidate, potential.domain) for candidate in found)
