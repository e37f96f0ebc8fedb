"""The interface of a potential, and the maps that follow from its value alone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials.coordinates import at_one, probes
from smd.potentials.roots import has_jump, invert, invert_expanding


class Potential(ABC):
    """A strictly convex function ψ of one weight, applied to every element of a tensor.

    A subclass defines `value`. The other maps are derived from it, by automatic differentiation
    and root finding, unless the subclass gives their closed forms. ψ varies by coordinate if the subclass
    holds tensors that broadcast against the weights.

    Attributes:
        domain: The open interval of weights on which ψ′ is finite.
        unbound: Whether ψ depends on the features' variances, and has yet to get them from `bind`.

    Examples:
        >>> class Cosh(Potential):
        ...     def value(self, w):
        ...         return w.cosh()
        >>> Cosh().inverse(torch.tensor([0.0, 1.0]))  # asinh
        tensor([0.0000, 0.8814])
    """

    domain: tuple[float, float] = (-math.inf, math.inf)
    unbound: bool = False

    @abstractmethod
    def value(self, w: Tensor) -> Tensor:
        """Return ψ(w)."""

    def mirror(self, w: Tensor) -> Tensor:
        """Return the dual ψ′(w)."""
        return derivative(self.value, w)

    def inverse(self, z: Tensor) -> Tensor:
        """Return the weight whose dual is z."""
        return self._clamped(invert(self._walled_mirror, z))

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        """Return the w that minimises ψ(w) + (w − v)² / 2t, for t > 0."""
        return self._clamped(invert_expanding(lambda w: w + t * self._walled_mirror(w), v))

    def divergence(self, w: Tensor, reference: Tensor) -> Tensor:
        """Return the Bregman divergence ψ(w) − ψ(reference) − ψ′(reference)·(w − reference)."""
        gap = self.value(w) - self.value(reference) - self.mirror(reference) * (w - reference)
        return torch.where(w == reference, 0, gap.clamp(min=0))

    def bind(self, variances: ArrayLike | Tensor) -> "Potential":
        """Return the potential for features with these variances, Σᵢᵢ. Most do not depend on them."""
        return self

    def unit_curvature(self) -> float:
        """Return what a scaled potential is divided by.

        That is ψ″(1), or (ψ′(1) − ψ′(−1)) / 8 where ψ is straight or has a kink at 1. If ψ varies
        by coordinate it is the mean, so that scaling keeps the ratios between coordinates.
        """
        curvature, secant = self._slopes_at_one()
        (one,) = probes(self, [1.0])
        kinked = self.mirror(one + 1e-12) - self.mirror(one - 1e-12) > 1e-6 * secant.fmax(curvature)
        smooth = (curvature > 0) & curvature.isfinite() & ~kinked
        return torch.where(smooth, curvature, secant / 4).mean().item()

    def needs_dual(self, dtype: torch.dtype) -> bool:
        """Return whether weights of this dtype lose track of their duals, which SMD must then store.

        That is so where many duals share a weight: at a kink, or where the weight underflows.
        """
        like = at_one(self)
        if like.ndim:
            return True  # that is always safe, and a search of each coordinate would be slow
        sizes = torch.logspace(2 * math.log10(torch.finfo(dtype).eps), 0, 32, dtype=dtype, device=like.device)
        duals = torch.cat([-sizes, sizes])
        if not torch.allclose(self.mirror(self.inverse(duals)), duals, rtol=1e-3, atol=0):
            return True
        return has_jump(self.mirror, torch.linspace(-9, 9, 1000).to(like).sinh() / 100)

    def _walled_mirror(self, w: Tensor) -> Tensor:
        """Return ψ′, and infinity outside the domain, where a formula may go on to give anything."""
        if self.domain == Potential.domain:
            return self.mirror(w)
        low, high = self.domain
        return torch.where(w < low, -math.inf, torch.where(w > high, math.inf, self.mirror(w)))

    def _clamped(self, w: Tensor) -> Tensor:
        return w if self.domain == Potential.domain else w.clamp(*self.domain)

    def _slopes_at_one(self) -> tuple[Tensor, Tensor]:
        """Return each coordinate's mirror map's slope at 1, and its mean slope from −1 to 1."""
        (one,) = probes(self, [1.0])
        return derivative(self.mirror, one), (self.mirror(one) - self.mirror(-one)) / 2


def require_potential(potential: object, bound: bool = True) -> None:
    """Raise for anything else, such as a bare exponent or the class, and for one that awaits `bind`."""
    if not isinstance(potential, Potential):
        raise TypeError(f"potential must be a Potential object such as Lp(3), got {potential!r}.")
    if bound and potential.unbound:
        raise unbound_error(potential)


def unbound_error(potential: Potential) -> ValueError:
    """Return the error for using a potential before `bind`."""
    return ValueError(
        f"{potential} depends on each feature's variance. Use potential.bind(variances), with the "
        "diagonal of the covariance in a shape that broadcasts to that of the weights."
    )


def derivative(function: Callable[[Tensor], Tensor], w: Tensor) -> Tensor:
    """Return the slope of an elementwise function at each weight."""
    # torch.func nests, and works under no_grad, where an optimizer's step runs.
    with torch.inference_mode(False):
        result, pull_back = torch.func.vjp(function, w.clone())[:2]
        if result.numel() > w.numel():  # the coordinates share a weight, and their slopes must not be summed
            return derivative(function, w.expand_as(result))
        slope: Tensor = pull_back(torch.ones_like(result))[0]
    return slope
