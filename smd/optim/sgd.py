"""Stochastic mirror descent with SGD's direction."""

import math
from typing import Any, Literal

from torch import Tensor
from torch.optim.optimizer import ParamsT

from smd.optim.base import MirrorOptimizer
from smd.optim.direction import Momentum
from smd.optim.validation import check_flag, check_number
from smd.potentials import Potential


class SMD(MirrorOptimizer):
    """Stochastic mirror descent: SGD's step, taken on the dual z of each weight w.

        d = grad + weight_decay * z     then momentum, dampening and Nesterov on d, as in SGD
        z = z - lr * d
        w = the weight whose dual is z

    The arguments up to `fused` are those of `torch.optim.SGD`, and with `Lp(2)` so is the result.
    Each can be set for a parameter group.

    The algorithm is Nemirovsky and Yudin's (1983). For its implicit bias, see Gunasekar, Lee, Soudry and
    Srebro (2018), and Azizan and Hassibi (2019).

    Args:
        params: Tensors, named tensors or parameter groups.
        lr: The learning rate.
        momentum: The momentum factor.
        dampening: The share of each new direction that is kept out of the momentum.
        weight_decay: The penalty on the potential, which pulls weights towards its minimum.
        nesterov: Whether the momentum is Nesterov's.
        maximize: Whether to climb the objective.
        foreach: Accepted as SGD does. It has no effect, because the fused step takes its place.
        differentiable: Must be False.
        fused: None fuses the step, or warns and takes the plain torch path if that fails. True raises
            instead, and False always takes the plain path.
        potential: The potential ψ. None is `Lp(2)`.
        scale: With a number s, z = s·ψ′(w/s) / ψ″(1), so that a weight of size s takes SGD's step.
            "auto" starts s at each tensor's root mean square, and lets it follow as the tensor grows.
            None gives the textbook rule, z = ψ′(w).
        anchored: Whether ψ applies to w − w₀, where w₀ is the weight at its first step at a rate above 0.
            Decay then pulls towards w₀, and the scale is that of the change. Use it to fine-tune.

    Examples:
        >>> import torch
        >>> from smd.potentials import Lp
        >>> weight = torch.tensor([1.0, 2.0], requires_grad=True)
        >>> optimizer = SMD([weight], lr=0.75, potential=Lp(3), scale=None)
        >>> weight.sum().backward()
        >>> optimizer.step()
        >>> weight.detach() ** 2  # the duals were 1 and 4
        tensor([0.2500, 3.2500])
    """

    direction, marker = Momentum, "dampening"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        potential: Potential | None = None,
        scale: float | Literal["auto"] | None = "auto",
        anchored: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
            "potential": potential,
            "scale": scale,
            "anchored": anchored,
        }
        super().__init__(params, defaults)

    @classmethod
    def check_options(cls, group: dict[str, Any]) -> None:
        super().check_options(group)
        check_number(group, "momentum")
        check_number(group, "dampening", least=-math.inf)
        check_flag(group, "nesterov")
        if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
            raise ValueError("nesterov=True needs momentum > 0 and dampening = 0.")
