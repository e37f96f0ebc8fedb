"""Potentials given by samples of their mirror maps."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials.base import Potential
from smd.potentials.coordinates import as_array
from smd.potentials.devices import widest_float
from smd.potentials.polyline import Polyline


class Tables(Potential):
    """Mirror maps with a row of knots each, of which `curve` picks one for each coordinate."""

    maps_verified = True

    def __init__(self, weights: ArrayLike | Tensor, duals: ArrayLike | Tensor, ndim: int) -> None:
        name = type(self).__name__
        self._weights = _samples(name, "weights", weights, ndim)
        self._duals = _samples(name, "duals", duals, ndim)
        if self._weights.shape != self._duals.shape:
            counts = [" × ".join(map(str, knots.shape)) for knots in (self._weights, self._duals)]
            raise ValueError(
                f"{name} needs one dual for each weight, got {counts[0]} weights and {counts[1]} duals."
            )
        self._mirror = Polyline(*torch.atleast_2d(self._weights, self._duals))
        self._inverse = Polyline(*torch.atleast_2d(self._duals, self._weights))

    @property
    def weights(self) -> Tensor:
        """A float64 copy of the knots' weights."""
        return self._weights.clone()

    @property
    def duals(self) -> Tensor:
        """A float64 copy of the knots' duals."""
        return self._duals.clone()

    @property
    def curve(self) -> Tensor | None:
        """Each coordinate's row, if there are several."""
        return None

    def has_fixed_scale(self) -> bool:
        return True

    def coordinate_shape(self) -> torch.Size:
        return torch.Size() if self.curve is None else self.curve.shape

    def mirror_knots(self) -> tuple[Tensor, Tensor]:
        rows = ... if self.curve is None else self.curve.cpu()
        return self._weights[rows], self._duals[rows]

    def value(self, w: Tensor) -> Tensor:
        argmin = self.inverse(torch.zeros((), dtype=widest_float(w.device), device=w.device))
        area = self._mirror.integral(w, self.curve)
        return area - self._mirror.integral(argmin, self.curve).to(area.dtype)

    def mirror(self, w: Tensor) -> Tensor:
        return self._mirror(w, self.curve)

    def inverse(self, z: Tensor) -> Tensor:
        return self._inverse(z, self.curve)

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        # The knots move with t, so a search is cheaper than building a Polyline for one use.
        weights, duals = (knots.to(v.device).flatten() for knots in (self._weights, self._duals))
        count, wide = self._weights.shape[-1], v.double()

        def moved(knot: Tensor) -> Tensor:
            return weights.take(knot) + t * duals.take(knot)

        if self.curve is None and not isinstance(t, Tensor):
            piece = (torch.searchsorted(weights + t * duals, wide.contiguous()) - 1).clamp(0, count - 2)
        else:
            piece = torch.as_tensor(0 if self.curve is None else self.curve, device=v.device).long() * count
            left = count - 1  # pieces to choose from
            while left > 1:
                piece = piece + (left // 2) * (wide >= moved(piece + left // 2))
                left -= left // 2
        below, above = wide - moved(piece), wide - moved(piece + 1)
        run, rise = (knots.take(piece + 1) - knots.take(piece) for knots in (weights, duals))
        nearer = below > -above
        result = weights.take(piece + nearer) + torch.where(nearer, above, below) * (run / (run + t * rise))
        return result.to(torch.result_type(v, 1.0))

    def unit_curvature(self) -> float:
        # An optimal potential is often nearly straight at 1, where ψ″ would say little about the rest.
        curvature, secant = self._slopes_at_one()
        return torch.maximum(curvature, secant / 4).mean().item()

    def needs_dual(self, dtype: torch.dtype) -> bool:
        return True


class Tabulated(Tables):
    """The potential whose mirror map joins the points (weights, duals) with straight lines.

    The map need not be symmetric, and its first and last pieces continue past the ends. `inverse`
    reads the same curve the other way. Both take constant time. The least value of ψ is 0.

    `optimal_potential` returns ψ* in this form.

    Args:
        weights: Two or more strictly increasing numbers, spaced in any way.
        duals: ψ′ at those weights, also strictly increasing.

    Examples:
        >>> table = Tabulated([-1.0, 0.0, 2.0], [-3.0, 0.0, 1.0])
        >>> table.mirror(torch.tensor([-2.0, 1.0]))
        tensor([-6.0000,  0.5000])
        >>> table.inverse(torch.tensor([-6.0, 0.5]))
        tensor([-2.,  1.])
    """

    def __init__(self, weights: ArrayLike | Tensor, duals: ArrayLike | Tensor) -> None:
        super().__init__(weights, duals, ndim=1)

    def __repr__(self) -> str:
        return f"Tabulated({len(self._weights)} knots from {self._weights[0]:.3g} to {self._weights[-1]:.3g})"


def _samples(owner: str, name: str, values: ArrayLike | Tensor, ndim: int) -> Tensor:
    samples = as_array(values)
    if samples.ndim != ndim or samples.shape[-1] < 2:
        kind = "a flat list" if ndim == 1 else "rows"
        raise ValueError(f"{owner} needs {kind} of two or more {name}, got shape {samples.shape}.")
    if not np.isfinite(samples).all():
        raise ValueError(f"{owner} needs finite {name}, but they hold NaN or infinity.")
    if len(stalls := np.argwhere(np.diff(samples) <= 0)):
        *row, at = place = stalls[0].tolist()
        raise ValueError(
            f"{owner} needs strictly increasing {name}, but {name}{place} = {samples[*row, at]:g} "
            f"is followed by {samples[*row, at + 1]:g}."
        )
    return torch.from_numpy(samples)
