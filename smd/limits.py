"""What a parameter must satisfy before it takes a step."""

import math
from typing import Any

import torch

from smd.rule import DTYPES, Rule, Scaling, state_dtype
from smd.scale import Spread
from smd.shards import any_sharded


def check_parameter(group: dict[str, Any], position: int, shape: torch.Size) -> None:
    """Raise if SMD cannot train this kind of tensor with a potential whose parameters have this shape."""
    param = group["params"][position]
    if param.dtype not in DTYPES or param.layout != torch.strided:
        kind = param.dtype if param.layout == torch.strided else param.layout
        raise TypeError(
            f"SMD needs dense, real floating-point weights, but {name_of(group, position)} is {kind}."
        )
    pairs = zip(reversed(shape), reversed(param.shape), strict=False)
    if len(shape) > param.ndim or any(size not in (1, own) for size, own in pairs):
        raise ValueError(
            f"{type(group['potential']).__name__} varies over coordinates of shape {tuple(shape)}, which "
            f"does not fit {name_of(group, position)}. Give each tensor a group with its own potential."
        )
    if shape and any_sharded([param]):
        raise ValueError(
            f"The potential varies by coordinate, so {name_of(group, position)} cannot be sharded."
        )


def check_state(group: dict[str, Any], position: int, state: dict[str, Any]) -> None:
    """Raise if the gradient or the state belongs to another tensor."""
    param = group["params"][position]
    tensors = {"gradient": param.grad, "momentum": state.get("momentum_buffer"), "dual": state.get("dual")}
    for role, tensor in tensors.items():
        if tensor is not None and tensor.shape != param.shape:
            raise ValueError(f"The {role} of {name_of(group, position)} has shape {tuple(tensor.shape)}.")


def check_range(
    group: dict[str, Any], position: int, rule: Rule, scaling: Scaling, spread: Spread, resumed: bool
) -> None:
    """Raise unless every weight has a finite dual. One that has been trained may lie on the domain's edge."""
    param, (least, most) = group["params"][position], spread[:2]
    if not (math.isfinite(least) and math.isfinite(most)):
        raise ValueError(f"SMD cannot start from {name_of(group, position)}: it holds NaN or infinity.")
    low, high = (end * scaling.weight for end in rule.potential.domain)
    if not (low < least <= most < high or (resumed and low <= least <= most <= high)):
        raise ValueError(
            f"{rule.potential} needs weights strictly between {low:.3g} and {high:.3g}, but those of "
            f"{name_of(group, position)} run from {least:.3g} to {most:.3g}."
        )
    wide = state_dtype(rule.dtype)
    weights = torch.tensor([least, most], dtype=wide, device="cpu") if rule.uniform else param
    if not (rule.dual_of(weights, scaling).isfinite() | (weights == low) | (weights == high)).all():
        raise OverflowError(
            f"Under {rule.potential} at scale {scaling.weight:.3g}, {name_of(group, position)} has no finite "
            f"dual in {wide}: its weights run from {least:.3g} to {most:.3g}. Unless that is outside the "
            "potential's domain, use a larger scale, a flatter potential or float64."
        )


def name_of(group: dict[str, Any], position: int) -> str:
    """Return how a message refers to one of a group's parameters."""
    name = repr(group["param_names"][position]) if "param_names" in group else position
    return f"parameter {name} of shape {tuple(group['params'][position].shape)}"
