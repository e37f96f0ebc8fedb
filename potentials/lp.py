"""The ℓp family."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smd.potentials.base import Potential, Units
from smd.potentials.series import grown, reach, root_order, rough_root

_FEW = 1000  # numbers, up to which NumPy's cheaper calls outweigh its slower arithmetic


@dataclass(frozen=True, repr=False)
class Lp(Potential):
    """The potential ψ(w) = |w|^p / p.

    Below 2 it favours sparse weights, and above 2 weights of equal size. `Lp(1)` and `Lp(inf)`
    serve the theory and `interpolate` only, as their mirror maps have no inverse. `Lp(inf)` is the
    limit of the formula: zero on [−1, 1] and infinite outside.

    Azizan, Lale and Hassibi train deep networks with this family in "Stochastic Mirror Descent on
    Overparameterized Nonlinear Models" (2022).

    Args:
        p: The exponent, from 1 to `math.inf`.

    Examples:
        >>> Lp(3).mirror(torch.tensor([-2.0, 0.5]))
        tensor([-4.0000,  0.2500])
    """

    p: float

    hyperparameter_names = ("p",)
    maps_verified = True

    def __post_init__(self) -> None:
        if math.prod(getattr(self.p, "shape", ())) != 1:
            raise TypeError("Lp takes one p. For one at each coordinate, subclass Potential and hold them.")
        object.__setattr__(self, "p", float(self.p))
        if not self.p >= 1:
            raise ValueError(f"Lp needs p >= 1 to be convex, got p={self.p:g}.")

    def __repr__(self) -> str:
        return f"Lp({self.p:.15g})"

    @property
    def invertible(self) -> bool:
        """Whether the mirror map has an inverse, as SMD needs."""
        return not (_equals(self.p, 1) or _equals(self.p, math.inf))

    def homogeneous_degree(self) -> float:
        return self.p

    def is_euclidean(self) -> bool:
        return _equals(self.p, 2)

    def has_quick_forms(self) -> bool:
        return True  # many powers are a few products and a square root

    def require_invertible(self) -> None:
        if not self.invertible:
            raise ValueError(
                f"{self} is not strictly convex, so its mirror map has no inverse and SMD cannot train "
                f"with it. Use {'Lp(1.1) or ElasticNet' if self.p == 1 else 'Lp(10)'} instead."
            )

    def value(self, w: Tensor) -> Tensor:
        if self.p == math.inf:
            return (0 * w).masked_fill(w.abs() > 1, math.inf)
        return w.abs().pow(self.p) / self.p

    def mirror(self, w: Tensor) -> Tensor:
        if _equals(self.p, math.inf):
            return torch.where(w.abs() > 1, w * math.inf, 0 * w)
        return w.sign() if _equals(self.p, 1) else _signed_power(w, self.p - 1)

    def inverse(self, z: Tensor) -> Tensor:
        self.require_invertible()
        return _signed_power(z, 1 / (self.p - 1))

    def prox(self, v: Tensor, t: float | Tensor) -> Tensor:
        if self.p == 1:
            return v - v.clamp(-t, t)  # type: ignore[arg-type]  # both bounds are of one type
        if self.p == 2:
            return v / (1 + t)
        if self.p == math.inf:
            return v.clamp(-1, 1)
        wide, step = v.double(), torch.as_tensor(t, dtype=torch.float64, device=v.device)
        if v.is_cpu and v.ndim > 0 and v.numel() <= _FEW and not (v.requires_grad or step.requires_grad):
            with np.errstate(all="ignore"):
                root = torch.from_numpy(_solve_prox(np, wide.numpy(), step.numpy(), self.p - 1))
        else:
            root = _solve_prox(torch, wide, step, self.p - 1)
        return root.to(torch.result_type(v, 1.0))

    def advance_weight(self, w: Tensor, z: Tensor, change: Tensor, units: Units) -> Tensor:
        # A power can be measured from any point on its curve, so take the old weight where that is near.
        power = 1 / (self.p - 1)
        if order := root_order(power, w.dtype):
            return _advance_root(order, w, z, change, units)
        growth, moved = change / z, z + change
        near = growth.abs() < 0.5
        ratio = torch.where(near, 1 + growth, moved * (1 / units.dual))
        by_ratio = torch.where(near, w, units.weight) * self.inverse(ratio)
        # Where 1 + growth would round most of the change away, two terms of the binomial series are exact.
        by_series = w + w * growth * (power + power * (power - 1) / 2 * growth)
        tiny = growth.abs() < torch.finfo(w.dtype).eps ** (1 / 3) / max(power, 1)
        return torch.where(moved == z, w, torch.where(tiny, by_series, by_ratio))

    def unit_curvature(self) -> float:
        return self.p - 1


def _advance_root(order: int, w: Tensor, z: Tensor, change: Tensor, units: Units) -> Tensor:
    """Return the new weight for a whole p, as a polynomial correction of the old one or of a rough root."""
    moved = z + change
    size = (moved * (1 / units.dual)).abs()
    root, rest, whole = rough_root(size, order)
    near = change.abs() < -reach(order)[0] * z.abs()
    start = torch.where(near, w, (units.weight * root).copysign(moved))
    growth = torch.where(near, change, rest) / torch.where(near, z, whole)
    followed = torch.where(size < math.inf, grown(start, growth, order), moved * math.inf)
    return torch.where(moved == z, w, followed)


def _solve_prox[Array: (Tensor, np.ndarray)](library: Any, v: Array, t: Array, power: float) -> Array:
    """Solve w + t·w^power = |v| for u = log w, in torch or NumPy.

    The logarithm of the left side is convex in u, so Newton's method descends to the root
    from any upper bound without overshooting.
    """
    log_v, log_t, zero = library.log(abs(v)), library.log(t), library.zeros_like(t)
    u = library.minimum(log_v, (log_v - log_t) / power)
    while True:
        log_sum = library.logaddexp(u, log_t + power * u)
        slope = power + (1 - power) * library.exp(u - log_sum)
        step = library.fmax((log_sum - log_v) / slope, zero)
        u = u - step
        if not (step > 1e-9 * (1 + abs(u))).any():
            root: Array = library.copysign(library.exp(u), v)
            return root


def require_norm(potential: object) -> None:
    """Raise unless the potential is an `Lp`, because a margin is measured in a norm."""
    if not isinstance(potential, Lp):
        raise TypeError(f"A margin is measured in a norm, so it needs Lp(p), got {potential!r}.")


def _signed_power(x: Tensor, exponent: float) -> Tensor:
    return x.clone() if _equals(exponent, 1) else x.abs().pow(exponent).copysign(x)


def _equals(exponent: float | Tensor, number: float) -> bool:
    """Return whether an exponent is this constant. A traced exponent is a tensor, and equals none."""
    return not isinstance(exponent, Tensor) and exponent == number
