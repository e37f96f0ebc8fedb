"""The maximum-margin classifier.

With A = y·X, any weights bound the margin from below, and any shares λ of the samples bound it from
above, by the dual norm of λ·A. The solver stops when the two meet.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials import Lp
from smd.potentials.lp import require_norm
from smd.solvers.errors import NotConvergedError, NotSeparableError
from smd.solvers.hull import nearest_point, norm
from smd.solvers.inputs import as_equations, epsilon
from smd.solvers.interior import tall_margin, widest_margin
from smd.solvers.pursuit import sparse_margin
from smd.solvers.rank import PROMISED, SUM_ROUNDING
from smd.solvers.scaling import equilibrate
from smd.solvers.screening import distinct, falling_short, likely

_AIM = 1e-8  # for the gap
_PATIENCE = 3  # steps without progress, with a result in hand
_TOUCHING = 1e-9  # the margin of equilibrated features below which there is none, in float64
_SUSPICIOUS = 25  # steps, by which most problems are solved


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

    The implicit bias of `SMD` is shown by Sun, Ahn, Thrampoulidis and Azizan, "Mirror Descent Maximizes
    Generalized Margin and Can Be Implemented Efficiently" (2022).

    Args:
        X: The m × n features, as a tensor on any device, an array, a data frame or a sparse matrix.
        y: The m labels, as −1 and 1 or as 0 and 1.
        potential: `Lp(p)`, for p from 1 to `math.inf`.

    Raises:
        NotSeparableError: If no weights separate the data, by more than their rounding.
        NotConvergedError: If the solver has not converged.
        ValueError: If the data hold NaN or do not match in shape.

    Examples:
        >>> round(max_margin([[3.0, 4.0], [-6.0, -8.0]], [1, 0], Lp(2)).margin, 6)
        5.0
    """
    require_norm(potential)
    features, labels = as_equations(X, y)
    if labels.ndim > 1:
        raise ValueError(f"y must be one column of labels, got shape {tuple(labels.shape)}.")
    if not (set(found := labels.unique().tolist()) <= {-1, 1} or set(found) <= {0, 1}):
        shown = ", ".join(f"{label:g}" for label in found[:5]) + (", …" if found[5:] else "")
        raise ValueError(f"y must hold the labels -1 and 1, or 0 and 1, got {shown}.")
    rows = torch.where(labels[:, None] > 0, features, -features)
    if len(empty := (~rows.any(dim=1)).nonzero()):
        raise NotSeparableError(f"The data are not separable: row {int(empty[0])} of X is all zeros.")
    touching = max(_TOUCHING, min(epsilon(X), torch.finfo(torch.float32).eps))

    # Few samples lie on the margin. So solve for the likeliest, and add any that fall short.
    places = distinct(rows)
    rows = rows[places] if len(places) < len(rows) else rows
    chosen = likely(rows, potential.p)
    while True:
        weights, shares, bound = _solve(rows[chosen], potential.p, touching)
        margins = rows @ weights
        if not len(short := falling_short(margins, chosen, len(chosen) // 4)):
            break
        chosen = torch.cat([chosen, short])
    margin = float(margins.min())
    multipliers = torch.zeros_like(labels).index_copy(0, places[chosen], shares)
    return Classifier(weights, margin, multipliers, max(bound / margin - 1, 0.0))


def _solve(rows: Tensor, p: float, touching: float) -> tuple[Tensor, Tensor, float]:
    """Return the best weights and shares, and the bound that the shares give."""
    sizes, q = rows.abs(), 1 / (1 - 1 / p) if p > 1 else math.inf
    lower, upper, least, idle = -math.inf, math.inf, math.inf, 0
    for count, (weights, multipliers) in enumerate(_candidates(rows / sizes.max(), p, q)):
        unit, shares = weights / norm(weights, p), multipliers.clamp(min=0) / multipliers.clamp(min=0).sum()
        if (margin := float((rows @ unit).min())) > lower:
            lower, best_weights = margin, unit
        # A large column cancels in λ·A only to within its rounding, which can exceed the margin.
        point = (shares @ rows).abs().sub_(shares @ sizes, alpha=2 * SUM_ROUNDING).clamp_(min=0)
        if (bound := float(norm(point, q))) < upper:
            upper, best_shares = bound, shares
        gap = upper / lower - 1 if lower > 0 else math.inf
        least, idle = (gap, 0) if gap < least / 2 else (least, idle + 1)
        if gap < _AIM or (gap < PROMISED and idle > _PATIENCE):
            break
        if count == _SUSPICIOUS and gap > 1:
            _require_separable(rows, touching)
    if gap > PROMISED or upper < 10 * touching * norm(best_shares @ sizes, q):
        _require_separable(rows, touching)
    if gap > PROMISED:
        raise NotConvergedError(
            f"max_margin has not converged at p={p:g}: the margin lies between {lower:.7g} and {upper:.7g}."
        )
    return best_weights, best_shares, upper


def _require_separable(rows: Tensor, touching: float) -> None:
    """Raise if the rows' hull is this near to zero. That depends neither on the norm nor on any units."""
    row_factors, column_factors = equilibrate(rows)
    rows = rows * row_factors[:, None] * column_factors
    for weights, shares in chain(nearest_point(rows, 2), nearest_point(rows, 2, by_qr=True)):
        if (shares @ rows).norm() < touching:
            raise NotSeparableError(
                "The data are not separable: no weights give every sample the sign of its label, by more "
                "than rounding. There is no intercept, unless X has a column of ones."
            )
        if (rows @ weights).min() > touching / 2 * weights.norm():
            return


def _candidates(rows: Tensor, p: float, q: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the weights and multipliers of each iterate. If a method stalls, a safer one takes over."""
    if p in (1, math.inf):
        if len(rows) >= rows.shape[1] * (2 if p == 1 else 1):
            yield from tall_margin(rows, p)
        yield from widest_margin(rows, p, q)
    if p == 1:
        yield from sparse_margin(rows)
    else:
        yield from nearest_point(rows, q)
        yield from nearest_point(rows, q, by_qr=True)
