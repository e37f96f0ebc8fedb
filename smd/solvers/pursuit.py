"""The maximum ℓ1 margin for rows and columns of any sizes, as basis pursuit with inequalities.

    minimise Σ |w| subject to A·w ≥ 1,    whose dual is    maximise Σ λ subject to |λ·A| ≤ 1 and λ ≥ 0

A primal-dual method follows the central path closely, and finds each step by a QR factorisation. That is
slower than the linear programs of `interior.py`, so it takes over only where they stall.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from smd.solvers.interior import longest
from smd.solvers.qr import GradedQR
from smd.solvers.rank import SUM_ROUNDING

_STEPS = 500
_SHRINK = 10  # of the barrier, whenever the point is near the central path
_FIRST_BARRIER = 1e40  # so large that the path starts at the analytic centre
_LAST_BARRIER = 1e-40  # as a share of Σ λ. A large column's tiny weight is told from zero only this late


def sparse_margin(rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the primal-dual iterates: the weights, and the rows' multipliers λ."""
    m, n = rows.shape
    # The slacks are 1 − λ·A, 1 + λ·A and λ. Their multipliers are w's two parts, and A·w − 1.
    first = 1 / (2 * m * rows.abs().amax(dim=1))
    # Each row clears the margin by its own rounding, which for a large row can exceed the margin.
    errors = SUM_ROUNDING * rows.T.abs()
    constraints = torch.cat([rows.T - errors, -rows.T - errors, -torch.ones_like(first).diag()])
    slacks = torch.cat([1 - first @ rows, 1 + first @ rows, first])
    barrier = _FIRST_BARRIER
    multipliers = barrier / slacks
    for _ in range(_STEPS):
        roots = (multipliers / slacks).sqrt()
        qr, target = GradedQR.of(constraints * roots[:, None]), barrier / slacks
        scaled = qr.Q @ qr.coordinates(1 - target @ constraints)
        slack_change, multiplier_change = -scaled / roots, target + scaled * roots - multipliers
        slack_step, multiplier_step = (
            (0.99 * longest(*pair)).clamp(max=1)
            for pair in ((slacks, slack_change), (multipliers, multiplier_change))
        )
        centred = min(slack_step, multiplier_step) > 0.5 and (slack_change / slacks).max() < 0.5
        slacks = slacks + slack_step * slack_change
        multipliers = multipliers + multiplier_step * multiplier_change
        # A part that is small beside its slack is on its way to zero.
        total = float(slacks[-m:].sum())
        parts = torch.where(multipliers > slacks * total, multipliers, 0)
        yield parts[:n] - parts[n : 2 * n], slacks[-m:]
        if centred and (barrier := min(barrier, total) / _SHRINK) < _LAST_BARRIER * total:
            return
