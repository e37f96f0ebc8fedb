"""The scale of each tensor, and how `scale="auto"` finds it."""

import math
import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from smd.continued import is_continued
from smd.layout import pieces
from smd.potentials import Lp
from smd.rule import DTYPES, Scaling, is_euclidean, state_dtype
from smd.shards import whole
from smd.watch import State

_NEAR_ZERO = 2e-3  # torch's default initialisation is larger for any layer of up to 80,000 inputs


class Spread(NamedTuple):
    """A whole tensor's least and greatest entry and its root mean square, or zeros if it is empty."""

    least: float
    most: float
    size: float


class Automatic(NamedTuple):
    """A tensor's entries in the optimizer's state under `scale="auto"`."""

    scale: float
    borrowed: bool  # the scale is the median of the other tensors'


class Scales:
    """The scales of one optimizer's tensors, as they stand before a step."""

    def __init__(self, groups: Sequence[dict[str, Any]], state: State) -> None:
        self._groups, self._state = groups, state
        self._spreads: dict[Tensor, Spread] = {}

    def scaling(self, param: Tensor, group: dict[str, Any], curvature: float) -> Scaling:
        """Return the units that a step would use."""
        potential, reach = group["potential"], math.inf
        if group["scale"] != "auto" or is_euclidean(potential):
            scale = 1.0 if is_euclidean(potential) else float(group["scale"] or 1)
            return Scaling(scale, scale / curvature)
        scale, borrowed = self.automatic(param)
        if borrowed and is_continued(potential, "auto"):
            scale, reach = scale * (potential.p - 1), 1.0  # a weight leaves zero once its dual is the median
        elif borrowed and type(potential) is Lp and param.ndim <= 1:
            # A large p holds weights near their scale, and biases and gains have to outgrow the median.
            scale = max(scale, min(scale * (potential.p - 1) / 3, 1.0))
        return Scaling(scale, scale / curvature, reach)

    def automatic(self, param: Tensor) -> Automatic:
        """Return what the state holds for a tensor, or will after its first step."""
        state = self._state.get(param, {})
        if "scale" in state:
            return Automatic(float(state["scale"]), bool(state.get("borrowed")))
        least, most, size = self.spread(param)
        if least != most and (size >= _NEAR_ZERO or size > (self._typical or 0) / 10):
            return Automatic(size, borrowed=False)
        # Zero biases, a layer scale or LoRA's zero matrix say little about the size they will grow to.
        # Nor does noise that stands in for zero, such as a vision transformer's biases of 1e-6.
        if self._typical is None:
            return Automatic(1.0, borrowed=False)
        return Automatic(max(size, self._typical), borrowed=size < self._typical)

    def spread(self, param: Tensor) -> Spread:
        """Read a tensor, once."""
        if param not in self._spreads:
            self._spreads[param] = _spread(whole(param))
        return self._spreads[param]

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
