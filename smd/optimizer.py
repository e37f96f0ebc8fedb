"""The optimizer that users hold."""

from collections.abc import Callable
from typing import Any, Literal, overload

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import Optimizer, ParamsT

from smd.checkpoint import Loader, make_plain
from smd.limits import check_parameter
from smd.options import check_options
from smd.plan import Plan
from smd.potentials import Lp, Potential
from smd.potentials.coordinates import at_one
from smd.scale import Scales
from smd.watch import StateWatch

_EUCLIDEAN = Lp(2)


class SMD(Optimizer):
    """Stochastic mirror descent: SGD's step, taken on the dual z of each weight w.

        d = grad + weight_decay * z     then momentum, dampening and Nesterov on d, as in SGD
        z = z - lr * d
        w = the weight whose dual is z

    The arguments up to `fused` are those of `torch.optim.SGD`, and with `Lp(2)` so is the result.
    Each can be set for a parameter group.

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
        fused: None fuses the step where it can, True raises where the potential or the device
            rules that out, and False takes the plain torch path.
        potential: The potential ψ.
        scale: With a number s, z = s·ψ′(w/s) / ψ″(1), so that a weight of size s takes SGD's step.
            "auto" sets s to each tensor's root mean square at its first step, and one that starts at
            zero borrows from the others. None gives the textbook rule, z = ψ′(w).

    Examples:
        >>> weight = torch.tensor([1.0, 2.0], requires_grad=True)
        >>> optimizer = SMD([weight], lr=0.75, potential=Lp(3), scale=None)
        >>> weight.sum().backward()
        >>> optimizer.step()
        >>> weight.detach() ** 2  # the duals were 1 and 4
        tensor([0.2500, 3.2500])
    """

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
        potential: Potential = _EUCLIDEAN,
        scale: float | Literal["auto"] | None = "auto",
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
        }
        super().__init__(params, defaults)
        self._plans: dict[int, Plan] = {}
        self._watch: StateWatch | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A copy starts without plans. Loading keeps them, with the tables that CUDA graphs still read.
        self._plans, self._watch = getattr(self, "_plans", {}), None

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group of parameters, after checking them and its options."""
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        check_options(group)
        shape = at_one(group["potential"]).shape
        for position, param in enumerate(group["params"]):
            if param.requires_grad and not is_lazy(param):
                check_parameter(group, position, shape)
        self.param_groups.append(group)

    @overload
    def step(self, closure: None = None) -> None: ...

    @overload
    def step(self, closure: Callable[[], float]) -> float: ...

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Update every parameter that has a gradient, and return the closure's loss if there is one."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._update()
        return loss

    @_disable_dynamo  # as torch.compiler.disable, but without importing the compiler
    def _update(self) -> None:
        watch, self._watch = self._watch, None  # a step that raises leaves none
        state_holds = watch is not None and watch.holds(self.state)
        scales, work = Scales(self.param_groups, self.state), []
        for index, group in enumerate(self.param_groups):
            if index not in self._plans:
                self._plans[index] = Plan(group)
            plan = self._plans[index]
            work.append((plan, group, plan.refresh(group, self.state, state_holds, scales)))
            watch = watch if plan.prepared else None
        for plan, group, live in work:
            plan.step(group, live, scales)
        self._watch = watch or StateWatch(self.state)

    def state_dict(self) -> dict[str, Any]:
        """Return the state as tensors and plain data, which `torch.load(weights_only=True)` accepts."""
        with self.register_state_dict_post_hook(make_plain, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state of an `SMD` or a `torch.optim.SGD`. `fused` stays as it is."""
        loader = Loader()
        with (
            self.register_load_state_dict_pre_hook(loader.before),
            self.register_load_state_dict_post_hook(loader.after, prepend=True),
        ):
            super().load_state_dict(state_dict)
