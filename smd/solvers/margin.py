"""The maximum-margin classifier.

With A = y·X, any weights bound the margin from below, and any shares λ of the samples bound it from
above, by the dual norm of λ·A. The solver stops when the two meet.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials import Lp
from smd.solvers.equations import PROMISED, as_equations
from smd.solvers.hull import nearest_point, norm
from smd.solvers.interior import path

_AIM = 1e-9
_PATIENCE = 3  # steps without progress, with a result in hand
_TOUCHING = 1e-9  # the margin, as a share of the features' sizes, below which there is none
_LEAST_ROWS = 200


@dataclass(frozen=True, eq=False)
class Classifier:
    """The result of `max_margin`, in float64 tensors on the data's device.

    Attributes:
        weights: The n weights, with an ℓp norm of 1.
        margin: The least y·xᵀw over the samples.
        multipliers: Each sample's share of the dual solution, which is a mere trace off the margin.
        gap: The duality gap: no weights have a margin that is larger by more than this share.
    """

    weights: Tensor
    margin: float
    multipliers: Tensor
    gap: float


@torch.no_grad()
def max_margin(X: ArrayLike | Tensor, y: ArrayLike | Tensor, potential: Lp) -> Classifier:
    """Return the weights with the largest ℓp margin, to within a share of 1e-6.

        maximise min yᵢ·xᵢᵀw / ‖w‖ₚ

    That is the direction in which `SMD` with the same potential heads on the exponential or logistic
    loss, and for p = 1 AdaBoost with small steps. There is no intercept. `Lp(1)` gives exact zeros.

    Args:
        X: The m × n features, as a tensor on any device or as an array.
        y: The m labels, as −1 and 1 or as 0 and 1.
        potential: `Lp(p)`, for p from 1 to `math.inf`.

    Raises:
        ValueError: If the data are not separable, hold NaN or do not match in shape.
        RuntimeError: If the solver has not converged.

    Example:
        >>> round(max_margin([[3.0, 4.0], [-6.0, -8.0]], [1, 0], Lp(2)).margin, 6)
        5.0
    """
    if not isinstance(potential, Lp):
        raise TypeError(f"A margin is measured in a norm, so it needs Lp(p), got {potential!r}.")
    features, labels, _ = as_equations(X, y)
    if not (set(found := labels.unique().tolist()) <= {-1, 1} or set(found) <= {0, 1}):
        shown = ", ".join(f"{label:g}" for label in found[:5]) + (", …" if found[5:] else "")
        raise ValueError(f"y must hold the labels -1 and 1, or 0 and 1, got {shown}.")
    rows = torch.where(labels[:, None] > 0, features, -features)
    if len(empty := (~rows.any(dim=1)).nonzero()):
        raise ValueError(f"The data are not separable: row {int(empty[0])} of X is all zeros.")

    # Few samples lie on the margin. So where there are many, solve for some, and add those that fall short.
    batch = max(_LEAST_ROWS, 2 * rows.shape[1])
    chosen = (rows @ rows.mean(dim=0)).argsort()[:batch]
    while True:
        weights, shares, bound = _solve(rows[chosen], potential.p)
        margins = rows @ weights
        short = (margins < margins[chosen].min() * (1 - _AIM)).nonzero()[:, 0]
        if not len(short):
            break
        chosen = torch.cat([chosen, short[margins[short].argsort()[: batch // 2]]])
    margin = float(margins.min())
    multipliers = torch.zeros_like(margins).index_copy(0, chosen, shares)
    return Classifier(weights, margin, multipliers, max(bound / margin - 1, 0.0))


def _solve(rows: Tensor, p: float) -> tuple[Tensor, Tensor, float]:
    """Return the best weights and shares, and the bound that the shares give."""
    _require_separable(rows)
    size, q = rows.abs().max(), 1 / (1 - 1 / p) if p > 1 else math.inf
    lower, upper, least, idle = -math.inf, math.inf, math.inf, 0
    for weights, multipliers in _least_sum(rows / size) if p == 1 else nearest_point(rows / size, q):
        unit, shares = weights / norm(weights, p), multipliers.clamp(min=0) / multipliers.clamp(min=0).sum()
        if (margin := float((rows @ unit).min())) > lower:
            lower, best_weights = margin, unit
        if (bound := float(norm(shares @ rows, q))) < upper:
            upper, best_shares = bound, shares
        gap = upper / lower - 1 if lower > 0 else math.inf
        least, idle = (gap, 0) if gap < least / 2 else (least, idle + 1)
        if gap < _AIM or (gap < PROMISED and idle > _PATIENCE):
            break
    if not (lower > 0 and upper / lower - 1 <= PROMISED):
        raise RuntimeError(
            f"max_margin has not converged at p={p:g}: the margin lies between {lower:.7g} and {upper:.7g}. "
            "Try features of more equal sizes."
        )
    return best_weights, best_shares, upper


def _require_separable(rows: Tensor) -> None:
    """Raise unless some weights separate the rows. That depends neither on the norm nor on any scale."""
    rows = rows / rows.abs().amax(dim=0).clamp(min=1e-300)
    rows = rows / rows.abs().amax(dim=1, keepdim=True)
    for weights, shares in nearest_point(rows, 2):
        if (rows @ weights).min() > 1e-3 * _TOUCHING * weights.abs().max():
            return
        if (shares @ rows).abs().max() < _TOUCHING:
            break
    raise ValueError(
        "The data are not separable: no weights give every sample the sign of its label. "
        "There is no intercept, unless X has a column of ones."
    )


def _least_sum(rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield ever better weights and multipliers for ℓ1, as a linear program whose unknowns lie in boxes.

    They are the weights' positive and negative parts, which sum to 1, the margin, and each row's slack.
    """
    (m, n), reach = rows.shape, rows.abs().amax(dim=1)
    top = 2 * reach.min().minimum(rows.mean(dim=0).abs().max())
    slack, budget = reach + top, torch.cat([rows.new_ones(1, 2 * n), rows.new_zeros(1, m + 1)], dim=1) / 2
    equations = torch.cat([torch.cat([rows / 2, -rows / 2, -top.expand(m, 1), -slack.diag()], dim=1), budget])
    gain, start = rows.new_zeros(2, equations.shape[1])
    gain[2 * n], start[: 2 * n], start[-m:] = len(gain), 1 / (n + 1) - 1, n**-0.5 / 2 - 1
    labels = torch.cat([slack, rows.new_tensor([1.0 - n])])
    for x, push, multipliers in path(equations, labels, gain, start, last=0):
        # A part that is small beside its multiplier is on its way to zero.
        parts, pull = 1 + x[: 2 * n], -push[: 2 * n] / push[: 2 * n].abs().max()
        parts = torch.where(parts > pull / n, parts, 0)
        yield parts[:n] - parts[n:], multipliers[:m]
