"""The form that ℓp takes, for p near 1, on a tensor whose scale is borrowed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smd.potentials import Lp, Potential


def is_continued(potential: Potential, scale: float | str | None) -> bool:
    """Return whether a group with these options gives that form to its borrowers."""
    return isinstance(scale, str) and type(potential) is Lp and potential.p <= 1.3


@dataclass(frozen=True)
class Continued(Potential):
    """ℓp up to a size of 1, and from there the parabola with the same slope and curvature.

    Near p = 1 a step grows almost in proportion to the weight. A scale that is too small then makes
    training diverge, and one that is too large keeps a zero weight at zero for hundreds of steps.
    With the parabola no step is larger than SGD's, so the scale can be small.

    Attributes:
        reach: 1, or infinity for ℓp throughout, so that one kernel serves a group's other tensors too.
    """

    lp: Lp
    reach: float

    def value(self, w: Tensor) -> Tensor:
        excess = w.abs() - 1
        parabola = 1 / self.lp.p + excess + (self.lp.p - 1) / 2 * excess**2
        return torch.where(w.abs() > self.reach, parabola, self.lp.value(w))

    def mirror(self, w: Tensor) -> Tensor:
        return self._join(w, self.lp.p - 1, self.lp.mirror(w))

    def inverse(self, z: Tensor) -> Tensor:
        return self._join(z, 1 / (self.lp.p - 1), self.lp.inverse(z))

    def _join(self, x: Tensor, slope: float, power: Tensor) -> Tensor:
        return torch.where(x.abs() > self.reach, (1 + slope * (x.abs() - 1)).copysign(x), power)
