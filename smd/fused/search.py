"""The inverse of a mirror map that has no closed form, as a loop inside the kernel."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from smd.potentials.roots import Search, bits_of, invert

Repeat = Callable[..., tuple[Tensor, ...]]


class Searching(TorchFunctionMode):
    """Replaces `invert`, whose loops depend on the data, with a fixed number of turns of `repeat`."""

    def __init__(self, repeat: Repeat) -> None:
        super().__init__()
        self._repeat = repeat

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._invert if func is invert else func)(*args, **(kwargs or {}))

    def _invert(self, function: Callable[[Tensor], Tensor], goal: Tensor) -> Tensor:
        if function(torch.zeros((), dtype=goal.dtype, device="cpu")).numel() > 1:
            raise NotImplementedError("it varies by coordinate, and has no closed form of `inverse`")
        search = Search(function, goal)
        below, above = (torch.full_like(goal, _ceiling(function, side, goal.dtype)) for side in (-1, 1))
        ceiling = torch.where(search.side < 0, below, above)
        low, high = self._repeat(8 * goal.element_size() - 1, search.halve, torch.zeros_like(goal), ceiling)
        # Always taking one end would push the weights that way by half a bit at every step.
        over, under, odd = search.miss(high), -search.miss(low), (bits_of(low) & 1) == 1
        nearer = torch.where((over < under) | ((over == under) & odd), high, low)
        return search.root(low, torch.where(high == ceiling, math.inf, nearer))


def _ceiling(function: Callable[[Tensor], Tensor], side: int, dtype: torch.dtype) -> float:
    """Return a size up to which a formula is of use. Further out, a part of it may overflow and it falls."""
    largest = torch.finfo(dtype).max
    sizes = torch.arange(0, math.log2(largest) - 1, dtype=dtype, device="cpu").exp2()
    heights = (side * function(side * sizes)).nan_to_num(largest)
    falls = heights.diff() < -1e-3 * heights[:-1].abs()
    return float(sizes[:-1][falls][0]) if falls.any() else math.inf
