"""Screening for the support vectors among the rows of A = y·X: a guess, and the check that completes it."""

import math

import torch
from torch import Tensor

from smd.solvers.interior import tall_margin

_LEAST_ROWS = 60
_LIKELY = 2  # rows for each feature, among which the margin's nearly always are
_WORTH_CHOOSING, _ROUGH_ROWS = 1.5, 10  # multiples of that
_ROUGH = 1.3  # the bound over the margin
_SHORT = 1e-8  # a share of the margin


def distinct(rows: Tensor) -> Tensor:
    """Return the places of the rows without their repeats, which would crowd out the others."""
    keys, order = (rows @ torch.arange(rows.shape[1]).to(rows).square().cos()).sort(stable=True)
    tied = (keys[1:] == keys[:-1]).nonzero()[:, 0]
    repeats = order[tied + 1][(rows[order[tied]] == rows[order[tied + 1]]).all(dim=1)]
    return torch.ones_like(keys, dtype=torch.bool).index_fill(0, repeats, False).nonzero()[:, 0]


def likely(rows: Tensor, p: float) -> Tensor:
    """Return the places of the rows nearest to a rough classifier. They depend little on its norm."""
    count = max(_LEAST_ROWS, _LIKELY * rows.shape[1])
    if len(rows) <= _WORTH_CHOOSING * count:
        return torch.arange(len(rows), device=rows.device)
    chosen = _least(rows @ rows.mean(dim=0), _ROUGH_ROWS * count)
    while True:
        margins = rows @ _rough(rows[chosen], *((2, 2) if p < 6 else (math.inf, 1)))
        if not (margins[chosen].min() > 0 and len(short := falling_short(margins, chosen, len(chosen) // 2))):
            return _least(margins, count)
        chosen = torch.cat([chosen, short])


def _rough(rows: Tensor, p: float, q: float) -> Tensor:
    """Return weights whose margin is roughly the largest, if there is any margin."""
    rows = rows / rows.abs().max()
    for weights, multipliers in tall_margin(rows, p):
        shares = multipliers.clamp(min=0)
        if (shares @ rows).norm(q) * weights.norm(p) < _ROUGH * shares.sum() * (rows @ weights).min():
            break
    return weights


def falling_short(margins: Tensor, chosen: Tensor, most: int) -> Tensor:
    """Return the unchosen rows that most violate the chosen rows' margin, if any do."""
    others = _least(margins.index_fill(0, chosen, math.inf), min(most, len(margins) - len(chosen)))
    return others if (margins[others] < margins[chosen].min() * (1 - _SHORT)).any() else others[:0]


def _least(values: Tensor, count: int) -> Tensor:
    return values.topk(min(count, len(values)), largest=False).indices
