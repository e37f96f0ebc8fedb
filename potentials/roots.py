"""Roots of an increasing elementwise function, for what has no closed form."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

from smd.potentials.devices import widest_float

_ROUNDING = 2 * torch.finfo(torch.float64).eps
_TINY = torch.finfo(torch.float64).tiny


@wrap_torch_function(lambda function, target, near=None: (target,))  # so that a kernel can put its loop here
def invert(
    function: Callable[[Tensor], Tensor], target: Tensor, near: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Return the x at which an increasing elementwise `function` reaches or jumps over `target`.

    The result is infinite where the function never gets there. A NaN from the function counts as
    leaving its domain. The search is in float64 where the device has it, and the result has no gradient.
    A kernel starts from `near`, an x that is likely to be close and the function's value there.
    """
    search = Search(function, target.detach().to(widest_float(target.device)))
    dtype = torch.result_type(target, 1.0)
    # Grow the bracket gently: far out, a formula's intermediate values overflow and it stops increasing.
    bound = torch.ones_like(search.side)
    while (growing := (search.miss(bound) < 0) & bound.isfinite()).any():
        bound = torch.where(growing, 16 * bound, bound)
    low, high = torch.zeros_like(bound), bound
    for _ in range(63 if dtype == torch.float64 else 38):
        low, high = search.halve(low, high)
    return search.root(low, high).to(dtype)


class Search:
    """Bisection for the size of the x at which an increasing function reaches a goal.

    Attributes:
        side: The sign of that x.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], goal: Tensor) -> None:
        gap = goal - function(torch.zeros_like(goal))
        self._function, self._goal = function, goal
        self.side = torch.where(gap < 0, -1.0, torch.ones_like(gap))

    def miss(self, size: Tensor) -> Tensor:
        """Return how far the function is past the goal."""
        return self.side * (self._function(self.side * size) - self._goal)

    def halve(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Halve a bracket's count of floats, which are ordered as their bits are. Any size is found so."""
        start = bits_of(low)
        middle = (start + ((bits_of(high) - start) >> 1)).view(low.dtype)
        short = self.miss(middle) < 0
        return torch.where(short, middle, low), torch.where(short, high, middle)

    def root(self, low: Tensor, size: Tensor) -> Tensor:
        """Return the x of this size, or zero if the bracket's lower end has not moved."""
        return torch.where(self._goal.isnan(), self._goal, self.side * torch.where(low == 0, low, size))


def bits_of(x: Tensor) -> Tensor:
    """Return floats' bits as whole numbers."""
    return x.view(torch.int64 if x.dtype == torch.float64 else torch.int32)


def invert_expanding(function: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Return what `invert` does, in far fewer calls, for a function whose slope is at least 1.

    That slope gives a bracket, which Chandrupatla's method closes. What it leaves open is bisected.
    """
    goal = target.detach().double()
    gap = goal - function(torch.zeros_like(goal)).detach()
    if not gap.isfinite().all():
        return invert(function, target)

    # The newest point and the other end hold the root between them. A kink at zero shows at once.
    other, newest = gap.sign() * _TINY, gap * (1 + 1e-9)
    other_miss, miss = function(other).detach() - goal, function(newest).detach() - goal
    done = other_miss * gap.sign() >= 0
    root, share = torch.zeros_like(gap), (miss / (miss - other_miss)).nan_to_num(0.5).clamp(0.1, 0.9)
    for _ in range(24):
        if done.all():
            break
        trial = newest + share * (other - newest)
        trial_miss = function(trial).detach() - goal
        same = (trial_miss > 0) == (miss > 0)
        dropped, dropped_miss = torch.where(same, newest, other), torch.where(same, miss, other_miss)
        other, other_miss = torch.where(same, other, newest), torch.where(same, other_miss, miss)
        newest, miss = trial, trial_miss
        least = _ROUNDING * (newest / (other - newest)).abs()
        root = torch.where(done, root, newest)
        done = done | (miss.abs() <= _ROUNDING * goal.abs()) | ((least > 0.5) & miss.isfinite())

        across, fall = (newest - other) / (dropped - other), (miss - other_miss) / (dropped_miss - other_miss)
        parabola = miss / (other_miss - miss) * dropped_miss / (other_miss - dropped_miss) + (
            (dropped - newest) / (other - newest) * miss / (dropped_miss - miss)
        ) * (other_miss / (dropped_miss - other_miss))
        safe = (fall * fall < across) & ((1 - fall).square() < 1 - across)
        share = torch.where(safe, parabola, 0.5).clamp(least, 1 - least)
    root = root.to(torch.result_type(target, 1.0))
    return root if done.all() else torch.where(done, root, invert(function, target))


def has_jump(function: Callable[[Tensor], Tensor], grid: Tensor) -> bool:
    """Return whether an increasing `function` jumps, by following each cell into its steeper half."""
    ends = torch.stack([grid[:-1], grid[1:]])
    heights, rises = function(ends), []
    for _ in range(35):
        rises.append(heights[1] - heights[0])
        middle = ends.mean(dim=0)
        height = function(middle)
        left = height - heights[0] > heights[1] - height
        replaced = torch.stack([~left, left])
        ends, heights = torch.where(replaced, middle, ends), torch.where(replaced, height, heights)
    return bool(((rises[-1] > 0.9 * rises[-10]) & (rises[-1] > 1e-6 * rises[0])).any())
