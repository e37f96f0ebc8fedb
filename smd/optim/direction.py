"""What an optimizer adds to the geometry: the direction in which the duals move."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor

_SWITCHES = itemgetter("momentum", "nesterov", "dampening", "maximize")


class Move(NamedTuple):
    """A direction at one step.

    Attributes:
        direction: The d in z = z − lr·d.
        gradient: What the loss adds to d at this step, without heavy-ball momentum or decay.
        state: The new state tensors.
    """

    direction: Tensor
    gradient: Tensor
    state: dict[str, Tensor]


class Direction(Protocol):
    """A rule for the direction, with those options fixed that decide the form of a kernel.

    It compares equal to another that would give the same kernel.

    Attributes:
        coefficient_names: The names of the coefficients.
        device_coefficients: Those that a user may keep in a tensor on the GPU.
        scalars: The numbers that each tensor keeps between steps, which start at zero.
        normalised: Whether d is at most about 1 in size, so that the rate alone says how far a dual can move.
            `per_tensor` may then be given a "pace", by which to multiply all of d but the decay.
    """

    normalised: ClassVar[bool]
    coefficient_names: ClassVar[tuple[str, ...]]
    device_coefficients: ClassVar[tuple[str, ...]]
    scalars: ClassVar[tuple[str, ...]]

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

    def per_tensor(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        """Return the scalars after this step, and any other numbers that `move` needs."""

    def move(self, grad: Tensor, dual: Tensor, inputs: Mapping[str, Any]) -> Move:
        """Return the direction, in elementwise operations. `inputs` has the state and all the numbers."""


@dataclass(frozen=True)
class Momentum:
    """The `Direction` of `torch.optim.SGD`: heavy-ball or Nesterov momentum (Sutskever et al., 2013)."""

    decay: bool
    momentum: bool
    nesterov: bool
    dampening: bool
    maximize: bool

    coefficient_names: ClassVar[tuple[str, ...]] = ("weight_decay", "momentum", "gain", "persistence")
    device_coefficients: ClassVar[tuple[str, ...]] = ("weight_decay",)
    scalars: ClassVar[tuple[str, ...]] = ()
    normalised: ClassVar[bool] = False

    @classmethod
    def of(cls, group: Mapping[str, Any]) -> Self:
        return cls(_has_decay(group), *map(bool, _SWITCHES(group)))

    @staticmethod
    def coefficients(group: Mapping[str, Any], first: bool) -> dict[str, float | Tensor]:
        momentum, gain = float(group["momentum"]), 1.0 - float(group["dampening"])
        return {
            "weight_decay": _coefficient(group["weight_decay"]),
            "momentum": momentum,
            "gain": 1.0 if first else gain,
            "persistence": max(gain / max(1 - momentum, 1e-3), 1.0) if momentum else 1.0,
        }

    @property
    def state_keys(self) -> tuple[str, ...]:
        return ("momentum_buffer",) * self.momentum

    def per_tensor(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        return {}

    def move(self, grad: Tensor, dual: Tensor, inputs: Mapping[str, Any]) -> Move:
        gradient = -grad if self.maximize else grad
        direction = gradient + inputs["weight_decay"] * dual if self.decay else gradient
        if not self.momentum:
            return Move(direction, gradient, {})
        taken = inputs["gain"] * direction if self.dampening else direction
        buffer = inputs["momentum"] * inputs["momentum_buffer"] + taken
        direction = direction + inputs["momentum"] * buffer if self.nesterov else buffer
        return Move(direction, gradient, {"momentum_buffer": buffer})


@dataclass(frozen=True)
class Adam:
    """The `Direction` of `torch.optim.AdamW` (Kingma and Ba, 2015; Loshchilov and Hutter, 2019).

    The coefficients hold 1 − β and log β, as β itself would lose their digits in float32.
    """

    decay: bool
    amsgrad: bool
    maximize: bool

    device_coefficients: ClassVar[tuple[str, ...]] = ("weight_decay", "gain1", "gain2", "log1", "log2")
    coefficient_names: ClassVar[tuple[str, ...]] = (*device_coefficients, "eps", "persistence")
    scalars: ClassVar[tuple[str, ...]] = ("step",)
    normalised: ClassVar[bool] = True

    @classmethod
    def of(cls, group: Mapping[str, Any]) -> Self:
        return cls(_has_decay(group), bool(group["amsgrad"]), bool(group["maximize"]))

    @staticmethod
    def coefficients(group: Mapping[str, Any], first: bool) -> dict[str, float | Tensor]:
        beta1, beta2 = map(_coefficient, group["betas"])
        return {
            "weight_decay": _coefficient(group["weight_decay"]),
            "gain1": 1 - beta1,
            "gain2": 1 - beta2,
            "log1": _log(beta1),
            "log2": _log(beta2),
            "eps": float(group["eps"]),
            "persistence": 1.0,
        }

    @property
    def state_keys(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq") + ("max_exp_avg_sq",) * self.amsgrad

    def per_tensor(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        step = inputs["step"] + 1
        correction1, correction2 = (-(step * inputs[log]).expm1() for log in ("log1", "log2"))
        root = correction2.sqrt()
        correction = inputs.get("pace", 1) * root / correction1
        return {"step": step, "correction": correction, "corrected_eps": root * inputs["eps"]}

    def move(self, grad: Tensor, dual: Tensor, inputs: Mapping[str, Any]) -> Move:
        grad = -grad if self.maximize else grad
        mean = (1 - inputs["gain1"]) * inputs["exp_avg"] + inputs["gain1"] * grad
        square = (1 - inputs["gain2"]) * inputs["exp_avg_sq"] + inputs["gain2"] * grad * grad
        state = {"exp_avg": mean, "exp_avg_sq": square}
        if self.amsgrad:
            square = state["max_exp_avg_sq"] = torch.maximum(inputs["max_exp_avg_sq"], square)
        normalised = inputs["correction"] * mean / (square.sqrt() + inputs["corrected_eps"])
        direction = normalised + inputs["weight_decay"] * dual if self.decay else normalised
        return Move(direction, normalised, state)


def _has_decay(group: Mapping[str, Any]) -> bool:
    decay = group["weight_decay"]
    return isinstance(decay, Tensor) or bool(decay)  # reading a tensor would wait for its device


def _coefficient(option: float | Tensor) -> float | Tensor:
    return option if isinstance(option, Tensor) else float(option)


def _log(beta: float | Tensor) -> float | Tensor:
    return beta.log() if isinstance(beta, Tensor) else math.log(beta) if beta else -math.inf
