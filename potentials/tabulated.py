"""A potential given by samples of its mirror map."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials.base import Potential
from smd.potentials.polyline import Polyline


class Tabulated(Potential):
    """The potential whose mirror map joins the points (weights, duals) with straight lines.

    The map need not be symmetric, and its first and last pieces continue past the ends. `inverse`
    reads the same curve the other way. Both take constant time. The least value of ψ is 0.

    Args:
        weights: Two or more strictly increasing numbers, spaced in any way.
        duals: ψ′ at those weights, also strictly increasing.

    Example:
        >>> table = Tabulated([-1.0, 0.0, 2.0], [-3.0, 0.0, 1.0])
        >>> table.mirror(torch.tensor([-2.0, 1.0]))
        tensor([-6.0000,  0.5000])
        >>> table.inverse(torch.tensor([-6.0, 0.5]))
        tensor([-2.,  1.])
    """

    def __init__(self, weights: ArrayLike | Tensor, duals: ArrayLike | Tensor) -> None:
        self._weights, self._duals = _samples("weights", weights), _samples("duals", duals)
        if len(self._weights) != len(self._duals):
            raise ValueError(
                f"Tabulated needs one dual for each weight, got {len(self._weights)} weights "
                f"and {len(self._duals)} duals."
            )
        self._mirror = Polyline(self._weights, self._duals)
        self._inverse = Polyline(self._duals, self._weights)
        self._least = self._mirror.integral(self._inverse(self._duals.new_zeros(1))).item()

    def __repr__(self) -> str:
        return f"Tabulated({len(self._weights)} knots from {self._weights[0]:.3g} to {self._weights[-1]:.3g})"

    @property
    def weights(self) -> Tensor:
        """A float64 copy of the knots' weights."""
        return self._weights.clone()

    @property
    def duals(self) -> Tensor:
        """A float64 copy of the knots' duals."""
        return self._duals.clone()

    def value(self, w: Tensor) -> Tensor:
        return self._mirror.integral(w) - self._least

    def mirror(self, w: Tensor) -> Tensor:
        return self._mirror(w)

    def inverse(self, z: Tensor) -> Tensor:
        return self._inverse(z)

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        if isinstance(t, Tensor):
            return super().prox(v, t)
        # The knots move with t, so a search is cheaper than building a Polyline for one use.
        weights = self._weights.to(v.device)
        knots = weights + t * self._duals.to(v.device)
        slopes, wide = weights.diff() / knots.diff(), v.double().contiguous()
        piece = (torch.searchsorted(knots, wide) - 1).clamp(0, len(slopes) - 1)
        nearer = piece + (wide - knots[piece] > knots[piece + 1] - wide)
        return (weights[nearer] + (wide - knots[nearer]) * slopes[piece]).to(torch.result_type(v, 1.0))

    def unit_curvature(self) -> float:
        # An optimal potential is often nearly straight at 1, where ψ″ would say little about the rest.
        curvature, secant = self._slopes_at_one()
        return max(curvature.item(), secant.item() / 4)

    def needs_dual(self, dtype: torch.dtype) -> bool:
        return True


def _samples(name: str, values: ArrayLike | Tensor) -> Tensor:
    if isinstance(values, Tensor):
        values = values.detach().cpu().double().numpy()
    samples = np.array(values, dtype=np.float64)
    if samples.ndim != 1 or len(samples) < 2:
        raise ValueError(f"Tabulated needs a flat list of two or more {name}, got shape {samples.shape}.")
    if not np.isfinite(samples).all():
        raise ValueError(f"Tabulated needs finite {name}, but they hold NaN or infinity.")
    if len(stalls := np.flatnonzero(np.diff(samples) <= 0)):
        at = stalls[0]
        raise ValueError(
            f"Tabulated needs strictly increasing {name}, but {name}[{at}] = {samples[at]:g} "
            f"is followed by {samples[at + 1]:g}."
        )
    return torch.from_numpy(samples)
