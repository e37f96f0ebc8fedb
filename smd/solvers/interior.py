"""ℓ1 and ℓ∞, which are linear programs, by Mehrotra's interior-point method on the normal equations.

Both pair each coordinate's number in [−1, 1] with a multiplier that is zero unless the number is at
an end. For ℓ1 the number is the dual and the multiplier is the weight. For ℓ∞ it is the other way round.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from smd.memory import require_memory
from smd.solvers.cholesky import factorise, solve
from smd.solvers.equations import Candidate, Equations

_STEPS = 100
_LAST_PRODUCT = 1e-12  # which is about the gap


def least_sum(equations: Equations, factors: Tensor) -> Iterator[Candidate]:
    """Yield ever better solutions for the least Σ factors·|w|."""
    rows, size = equations.rows / factors, (equations.shortest * factors).abs().mean()
    for dual, weights, multipliers in _path(rows, equations.labels / size, None):
        # A weight that is smaller than its dual's distance from ±1 is on its way to zero.
        weights = torch.where(weights.abs() > 1 - dual.abs(), weights, 0)
        multipliers = multipliers / (multipliers @ rows).abs().max()
        gap = 1 - multipliers @ equations.labels / (size * weights.abs().sum())
        yield Candidate(weights * size / factors, multipliers, abs(float(gap)))


def least_maximum(equations: Equations) -> Iterator[Candidate]:
    """Yield ever better solutions for the least max |w|."""
    # Find the u in the cube for which rows·u is the largest multiple of the labels. One row gives
    # that multiple, and the others lose it by elimination.
    rows, labels = equations.rows, equations.labels
    pivot = int(labels.abs().argmax())
    others, shares = torch.arange(len(rows), device=rows.device) != pivot, labels / labels[pivot]
    gain = rows[pivot] * labels[pivot].sign() / rows[pivot].abs().mean()
    eliminated = rows[others] - shares[others, None] * rows[pivot]
    for cube, dual, inner in _path(eliminated, 0 * labels[others], gain):
        cube = torch.where(dual.abs() > 1 - cube.abs(), cube.sign(), cube)
        multipliers = torch.zeros_like(labels).masked_scatter(others, inner)
        multipliers[pivot] = labels[pivot].sign() / rows[pivot].abs().mean() - multipliers @ shares
        multipliers = multipliers / (multipliers @ rows).abs().sum()
        weights = cube * labels[pivot] / (rows[pivot] @ cube)
        yield Candidate(weights, multipliers, abs(float(1 - multipliers @ labels / weights.abs().max())))


def widest_margin(rows: Tensor, p: float, q: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield ever better weights and multipliers for the largest min(rows·w) in the unit ball of ℓ1 or ℓ∞.

    The unknowns are the weights, the margin and each row's slack, all of which lie in boxes.
    """
    (m, n), reach = rows.shape, rows.norm(q, dim=1)
    half = reach.min().minimum(rows.mean(dim=0).norm(q))  # of the margin's box, which starts at 0
    labels = reach + half
    columns = m + (2 * n if p == 1 else n)
    require_memory(f"The linear program for {m:,} samples", 8 * m * (3 * columns + m), rows.device)
    own = [rows / 2, -rows / 2] if p == 1 else [rows]
    equations, count = torch.cat([*own, -half.expand(m, 1), -reach.diag()], dim=1), n * len(own)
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
    for x, push, multipliers in _path(equations, labels, gain, start, last=0):
        weights = x[:count]
        if p == 1:  # a part that is small beside its multiplier is on its way to zero
            parts = torch.where(1 + weights > -push[:count] / (n * push[:count].abs().max()), 1 + weights, 0)
            weights = parts[:n] - parts[n:]
        yield weights, multipliers[:m] - removed * (signs @ multipliers[:m])


def _path(
    rows: Tensor,
    labels: Tensor,
    gain: Tensor | None,
    start: Tensor | float = 0.0,
    last: float = _LAST_PRODUCT,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the numbers x in [−1, 1], their multipliers s, and the equations' multipliers λ.

    Without a gain, rows·s = labels and x = λ·rows. With one, rows·x = labels and s = gain + λ·rows,
    and x may have a `start` other than zero. It ends once x's room times s is below `last` on average.
    """
    sides = rows.new_tensor([[1.0], [-1.0]])
    room = 1 - sides * start * rows.new_ones(rows.shape[1])  # 1 ∓ x
    push = 1 / room  # s as the difference of two positive parts
    multipliers = torch.zeros_like(labels)
    for _ in range(_STEPS):
        x, s = (room[1] - room[0]) / 2, push[0] - push[1]
        slope = (push / room).sum(dim=0)  # of s in x
        factor = factorise(rows, slope if gain is None else 1 / slope)
        products = room * push
        wanted = torch.zeros_like(products)
        for predicting in (True, False):
            shift = (wanted - products) / room
            offset = shift[0] - shift[1]
            if gain is None:
                change = solve(factor, labels - rows @ (s + offset))
                x_change = change @ rows
            else:
                drift = (gain + multipliers @ rows - s - offset) / slope
                change = solve(factor, labels - rows @ (x + drift))
                x_change = drift + change @ rows / slope
            room_change = -sides * x_change
            push_change = shift - push / room * room_change
            room_step, push_step = longest(room, room_change), longest(push, push_change)
            if predicting:
                reached = (room + room_step.clamp(max=1) * room_change) * (
                    push + push_step.clamp(max=1) * push_change
                )
                wanted = reached.mean() ** 3 / products.mean() ** 2 - room_change * push_change
        room_step, push_step = ((0.995 * step).clamp(max=1) for step in (room_step, push_step))
        room, push = room + room_step * room_change, push + push_step * push_change
        multipliers = multipliers + (room_step if gain is None else push_step) * change
        yield (room[1] - room[0]) / 2, push[0] - push[1], multipliers
        if (room * push).mean() < last:
            return


def longest(positive: Tensor, change: Tensor) -> Tensor:
    """Return the step at which the first entry reaches zero."""
    return 1 / (-change / positive).max().clamp(min=1e-3)
