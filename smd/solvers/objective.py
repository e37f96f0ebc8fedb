"""The objective of a penalised regression, and the duality gap that certifies a minimiser."""

import math
from typing import NamedTuple

from torch import Tensor

from smd.potentials import Potential
from smd.solvers.candidates import Candidate
from smd.solvers.proximal import fenchel_gap

_RESOLVED = 1e-12  # the least share of |y|² that a squared error is measured against


class Objective(NamedTuple):
    """|labels − rows·w|² / 2 + penalty·Σ ψ(w), where ψ is least at the weights `argmin`."""

    rows: Tensor
    labels: Tensor
    potential: Potential
    penalty: float
    argmin: Tensor

    def certify(
        self, weights: Tensor, residuals: Tensor, multipliers: Tensor, dual: Tensor, subgradient: Tensor
    ) -> Candidate:
        """Return a candidate with its gap, as a share of how far λ·Σ ψ(w) is above its minimum.

        For any multipliers ν, with z = Xᵀ·ν, the gap is a sum of terms that cannot be negative:

            |y − X·w − λ·ν|² / 2 + λ·Σ (ψ(w) + ψ*(z) − w·z)

        As a share of the whole objective, it would say little of the weights where no weights fit well.

        Args:
            weights: w.
            residuals: y − X·w.
            multipliers: ν.
            dual: z.
            subgradient: One of ψ at w.
        """
        shrink, fenchel = fenchel_gap(self.potential, weights, subgradient, dual)
        misfit = residuals.sub(multipliers, alpha=self.penalty * shrink)
        # A formula for ψ may cancel near its minimum, where the slopes still tell how far it has risen.
        rise = float((self.potential.value(weights) - self.potential.value(self.argmin)).sum())
        rise = max(rise, float(subgradient @ (weights - self.argmin)) / 1e3)
        total = self.penalty * rise
        # With a tiny or a huge penalty, that total can be less than the rounding of either term.
        gap = _share(float(misfit @ misfit) / 2, max(total, _RESOLVED * float(self.labels @ self.labels)))
        implied = float((self.penalty * multipliers).square().sum())
        gap += _share(
            self.penalty * float(fenchel),
            max(total, _RESOLVED**2 * min(implied, float(residuals @ residuals))),
        )
        return Candidate(weights, multipliers, gap)


def _share(part: float, whole: float) -> float:
    """Return part / whole, or infinity where that has no meaning."""
    if not part:
        return 0.0
    return part / whole if part < math.inf and 0 < whole < math.inf else math.inf
