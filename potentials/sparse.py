"""Training to an exact share of zeros."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import torch
from torch import Tensor

from smd.potentials.target import Pattern, Target, as_steps

_BLOCKS = (2, 4, 8, 16)


@dataclass(frozen=True, repr=False)
class Sparse(Target):
    """Trains until a share of the weights is exactly zero.

        w = sign(z) * max(z⁴ - T⁴, 0)^(1/4)

    The threshold T is the quantile of |z| for a share that rises from 20% to 60% of the run, on the cubic
    schedule of Zhu and Gupta (2017). A pruned weight's dual goes on gathering gradient, so the weight can
    come back. This is the linearized Bregman method (Bungert et al., 2022) with the map of Feather
    (Georgoulakis, Retsinas and Maragos, 2023) at the power 4, whose root is quick.
    Biases and norm gains stay on `Lp(2)`.

    Args:
        share: The share of zeros, from 0 to below 1. One budget serves the parameter group.
        steps: The number of optimizer steps in the run.
        block: For N:M sparsity, the M: that share of every M neighbouring inputs is zero.
        by: "channel" removes that share of each layer's channels or neurons, with all that is tied to them.
            It needs `group_parameters(model, example_input=x)`.

    Examples:
        >>> from smd import SMD
        >>> weight = torch.linspace(-1, 2, 12).view(3, 4).requires_grad_()
        >>> optimizer = SMD([weight], lr=0.01, potential=Sparse(0.75, steps=10))
        >>> for _ in range(10):
        ...     weight.sum().backward()
        ...     optimizer.step()
        >>> int(weight.count_nonzero())
        3
    """

    share: float
    steps: int
    block: int | None = None
    by: Literal["weight", "channel"] = "weight"

    def __post_init__(self) -> None:
        if isinstance(self.share, bool) or not isinstance(self.share, Real):
            raise TypeError(f"Sparse's share must be a number, got {self.share!r}.")
        if not 0 <= self.share < 1:
            raise ValueError(f"Sparse's share of zeros must be from 0 to below 1, got {self.share}.")
        object.__setattr__(self, "share", float(self.share))
        object.__setattr__(self, "steps", as_steps("Sparse", self.steps))
        if self.by not in ("weight", "channel"):
            raise ValueError(f'Sparse\'s by must be "weight" or "channel", got {self.by!r}.')
        if self.block is None:
            return
        if self.by == "channel":
            raise ValueError('Sparse takes a block or by="channel", but not both.')
        if self.block not in _BLOCKS:
            raise ValueError(f"Sparse's block must be one of {_BLOCKS}, got {self.block!r}.")
        object.__setattr__(self, "block", int(self.block))
        if not (self.share * self.block).is_integer():
            raise ValueError(
                f"A share of {self.share:g} is no whole number of a block's {self.block} weights."
            )

    def __repr__(self) -> str:
        rest = f", block={self.block}" if self.block else ", by='channel'" * (self.by == "channel")
        return f"Sparse({self.share:.15g}, steps={self.steps}{rest})"

    @property
    def pattern(self) -> Pattern:
        return "channel" if self.by == "channel" else "block" if self.block else "group"

    @property
    def ramp_shares(self) -> tuple[float, float]:
        return 0.35 if self.by == "channel" else 0.2, 0.6  # a channel cannot come back, so it is chosen later

    def zeros_among(self, count: int) -> int:
        """Return the number of zeros that the target asks of so many weights, rounded up."""
        zeros = math.ceil(self.share * count)
        return zeros - 1 if zeros and (zeros - 1) / count >= self.share else zeros  # the product was rounded

    @staticmethod
    def reached(progress: Tensor) -> Tensor:
        """Return the part of the final share that is due at this progress of the ramp."""
        return 1 - (1 - progress) ** 3

    @staticmethod
    def weight_of(z: Tensor, threshold: Tensor) -> Tensor:
        """Return the weight of a dual. It is zero exactly where |z| is at most the threshold."""
        size = z.abs()
        # In units of T, z² − 1 and then z⁴ − 1 in forms that do not cancel. Where those overflow, w is z.
        excess = (size - threshold) * (1 / threshold)
        squared = excess * (excess + 2)
        shrunk = threshold * (squared * (squared + 2)).sqrt().sqrt()
        return torch.where(size <= threshold, 0, torch.where(shrunk < size, shrunk, size).copysign(z))

    @staticmethod
    def dual_of(w: Tensor, threshold: Tensor) -> Tensor:
        """Return a dual that has this weight."""
        larger, smaller = torch.maximum(w.abs(), threshold), torch.minimum(w.abs(), threshold)
        return torch.where(w == 0, w, (larger * (1 + (smaller / larger) ** 4).sqrt().sqrt()).copysign(w))
