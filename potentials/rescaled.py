"""A potential that sees each weight in units of its own."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials.base import Potential, require_potential
from smd.potentials.coordinates import as_parameter, describe, matched


@dataclass(frozen=True, repr=False, init=False)
class Rescaled(Potential):
    """The potential ψ(sᵢ·wᵢ), which is ψ for the weights of features that have been divided by sᵢ.

    Args:
        potential: The potential ψ. Its domain may end only at 0.
        scales: The positive numbers sᵢ, in a shape that broadcasts to that of the weights.

    Examples:
        >>> import torch
        >>> from smd.potentials import Lp
        >>> Rescaled(Lp(2), torch.tensor([1.0, 3.0])).value(torch.ones(2))
        tensor([0.5000, 4.5000])
    """

    potential: Potential
    scales: float | Tensor

    hyperparameter_names = ("potential", "scales")
    maps_verified = True

    def __init__(self, potential: Potential, scales: ArrayLike | Tensor) -> None:
        require_potential(potential)
        if any(0 < abs(end) < math.inf for end in potential.domain):
            raise ValueError(
                f"{potential} cannot be rescaled, as its domain {potential.domain} would vary by coordinate."
            )
        object.__setattr__(self, "potential", potential)
        object.__setattr__(self, "scales", as_parameter("Rescaled's scales", scales))
        object.__setattr__(self, "domain", potential.domain)
        object.__setattr__(self, "maps_verified", type(self).maps_verified and potential.maps_verified)

    def __repr__(self) -> str:
        return f"Rescaled({self.potential}, {describe(self.scales)})"

    def value(self, w: Tensor) -> Tensor:
        return self.potential.value(matched(self.scales, w) * w)

    def mirror(self, w: Tensor) -> Tensor:
        scales = matched(self.scales, w)
        return scales * self.potential.mirror(scales * w)

    def inverse(self, z: Tensor) -> Tensor:
        scales = matched(self.scales, z)
        return self.potential.inverse(z / scales) / scales

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        scales = matched(self.scales, v)
        return self.potential.prox(scales * v, t * scales**2) / scales

    def has_fixed_scale(self) -> bool:
        return self.potential.has_fixed_scale()

    def homogeneous_degree(self) -> float | None:
        return self.potential.homogeneous_degree()

    def require_invertible(self) -> None:
        self.potential.require_invertible()

    def step_growth(self) -> float:
        return self.potential.step_growth()
