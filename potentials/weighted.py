"""A potential that counts for more at some coordinates than at others."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smd.potentials.base import Potential, require_potential
from smd.potentials.coordinates import as_parameter, at_one, describe, matched


@dataclass(frozen=True, repr=False)
class Weighted(Potential):
    """The potential cᵢ·ψ(wᵢ). A coordinate with twice the factor takes half the step.

    Args:
        potential: The potential ψ.
        factors: The positive numbers cᵢ, in a shape that broadcasts to that of the weights.

    Examples:
        >>> from smd.potentials import Lp
        >>> Weighted(Lp(3), torch.tensor([1.0, 4.0])).inverse(torch.tensor([1.0, 1.0]))
        tensor([1.0000, 0.5000])
    """

    potential: Potential
    factors: float | Tensor

    def __post_init__(self) -> None:
        require_potential(self.potential)
        object.__setattr__(self, "factors", as_parameter("Weighted's factors", self.factors))
        object.__setattr__(self, "domain", self.potential.domain)

    def __repr__(self) -> str:
        return f"Weighted({self.potential}, {describe(self.factors)})"

    def value(self, w: Tensor) -> Tensor:
        return matched(self.factors, w) * self.potential.value(w)

    def mirror(self, w: Tensor) -> Tensor:
        return matched(self.factors, w) * self.potential.mirror(w)

    def inverse(self, z: Tensor) -> Tensor:
        return self.potential.inverse(z / matched(self.factors, z))

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        return self.potential.prox(v, t * matched(self.factors, v))

    def unit_curvature(self) -> float:
        if at_one(self.potential).ndim:
            return super().unit_curvature()
        return (
            torch.as_tensor(self.factors, dtype=torch.float64).mean().item() * self.potential.unit_curvature()
        )

    def needs_dual(self, dtype: torch.dtype) -> bool:
        return self.potential.needs_dual(dtype)
