"""A potential that counts for more at some coordinates than at others."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smd.potentials.base import Potential, Units, require_potential
from smd.potentials.coordinates import as_array, as_parameter, describe, matched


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

    hyperparameter_names = ("potential", "factors")
    maps_verified = True

    def __post_init__(self) -> None:
        require_potential(self.potential)
        object.__setattr__(self, "factors", as_parameter("Weighted's factors", self.factors))
        object.__setattr__(self, "domain", self.potential.domain)
        object.__setattr__(self, "maps_verified", type(self).maps_verified and self.potential.maps_verified)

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

    def has_fixed_scale(self) -> bool:
        return self.potential.has_fixed_scale()

    def homogeneous_degree(self) -> float | None:
        return self.potential.homogeneous_degree()

    def has_quick_forms(self) -> bool:
        return self.potential.has_quick_forms()

    def require_invertible(self) -> None:
        self.potential.require_invertible()

    def advance_weight(self, w: Tensor, z: Tensor, change: Tensor, units: Units) -> Tensor:
        return self.potential.advance_weight(
            w, z, change, units._replace(dual=units.dual * matched(self.factors, w))
        )

    def step_growth(self) -> float:
        return self.potential.step_growth()

    def unit_curvature(self) -> float:
        if self.potential.coordinate_shape():
            return super().unit_curvature()
        return float(as_array(self.factors).mean()) * self.potential.unit_curvature()

    def needs_dual(self, dtype: torch.dtype) -> bool:
        return self.potential.needs_dual(dtype)
