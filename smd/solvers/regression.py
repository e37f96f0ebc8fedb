"""Least squares with a potential as the penalty."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.errors import NotConvergedError
from smd.solvers.inputs import as_equations, as_tensor
from smd.solvers.leave_one_out import left_out_residuals
from smd.solvers.penalised import Penalised
from smd.solvers.rank import PROMISED
from smd.solvers.samples import Samples


@dataclass(frozen=True, eq=False)
class Regression:
    """The result of `regress`, in float64 tensors on the data's device.

    Each tensor has a first axis for the penalties if they are a list, and a last for y's columns if it has
    several.

    Attributes:
        weights: The n weights.
        intercept: The intercept, which is zero unless one was asked for.
        gap: The largest relative duality gap.
    """

    weights: Tensor
    intercept: Tensor
    gap: float
    _left_out: Callable[[], tuple[Tensor, Tensor]] = field(repr=False)

    @cached_property
    def _estimates(self) -> tuple[Tensor, Tensor]:
        return self._left_out()

    @property
    def leave_one_out(self) -> Tensor:
        """The estimated test error: the weighted mean square of `leave_one_out_residuals`."""
        return self._estimates[0]

    @property
    def leave_one_out_residuals(self) -> Tensor:
        """Each sample's label, less its prediction by a fit to the other samples."""
        return self._estimates[1]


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
    """Return the minimiser of Σ sample_weightᵢ·(yᵢ − xᵢ·w − b)² / 2 + penalty·Σ ψ(wⱼ).

    `start` holds weights near the answer, which save steps.
    """
    features, labels = as_equations(X, y)
    penalties = as_tensor("penalty", penalty).to(features)
    shares = (
        features.new_ones(len(features))
        if sample_weight is None
        else as_tensor("sample_weight", sample_weight).to(features)
    )
    kept = shares > 0
    samples = Samples(shares[kept].sqrt(), intercept)
    rows, means = samples.reduce(features if kept.all() else features[kept])
    columns, offsets = samples.reduce(labels.reshape(len(labels), -1)[kept])
    problem, found = Penalised(rows, potential), {}
    for index, column in enumerate(columns.T):
        centre, multipliers = problem.bottom, torch.zeros_like(column)
        if start is not None:
            centre = as_tensor("start", start).to(rows).reshape(rows.shape[1], -1)[:, index]
            multipliers = (column - rows @ centre) / penalties.max()
        for value in sorted(set(penalties.flatten().tolist()), reverse=True):
            best, idle = None, 0
            for candidate in problem.iterates(column, value, centre, multipliers):
                least = math.inf if best is None else best.gap
                idle = 0 if candidate.gap < least / 2 else idle + 1
                best = candidate if candidate.gap < least else best
                if candidate.gap < 1e-13 or idle > (2 if least < PROMISED else 300):
                    break
            if best is None or best.gap > PROMISED:
                raise NotConvergedError(f"regress has not converged for {potential}.")
            found[value, index] = best
            centre, multipliers, _ = best
    grid = [[(value, index) for index in range(columns.shape[1])] for value in penalties.flatten().tolist()]
    weights = torch.stack([torch.stack([found[key].weights for key in row], dim=1) for row in grid])
    shape, each = (*penalties.shape, *labels.shape[1:]), (*penalties.shape, -1, *labels.shape[1:])

    def left_out() -> tuple[Tensor, Tensor]:
        residuals = torch.stack(
            [
                torch.stack(
                    [
                        left_out_residuals(
                            rows, columns[:, key[1]], samples, potential, key[0], *found[key][:2]
                        )
                        for key in row
                    ],
                    dim=1,
                )
                for row in grid
            ]
        )
        return (shares[kept] @ residuals.square() / shares.sum()).view(shape), residuals.view(each)

    return Regression(
        weights.view(each),
        (offsets - means @ weights).view(shape),
        max(each.gap for each in found.values()),
        left_out,
    )
