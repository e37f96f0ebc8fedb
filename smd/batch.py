"""Tensors that take a step together: their state, and the plain torch way to update them."""

import torch
from torch import Tensor

from smd.layout import laid_out_as, pieces
from smd.rule import Coefficients, Rule, Scaling, state_dtype
from smd.shards import local
from smd.watch import Live


class Batch:
    """Parameters of a group that share a rule and a device. This class is the reference path."""

    def __init__(self, rule: Rule, device: torch.device, fresh: bool) -> None:
        self.rule, self.device = rule, device
        self.fresh = fresh  # these have no momentum yet, so their first direction is not dampened
        self.members: list[int] = []
        self.scalings: list[Scaling] = []

    def prepare(self, live: Live) -> None:
        """Give each member the state that the rule needs, laid out as the parameter is."""
        dtype = state_dtype(self.rule.dtype)
        for member in self.members:
            param = live.params[member]
            state = live.state[param]
            if not self.rule.stored:
                state.pop("dual", None)
            for key in self.rule.state_keys:
                if state.get(key) is None:
                    # A zero dual needs no more care: the step replaces it wherever it is not the weight's.
                    state[key] = torch.zeros_like(param, dtype=dtype)
                else:
                    state[key] = laid_out_as(param, state[key], dtype)

    @torch.no_grad()
    def step(self, live: Live, numbers: Coefficients) -> None:
        """Update the members that have a gradient, and their state, in place."""
        for member, scaling in zip(self.members, self.scalings, strict=True):
            if (grad := live.grads[member]) is None:
                continue
            tensors = {key: local(live.state[live.params[member]][key]) for key in self.rule.state_keys}
            tensors["weight"] = live.weights[member]
            if self.rule.skips_zeros(grad):
                self._step_rows(tensors, grad.coalesce(), scaling, numbers)
                continue
            tensors["grad"] = grad.to_dense()
            for piece in pieces(*tensors.values()) if self.rule.uniform else [tensors.values()]:
                views = dict(zip(tensors, piece, strict=True))
                for key, updated in self.rule.step(views, scaling, numbers).items():
                    views[key].copy_(updated)

    def _step_rows(
        self, tensors: dict[str, Tensor], grad: Tensor, scaling: Scaling, numbers: Coefficients
    ) -> None:
        rows = tuple(grad.indices())
        picked = {key: tensor[rows] for key, tensor in tensors.items()}
        for key, updated in self.rule.step({**picked, "grad": grad.values()}, scaling, numbers).items():
            tensors[key][rows] = updated
