"""The elastic net, under which mirror descent is the linearized Bregman method."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smd.potentials.base import Potential
from smd.potentials.coordinates import as_parameter, describe, matched


@dataclass(frozen=True, repr=False)
class ElasticNet(Potential):
    """The potential ψ(w) = l1·|w| + w²/2, which gives exact zeros.

    A weight is zero for as long as its dual is within `l1` of zero, and takes SGD's step otherwise.

    The penalty is Zou and Hastie's (2005). Mirror descent with it is the linearized Bregman iteration (Yin,
    Osher, Goldfarb and Darbon, 2008).

    Args:
        l1: The threshold, or a tensor with one for each coordinate.

    Examples:
        >>> ElasticNet(0.5).inverse(torch.tensor([-2.0, 0.25, 1.0]))
        tensor([-1.5000,  0.0000,  0.5000])
    """

    l1: float | Tensor = 1.0

    hyperparameter_names = ("l1",)
    maps_verified = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "l1", as_parameter("ElasticNet's l1", self.l1, zero_allowed=True))

    def __repr__(self) -> str:
        return f"ElasticNet({describe(self.l1)})"

    def value(self, w: Tensor) -> Tensor:
        return matched(self.l1, w) * w.abs() + w * w / 2

    def mirror(self, w: Tensor) -> Tensor:
        return w + matched(self.l1, w) * w.sign()

    def inverse(self, z: Tensor) -> Tensor:
        return _shrink(z, matched(self.l1, z))

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        return _shrink(v, t * matched(self.l1, v)) / (1 + t)

    def unit_curvature(self) -> float:
        return 1.0

    def needs_dual(self, dtype: torch.dtype) -> bool:
        return True


def _shrink(x: Tensor, threshold: float | Tensor) -> Tensor:
    excess = x.abs() - threshold
    return torch.where(excess <= 0, 0, excess.copysign(x))
