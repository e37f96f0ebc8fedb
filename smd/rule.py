"""The update rule, in elementwise torch operations.

The reference path calls these methods on whole tensors, and the kernels are traced from them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor

from smd.continued import Continued
from smd.follow import FOLLOWERS
from smd.potentials import Lp, Potential

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Coefficients(NamedTuple):
    """The numbers that may change at any step without recompiling. They are tensors while tracing."""

    lr: float | Tensor
    weight_decay: float | Tensor
    momentum: float
    gain: float  # 1 − dampening
    sign: float  # −1 to maximize


class Scaling(NamedTuple):
    """One tensor's units: z = dual·ψ′(w / weight)."""

    weight: float
    dual: float
    reach: float = math.inf  # see `Continued`


def is_euclidean(potential: Potential) -> bool:
    """Return whether the dual is the weight itself at every scale, so that SMD is SGD."""
    return type(potential) is Lp and potential.p == 2


def state_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype of the arithmetic and of the state, for weights of `dtype`."""
    return torch.promote_types(dtype, torch.float32)


@dataclass(frozen=True, eq=False)
class Rule:
    """One step of SMD, with everything fixed that decides the shape of a kernel."""

    potential: Potential
    dtype: torch.dtype
    grad_dtype: torch.dtype
    decay: bool
    momentum: bool
    nesterov: bool
    stored: bool
    continued: bool
    uniform: bool  # every coordinate has the same ψ

    @property
    def state_keys(self) -> tuple[str, ...]:
        """The names of the state tensors that a step reads and writes."""
        return ("momentum_buffer",) * self.momentum + ("dual",) * self.stored

    def skips_zeros(self, grad: Tensor | None) -> bool:
        """Return whether a gradient is sparse, and the step needs only the weights that it names."""
        return grad is not None and grad.is_sparse and self.uniform and not (self.decay or self.momentum)

    def step(self, tensors: dict[str, Tensor], scaling: Scaling, numbers: Coefficients) -> dict[str, Tensor]:
        """Map "weight", "grad" and the state tensors to the new "weight" and state tensors."""
        return self.advance({**tensors, "dual": self.current_dual(tensors, scaling)}, scaling, numbers)

    def dual_of(self, weight: Tensor, scaling: Scaling) -> Tensor:
        """Return the dual of a weight."""
        weight = weight.to(state_dtype(self.dtype))
        if is_euclidean(self.potential):
            return weight
        dual = self._psi(scaling).mirror(self._over(weight, scaling.weight))
        return scaling.dual * dual.to(weight.dtype)

    def weight_of(self, dual: Tensor, scaling: Scaling) -> Tensor:
        """Return the weight of a dual."""
        if is_euclidean(self.potential):
            return dual.to(self.dtype)
        weight = self._psi(scaling).inverse(self._over(dual, scaling.dual))
        return (scaling.weight * weight.to(dual.dtype)).to(self.dtype)

    def is_current(self, tensors: dict[str, Tensor], scaling: Scaling) -> Tensor:
        """Return where the stored dual still belongs to the weight, which may have been edited."""
        wide = state_dtype(self.dtype)
        return self.weight_of(tensors["dual"], scaling).to(wide) == tensors["weight"].to(wide)

    def current_dual(self, tensors: dict[str, Tensor], scaling: Scaling) -> Tensor:
        """Return the dual to step from: the stored one where it is current, else the weight's."""
        weight = tensors["weight"].to(state_dtype(self.dtype))
        if not self.stored:
            return self.dual_of(weight, scaling)
        current = self.is_current(tensors, scaling)
        # Zeroing the unused arguments sends all their table lookups to one cached row.
        return torch.where(current, tensors["dual"], self.dual_of(torch.where(current, 0, weight), scaling))

    def advance(
        self, tensors: dict[str, Tensor], scaling: Scaling, numbers: Coefficients
    ) -> dict[str, Tensor]:
        """Do the rest of `step`, given the current dual."""
        weight, dual = tensors["weight"], tensors["dual"]
        updated = {}
        direction = numbers.sign * tensors["grad"].to(dual.dtype)
        if self.decay:
            # A weight on the edge of ψ's domain has an infinite dual, which must stay out of the momentum.
            bounded = self.potential.domain != Potential.domain
            pull = torch.where(dual.abs() < math.inf, dual, 0) if bounded else dual
            direction = direction + numbers.weight_decay * pull
        if self.momentum:
            buffer = numbers.momentum * tensors["momentum_buffer"] + numbers.gain * direction
            direction = direction + numbers.momentum * buffer if self.nesterov else buffer
            updated["momentum_buffer"] = buffer
        change = -numbers.lr * direction
        moved = dual + change
        if self.stored:
            updated["dual"] = moved
        if type(self.potential) in FOLLOWERS and not (self.stored or is_euclidean(self.potential)):
            updated["weight"] = FOLLOWERS[type(self.potential)](self.potential, weight, dual, change, scaling)
        else:
            updated["weight"] = torch.where(moved == dual, weight, self.weight_of(moved, scaling))
        return updated

    def _over(self, x: Tensor, unit: float) -> Tensor:
        """Divide. A reciprocal is faster, but in a trip to the dual and back its rounding would add up."""
        return x * (1 / unit) if self.stored or type(self.potential) in FOLLOWERS else x / unit

    def _psi(self, scaling: Scaling) -> Potential:
        return Continued(cast(Lp, self.potential), scaling.reach) if self.continued else self.potential
