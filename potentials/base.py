"""The interface of a potential, and the maps that follow from its value alone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials.coordinates import at_one, attributes, probes
from smd.potentials.roots import has_jump, invert, invert_expanding

_MAPS = {"value", "mirror", "inverse"}
# What a built-in potential answers from its formula, and so cannot answer for a subclass with other maps.
_SHORTCUTS = (
    "advance_weight",
    "coordinate_shape",
    "has_quick_forms",
    "homogeneous_degree",
    "hyperparameter_names",
    "is_euclidean",
    "maps_verified",
    "mirror_knots",
    "needs_dual",
    "require_invertible",
    "unit_curvature",
)


class Units(NamedTuple):
    """The units in which a tensor sees its potential: the dual of w is dual·ψ′(w / weight)."""

    weight: float | Tensor
    dual: float | Tensor


class Potential(ABC):
    """A strictly convex function ψ of one weight, applied to every element of a tensor.

    A subclass defines `value`. The other maps are derived from it, by automatic differentiation
    and root finding, unless the subclass gives their closed forms. ψ varies by coordinate if the subclass
    holds tensors that broadcast against the weights.

    Mirror descent is due to Nemirovsky and Yudin (1983). Its form with a Bregman divergence is that of Beck
    and Teboulle (2003).

    Attributes:
        domain: The open interval of weights on which ψ′ is finite.
        unbound: Whether ψ depends on the features' variances, and has yet to get them from `bind`.
        moves: Whether it is a target, which changes during training and so has no fixed ψ.
        hyperparameter_names: The names of the attributes that hold numbers which may change during training.
            They reach the fused step as arguments, so that a new value compiles nothing.

    Examples:
        >>> class Cosh(Potential):
        ...     def value(self, w):
        ...         return w.cosh()
        >>> Cosh().inverse(torch.tensor([0.0, 1.0]))  # asinh
        tensor([0.0000, 0.8814])
    """

    domain: tuple[float, float] = (-math.inf, math.inf)
    unbound: bool = False
    moves: bool = False
    hyperparameter_names: tuple[str, ...] = ()
    maps_verified = False  # whether the maps are known to be right, so that checking them can be skipped

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.maps_verified and _MAPS & vars(cls).keys():
            for name in _SHORTCUTS:
                if name not in vars(cls):
                    setattr(cls, name, vars(Potential)[name])

    @abstractmethod
    def value(self, w: Tensor) -> Tensor:
        """Return ψ(w)."""

    def mirror(self, w: Tensor) -> Tensor:
        """Return the dual ψ′(w)."""
        return derivative(self.value, w)

    def inverse(self, z: Tensor) -> Tensor:
        """Return the weight whose dual is z."""
        return self._clamped(invert(self._extended_mirror, z))

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        """Return the w that minimises ψ(w) + (w − v)² / 2t, for t > 0."""
        return self._clamped(invert_expanding(lambda w: w + t * self._extended_mirror(w), v))

    def divergence(self, w: Tensor, reference: Tensor) -> Tensor:
        """Return the Bregman divergence ψ(w) − ψ(reference) − ψ′(reference)·(w − reference)."""
        gap = self.value(w) - self.value(reference) - self.mirror(reference) * (w - reference)
        return torch.where(w == reference, 0, gap.clamp(min=0))

    def bind(self, variances: ArrayLike | Tensor) -> "Potential":
        """Return the potential for features with these variances, Σᵢᵢ. Most do not depend on them."""
        return self

    def has_fixed_scale(self) -> bool:
        """Return whether ψ has units of its own, so that `scale="auto"` keeps its first value.

        A table has, and so has a domain that ends anywhere but at zero.
        """
        return any(0 < abs(end) < math.inf for end in self.domain)

    # The rest is what the optimizers, the solvers and the theory ask of a potential. None needs overriding.

    def coordinate_shape(self) -> torch.Size:
        """Return the shape over which ψ varies, which is empty if all coordinates share one ψ."""
        if self.maps_verified and not any(isinstance(value, Tensor) for value in attributes(self)):
            return torch.Size()
        return at_one(self).shape

    def homogeneous_degree(self) -> float | None:
        """Return the p for which ψ(w) is a multiple of |w|^p, or None if ψ is not known to be a power."""
        return None

    def is_euclidean(self) -> bool:
        """Return whether the dual is the weight itself, so that mirror descent is gradient descent."""
        return False

    def has_quick_forms(self) -> bool:
        """Return whether a kernel is faster with the hyperparameters compiled in as constants."""
        return False

    def require_invertible(self) -> None:  # noqa: B027
        """Raise a ValueError if the mirror map is known to have no inverse."""

    def advance_weight(self, w: Tensor, z: Tensor, change: Tensor, units: Units) -> Tensor:
        """Return the weight whose dual is z + change, where z was computed from w and is not stored.

        The round trip from weight to dual and back can round the same way at every step, and so drift. An
        override avoids the drift by computing the new weight relative to w. This default divides by the
        units, where a reciprocal would be faster, so that the roundings cancel.
        """
        start = self.mirror(before := w / units.weight).to(w.dtype)
        moved = start + change / units.dual
        if type(self).inverse is Potential.inverse:
            after = self._clamped(invert(self._extended_mirror, moved, (before, start)))
        else:
            after = self.inverse(moved)
        return torch.where(moved == start, w, units.weight * after.to(w.dtype))

    def mirror_knots(self) -> tuple[Tensor, Tensor] | None:
        """Return the weights and duals at the known knots of ψ′, along a last dimension, or None."""
        return None

    def for_spectrum(self, variances: ArrayLike | Tensor) -> tuple["Potential", Tensor]:
        """Return the potential as the theory takes it, and the variances at which it changes abruptly."""
        return self, torch.empty(0, dtype=torch.float64, device="cpu")

    def step_growth(self) -> float:
        """Return the g from 0 to 1 for which a large weight's step grows as |w|^g. For ℓp that is 2 − p."""
        points = [side * size for side in (1, -1) for size in (1, 1.25, 8, 10)]
        rises = torch.cat([self.mirror(w) for w in probes(self, points)]).diff(dim=0)[::2]
        growth = (8 * rises[::2] / rises[1::2]).log().nan_to_num(0) / math.log(8)
        return round(growth.max().clamp(0, 1).item(), 9)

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

    def _extended_mirror(self, w: Tensor) -> Tensor:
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


def require_potential(potential: object, bound: bool = True, may_move: bool = False) -> None:
    """Raise unless the argument is a `Potential`, which by default must be bound and must not be a target."""
    if not isinstance(potential, Potential):
        raise TypeError(f"potential must be a Potential object such as Lp(3), got {potential!r}.")
    if bound and potential.unbound:
        raise unbound_error(potential)
    if potential.moves and not may_move:
        raise moving_error(potential)


def moving_error(potential: Potential) -> TypeError:
    """Return the error for asking a target for its ψ."""
    return TypeError(f"{potential} moves during training and has no fixed ψ, so only an optimizer takes it.")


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
