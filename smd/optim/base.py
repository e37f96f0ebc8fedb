"""What all our optimizers share."""

from collections.abc import Callable
from typing import Any, ClassVar, overload

import torch
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import Optimizer, ParamsT

from smd._engine.guards import StateGuard
from smd._torch import outside_compiler
from smd.optim.checkpoint import Loader, make_plain
from smd.optim.direction import Direction
from smd.optim.scalars import SCALARS_KEY, VIEWS
from smd.optim.stepper import GENERAL_STEPS_KEY, Stepper, on_the_host
from smd.optim.targets.channels import STATE_KEY, ChannelPruner
from smd.optim.targets.group import Progress, channel_pruner, check_target, progress_of, require_weights
from smd.optim.validation import check_flag, check_geometry, check_number, check_parameter
from smd.potentials import Lp

_EUCLIDEAN = Lp(2)


class MirrorOptimizer(Optimizer):
    """Moves each weight's dual along a direction, in the geometry of its group's potential.

    A subclass names its direction, passes its options as `defaults`, and checks those that are its own.

    Attributes:
        direction: The rule for the direction.
        marker: An option that tells its checkpoints, and those of its counterpart in torch, from others.
    """

    direction: ClassVar[type[Direction]]
    marker: ClassVar[str]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        potential = defaults["potential"]
        super().__init__(params, defaults | {"potential": _EUCLIDEAN if potential is None else potential})
        self._steppers: dict[int, Stepper] = {}
        self._guard: StateGuard | None = None
        self._pruner: ChannelPruner | None = None
        require_weights(self.defaults["potential"], self.param_groups)
        self._follow_channels(state_is_valid=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A copy starts afresh. Loading keeps the steppers, with the tables that CUDA graphs still read.
        self._steppers, self._guard = getattr(self, "_steppers", {}), None
        self._pruner = getattr(self, "_pruner", None)
        self._resume()

    @classmethod
    def check_options(cls, group: dict[str, Any]) -> None:
        """Raise an error that names the first of a group's options that is not valid."""
        for name in ("lr", "weight_decay"):
            check_number(group, name)
        for name in ("maximize", "foreach", "fused", "anchored"):
            check_flag(group, name)
        if group["differentiable"]:
            raise ValueError(f"{cls.__name__} does not support differentiable=True.")
        with on_the_host():
            check_geometry(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group of parameters, after checking them and its options."""
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        if group["potential"] is None:
            group["potential"] = _EUCLIDEAN
        self.check_options(group)
        shape = group["potential"].coordinate_shape()
        for position, param in enumerate(group["params"]):
            if param.requires_grad and not is_lazy(param):
                check_parameter(group, position, shape)
        check_target(group)
        self.param_groups.append(group)

    def progress(self) -> list[Progress]:
        """Return how far each group with a `Sparse` or `Quantized` target has come.

        This reads the weights and waits for the device. If they are sharded, every rank must call it.
        """
        self._follow_channels(state_is_valid=False)
        groups = (group for group in self.param_groups if group["potential"].moves)
        return [progress_of(group, self.state, self._pruner) for group in groups]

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

    @outside_compiler
    def _update(self) -> None:
        state_is_valid, work = self._guard is not None and self._guard.is_valid(self.state), []
        pruner = self._follow_channels(state_is_valid)
        state_is_valid &= self._guard is not None
        guard, self._guard = self._guard, None  # a step that raises leaves none
        for index, group in enumerate(self.param_groups):
            stepper = self._stepper(index)
            work.append((stepper, group, stepper.refresh(group, self.state, state_is_valid)))
            guard = guard if stepper.prepared else None
        if pruner and all(grad is None for *_, operands in work for grad in operands.grads):
            return
        if pruner:
            if not state_is_valid:
                pruner.write_state((x for group in self.param_groups for x in group["params"]), self.state)
            pruner.measure()
        for stepper, group, operands in work:
            stepper.step(group, operands)
        if pruner:
            pruner.apply()
        self._guard = guard or StateGuard(self.state, small=(SCALARS_KEY, STATE_KEY, *VIEWS))

    def state_dict(self) -> dict[str, Any]:
        """Return the state as tensors and plain data, which `torch.load(weights_only=True)` accepts."""

        def complete(_: Optimizer, saved: dict[str, Any]) -> None:
            for index, group in enumerate(saved["param_groups"]):
                if steps := self._stepper(index).general_steps(group):
                    group[GENERAL_STEPS_KEY] = steps
            make_plain(saved)

        with self.register_state_dict_post_hook(complete, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state of this class, or of its counterpart in torch. `fused` stays as it is."""
        loader = Loader(self.marker, self.check_options)
        with (
            self.register_load_state_dict_pre_hook(loader.before),
            self.register_load_state_dict_post_hook(loader.after, prepend=True),
        ):
            super().load_state_dict(state_dict)
        self._resume()

    def _follow_channels(self, state_is_valid: bool) -> ChannelPruner | None:
        """Create or update the `ChannelPruner`, if a group has `Sparse(by="channel")`."""
        earlier = self._pruner
        if not (earlier or any(group["potential"].moves for group in self.param_groups)):
            return None
        with on_the_host(), torch.inference_mode(False):
            self._pruner = channel_pruner(self.param_groups, earlier)
            if self._pruner is not earlier:
                self._guard, state_is_valid = None, False
            if self._pruner and not state_is_valid:
                self._pruner.read_state(self.state)
        return self._pruner

    def _stepper(self, index: int) -> Stepper:
        if index not in self._steppers:
            self._steppers[index] = Stepper(self.direction, self.check_options)
        return self._steppers[index]

    def _resume(self) -> None:
        """Tell the groups that have been trained which potential their last step had."""
        for index, group in enumerate(self.param_groups):
            if group["potential"] is not None:  # as it is in the middle of loading
                self._stepper(index).loaded(group, self.state)
