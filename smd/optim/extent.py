"""Reading a whole tensor's range and size on the host, for checks and for logging."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smd._engine.layout import pieces
from smd._engine.shards import whole
from smd.optim.precision import state_dtype
from smd.optim.scalars import present_scale


class Extent(NamedTuple):
    """A tensor's least and greatest entry and its root mean square, or zeros if it is empty."""

    least: float
    most: float
    rms: float

    @staticmethod
    def of(param: Tensor) -> "Extent":
        """Read a tensor. For a sharded one, every rank must call this."""
        tensor = whole(param)
        if not tensor.numel():
            return Extent(0.0, 0.0, 0.0)
        return Extent(tensor.amin().item(), tensor.amax().item(), _norm(tensor) / math.sqrt(tensor.numel()))


def scale_of(group: Mapping[str, Any], state: dict[str, Any], extent: Callable[[], Extent]) -> float:
    """Return a tensor's scale. Before its first step, an automatic one is its root mean square, or 1."""
    if group["scale"] == "auto":
        return present_scale(state) or extent().rms or 1.0
    return float(group["scale"] or 1)


def _norm(tensor: Tensor) -> float:
    if not tensor.is_cpu:
        return float(torch.linalg.vector_norm(tensor, dtype=state_dtype(tensor.dtype)))
    # On the CPU a float32 sum loses digits and asking for float64 copies the input, so go by pieces.
    return math.hypot(*(torch.linalg.vector_norm(x, dtype=torch.float64).item() for (x,) in pieces(tensor)))
