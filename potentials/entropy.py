"""The entropy, whose updates multiply positive weights, and its extension to both signs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from smd.potentials.base import Potential, Units
from smd.potentials.coordinates import as_parameter, describe, matched


@dataclass(frozen=True)
class Entropy(Potential):
    """The potential ψ(w) = w·log(w) − w + 1, under which mirror descent is exponentiated gradient.

    Each step multiplies a weight by a positive factor, so `SMD` refuses to start from one that is
    not positive. The weights are not normalised to sum to 1.

    Exponentiated gradient is due to Kivinen and Warmuth (1997).

    Examples:
        >>> Entropy().inverse(torch.tensor([-1.0, 0.0]))
        tensor([0.3679, 1.0000])
    """

    domain = (0.0, math.inf)
    maps_verified = True

    def value(self, w: Tensor) -> Tensor:
        return torch.where(w < 0, math.inf, torch.xlogy(w, w) - w + 1)

    def mirror(self, w: Tensor) -> Tensor:
        return w.log()

    def inverse(self, z: Tensor) -> Tensor:
        return z.exp()

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        # With w = t·eᵘ the equation is eᵘ + u = x. That is convex, so Newton's method descends to the root.
        step = torch.as_tensor(t, dtype=torch.float64, device=v.device)
        x = v.double() / step - step.log()
        u = torch.minimum(x, x.clamp(min=1).log())
        for _ in range(6):
            power = u.exp()
            u = u - (power + u - x) / (power + 1)
        return (step * u.exp()).to(torch.result_type(v, 1.0))

    def unit_curvature(self) -> float:
        return 1.0

    def needs_dual(self, dtype: torch.dtype) -> bool:
        return True


@dataclass(frozen=True, repr=False)
class Hypentropy(Potential):
    """The potential ψ(w) = w·asinh(w/β) − √(w² + β²) + β.

    Weights well below β move as in SGD. Larger ones move in proportion to their size, as under
    `Entropy`, so a small β favours sparse weights.

    The hyperbolic entropy is from Ghai, Hazan and Singer, "Exponentiated Gradient Meets Gradient Descent"
    (2020).

    Args:
        beta: The size β at which the behaviour changes, or a tensor with one for each coordinate.

    Examples:
        >>> Hypentropy(0.1).inverse(torch.tensor([-3.0, 0.1]))  # β·sinh(z)
        tensor([-1.0018,  0.0100])
    """

    beta: float | Tensor = 1.0

    hyperparameter_names = ("beta",)
    maps_verified = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "beta", as_parameter("Hypentropy's beta", self.beta))

    def __repr__(self) -> str:
        return f"Hypentropy({describe(self.beta)})"

    def value(self, w: Tensor) -> Tensor:
        dual = self.mirror(w)
        return w * (dual - (dual / 2).tanh())  # the roots' difference, in a form that does not cancel

    def mirror(self, w: Tensor) -> Tensor:
        return (w * (1 / matched(self.beta, w))).asinh()

    def inverse(self, z: Tensor) -> Tensor:
        return matched(self.beta, z) * z.sinh()

    def advance_weight(self, w: Tensor, z: Tensor, change: Tensor, units: Units) -> Tensor:
        # For z ≥ 0, sinh(z + δ) − sinh(z) = (e^δ − 1)(e^z + e^(−z−δ)) / 2, which needs no logarithm.
        beta = matched(self.beta, w)
        # This is written as in the mirror map, so that a kernel takes the square root once.
        ratio = w * (1 / units.weight) * (1 / beta)
        exp_dual = ratio.abs() + (1 + ratio * ratio).sqrt()
        ones = torch.ones_like(w)
        outwards = change * (ones / units.dual).copysign(w)
        gain = outwards.expm1() * (exp_dual + 1 / (exp_dual * outwards.exp()))
        return torch.where(change == 0, w, w + gain * (ones * (units.weight * beta / 2)).copysign(w))

    def unit_curvature(self) -> float:
        return (1 + torch.as_tensor(self.beta, dtype=torch.float64, device="cpu") ** 2).rsqrt().mean().item()

    def needs_dual(self, dtype: torch.dtype) -> bool:
        return False
