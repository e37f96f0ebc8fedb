"""Least squares with a potential as the penalty."""

import math
from dataclasses import dataclass, field

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials import Potential
from smd.potentials.base import require_potential
from smd.solvers.candidates import Candidate
from smd.solvers.compression import Compression
from smd.solvers.estimates import Fitted, LeaveOneOut
from smd.solvers.inputs import as_equations, as_matrix, as_tensor, epsilon, require_suitable, unshared
from smd.solvers.interpolation import interpolators
from smd.solvers.penalised import Penalised
from smd.solvers.proximal import minimiser
from smd.solvers.rank import Rounding
from smd.solvers.samples import Samples


@dataclass(frozen=True, eq=False)
class Regression(LeaveOneOut):
    """The result of `regress`, in float64 tensors on the data's device.

    Each tensor has a first axis for the penalties if they are a list, and a last axis for y's columns if it
    has several.

    Attributes:
        weights: The n weights.
        intercept: The intercept, which is 0 unless one was asked for.
        gap: The duality gap, as a share of how far the penalty's term is above its minimum. It is the worst
            over the penalties and the columns.
    """

    weights: Tensor
    intercept: Tensor
    gap: float
    _fitted: Fitted = field(repr=False)

    def predict(self, X: ArrayLike | Tensor) -> Tensor:
        """Return X·weights + intercept, shaped as the weights are but for the number of samples."""
        samples, axis = as_matrix(X).to(self.weights), self._fitted.penalties.ndim
        if samples.shape[1] != (n := self.weights.shape[axis]):
            raise ValueError(f"X has {samples.shape[1]} columns, but the fit had {n}.")
        products = torch.tensordot(samples, self.weights.movedim(axis, 0), dims=1)
        result: Tensor = (products + self.intercept).movedim(0, axis)
        return result


def regress(
    X: ArrayLike | Tensor,
    y: ArrayLike | Tensor,
    potential: Potential,
    penalty: ArrayLike | Tensor,
    *,
    intercept: bool = False,
    sample_weight: ArrayLike | Tensor | None = None,
    start: ArrayLike | Tensor | None = None,
) -> Regression:
    """Return the least-squares fit that has the total potential as its penalty.

        minimise Σᵢ sample_weightᵢ·(yᵢ − xᵢ·w − b)² / 2 + penalty·Σⱼ ψ(wⱼ)

    That is where `SMD` ends with `scale=None`, that summed loss, and `weight_decay=penalty`. The duality gap
    is below 1e-6. `Lp(1)` gives the lasso, with exact zeros, and `Lp(2)` ridge regression.

    Args:
        X: The m × n features, wide or tall, as a tensor on any device, an array, a data frame or a sparse
            matrix. They are used as they are, so standardise columns whose units differ.
        y: The m labels, or an m × k matrix of them, whose columns are fitted one by one.
        potential: Any convex potential that is a sum over the weights. It may vary over the n coordinates.
        penalty: One value, or a path of them in any order, which is solved from the largest down, each fit
            starting from the last. At 0 the fit is the least-squares solution with the least potential.
        intercept: Whether to fit b, which is not penalised. Otherwise b is 0.
        sample_weight: m numbers that are not negative. A weight of 2 is the same as repeating the sample.
        start: Weights near those of the largest penalty. They save steps, and do not change the answer.

    Raises:
        NotConvergedError: If the solver has not converged.
        ValueError: If the data hold NaN or do not match in shape, or a penalty or a weight is negative.

    Examples:
        >>> from smd.potentials import Lp
        >>> X, y = [[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]], [3.0, 0.5, 1.0]
        >>> regress(X, y, Lp(1), penalty=1).weights
        tensor([2.0000, 0.0000], dtype=torch.float64)
        >>> regress(X, y, Lp(2), penalty=[0.1, 1, 10], intercept=True).leave_one_out
        tensor([1.7251, 2.2060, 2.5603], dtype=torch.float64)
    """
    require_potential(potential)
    features, labels = as_equations(X, y)
    require_suitable(potential, features.shape[1])
    penalties, samples = _as_penalties(penalty, potential), _as_samples(sample_weight, intercept, features)
    columns = labels.reshape(len(labels), -1)
    starts = None if start is None else _as_starts(start, features, columns.shape[1])
    of_x, path = Rounding.of(epsilon(X), features.shape), penalties.flatten().tolist()
    with torch.inference_mode():  # each call of torch costs a tenth less
        (rows, means), (targets, offsets) = samples.reduce(features), samples.reduce(columns)
        found = _solve_path(rows, targets, potential, sorted({*path} - {0}, reverse=True), starts)
        if 0 in path:
            found[0] = _least_squares(rows, targets, potential, of_x)
    fits = [found[value] for value in path]
    weights = torch.stack([torch.stack([fit.weights for fit in each], dim=1) for each in fits])
    return Regression(
        weights.view(*penalties.shape, -1, *labels.shape[1:]),
        (offsets - means @ weights).view(penalties.shape + labels.shape[1:]),
        max(fit.gap for each in fits for fit in each),
        Fitted(unshared(features, X), unshared(labels, y), samples, potential, penalties, fits, of_x.mean),
    )


