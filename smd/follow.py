"""Moving a weight whose dual is not stored.

A trip to the dual and back errs the same way at every step, which adds up to a drift. For these
potentials the new weight can be measured from the old one, so that the errors touch only the change.
Each function takes the weight, its dual, and the dual's change.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from smd.potentials import Hypentropy, Lp
from smd.potentials.coordinates import matched
from smd.series import grown, reach, root_order, rough_root

if TYPE_CHECKING:
    from smd.rule import Scaling


def _follow_power(potential: Lp, weight: Tensor, dual: Tensor, change: Tensor, scaling: "Scaling") -> Tensor:
    """A power can be measured from any point on its curve, so take the old weight where that is near.

    Where 1 + growth would round most of the change away, two terms of the binomial series are as
    accurate as the dtype.
    """
    power = 1 / (potential.p - 1)
    if order := root_order(power, weight.dtype):
        return _follow_root(order, weight, dual, change, scaling)
    growth, moved = change / dual, dual + change
    near = growth.abs() < 0.5
    ratio = torch.where(near, 1 + growth, moved * (1 / scaling.dual))
    by_ratio = torch.where(near, weight, scaling.weight) * potential.inverse(ratio)
    by_series = weight + weight * growth * (power + power * (power - 1) / 2 * growth)
    tiny = growth.abs() < torch.finfo(weight.dtype).eps ** (1 / 3) / max(power, 1)
    return torch.where(moved == dual, weight, torch.where(tiny, by_series, by_ratio))


def _follow_root(order: int, weight: Tensor, dual: Tensor, change: Tensor, scaling: "Scaling") -> Tensor:
    """For a whole p, one polynomial corrects either the old weight or a rough root of the new dual."""
    moved = dual + change
    size = (moved * (1 / scaling.dual)).abs()
    root, rest, whole = rough_root(size, order)
    near = change.abs() < -reach(order)[0] * dual.abs()
    start = torch.where(near, weight, (scaling.weight * root).copysign(moved))
    growth = torch.where(near, change, rest) / torch.where(near, dual, whole)
    followed = torch.where(size < math.inf, grown(start, growth, order), moved * math.inf)
    return torch.where(moved == dual, weight, followed)


def _follow_sinh(
    potential: Hypentropy, weight: Tensor, dual: Tensor, change: Tensor, scaling: "Scaling"
) -> Tensor:
    """Use sinh(z + δ) − sinh(z) = (e^δ − 1)(e^z + e^(−z−δ)) / 2 for z ≥ 0, which needs no logarithm."""
    beta = matched(potential.beta, weight)
    # This is written as in the mirror map, so that a kernel takes the square root once.
    ratio = weight * (1 / scaling.weight) * (1 / beta)
    exp_dual = ratio.abs() + (1 + ratio * ratio).sqrt()
    outwards = torch.where(weight < 0, -change, change) * (1 / scaling.dual)
    gain = outwards.expm1() * (exp_dual + 1 / (exp_dual * outwards.exp())) * (scaling.weight * beta / 2)
    return torch.where(change == 0, weight, weight + torch.where(weight < 0, -gain, gain))


FOLLOWERS: dict[type, Callable[[Any, Tensor, Tensor, Tensor, "Scaling"], Tensor]] = {
    Lp: _follow_power,
    Hypentropy: _follow_sinh,
}
