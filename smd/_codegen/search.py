"""The inverse of a mirror map that has no closed form, as a loop inside the kernel."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor

from smd.potentials.roots import Search, bits_of

_SECANT_STAGES = (3, 2, 4)  # steps between the tests for convergence


class Recorder(Protocol):
    """The forms of control flow that a trace has."""

    def repeat(self, turns: int, step: Callable[..., Any], *start: Tensor) -> tuple[Tensor, ...]:
        """Record a loop."""

    def likely(self, condition: Tensor, usual: Tensor, otherwise: Tensor) -> Tensor:
        """Record a choice whose second branch is seldom needed."""

    def paused(self) -> AbstractContextManager[None]:
        """Run torch without recording."""


def search(
    recorder: Recorder,
    function: Callable[[Tensor], Tensor],
    goal: Tensor,
    near: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Trace `invert` as loops of fixed length, since a trace cannot branch on the data.

    Given a point `near` the root, the secant method goes first, in stages. A CPU kernel stops at the first
    stage that converges, and bisection is the last.
    """
    if near is None:
        return _bisect(recorder, function, goal)

    def secant_step(last: Tensor, last_residual: Tensor, x: Tensor, residual: Tensor) -> tuple[Tensor, ...]:
        new = torch.where(
            residual == last_residual, x, x - residual * (x - last) / (residual - last_residual)
        )
        return x, residual, new, function(new) - goal

    def refine(stages: tuple[int, ...], *points: Tensor) -> Tensor:
        if not stages:
            return _bisect(recorder, function, goal)
        points = recorder.repeat(stages[0], secant_step, *points)
        return recorder.likely(*_accept(function, goal, *points[2:]), refine(stages[1:], *points))

    start, height = near
    first = start + (goal - height)  # a scaled potential's curvature is near 1
    return refine(_SECANT_STAGES, start, height - goal, first, function(first) - goal)


def _accept(
    function: Callable[[Tensor], Tensor], goal: Tensor, x: Tensor, residual: Tensor
) -> tuple[Tensor, Tensor]:
    """Return where x or the next float is the root to within rounding, and the better of the two."""
    # A steep function skips duals, so the root may lie between this float and the next towards it.
    neighbour = torch.where(residual * x.sign() < 0, bits_of(x) + 1, bits_of(x) - 1).view(x.dtype)
    other_residual = function(neighbour) - goal
    bracketed = ((residual < 0) & (other_residual >= 0)) | ((residual > 0) & (other_residual <= 0))
    found = (bracketed & (x != 0)) | (residual.abs() < torch.finfo(goal.dtype).eps * goal.abs())
    return found, torch.where(other_residual.abs() < residual.abs(), neighbour, x)


def _bisect(recorder: Recorder, function: Callable[[Tensor], Tensor], goal: Tensor) -> Tensor:
    with recorder.paused():
        if function(torch.zeros((), dtype=goal.dtype, device="cpu")).numel() > 1:
            raise NotImplementedError("it varies by coordinate, and has no closed form of `inverse`")
        ceilings = [_ceiling(function, side, goal.dtype) for side in (-1, 1)]
    bisection = Search(function, goal)
    below, above = (torch.full_like(goal, ceiling) for ceiling in ceilings)
    ceiling = torch.where(bisection.side < 0, below, above)
    low, high = recorder.repeat(8 * goal.element_size() - 1, bisection.halve, torch.zeros_like(goal), ceiling)
    # Always taking one end would push the weights that way by half a bit at every step.
    over, under, odd = bisection.residual(high), -bisection.residual(low), (bits_of(low) & 1) == 1
    nearer = torch.where((over < under) | ((over == under) & odd), high, low)
    return bisection.root(low, torch.where(high == ceiling, math.inf, nearer))


def _ceiling(function: Callable[[Tensor], Tensor], side: int, dtype: torch.dtype) -> float:
    """Return the magnitude up to which a formula increases. Beyond it, a term may overflow."""
    largest = torch.finfo(dtype).max
    sizes = torch.arange(0, math.log2(largest) - 1, dtype=dtype, device="cpu").exp2()
    heights = (side * function(side * sizes)).nan_to_num(largest)
    falls = heights.diff() < -1e-3 * heights[:-1].abs()
    return float(sizes[:-1][falls][0]) if falls.any() else math.inf
