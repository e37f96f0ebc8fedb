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
    while (growing := (search.residual(bound) < 0) & bound.isfinite()).any():
        bound = torch.where(growing, 16 * bound, bound)
    low, high = torch.zeros_like(bound), bound
    for _ in range(63 if dtype == torch.float64 else 38):
        low, high = search.halve(low, high)
    return search.root(low, high).to(dtype)


class Search:
    """Bisection for the magnitude of the x at which an increasing function reaches a target.

    Attributes:
        side: The sign of the root.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], goal: Tensor) -> None:
        gap = goal - function(torch.zeros_like(goal))
        self._function, self._goal = function, goal
        self.side = torch.where(gap < 0, -1.0, torch.ones_like(gap))

    def residual(self, size: Tensor) -> Tensor:
        """Return how far the function is past the goal."""
        return self.side * (self._function(self.side * size) - self._goal)

    def halve(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Return half of a bracket. Bisecting the floats' bits finds a root of any magnitude as quickly."""
        start = bits_of(low)
        middle = (start + ((bits_of(high) - start) >> 1)).view(low.dtype)
        short = self.residual(middle) < 0
        return torch.where(short, middle, low), torch.where(short, high, middle)

    def root(self, low: Tensor, size: Tensor) -> Tensor:
        """Return the x of this size, or zero if the bracket's lower end has not moved."""
        return torch.where(self._goal.isnan(), self._goal, self.side * torch.where(low == 0, low, size))


def bits_of(x: Tensor) -> Tensor:
    """Return the bit patterns of floats as integers."""
    return x.view(torch.int64 if x.dtype == torch.float64 else torch.int32)


def invert_expanding(function: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Invert a function whose slope is at least 1, in far fewer calls than `invert` takes.

    The slope gives a bracket, which Chandrupatla's method (1997) closes. Bisection is the fallback.
    """
    goal = target.detach().double()
    gap = goal - function(torch.zeros_like(goal)).detach()
    if not gap.isfinite().all():
        return invert(function, target)

    # In Chandrupatla's symbols, the newest point x1 and x2 bracket the root, x3 was dropped last, and each f
    # is a residual. The next point is a share t of the way from x1 to x2. A kink at zero shows at once.
    x1, x2 = gap * (1 + 1e-9), gap.sign() * _TINY
    f1, f2 = function(x1).detach() - goal, function(x2).detach() - goal
    done = f2 * gap.sign() >= 0
    root, t = torch.zeros_like(gap), (f1 / (f1 - f2)).nan_to_num(0.5).clamp(0.1, 0.9)
    for _ in range(24):
        if done.all():
            break
        x = x1 + t * (x2 - x1)
        f = function(x).detach() - goal
        same = (f > 0) == (f1 > 0)
        x3, f3 = torch.where(same, x1, x2), torch.where(same, f1, f2)
        x2, f2 = torch.where(same, x2, x1), torch.where(same, f2, f1)
        x1, f1 = x, f
        least = _ROUNDING * (x1 / (x2 - x1)).abs()
        root = torch.where(done, root, x1)
        done = done | (f1.abs() <= _ROUNDING * goal.abs()) | ((least > 0.5) & f1.isfinite())

        # Inverse quadratic interpolation where it is safe, and else bisection.
        xi, phi = (x1 - x2) / (x3 - x2), (f1 - f2) / (f3 - f2)
        t = f1 / (f2 - f1) * f3 / (f2 - f3) + (x3 - x1) / (x2 - x1) * f1 / (f3 - f1) * (f2 / (f3 - f2))
        safe = (phi * phi < xi) & ((1 - phi).square() < 1 - xi)
        t = torch.where(safe, t, 0.5).clamp(least, 1 - least)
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
