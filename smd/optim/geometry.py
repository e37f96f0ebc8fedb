"""Going between a weight and its dual, in elementwise torch operations."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from smd._codegen.program import where_likely
from smd.optim.precision import state_dtype
from smd.potentials.base import Potential, Units


def placed(offset: Tensor, anchor: Tensor | None) -> Tensor:
    """Return the weight at an offset from any anchor. At zero that is the anchor, bit for bit."""
    return offset if anchor is None else torch.where(offset == 0, anchor, anchor + offset)


@dataclass(frozen=True)
class Geometry:
    """A potential in one tensor's units. Weights go in and come out in the dtype of the state.

    With an anchor w₀, ψ sees the offset w − w₀. Only `offset_of` and `current_dual` know of
    that, and the other methods take and give offsets.

    Attributes:
        dtype: That of the parameter, to which a new weight is rounded.
        euclidean: Whether the dual is the weight itself.
        anchor: The weights w₀, if there are any.
    """

    potential: Potential
    units: Units
    dtype: torch.dtype
    euclidean: bool = False
    anchor: Tensor | None = None

    def offset_of(self, weight: Tensor) -> Tensor:
        """Return what ψ sees of a weight."""
        return weight if self.anchor is None else weight - self.anchor

    def dual_of(self, weight: Tensor) -> Tensor:
        """Return the dual of a weight."""
        if self.euclidean:
            return weight
        return self.units.dual * self.potential.mirror(weight * (1 / self.units.weight)).to(weight.dtype)

    def weight_of(self, dual: Tensor) -> Tensor:
        """Return the weight of a dual, not yet rounded."""
        if self.euclidean:
            return dual
        return self.units.weight * self.potential.inverse(dual * (1 / self.units.dual)).to(dual.dtype)

    def pull(self, dual: Tensor) -> Tensor:
        """Return the dual as weight decay sees it: zero where it is infinite, on the edge of a domain."""
        bounded = self.potential.domain != Potential.domain
        return torch.where(dual.abs() < math.inf, dual, 0) if bounded else dual

    def moved(self, weight: Tensor, dual: Tensor, change: Tensor, stored: bool) -> Tensor:
        """Return the weight once its dual has changed. Where the dual stays, the weight keeps its bits."""
        if stored or self.euclidean:
            return torch.where(dual + change == dual, weight, self.weight_of(dual + change))
        return self.potential.advance_weight(weight, dual, change, self.units)

    def current_dual(self, weight: Tensor, stored: Tensor, before: Units | None) -> Tensor:
        """Return the stored dual where it still belongs to the weight, which may have been edited.

        Args:
            weight: The weight.
            stored: The dual from the last step.
            before: The units of that step, if they may have been others. The weight then stays as it is.
        """
        precise = Geometry(self.potential, before or self.units, self.dtype, self.euclidean).weight_of(stored)
        current = placed(precise, self.anchor).to(self.dtype).to(state_dtype(self.dtype)) == weight
        weight = self.offset_of(weight)
        degree = self.potential.homogeneous_degree()
        if before is not None and degree is not None:
            stored = stored * (self.units.weight / before.weight) ** (2 - degree)
        if before is None or degree is not None:
            # Zeroing the unused arguments sends all their table lookups to one cached row.
            return where_likely(current, stored, self.dual_of(torch.where(current, 0, weight)))
        same = current & (self.units.weight == before.weight)
        hidden = current & (precise == 0)  # many duals share this weight, so it cannot give the dual back
        rescaled = self.dual_of(torch.where(current, precise, weight))
        return where_likely(
            same, stored, torch.where(hidden, stored * (self.units.weight / before.weight), rescaled)
        )
