"""The inverse of a mirror map that has no closed form, as a loop inside the kernel."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor

from smd.potentials.roots import Search, bits_of

_SECANT_STEPS = 4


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
    """Do as `invert`, whose loops depend on the data, in a fixed number of turns.

    From a point that is `near`, the secant method is tried first, and bisection finds what that misses.
    """
    if near is None:
        return _bisect(recorder, function, goal)
    found, root = _secant(recorder, function, goal, *near)
    return recorder.likely(found, root, _bisect(recorder, function, goal))


def _secant(
    recorder: Recorder, function: Callable[[Tensor], Tensor], goal: Tensor, start: Tensor, height: Tensor
) -> tuple[Tensor, Tensor]:
    """Return where the secant method has reached the root to within rounding, and what it has reached."""

    def step(last: Tensor, last_miss: Tensor, x: Tensor, miss: Tensor) -> tuple[Tensor, ...]:
        new = torch.where(miss == last_miss, x, x - miss * (x - last) / (miss - last_miss))
        return x, miss, new, function(new) - goal

    first = start + (goal - height)  # a scaled potential's curvature is near 1
    *_, x, miss = recorder.repeat(_SECANT_STEPS, step, start, height - goal, first, function(first) - goal)
    # A steep function skips duals, so the root may lie between this float and the next towards it.
    neighbour = torch.where(miss * x.sign() < 0, bits_of(x) + 1, bits_of(x) - 1).view(x.dtype)
    other_miss = function(neighbour) - goal
    bracketed = ((miss < 0) & (other_miss >= 0)) | ((miss > 0) & (other_miss <= 0))
    found = (bracketed & (x != 0)) | (miss.abs() < torch.finfo(goal.dtype).eps * goal.abs())
    return found, torch.where(other_miss.abs() < miss.abs(), neighbour, x)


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
    over, under, odd = bisection.miss(high), -bisection.miss(low), (bits_of(low) & 1) == 1
    nearer = torch.where((over < under) | ((over == under) & odd), high, low)
    return bisection.root(low, torch.where(high == ceiling, math.inf, nearer))


def _ceiling(function: Callable[[Tensor], Tensor], side: int, dtype: torch.dtype) -> float:
    """Return a size up to which a formula is of use. Further out, a part of it may overflow and it falls."""
    largest = torch.finfo(dtype).max
    sizes = torch.arange(0, math.log2(largest) - 1, dtype=dtype, device="cpu").exp2()
    heights = (side * function(side * sizes)).nan_to_num(largest)
    falls = heights.diff() < -1e-3 * heights[:-1].abs()
    return float(sizes[:-1][falls][0]) if falls.any() else math.inf
