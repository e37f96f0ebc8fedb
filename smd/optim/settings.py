"""What follows from a parameter group's potential, scale and direction."""

from collections.abc import Mapping
from operator import is_
from typing import Any

import torch
from torch import Tensor

from smd._engine.shards import local
from smd._engine.update import Update
from smd._torch import version_of
from smd.optim.direction import Direction
from smd.optim.models import transposed_weights
from smd.optim.precision import state_dtype
from smd.optim.rule import Rule, Scaling
from smd.optim.targets.group import RULES
from smd.optim.targets.rule import InputAxis, TargetRule
from smd.optim.validation import curvature_of, is_anchored
from smd.potentials import Lp
from smd.potentials.base import Potential, require_potential
from smd.potentials.coordinates import attributes, in_float64_reach
from smd.potentials.hyperparameters import form_of, values_of


class Snapshot:
    """A record of a potential, which shows whether the user has since replaced or edited it.

    Attributes:
        values: Its hyperparameters.
        classes: Its class, and those of the potentials that it wraps.
    """

    def __init__(self, potential: Potential) -> None:
        require_potential(potential, may_move=True)
        self._parts, self._form = [potential, *attributes(potential)], form_of(potential)
        self._tensors = [x for x in self._parts if isinstance(x, Tensor) and not x.is_inference()]
        self._versions = list(map(version_of, self._tensors))
        self.values, self.classes = values_of(potential), [x for x in self._form if isinstance(x, type)]

    def is_of(self, potential: Potential) -> bool:
        """Return whether the potential is the recorded object, with the recorded attributes."""
        unedited = not self._tensors or list(map(version_of, self._tensors)) == self._versions
        return unedited and _identical([potential, *attributes(potential)], self._parts)

    def has_form_of(self, other: "Snapshot") -> bool:
        """Return whether the two differ at most in their hyperparameters."""
        return _identical(self._form, other._form) and self._versions == other._versions


def _identical(objects: list[Any], others: list[Any]) -> bool:
    return len(objects) == len(others) and all(map(is_, objects, others))


def _options(group: Mapping[str, Any], direction: Direction, general: bool) -> tuple[Any, ...]:
    return direction, general, group["scale"], group["fused"], is_anchored(group)


class Settings:
    """A group's updates and coefficients, cached until its options change.

    Args:
        group: The group, which has been checked.
        direction: Its direction.
        general: Whether the potential's hyperparameters have lately changed, though it has quick forms.
            One kernel then serves all their values.
        earlier: The settings that these replace, whose kernels are kept if they still serve.

    Attributes:
        target: The group's potential, if that is a target with a rule of its own.
        potential: The potential of all tensors that the target does not apply to.
    """

    def __init__(
        self, group: Mapping[str, Any], direction: Direction, general: bool, earlier: "Settings | None"
    ) -> None:
        self.potential, self.snapshot = group["potential"], Snapshot(group["potential"])
        self.target: Any = None
        if self.potential.moves:
            self.target, self.potential = self.potential if self.potential.pattern in RULES else None, Lp(2)
        self._transposed = transposed_weights() if self.target else set()
        self._options, self.anchored = _options(group, direction, general), is_anchored(group)
        self._probed = in_float64_reach(self.potential)
        self.direction, self._general = direction, general
        self.shape = self._probed.coordinate_shape()

        self.scaling: Scaling = "given"
        if self.potential.is_euclidean() and not general:
            self.scaling = "euclidean"
        elif group["scale"] == "auto":
            # An offset starts at zero, which gives a table no size to keep. A domain must not move, though.
            free = self.anchored and self.potential.domain == Potential.domain
            self.scaling = "fixed" if self.potential.has_fixed_scale() and not free else "following"
        growth = self._probed.step_growth() if self.scaling == "following" else 0.0
        self.steep = self.scaling == "following" and (general or growth > 0)

        compiled_in = self.snapshot.values if self.potential.has_quick_forms() and not general else []
        arguments = [] if compiled_in else self.snapshot.values
        self._hyperparameters = {f"hyperparameter{number}": x for number, x in enumerate(arguments)}
        curvature = curvature_of(self.potential, group["scale"])
        unit = 1.0 if group["scale"] in (None, "auto") else float(group["scale"])
        self.coefficients = {
            "curvature": curvature,
            "step_growth": growth,
            "degree": self.potential.homogeneous_degree() or 2.0,
            "weight_unit": unit,
            "dual_unit": unit / curvature,
            **self._hyperparameters,
        }

        self._key = (direction, general, self.scaling, self.steep, compiled_in, group["fused"], self.anchored)
        self._stored: dict[torch.dtype, bool] = {}
        self._updates: dict[tuple[torch.dtype, torch.dtype, InputAxis | None], Update] = {}
        self.keeps_kernels = earlier is not None and self._can_reuse(earlier)
        if earlier and self.keeps_kernels:
            self._updates = earlier._updates

    def is_valid(self, group: Mapping[str, Any], direction: Direction, general: bool) -> bool:
        """Return whether the group's options, apart from its potential, are unchanged."""
        return _options(group, direction, general) == self._options

    def update(self, param: Tensor) -> Update:
        """Return the update for a parameter's dtype and its gradient's."""
        dtype = param.dtype
        grad_dtype = (param.grad_dtype or dtype) if param.grad is None else param.grad.dtype
        inputs = None
        if self.target and self.target.applies_to(param.shape):
            dim = 0 if param in self._transposed else 1
            blocked = self.target.pattern == "block"
            inputs = InputAxis(dim, local(param).stride(dim) != 1) if blocked else InputAxis()
        if (key := (dtype, grad_dtype, inputs)) not in self._updates:
            self._updates[key] = self._rule(dtype, inputs).update(grad_dtype)
        return self._updates[key]

    def _rule(self, dtype: torch.dtype, inputs: InputAxis | None) -> Rule | TargetRule[Any]:
        if inputs is not None:
            return RULES[self.target.pattern](self.direction, self.target, self.anchored, dtype, inputs)
        form = self.scaling, self.steep, self._is_stored(dtype), self.anchored
        return Rule(self.direction, self.potential, self._hyperparameters, *form, dtype)

    def _is_stored(self, dtype: torch.dtype) -> bool:
        if dtype not in self._stored:
            # Beside its anchor, a small offset has few digits.
            rounded = dtype != state_dtype(dtype) or (self.anchored and self.scaling != "euclidean")
            self._stored[dtype] = self._general or rounded or self._probed.needs_dual(dtype)
        return self._stored[dtype]

    def _can_reuse(self, earlier: "Settings") -> bool:
        """Return whether the kernels of other settings can be reused for these."""
        if self._key != earlier._key or not self.snapshot.has_form_of(earlier.snapshot):
            return False
        return all(self._is_stored(dtype) == stored for dtype, stored in earlier._stored.items())
