"""ℓ1 and ℓ∞, which are linear programs, by Mehrotra's (1992) interior-point method on the normal equations.

Both pair each coordinate's number in [−1, 1] with a multiplier that is zero unless the number is at
an end. For ℓ1 the number is the dual and the multiplier is the weight. For ℓ∞ it is the other way round.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from smd.memory import require_memory
from smd.solvers.candidates import Candidate
from smd.solvers.cholesky import factorise, solve
from smd.solvers.equations import Equations

_STEPS = 100
_LAST_PRODUCT = 1e-12  # which is about the gap


def basis_pursuit(equations: Equations) -> Iterator[Candidate]:
    """Yield the iterates of basis pursuit (Chen et al., 1998): the least ‖w‖₁ under the equations."""
    rows, size = equations.rows, equations.shortest.abs().mean()
    # Rows or columns of very different sizes have weights as different, and the small ones settle last.
    last = _LAST_PRODUCT**4 if equations.graded else _LAST_PRODUCT
    for slacks, weights, multipliers in _path(rows, equations.labels / size, None, last=last):
        # A weight that is smaller than its dual's distance from ±1 is on its way to zero.
        weights = torch.where(weights.abs() > slacks.amin(dim=0), weights, 0)
        multipliers = multipliers / (multipliers @ rows).abs().max()
        gap = 1 - multipliers @ equations.labels / (size * weights.abs().sum())
        yield Candidate(weights * size, multipliers, abs(float(gap)))


def minimum_linf(equations: Equations) -> Iterator[Candidate]:
    """Yield the iterates that minimise ‖w‖∞ subject to the equations."""
    # Find the u in the cube for which rows·u is the largest multiple of the labels. One row gives
    # that multiple, and the others lose it by elimination.
    rows, labels = equations.rows, equations.labels
    pivot = int(labels.abs().argmax())
    others, shares = torch.arange(len(rows), device=rows.device) != pivot, labels / labels[pivot]
    gain = rows[pivot] * labels[pivot].sign() / rows[pivot].abs().mean()
    eliminated = rows[others] - shares[others, None] * rows[pivot]
    for slacks, dual, inner in _path(eliminated, 0 * labels[others], gain):
        cube = _position(slacks)
        cube = torch.where(dual.abs() > 1 - cube.abs(), cube.sign(), cube)
        multipliers = torch.zeros_like(labels).masked_scatter(others, inner)
        multipliers[pivot] = labels[pivot].sign() / rows[pivot].abs().mean() - multipliers @ shares
        multipliers = multipliers / (multipliers @ rows).abs().sum()
        weights = cube * labels[pivot] / (rows[pivot] @ cube)
        yield Candidate(weights, multipliers, abs(float(1 - multipliers @ labels / weights.abs().max())))


def widest_margin(rows: Tensor, p: float, q: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the iterates' weights and multipliers for the largest min(rows·w) in the unit ball of ℓ1 or ℓ∞.

    The unknowns are the weights, the margin and each row's slack, all of which lie in boxes.
    """
    (m, n), reach = rows.shape, rows.norm(q, dim=1)
    half = reach.min().minimum(rows.mean(dim=0).norm(q))  # of the margin's box, which starts at 0
    labels = reach + half
    columns = m + (2 * n if p == 1 else n)
    require_memory(f"The linear program for {m:,} samples", 8 * m * (3 * columns + m), rows.device)
    parts = [rows / 2, -rows / 2] if p == 1 else [rows]
    equations, count = torch.cat([*parts, -half.expand(m, 1), -reach.diag()], dim=1), n * len(parts)
    # Features far from zero put one large term in every equation, which would drown the rest in rounding.
    signs = (rows @ rows[0]).sign()
    common = signs @ rows / m
    removed = signs * (1 - ((rows - signs[:, None] * common).norm() / (m * common.norm())).clamp(1e-6, 1)) / m
    equations, labels = (
        equations - torch.outer(signs, removed @ equations),
        labels - signs * (removed @ labels),
    )
    gain, start = rows.new_zeros(2, equations.shape[1])
    gain[count], start[-m:] = len(gain), n**-0.5 / 2 - 1
    if p == 1:  # the weights have positive and negative parts, (1 + x) / 2, which sum to 1
        start[:count] = 1 / (n + 1) - 1
        equations = torch.cat([equations, (torch.arange(len(gain), device=rows.device) < count)[None] / 2])
        labels = torch.cat([labels, rows.new_tensor([1.0 - n])])
    for slacks, bound_multipliers, multipliers in _path(equations, labels, gain, start, last=0):
        x = _position(slacks)
        weights = _joined(x[:count], bound_multipliers[:count]) if p == 1 else x[:count]
        yield weights, multipliers[:m] - removed * (signs @ multipliers[:m])


