"""What a parameter group's options and tensors must satisfy."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from smd._engine.graphs import capturing
from smd._engine.shards import any_sharded
from smd.optim.extent import Extent, scale_of
from smd.optim.geometry import Geometry
from smd.optim.precision import DTYPES, state_dtype
from smd.optim.state import has_grown
from smd.potentials.base import Potential, Units, require_potential
from smd.potentials.check import require_trainable, stores_its_centre
from smd.potentials.coordinates import in_float64_reach

Group = Mapping[str, Any]


def is_anchored(group: Group) -> bool:
    """Return a group's `anchored`, which a checkpoint leaves out where it is False."""
    return bool(group.get("anchored"))


def check_number(group: Group, name: str, least: float = 0, below: float = math.inf) -> None:
    """Raise unless an option is a finite number, or a tensor of one, from `least` to just under `below`."""
    value = group[name]
    if isinstance(value, Tensor) and value.numel() == 1:
        if value.is_cuda and capturing():
            return  # a graph's capture cannot read it
        value = value.item()
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not math.isfinite(value) or value < least:
        raise ValueError(f"{name} must be finite and not negative, got {value}.")
    if float(value) >= below:
        raise ValueError(f"{name} must be below {below:g}, got {value}.")


def check_flag(group: Group, name: str) -> None:
    """Raise unless an option is True, False or None."""
    if group.get(name) not in (True, False, None):
        raise TypeError(f"{name} must be True or False, got {group[name]!r}.")


def check_geometry(group: Group) -> None:
    """Raise unless a group's potential and scale can be trained with."""
    scale = group["scale"]
    number = isinstance(scale, Real) and not isinstance(scale, bool)
    if not (0 < scale < math.inf if number else isinstance(scale, str | None) and scale in (None, "auto")):
        raise ValueError(f'scale must be "auto", None or a positive number, got {scale!r}.')
    require_potential(potential := group["potential"], may_move=True)
    if potential.moves:
        return
    require_trainable(potential)
    if scale not in (None, 1) and stores_its_centre(potential):
        raise ValueError(
            f"{type(potential).__name__} holds weights on which it is centred, and scale={scale!r} would "
            "move that centre. Centre ψ on zero and pass anchored=True, which applies it to w − w₀. "
            "Or pass scale=None."
        )
    if is_anchored(group) and not potential.domain[0] < 0 < potential.domain[1]:
        raise ValueError(f"anchored=True starts at w − w₀ = 0, which is outside the domain of {potential}.")
    curvature_of(potential, scale)


def curvature_of(potential: Potential, scale: float | str | None) -> float:
    """Return the divisor of a potential at this setting of `scale`."""
    if scale is None:
        return 1.0
    curvature = in_float64_reach(potential).unit_curvature()
    if not 0 < curvature < math.inf:
        raise ValueError(
            f"{type(potential).__name__} cannot be scaled, as it has no finite, positive curvature at 1. "
            "Pass scale=None."
        )
    return float(curvature)


def check_parameter(group: Group, position: int, shape: torch.Size) -> None:
    """Raise if this kind of tensor cannot be trained with a potential that varies over this shape."""
    param = group["params"][position]
    if param.dtype not in DTYPES or param.layout != torch.strided:
        kind = param.dtype if param.layout == torch.strided else param.layout
        raise TypeError(
            f"Weights must be dense, real and floating-point, but {name_of(group, position)} is {kind}."
        )
    pairs = zip(reversed(shape), reversed(param.shape), strict=False)
    if len(shape) > param.ndim or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(
            f"{type(group['potential']).__name__} varies over coordinates of shape {tuple(shape)}, which "
            f"does not fit {name_of(group, position)}. Give each tensor a group with its own potential."
        )
    if shape and any_sharded([param]):
        raise ValueError(
            f"The potential varies by coordinate, so {name_of(group, position)} cannot be sharded."
        )


def check_shapes(group: Group, position: int, tensors: Mapping[str, Any], may_grow: bool = False) -> None:
    """Raise if one of these, a gradient or a part of the state, belongs to another tensor."""
    param = group["params"][position]
    for key, tensor in tensors.items():
        if tensor is not None and tensor.shape != param.shape and not (may_grow and has_grown(param, tensor)):
            role = key.removesuffix("_buffer")
            raise ValueError(f"The {role} of {name_of(group, position)} has shape {tuple(tensor.shape)}.")


def check_range(
    group: Group, position: int, state: dict[str, Any], curvature: float, uniform: bool, trained: bool
) -> None:
    """Raise unless every weight has a finite dual. One that has been trained may lie on the domain's edge."""
    param, potential = group["params"][position], group["potential"]
    least, most, _ = extent = Extent.of(param)
    if not (math.isfinite(least) and math.isfinite(most)):
        raise ValueError(f"Training cannot start from {name_of(group, position)}: it holds NaN or infinity.")
    if potential.moves:
        return
    if is_anchored(group):
        if "anchor" not in state or state["anchor"].shape != param.shape:
            return
        param = param - state["anchor"].to(param.device)
        least, most, _ = extent = Extent.of(param)
    scale = scale_of(group, state, lambda: extent)
    low, high = (end * scale for end in potential.domain)
    if not (low < least <= most < high or (trained and low <= least <= most <= high)):
        raise ValueError(
            f"{potential} needs weights strictly between {low:.3g} and {high:.3g}, but those of "
            f"{name_of(group, position)} run from {least:.3g} to {most:.3g}."
        )
    wide = state_dtype(param.dtype)
    weights = torch.tensor([least, most], dtype=wide, device="cpu") if uniform else param.to(wide)
    duals = Geometry(potential, Units(scale, scale / curvature), param.dtype).dual_of(weights)
    if not (duals.isfinite() | (weights == low) | (weights == high)).all():
        raise OverflowError(
            f"Under {potential} at scale {scale:.3g}, {name_of(group, position)} has no finite "
            f"dual in {wide}: its weights run from {least:.3g} to {most:.3g}. Unless that is outside the "
            "potential's domain, use a larger scale, a flatter potential or float64."
        )


def name_of(group: Group, position: int) -> str:
    """Return how a message refers to one of a group's parameters."""
    names = group.get("param_names", ())  # a rank under ZeRO has all the names, but only some of the tensors
    name = repr(names[position]) if len(names) == len(group["params"]) else position
    return f"parameter {name} of shape {tuple(group['params'][position].shape)}"
