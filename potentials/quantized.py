"""Training to a grid of a few bits."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from smd.potentials.target import Pattern, Target, as_steps

_CLIPPING = 0.2  # the part of the ramp over which weights beyond the outermost levels are drawn in


class Grid(NamedTuple):
    """The levels scale·k, for k = lowest, lowest + spacing, …, highest.

    Attributes:
        per_mean: The scale over the duals' mean size, unless a smaller scale already covers the largest dual.
    """

    lowest: int
    highest: int
    spacing: int
    per_mean: float


_GRIDS: dict[int | str, Grid] = {
    1: Grid(-1, 1, 2, 1.0),
    "ternary": Grid(-1, 1, 1, 1.5),
    2: Grid(-3, 3, 2, 0.65),
    3: Grid(-4, 3, 1, 0.9),
    4: Grid(-8, 7, 1, 0.6),
    8: Grid(-128, 127, 1, 1.0),
}


@dataclass(frozen=True, repr=False)
class Quantized(Target):
    """Trains until every weight lies exactly on a uniform grid.

    The map from z to w is flat at each level, and climbs to the next over a part of the gap that falls from
    all to none between 30% and 80% of the run. That is PARQ (Jin et al., 2025). The levels are a scale times
    ±1 for one bit, 0 and ±1 for "ternary", ±1 and ±3 for two bits, and else the signed integers of that many
    bits. The scale follows the duals' mean size. Biases and norm gains stay on `Lp(2)`.

    Args:
        bits: 1, "ternary", 2, 3, 4 or 8.
        steps: The number of optimizer steps in the run.
        by: Whether there is a scale for each "tensor", or for each output "channel" along dimension 0.

    Examples:
        >>> from smd import SMD
        >>> weight = torch.linspace(-1, 2, 12).view(3, 4).requires_grad_()
        >>> optimizer = SMD([weight], lr=0.01, potential=Quantized("ternary", steps=10))
        >>> for _ in range(10):
        ...     weight.sum().backward()
        ...     optimizer.step()
        >>> len(weight.unique())
        3
    """

    bits: int | Literal["ternary"]
    steps: int
    by: Literal["tensor", "channel"] = "tensor"

    def __post_init__(self) -> None:
        if isinstance(self.bits, bool) or self.bits not in list(_GRIDS):
            raise ValueError(f'Quantized\'s bits must be 1, "ternary", 2, 3, 4 or 8, got {self.bits!r}.')
        object.__setattr__(self, "bits", "ternary" if self.bits == "ternary" else int(self.bits))
        object.__setattr__(self, "steps", as_steps("Quantized", self.steps))
        if self.by not in ("tensor", "channel"):
            raise ValueError(f'Quantized\'s by must be "tensor" or "channel", got {self.by!r}.')

    def __repr__(self) -> str:
        return (
            f"Quantized({self.bits!r}, steps={self.steps}" + ", by='channel'" * (self.by == "channel") + ")"
        )

    @property
    def pattern(self) -> Pattern:
        return "row grid" if self.by == "channel" else "tensor grid"

    @property
    def ramp_shares(self) -> tuple[float, float]:
        return 0.3, 0.8

    def scale_of(self, mean: Tensor, largest: Tensor) -> Tensor:
        """Return the grid's scale for duals of this mean and this greatest size, rounded to float32."""
        grid = _GRIDS[self.bits]
        return torch.minimum(grid.per_mean * mean, largest / grid.highest).float().to(mean.dtype)

    def weight_of(self, z: Tensor, scale: Tensor, progress: Tensor) -> Tensor:
        """Return the weight of a dual."""
        middle, offset, beyond = self._place(z, scale)
        half, slope = _GRIDS[self.bits].spacing / 2, self._outer_slope(progress)
        climbing = (middle + (offset * (1 / (1 - progress))).clamp(-half, half) + slope * beyond) * scale
        level = (middle + torch.where(offset < 0, -half, half)).float() * scale.float()
        return torch.where(progress == 0, z, torch.where(progress < 1, climbing, level.to(z.dtype)))

    def dual_of(self, w: Tensor, scale: Tensor, progress: Tensor) -> Tensor:
        """Return a dual that has this weight, or else the nearest weight that the map can give."""
        middle, offset, beyond = self._place(w, scale)
        slope = self._outer_slope(progress)
        dual = middle + torch.where(
            beyond == 0, offset * (1 - progress), offset + beyond / slope.clamp(min=0.1)
        )
        return torch.where((progress > 0) & (progress < 1) & (scale > 0), dual * scale, w)

    def _place(self, x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split x / scale into the middle of its gap, the offset from there, and what is beyond the grid."""
        lowest, highest, spacing, _ = _GRIDS[self.bits]
        ratio = x * torch.where(scale > 0, 1 / scale, 0)
        inside = ratio.clamp(lowest, highest)
        gap = (
            ((inside - lowest) * (1 / spacing)).clamp(max=(highest - lowest) / spacing - 1).int().to(x.dtype)
        )
        middle = gap * spacing + (lowest + spacing / 2)
        return middle, inside - middle, ratio - inside

    @staticmethod
    def _outer_slope(progress: Tensor) -> Tensor:
        return (1 - progress / _CLIPPING).clamp(min=0)
