"""The inverse of a mirror map that has no closed form, as a loop inside the kernel."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from smd.potentials.roots import Search, bits_of


def search(
    function: Callable[[Tensor], Tensor],
    goal: Tensor,
    repeat: Callable[..., tuple[Tensor, ...]],
    untraced: Callable[[], AbstractContextManager[None]],
) -> Tensor:
    """Do as `invert`, whose loops depend on the data, in a fixed number of turns of `repeat`."""
    with untraced():
        if function(torch.zeros((), dtype=goal.dtype, device="cpu")).numel() > 1:
            raise NotImplementedError("it varies by coordinate, and has no closed form of `inverse`")
        ceilings = [_ceiling(function, side, goal.dtype) for side in (-1, 1)]
    bisection = Search(function, goal)
    below, above = (torch.full_like(goal, ceiling) for ceiling in ceilings)
    ceiling = torch.where(bisection.side < 0, below, above)
    low, high = repeat(8 * goal.element_size() - 1, bisection.halve, torch.zeros_like(goal), ceiling)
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
