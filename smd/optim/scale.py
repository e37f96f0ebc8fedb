"""`scale="auto"`: how a tensor's scale s follows its size, in torch operations on the tensor's device.

Each step measures the tensor as it passes, and the next step sets s from those measurements:

    s = s − (SGD's step on the tensor's root mean square) / 2,  rising no further than that root mean square
    s ≥ half the greatest root mean square so far
    s ≥ g · the greatest weight / 24,  s ≥ g · the greatest step,  s ≥ g · min(that weight, 3 times that step)

Here g is `Potential.step_growth`. The first line matters at large p, where small weights jitter: a scale that
followed the size alone would take the jitter for growth, and raise it further. The last line matters near
p = 1, where a step multiplies a weight by about exp(step / s). Its last bound brings the large weights' steps
down towards SGD's when training turns unstable, and does not hold back a tensor that is leaving zero.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from smd._codegen.program import Reduction, where_likely
from smd.optim.direction import Move

# What the state keeps for a tensor. The scale is 0 until a step has set it.
SCALARS = (
    "scale",
    "target",
    "floor",
    "countdown",
    "squares",
    "slope",
    "largest_weight",
    "largest_step",
    "travel",
    "size",
)
SIZE: dict[str, Reduction] = {"squares": "sum", "slope": "sum"}
EXTREMES: dict[str, Reduction] = {"largest_weight": "max", "largest_step": "max"}

# A tensor's first steps can differ by any factor, so each of them is measured before it is taken.
STEPS_MEASURED_AHEAD = 16
_HEADROOM, _STEPS_PER_SCALE = 24, 3
_PERIOD = 32  # steps between changes of the scale, where each change means computing the duals anew
_TYPICAL_STEP = 0.25  # of Adam's direction on noise, at β₁ = 0.9
_SLACK = 0.8  # the share of its floor to which the scale may fall behind in between


def next_scalars(inputs: Mapping[str, Any], fixed: bool, steep: bool, periodic: bool) -> dict[str, Tensor]:
    """Return the new scalars, and the scales of this step and of the last one as "now" and "before".

    Args:
        inputs: The tensor's scalars and the coefficients.
        fixed: Whether the scale keeps its first value.
        steep: Whether g may be above 0.
        periodic: Whether to change the scale only at every few steps, unless it is too low.
    """
    scale, countdown, lr = inputs["scale"], inputs["countdown"], inputs["lr"]
    rms, started = _finite(inputs["squares"] / inputs["size"]).sqrt(), scale > 0
    if fixed:
        proposed = torch.where(started, scale, torch.where(rms > 0, rms, 1))
        new = {"target": proposed}
    else:
        step = _finite(lr * inputs["largest_step"])
        least = math.sqrt(torch.finfo(scale.dtype).tiny)  # so that the weights' squares can be measured
        first = torch.where(rms > 0, rms, torch.where(step > 0, step.clamp(min=least), 0))
        start = torch.where(started, inputs["target"], first)
        floor = torch.maximum(inputs["floor"], torch.where(started, rms, first) / 2)
        if steep:
            largest = _finite(inputs["largest_weight"])
            extreme = largest.clamp(step, _STEPS_PER_SCALE * step).maximum(largest / _HEADROOM)
            floor = torch.maximum(floor, inputs["step_growth"] * extreme)
        fall = _finite(lr * inputs["persistence"] * inputs["slope"] / (2 * inputs["size"] * rms))
        target = torch.maximum(
            floor, torch.minimum(start - torch.where(started, fall, 0), start.maximum(rms))
        )
        proposed = (
            torch.where((countdown < 0) & (scale >= _SLACK * floor), scale, target) if periodic else target
        )
        new = {"target": target, "floor": floor}
    # The countdown falls to zero, and from there goes round the period.
    new |= {"scale": proposed, "countdown": torch.where(countdown > 1 - _PERIOD, countdown - 1, 0)}

    # A step at rate 0 leaves the scale open, as does a zero tensor's with a zero gradient.
    counts = (lr * torch.ones_like(scale) > 0) & (proposed > 0)
    new = {name: torch.where(counts, value, inputs[name]) for name, value in new.items()}
    now = torch.where(new["scale"] > 0, new["scale"], torch.where(proposed > 0, proposed, 1))
    return new | {"now": now, "before": torch.where(started, scale, now)}


def measure(
    weight: Tensor, moved: Tensor, move: Move, persistence: Any | None, names: Mapping[str, Reduction]
) -> dict[str, Tensor]:
    """Return each element's terms of these measurements, for a step from `weight` to `moved`.

    Weight decay on a large dual can be a huge step, and is harmless. Where there is decay, `persistence` is
    given, and a step counts only as far as the gradient explains it.
    """
    terms = {"squares": moved * moved, "slope": move.gradient * weight}
    if "largest_step" in names:
        step = move.direction.abs()
        if persistence is not None:
            explained = persistence * move.gradient.abs()
            step = torch.where(step < explained, step, explained)
        terms |= {"largest_weight": moved.abs(), "largest_step": step}
    return terms


def limited(weight: Tensor, moved: Tensor, move: Move, inputs: Mapping[str, Any]) -> Tensor:
    """Clip a weight that a sudden large gradient would move far out before the scale has adapted.

    A step that the scale has allowed for is left as it is.
    """
    allowed, size = inputs["now"] / inputs["step_growth"], move.direction.abs()
    bound = weight.abs() + inputs["lr"] * size + 3 * _HEADROOM * allowed
    return where_likely(size <= 1.5 * allowed / inputs["lr"], moved, moved.clamp(-bound, bound))


def warm_up(inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the new "travel", and the "pace" at which ℓp moves a tensor about as far as ℓ2 would.

    Let a normalised direction have travelled L, in units of the tensor's size. For large p, the weights below
    some J then jump to J, where J^(p − 1) is about pace·L. They are a share J of all, so the mean squared
    change is J³. Setting that to L² gives pace = L^((2p − 5) / 3), and 1 from L = 1 on or up to p = 2.5.
    """
    rms, lr = (
        _finite(inputs["squares"] / inputs["size"]).sqrt(),
        inputs["lr"] * torch.ones_like(inputs["size"]),
    )
    travel = inputs["travel"] + torch.where(lr > 0, torch.where(rms > 0, _TYPICAL_STEP * lr / rms, 1), 0)
    exponent = ((2 * inputs["degree"] * torch.ones_like(rms) - 5) / 3).clamp(min=0)
    return {"travel": travel, "pace": (exponent * travel.clamp(torch.finfo(rms.dtype).tiny, 1).log()).exp()}


def _finite(number: Tensor) -> Tensor:
    """Replace an infinite or NaN measurement by zero, so that one bad weight does not spoil the scale."""
    return torch.where(number.abs() < math.inf, number, 0)
