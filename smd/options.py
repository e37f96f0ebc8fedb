"""What a parameter group's options must satisfy."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from smd.potentials import Lp, Potential, Weighted
from smd.potentials.base import require_potential
from smd.potentials.check import require_trainable
from smd.potentials.plain import BUILT_IN
from smd.rule import is_euclidean


def check_options(group: dict[str, Any]) -> None:
    """Raise an error that names the first option that SMD cannot work with."""
    for name in ("lr", "momentum", "dampening", "weight_decay"):
        value = group[name]
        if isinstance(value, Tensor) and value.numel() == 1:
            if value.is_cuda and torch.cuda.is_current_stream_capturing():
                continue  # a graph's capture cannot read it
            value = value.item()
        if not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, got {value!r}.")
        if not math.isfinite(value) or (value < 0 and name != "dampening"):
            raise ValueError(f"{name} must be finite and not negative, got {value}.")
    if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
        raise ValueError("nesterov=True needs momentum > 0 and dampening = 0.")
    for name in ("nesterov", "maximize", "foreach", "fused"):
        if group[name] not in (True, False, None):
            raise TypeError(f"{name} must be True or False, got {group[name]!r}.")
    if group["differentiable"]:
        raise ValueError("SMD does not support differentiable=True.")

    scale = group["scale"]
    number = isinstance(scale, Real) and not isinstance(scale, bool)
    if not (0 < scale < math.inf if number else isinstance(scale, str | None) and scale in (None, "auto")):
        raise ValueError(f'scale must be "auto", None or a positive number, got {scale!r}.')

    potential = group["potential"]
    require_potential(potential)
    while isinstance(potential, Weighted):
        potential = potential.potential
    if isinstance(potential, Lp):
        potential.require_invertible()
    if type(potential) not in BUILT_IN:
        require_trainable(potential)
    curvature_of(group["potential"], scale)


def curvature_of(potential: Potential, scale: float | str | None) -> float:
    """Return what a potential is divided by at this setting of `scale`."""
    if scale is None or is_euclidean(potential):
        return 1.0
    curvature = potential.unit_curvature()
    if not 0 < curvature < math.inf:
        raise ValueError(
            f"{type(potential).__name__} cannot be scaled, as it has no finite, positive curvature at 1. "
            "Pass scale=None."
        )
    return curvature
