"""Potentials that move during training, until the weights have a chosen sparsity or bit width."""

from abc import abstractmethod
from numbers import Integral
from typing import Literal

import torch
from torch import Tensor

from smd.potentials.base import Potential, moving_error

# What shares one threshold or one grid: the parameter group, a block of inputs, a set of tied channels,
# a tensor's grid, or the grid of a slice along dimension 0.
Pattern = Literal["group", "block", "channel", "tensor grid", "row grid"]


class Target(Potential):
    """A potential that the optimizer moves by a schedule, while the duals stay.

    It starts as `Lp(2)`. Its maps depend on the step and on the other weights, so it has no fixed ψ.

    Attributes:
        steps: The length of the run.
    """

    steps: int
    moves = maps_verified = True

    def value(self, w: Tensor) -> Tensor:
        raise moving_error(self)

    def coordinate_shape(self) -> torch.Size:
        return torch.Size()

    @property
    @abstractmethod
    def pattern(self) -> Pattern:
        """What shares one threshold or one grid."""

    @property
    @abstractmethod
    def ramp_shares(self) -> tuple[float, float]:
        """The shares of the run at which the ramp starts and ends. Before it, training is dense."""

    @property
    def ramp(self) -> tuple[int, int]:
        """The last plain step, and the first from which the target holds."""
        start, end = (share * self.steps for share in self.ramp_shares)
        return max(1, round(start)), max(1, round(end))

    def applies_to(self, shape: torch.Size) -> bool:
        """Return whether a tensor of this shape is a matrix or a kernel, and not a bias or a norm's gain."""
        return len(shape) == 2 or sum(size > 1 for size in shape) > 1


def progress_at(step: Tensor, start: float | Tensor, end: float | Tensor) -> Tensor:
    """Return how far a ramp has come at a step, from 0 to 1."""
    return torch.where(step >= end, 1, ((step - start) / (end - start)).clamp(min=0))


def as_steps(name: str, steps: object) -> int:
    """Return the length of a run, which must be a whole number that float32 can count to."""
    if isinstance(steps, bool) or not isinstance(steps, Integral):
        raise TypeError(f"{name}'s steps must be the run's whole number of optimizer steps, got {steps!r}.")
    if not 1 <= int(steps) <= 2**24:
        raise ValueError(f"{name}'s steps must be from 1 to {2**24:,}, got {steps}.")
    return int(steps)
