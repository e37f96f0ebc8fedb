"""What an optimizer adds to the geometry: the direction in which the duals move."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from torch import Tensor

_SWITCHES = itemgetter("momentum", "nesterov", "dampening", "maximize")


class Move(NamedTuple):
    """A direction at one step.

    Attributes:
        direction: The d in z = z − lr·d.
        gradient: The part of d that comes from this step's gradient alone, without momentum or decay.
        state: The new state tensors.
    """

    direction: Tensor
    gradient: Tensor
    state: dict[str, Tensor]


class Direction(Protocol):
    """A rule for the direction, with those options fixed that decide the form of a kernel.

    It compares equal to another that would give the same kernel.
    """

    coefficient_names: ClassVar[tuple[str, ...]]

    @classmethod
    def of(cls, group: Mapping[str, Any]) -> Self:
        """Return the rule for a parameter group's options."""

    @staticmethod
    def coefficients(group: Mapping[str, Any], first: bool) -> dict[str, float | Tensor]:
        """Return the numbers that may change at any step without compiling, for a first or a later step.

        One is "persistence": the factor by which `Move.gradient` would add up in d if it stayed the same.
        """

    @property
    def decay(self) -> bool:
        """Whether weight decay is a part of d."""

    @property
    def state_keys(self) -> tuple[str, ...]:
        """The names of the state tensors, which start at zero."""

    def move(self, grad: Tensor, dual: Tensor, inputs: Mapping[str, Any]) -> Move:
        """Return the direction, in elementwise operations. `inputs` has the state and the coefficients."""


@dataclass(frozen=True)
class Momentum:
    """The `Direction` of `torch.optim.SGD`: heavy-ball or Nesterov momentum (Sutskever et al., 2013)."""

    decay: bool
    momentum: bool
    nesterov: bool
    dampening: bool
    maximize: bool

    coefficient_names: ClassVar[tuple[str, ...]] = ("weight_decay", "momentum", "gain", "persistence")

    @classmethod
    def of(cls, group: Mapping[str, Any]) -> Self:
        decay = isinstance(group["weight_decay"], Tensor) or bool(
            group["weight_decay"]
        )  # reading it would wait
        return cls(decay, *map(bool, _SWITCHES(group)))

    @staticmethod
    def coefficients(group: Mapping[str, Any], first: bool) -> dict[str, float | Tensor]:
        momentum, gain = float(group["momentum"]), 1.0 - float(group["dampening"])
        decay = group["weight_decay"]
        return {
            "weight_decay": decay if isinstance(decay, Tensor) else float(decay),
            "momentum": momentum,
            "gain": 1.0 if first else gain,
            "persistence": max(gain / max(1 - momentum, 1e-3), 1.0) if momentum else 1.0,
        }

    @property
    def state_keys(self) -> tuple[str, ...]:
        return ("momentum_buffer",) * self.momentum

    def move(self, grad: Tensor, dual: Tensor, inputs: Mapping[str, Any]) -> Move:
        gradient = -grad if self.maximize else grad
        direction = gradient + inputs["weight_decay"] * dual if self.decay else gradient
        if not self.momentum:
            return Move(direction, gradient, {})
        taken = inputs["gain"] * direction if self.dampening else direction
        buffer = inputs["momentum"] * inputs["momentum_buffer"] + taken
        direction = direction + inputs["momentum"] * buffer if self.nesterov else buffer
        return Move(direction, gradient, {"momentum_buffer": buffer})
