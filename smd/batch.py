"""Tensors that take a step together: their state, and the plain torch way to update them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smd.layout import laid_out_alike
from smd.rule import Coefficients, Rule, Scaling, state_dtype

_grad = attrgetter("grad")


class Live(NamedTuple):
    """The parameters of a group that have a gradient at this step."""

    params: list[Tensor]
    grads: list[Tensor]
    states: list[dict[str, Any]]

    @staticmethod
    def of(params: list[Tensor], state: Mapping[Tensor, dict[str, Any]]) -> "Live":
        """Collect them from a group's parameters and the optimizer's state."""
        grads = [grad for grad in map(_grad, params) if grad is not None]
        if len(grads) < len(params):
            params = [param for param in params if param.grad is not None]
        return Live(params, grads, list(map(state.__getitem__, params)))


@dataclass
class Batch:
    """Members of a `Live` that share a rule. This class is the reference path."""

    rule: Rule
    fresh: bool  # these have no momentum yet, so their first direction is not dampened
    members: list[int] = field(default_factory=list)
    scalings: list[Scaling] = field(default_factory=list)

    def prepare(self, live: Live) -> None:
        """Give each member the state that the rule needs, laid out as the parameter is."""
        dtype = state_dtype(self.rule.dtype)
        for member in self.members:
            param, state = live.params[member], live.states[member]
            if not self.rule.stored:
                state.pop("dual", None)
            for key in self.rule.state_keys:
                old = state.get(key)
                if old is None:
                    # A zero dual needs no more care: the step replaces it wherever it is not the weight's.
                    state[key] = torch.zeros_like(param, dtype=dtype)
                elif old.dtype != dtype or not laid_out_alike(old, param):
                    state[key] = torch.empty_like(param, dtype=dtype).copy_(old.to_dense())

    def step(self, live: Live, numbers: Coefficients) -> None:
        """Update the members and their state in place."""
        for member, scaling in zip(self.members, self.scalings, strict=True):
            tensors = {key: live.states[member][key] for key in self.rule.state_keys}
            tensors.update(weight=live.params[member], grad=live.grads[member].to_dense())
            for key, updated in self.rule.step(tensors, scaling, numbers).items():
                tensors[key].copy_(updated)