def tall_margin(rows: Tensor, p: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the maximum-margin iterates for tall data, for p = 1, 2 or ∞ and rows within ±1.

    The unknowns are only the weights and the margin, so a step's time is linear in the number of rows,
    and a tiny margin loses less to rounding. For p = 2 it maximises min(rows·w) − ‖w‖²/2.
    """
    (m, n), count = rows.shape, rows.shape[1] * (2 if p == 1 else 1)
    require_memory(f"The linear program for {m:,} samples", 24 * count * (m + 2 * count), rows.device)
    head = rows.norm(dim=1).min()  # the margin starts that far below zero
    reach = rows.abs().sum(dim=1) + head
    margins = torch.cat([*([rows.T, -rows.T] if p == 1 else [rows.T]), -rows.new_ones(1, m)]) / reach
    box, aim = torch.eye(count + 1, count, dtype=rows.dtype, device=rows.device), rows.new_zeros(count + 1)
    inside, aim[count] = rows.new_zeros(count), m / head
    if p == 1:  # the weights have positive and negative parts, 1 + x, whose sum is at most 1
        box = torch.cat([box, box.sum(dim=1, keepdim=True)], dim=1)
        inside = torch.cat([inside + 1 / (count + 1) - 1, rows.new_tensor([count / (count + 1)])])
    bounded, start = torch.cat([margins, box], dim=1), torch.cat([head / reach - 1, inside])
    regularisation = aim[count] - aim if p == 2 else 0.0
    for slacks, bound_multipliers, unknowns in _path(
        bounded, aim, None, start, _LAST_PRODUCT**1.5, regularisation
    ):
        x = _position(slacks)
        yield (
            _joined(x[m:-1], bound_multipliers[m:-1]) if p == 1 else unknowns[:n],
            -bound_multipliers[:m] / reach,
        )


def _joined(x: Tensor, bound_multipliers: Tensor) -> Tensor:
    """Return weights from their parts 1 + x. A part that is small beside its multiplier is bound for zero."""
    n = len(x) // 2
    parts = torch.where(1 + x > -bound_multipliers / (n * bound_multipliers.abs().max()), 1 + x, 0)
    return parts[:n] - parts[n:]


def _path(
    rows: Tensor,
    labels: Tensor,
    gain: Tensor | None,
    start: Tensor | float = 0.0,
    last: float = _LAST_PRODUCT,
    regularisation: Tensor | float = 0.0,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the slacks 1 ∓ x of the numbers x in [−1, 1], their multipliers s, and the equations' λ.

    Without a gain, rows·s + regularisation·λ = labels and x = start + λ·rows. With one, rows·x = labels and
    s = gain + λ·rows. It ends once x's slack times s is below `last` on average.
    """
    sides = rows.new_tensor([[1.0], [-1.0]])
    slacks = 1 - sides * start * rows.new_ones(rows.shape[1])  # 1 ∓ x
    bound_multipliers = 1 / slacks  # s as the difference of two positive parts
    multipliers = torch.zeros_like(labels)
    for _ in range(_STEPS):
        x, s = _position(slacks), bound_multipliers[0] - bound_multipliers[1]
        slope = (bound_multipliers / slacks).sum(dim=0)  # of s in x
        factor = factorise(rows, slope if gain is None else 1 / slope, regularisation)
        products = slacks * bound_multipliers
        wanted = torch.zeros_like(products)
        for predicting in (True, False):
            shift = (wanted - products) / slacks
            offset = shift[0] - shift[1]
            if gain is None:
                change = solve(factor, labels - regularisation * multipliers - rows @ (s + offset))
                x_change = change @ rows
            else:
                drift = (gain + multipliers @ rows - s - offset) / slope
                change = solve(factor, labels - rows @ (x + drift))
                x_change = drift + change @ rows / slope
            slack_change = -sides * x_change
            bound_change = shift - bound_multipliers / slacks * slack_change
            slack_step, bound_step = longest(slacks, slack_change), longest(bound_multipliers, bound_change)
            if predicting:
                reached = (slacks + slack_step.clamp(max=1) * slack_change) * (
                    bound_multipliers + bound_step.clamp(max=1) * bound_change
                )
                wanted = reached.mean() ** 3 / products.mean() ** 2 - slack_change * bound_change
        slack_step, bound_step = ((0.995 * step).clamp(max=1) for step in (slack_step, bound_step))
        slacks, bound_multipliers = (
            slacks + slack_step * slack_change,
            bound_multipliers + bound_step * bound_change,
        )
        multipliers = multipliers + (slack_step if gain is None else bound_step) * change
        yield slacks, bound_multipliers[0] - bound_multipliers[1], multipliers
        if (slacks * bound_multipliers).mean() < last:
            return


def _position(slacks: Tensor) -> Tensor:
    """Return x from its slacks 1 ∓ x."""
    return (slacks[1] - slacks[0]) / 2


def longest(positive: Tensor, change: Tensor) -> Tensor:
    """Return the step at which the first entry reaches zero."""
    return 1 / (-change / positive).max().clamp(min=1e-3)
