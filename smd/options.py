"""What a parameter group's options must satisfy."""

import math
from numbers import Real
from typing import Any

from torch import Tensor

from smd.potentials import Lp
from smd.potentials.base import require_potential


def check_options(group: dict[str, Any]) -> None:
    """Raise an error that names the first option that SMD cannot work with."""
    for name in ("lr", "momentum", "dampening", "weight_decay"):
        value = group[name]
        if isinstance(value, Tensor) and value.numel() == 1:
            value = value.item()
        if not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, got {value!r}.")
        if not math.isfinite(value) or (value < 0 and name != "dampening"):
            raise ValueError(f"{name} must be finite and not negative, got {value}.")
    if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
        raise ValueError("nesterov=True needs momentum > 0 and dampening = 0.")
    if group["differentiable"]:
        raise ValueError("SMD does not support differentiable=True.")

    scale = group["scale"]
    if scale not in (None, "auto") and not (isinstance(scale, Real) and 0 < float(scale) < math.inf):
        raise ValueError(f'scale must be "auto", None or a positive number, got {scale!r}.')

    potential = group["potential"]
    require_potential(potential)
    if isinstance(potential, Lp):
        potential.require_invertible()
