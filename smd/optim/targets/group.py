"""What a parameter group with a target needs beyond the steps of its tensors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from smd._engine.guards import Operands, State
from smd._engine.layout import pieces
from smd._engine.shards import local, sharded_dims, whole
from smd.optim.models import channel_sets, transposed_weights
from smd.optim.scalars import SCHEDULE
from smd.optim.targets.blocks import BlockRule
from smd.optim.targets.budget import SAVED, BudgetRule, budget
from smd.optim.targets.channels import ChannelPruner
from smd.optim.targets.grid import GridRule
from smd.optim.targets.rule import TargetRule
from smd.optim.validation import is_anchored, name_of

Group = Mapping[str, Any]

# Channels are pruned around an ordinary step, and have no rule.
RULES: dict[str, type[TargetRule[Any]]] = {
    "group": BudgetRule,
    "block": BlockRule,
    "tensor grid": GridRule,
    "row grid": GridRule,
}


class Progress(NamedTuple):
    """How far a parameter group has come towards its `Sparse` or `Quantized` target.

    Attributes:
        step: The steps that it has taken.
        share: Under `Sparse`, the present share of zeros among the weights, among their changes if the group
            is anchored, or among the channels. Under `Quantized`, the flat part of each gap between levels.
        threshold: The group's threshold under unstructured `Sparse`, and else None.
        reached: Whether the schedule has come to the target.
    """

    step: int
    share: float
    threshold: float | None
    reached: bool


def check_target(group: Group) -> None:
    """Raise unless the group's weights fit its target's pattern, if it has a target."""
    target = group["potential"]
    if not target.moves:
        return
    if target.pattern == "channel" and is_anchored(group):
        raise ValueError(f"{target} removes channels, so it cannot be anchored.")
    params, transposed = group["params"], transposed_weights()
    members = [x for x, param in enumerate(params) if param.requires_grad and not is_lazy(param)]
    members = [x for x in members if target.applies_to(params[x].shape)]
    for position, param in ((x, params[x]) for x in members):
        dim = 0 if param in transposed else 1
        if target.pattern == "block" and (inputs := local(param).shape[dim]) % target.block:
            raise ValueError(
                f"{target} needs inputs in whole blocks, but {name_of(group, position)} has {inputs}"
                f"{' in this shard' * (inputs != param.shape[dim])}. "
                "Leave it out, with group_parameters' exclude."
            )
        if target.pattern == "row grid" and any(sharded_dims(param)):
            raise ValueError(
                f"{target} needs whole rows, but sharding cuts those of {name_of(group, position)}."
            )
    if target.pattern == "group":
        sizes = [size for x in members if (size := params[x].numel())]
        if (left := sum(sizes) - target.zeros_among(sum(sizes))) < len(sizes):
            raise ValueError(f"{target} leaves {left} weights, too few for the group's {len(sizes)} tensors.")


def require_weights(default: Any, groups: Sequence[Group]) -> None:
    """Raise if a target would do nothing. A rank of a distributed optimizer may rightly have only biases."""
    targets = [x for x in (default, *(group["potential"] for group in groups)) if x.moves]
    if not targets or (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    params = (param for group in groups if group["potential"].moves for param in group["params"])
    if not any(is_lazy(param) or targets[0].applies_to(param.shape) for param in params):
        raise ValueError(
            f"{targets[0]} applies to matrices and kernels, and no group under it has one. "
            "Give a vector of weights the shape (1, n)."
        )


def with_zero_gradients(operands: Operands, target: Any) -> Operands:
    """Give zeros to the trainable weights without a gradient, which must keep up with the schedule too."""
    if all(grad is None for grad in operands.grads):
        return operands
    grads = [
        weight.new_zeros(()).expand_as(weight)
        if grad is None and param.requires_grad and target.applies_to(param.shape)
        else grad
        for param, weight, grad in zip(operands.params, operands.weights, operands.grads, strict=True)
    ]
    return operands._replace(grads=grads)


def coefficients(target: Any, params: Sequence[Tensor]) -> dict[str, float]:
    """Return what the rule needs to know of the target, and of all the tensors that take part."""
    weights = sum(param.numel() for param in params if target.applies_to(param.shape))
    return dict(zip(("ramp_start", "ramp_end"), map(float, target.ramp), strict=True)) | (
        budget(target, weights) if target.pattern == "group" else {}
    )


def join_schedule(params: Sequence[Tensor], state: State) -> None:
    """Let tensors that start late, such as those that were frozen, go on from where the others are."""
    entries = [state[param] for param in params]
    if (ahead := next((entry["target"] for entry in entries if "target" in entry), None)) is not None:
        for entry in entries:
            entry.setdefault("target", ahead)


def channel_pruner(groups: Sequence[Group], earlier: ChannelPruner | None) -> ChannelPruner | None:
    """Return what prunes the channels of an optimizer's model, or None if no group asks for that."""
    targets = {x for group in groups if (x := group["potential"]).moves and x.pattern == "channel"}
    if not targets:
        return None
    if len(targets) > 1:
        raise ValueError(
            f"Tied channels span the groups, so they take one target, got {sorted(map(str, targets))}."
        )
    (target,) = targets
    if earlier and earlier.is_valid(target):
        return earlier
    models = channel_sets(param for group in groups for param in group["params"])
    if len(models) != 1:
        raise ValueError(
            f"{target} needs the tied channels of one model, and has those of {len(models)}. Make the "
            "parameter groups with group_parameters(model, example_input=x)."
        )
    ((model, sets),) = models.items()
    return ChannelPruner(model, sets, target)


@torch.no_grad()
def progress_of(group: Group, state: State, pruner: ChannelPruner | None) -> Progress:
    """Return how far a group with a target has come."""
    target = group["potential"]
    if target.pattern == "channel":
        assert pruner is not None
        step = int(pruner.vector[0])
        return Progress(step, pruner.share(), None, step >= target.ramp[1])
    params = [param for param in group["params"] if "target" in state.get(param, {})]
    saved = state[params[0]]["target"].tolist() if params else []
    scalars = dict.fromkeys(SCHEDULE + SAVED, 0.0) | dict(zip(SCHEDULE + SAVED, saved, strict=False))
    step, share = int(scalars["schedule_step"]), scalars["progress"]
    if target.pattern in ("group", "block"):
        zeros = sum(_unchanged(param, state[param].get("anchor")) for param in params)
        share = zeros / max(1, sum(map(torch.numel, params)))
    return Progress(
        step, share, scalars["high"] if target.pattern == "group" else None, scalars["progress"] == 1
    )


def _unchanged(param: Tensor, anchor: Tensor | None) -> int:
    """Count the weights that are zero, or that equal their anchors."""
    if anchor is None:
        return param.numel() - int(whole(param).count_nonzero())
    return int(sum((one == other).sum() for one, other in pieces(whole(param), whole(anchor))))