def _solve_path(
    rows: Tensor, targets: Tensor, potential: Potential, penalties: list[float], starts: Tensor | None
) -> dict[float, list[Candidate]]:
    """Return a fit to each column of the targets, for each of some positive, decreasing penalties."""
    if not penalties:
        return {}
    problem = Penalised(rows, potential)
    paths = [
        problem.solve_path(labels, penalties, None if starts is None else starts[:, index])
        for index, labels in enumerate(targets.T)
    ]
    return {penalty: [path[place] for path in paths] for place, penalty in enumerate(penalties)}


def _least_squares(rows: Tensor, targets: Tensor, potential: Potential, of_x: Rounding) -> list[Candidate]:
    """Return the limit of small penalties, which interpolates the part of each target that can be fitted."""
    if not rows.any():
        argmin = minimiser(potential, rows.new_empty(rows.shape[1]))
        return [Candidate(argmin, torch.zeros_like(labels), 0.0) for labels in targets.T]
    exact = Rounding.of(torch.finfo(torch.float64).eps, rows.shape)
    if (compression := Compression.of(rows, of_x)) is None:
        return interpolators(rows, targets, potential, exact, exact)
    fits = interpolators(compression.rows, compression.project(targets), potential, exact, exact)
    return [fit._replace(multipliers=compression.lift(fit.multipliers)) for fit in fits]


def _as_penalties(given: ArrayLike | Tensor, potential: Potential) -> Tensor:
    penalties = as_tensor("penalty", given).to("cpu", torch.float64, copy=True)
    if penalties.ndim > 1 or not penalties.numel() or penalties.min() < 0:
        raise ValueError(f"penalty must be a number or a flat list of them, none negative, got {given!r}.")
    if potential.homogeneous_degree() == math.inf and penalties.any():
        raise ValueError(
            "A penalty needs a potential that is a sum over the weights, and the maximum norm is not one. "
            "Use a high power, such as Lp(20)."
        )
    return penalties


def _as_samples(given: ArrayLike | Tensor | None, intercept: bool, features: Tensor) -> Samples:
    if intercept not in (True, False):
        raise TypeError(f"intercept must be True or False, got {intercept!r}.")
    if given is None:
        return Samples(features.new_ones(len(features)), bool(intercept))
    weights = as_tensor("sample_weight", given).to(features)
    if weights.shape != features.shape[:1]:
        raise ValueError(
            f"sample_weight must have one number for each of X's {len(features)} rows, got shape "
            f"{tuple(weights.shape)}."
        )
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must have no negative number, and must not be all zero.")
    return Samples.of(weights, bool(intercept))


def _as_starts(given: ArrayLike | Tensor, features: Tensor, count: int) -> Tensor:
    starts, n = as_tensor("start", given).to(features), features.shape[1]
    if starts.shape not in ((n,), (n, count)):
        raise ValueError(
            f"start must have one weight for each of X's {n} columns, or a column of those for each of y's, "
            f"got shape {tuple(starts.shape)}."
        )
    return starts.reshape(n, -1).expand(n, count)
