"""The scale of each tensor, and how `scale="auto"` finds it."""

import math
import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from smd.layout import pieces
from smd.rule import DTYPES, is_euclidean, state_dtype
from smd.shards import whole
from smd.watch import State

_NEAR_ZERO = 2e-3  # torch's default initialisation is larger for any layer of up to 80,000 inputs


class Spread(NamedTuple):
    """A whole tensor's least and greatest entry and its root mean square, or zeros if it is empty."""

    least: float
    most: float
    size: float


class Scales:
    """The scales of one optimizer's tensors, as they stand before a step."""

    def __init__(self, groups: Sequence[dict[str, Any]], state: State) -> None:
        self._groups, self._state = groups, state
        self._spreads: dict[Tensor, Spread] = {}

    def of(self, param: Tensor, group: dict[str, Any]) -> float:
        """Return the scale that a step would use."""
        if group["scale"] is None or is_euclidean(group["potential"]):
            return 1.0
        if group["scale"] != "auto":
            return float(group["scale"])
        state = self._state.get(param, {})
        return float(state["scale"]) if "scale" in state else self._automatic(param)

    def spread(self, param: Tensor) -> Spread:
        """Read a tensor, once."""
        if param not in self._spreads:
            self._spreads[param] = _spread(whole(param))
        return self._spreads[param]

    def _automatic(self, param: Tensor) -> float:
        least, most, size = self.spread(param)
        if least != most and (size >= _NEAR_ZERO or size > (self._typical or 0) / 10):
            return size
        # Zero biases, a layer scale or LoRA's zero matrix say little about the size they will grow to.
        # Nor does noise that stands in for zero, such as a vision transformer's biases of 1e-6.
        return 1.0 if self._typical is None else max(size, self._typical)

    @cached_property
    def _typical(self) -> float | None:
        scales = []
        for param in (param for group in self._groups for param in group["params"]):
            if param.dtype in DTYPES and not is_lazy(param):
                least, most, size = self.spread(param)
                if least != most and 0 < size < math.inf:
                    scales.append(self._state.get(param, {}).get("scale", size))
        return statistics.median([s for s in scales if s >= _NEAR_ZERO] or scales) if scales else None


def _spread(tensor: Tensor) -> Spread:
    if not tensor.numel():
        return Spread(0.0, 0.0, 0.0)
    least, most = tensor.amin().item(), tensor.amax().item()
    return Spread(least, most, abs(most) if least == most else _norm(tensor) / math.sqrt(tensor.numel()))


def _norm(tensor: Tensor) -> float:
    if not tensor.is_cpu:
        return float(torch.linalg.vector_norm(tensor, dtype=state_dtype(tensor.dtype)))
    # On the CPU a float32 sum loses digits and asking for float64 copies the input, so go by pieces.
    return math.hypot(*(torch.linalg.vector_norm(x, dtype=torch.float64).item() for (x,) in pieces(tensor)))
