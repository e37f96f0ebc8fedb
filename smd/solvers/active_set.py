"""The lasso and the elastic net, by an active-set method that reads only the columns that it needs.

Once the non-zero weights and their signs are chosen, the objective is a quadratic, which one Cholesky
factorisation minimises. Each round adds the weights that most violate the conditions for an optimum, and
drops those that would change sign by a projected search, as in Moré and Toraldo (1991). Every step lowers
the objective.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.cholesky import columns_at, factor_with_ridge, solve

_ROUNDS = 60
_FIRST_ADDED = 40
_VIOLATION = 1e-11  # of a threshold: less is rounding
_PROBES = (1e-300, 1e100, 1e-3, 1.0, 1e3, -1e-3, -1.0, -1e3)
_RIDGE = 1e-13  # repeated columns would make the Gram matrix singular
_TRIAL_STEPS = (1.0, 0.7, 0.45, 0.25, 0.12, 0.05, 0.01)


class Coefficients(NamedTuple):
    """The potential ψ(w) = l1·|w| + l2·w²/2, with a pair for each coordinate."""

    l1: Tensor
    l2: Tensor

    @classmethod
    def of(cls, potential: Potential, like: Tensor) -> "Coefficients | None":
        """Read them off the mirror map, or return None if that has another shape.

        The probes prove nothing, but a potential that fooled them would fail the test of the duality gap.
        """
        points = like.new_tensor(_PROBES)[:, None]
        duals = potential.mirror(points).reshape(len(points), -1)
        l1 = duals[0] * (duals[0] > 1e-200)
        l2 = (duals[1] - l1) / _PROBES[1]
        if not ((l1 * points.sign() + l2 * points) / duals - 1)[2:].abs().max() < 1e-12:
            return None
        return cls(l1.expand_as(like), l2.expand_as(like))


def active_set(
    rows: Tensor, labels: Tensor, norms: Tensor, thresholds: Tensor, ridges: Tensor, start: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Minimise |labels − rows·w|² / 2 + Σ thresholds·|w| + Σ ridges·w² / 2.

    It stops short where the non-zero weights outnumber the rows, or after many rounds, as Newton's method
    on the dual is then faster.

    Args:
        rows: The features.
        labels: One label for each row.
        norms: The columns' norms, none of them zero.
        thresholds: The factors on |w|.
        ridges: The factors on w²/2.
        start: The weights to start from.

    Returns:
        The weights, their residuals, and the residuals' products with the columns.
    """
    m, support = len(rows), start.nonzero()[:, 0]
    columns, values = columns_at(rows, support), start[support]
    signs, gram, capacity = values.sign(), None, m + (m // 4 if ridges.any() else 0)
    limits, error = thresholds * (1 + _VIOLATION), math.inf
    for rounds_left in reversed(range(_ROUNDS)):
        residuals = labels.addmv(columns, values, alpha=-1)
        products = residuals @ rows
        violations = ((products.abs() - limits) / norms).index_fill_(0, support, 0)
        count = int((violations > 0).sum())
        if not rounds_left or len(support) > capacity:
            break
        if not count:  # a further round is iterative refinement, which an ill-conditioned support needs
            wanted = thresholds[support] * signs + ridges[support] * values
            before, error = error, float((products[support] - wanted).norm())
            if error <= _VIOLATION * wanted.norm() or not error < before / 2:
                break
        most = min(max(_FIRST_ADDED, len(support)), max((capacity - len(support)) // 2, 1 + m // 50))
        added = violations.topk(min(count, most), sorted=False).indices
        support, new = torch.cat([support, added]), columns_at(rows, added)
        columns, held = torch.cat([columns, new], dim=1), products[support]
        signs = torch.cat([signs, held[len(signs) :].sign()])
        values, support_ridges = torch.cat([values, values.new_zeros(len(added))]), ridges[support]
        if gram is None:
            gram = columns.T @ columns
        else:
            border = new.T @ columns
            gram = torch.cat([torch.cat([gram, border[:, : len(gram)].T], dim=1), border])
        descent = held - thresholds[support] * signs - support_ridges * values
        kept, values = _minimise_with_signs(gram, support_ridges, descent, values, signs)
        if kept is not None:
            support, signs, gram, columns = (
                support[kept],
                signs[kept],
                _block(gram, kept),
                columns_at(columns, kept),
            )
    return torch.zeros_like(start).index_copy_(0, support, values), residuals, products


def _minimise_with_signs(
    gram: Tensor, ridges: Tensor, descent: Tensor, values: Tensor, signs: Tensor
) -> tuple[Tensor | None, Tensor]:
    """Take Newton steps, dropping the weights that reach zero, until a whole step changes no sign.

    `descent` is minus the gradient. Return the places of the weights that are left, or None for all, and
    their values.
    """
    hessian, kept = gram + ridges.diag(), None
    while len(values):
        step = solve(factor_with_ridge(hessian, _RIDGE), descent)
        if not (crossing := (values + step) * signs < 0).any():
            return kept, values + step
        reaches = torch.where(crossing, -values / step, math.inf)
        lengths = torch.cat([values.new_tensor(_TRIAL_STEPS), reaches.min()[None]])[:, None]
        moves = torch.where(reaches <= lengths, -values, lengths * step)
        bends = moves @ hessian
        gains = ((descent - bends / 2) * moves).sum(dim=1)
        best = int(gains.where(lengths[:, 0] >= lengths[-1], -math.inf).argmax())
        left = (reaches > lengths[best]).nonzero()[:, 0]
        values, descent = (values + moves[best])[left], (descent - bends[best])[left]
        hessian, signs, kept = _block(hessian, left), signs[left], left if kept is None else kept[left]
    return kept, values


def _block(matrix: Tensor, places: Tensor) -> Tensor:
    return columns_at(matrix.index_select(0, places), places)
