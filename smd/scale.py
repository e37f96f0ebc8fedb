"""The scale that `scale="auto"` gives to a tensor."""

import math
import statistics
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from smd.layout import in_memory_order

_CHUNK = 2**16


class AutoScale:
    """The automatic scales of one optimizer's tensors, as they stand before a step."""

    def __init__(self, groups: Sequence[dict[str, Any]], state: Mapping[Tensor, dict[str, Any]]) -> None:
        self._groups, self._state = groups, state
        self._sizes: dict[Tensor, tuple[float, bool]] = {}

    def of(self, param: Tensor) -> float:
        """Return the root mean square of a varied tensor, and at least the typical scale otherwise."""
        size, varied = self._size(param)
        if varied:
            return size
        # Zero biases, a layer scale or LoRA's zero matrix say little about the size they will grow to.
        return 1.0 if self._typical is None else max(size, self._typical)

    @cached_property
    def _typical(self) -> float | None:
        scales = []
        for param in (param for group in self._groups for param in group["params"]):
            size, varied = self._size(param)
            if varied and math.isfinite(size):
                scales.append(self._state.get(param, {}).get("scale", size))
        return statistics.median(scales) if scales else None

    def _size(self, param: Tensor) -> tuple[float, bool]:
        """Return the root mean square, and whether the entries differ."""
        if param not in self._sizes:
            low, high = extremes(param)
            self._sizes[param] = (abs(high), False) if low == high else (_root_mean_square(param), True)
        return self._sizes[param]


def extremes(tensor: Tensor) -> tuple[float, float]:
    """Return the least and greatest entry, or zeros for an empty tensor."""
    return (tensor.amin().item(), tensor.amax().item()) if tensor.numel() else (0.0, 0.0)


def _root_mean_square(tensor: Tensor) -> float:
    if tensor.is_cpu:
        # On the CPU a float32 sum loses digits and asking for float64 copies the input, so go by chunks.
        chunks = in_memory_order(tensor).reshape(-1).split(_CHUNK)
        norm = math.hypot(*(torch.linalg.vector_norm(chunk, dtype=torch.float64).item() for chunk in chunks))
    else:
        norm = torch.linalg.vector_norm(tensor, dtype=torch.promote_types(tensor.dtype, torch.float32)).item()
    return norm / math.sqrt(tensor.numel())
