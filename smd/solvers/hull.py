"""The point of the rows' convex hull with the least ℓq norm, for 1 ≤ q ≤ ∞, by a barrier method.

That norm is the maximum margin, and the norm's gradient there is the classifier. The norm is smoothed
as far as the barrier is from its end: |z| becomes √(z² + ε²), and a large q is approached from below.

For barrier methods, see Boyd and Vandenberghe, "Convex Optimization" (2004), chapter 11.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from smd.solvers.cholesky import factorise, solve
from smd.solvers.interior import longest
from smd.solvers.qr import GradedQR
from smd.solvers.rank import SUM_ROUNDING

_STEPS = 1000
_LAST_GAP = 1e-11


def nearest_point(rows: Tensor, q: float, by_qr: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the barrier method's iterates: the weights, and the rows' convex coefficients λ.

    `by_qr` finds each step by a QR factorisation. QR is several times slower than the normal equations, but
    accurate for badly scaled rows and columns.
    """
    m, n = rows.shape
    shares = 1 / rows.norm(dim=1)
    shares = shares / shares.sum()
    z = shares @ rows
    barrier = float(norm(z, q)) / m
    slack, signs = barrier / shares, None
    for _ in range(_STEPS):
        if not z.any():
            yield z, shares
            return
        gap = min(m * barrier / float(norm(z, q)), 1)
        power, smoothing = min(q, 2 + 4 / gap), 10 * gap * z.norm() / math.sqrt(n)
        sizes = z.hypot(smoothing)
        total = norm(sizes, power)
        heights, exact_signs = (sizes / total) ** (power - 1), z / sizes
        # Below q = 2, the weights' own estimate of the signs keeps Newton's step from overshooting a zero.
        signs = exact_signs if signs is None or power >= 2 else signs
        slopes = heights / sizes * (1 + (power - 2) * signs * exact_signs)

        newton_step = _step_by_qr if by_qr else _step_by_cholesky
        change, z_change = newton_step(
            rows, shares, heights * exact_signs, slopes, barrier / shares, slack / shares
        )
        decrement = float(slopes @ z_change.square() + (slack / shares) @ change.square())
        weights = heights * exact_signs + slopes * z_change
        yield weights, shares

        step = float((0.99 * longest(shares, change)).clamp(max=1))
        while step > 1e-9:
            rise = norm((z + step * z_change).hypot(smoothing), power) - total
            if (
                rise - barrier * (step * change / shares).log1p().sum()
                < 1e-14 * total - 0.1 * step * decrement
            ):
                break
            step /= 2
        slack_change = (barrier - slack * change) / shares - slack
        slack = slack + (0.99 * longest(slack, slack_change)).clamp(max=1) * slack_change
        signs = (weights / heights).clamp(-1, 1)
        shares = shares + step * change
        # Where a large column cancels in λ·rows, only the sum of the accurate steps keeps its digits.
        summed, z = z + step * z_change, shares @ rows
        if by_qr:
            error = SUM_ROUNDING * (shares @ rows.abs())
            z = summed.clamp(z - error, z + error)
        if not decrement > 3 * m * barrier:
            if gap < _LAST_GAP:
                return
            barrier /= 5


def _step_by_cholesky(
    rows: Tensor, shares: Tensor, gradient: Tensor, slopes: Tensor, repulsion: Tensor, curvature: Tensor
) -> tuple[Tensor, Tensor]:
    """Return Newton's step for the shares, which keeps their sum, and the change that it makes in z.

    The norm has the `gradient` and the diagonal Hessian `slopes` in z. The barrier has the gradient
    −`repulsion` and the diagonal Hessian `curvature` in the shares.
    """
    descent, factor = repulsion - rows @ gradient, factorise(rows, slopes, curvature)
    free, along = solve(factor, descent - descent @ shares), solve(factor, torch.ones_like(shares))
    change = free - along * (free.sum() / along.sum())
    return change, change @ rows


def _step_by_qr(
    rows: Tensor, shares: Tensor, gradient: Tensor, slopes: Tensor, repulsion: Tensor, curvature: Tensor
) -> tuple[Tensor, Tensor]:
    """Return what `_step_by_cholesky` does, as the solution of a least-squares problem."""
    n, roots = len(slopes), torch.cat([slopes.clamp(min=1e-200), curvature]).sqrt()
    qr = GradedQR.of(torch.cat([rows.T * roots[:n, None], roots[n:].diag()]))
    free, along = (torch.cat([-gradient, repulsion]) / roots) @ qr.Q, qr.coordinates(torch.ones_like(shares))
    inner = free - along * (along @ free / (along @ along))
    changes = qr.Q @ inner / roots
    return changes[n:], changes[:n]


def norm(vector: Tensor, p: float) -> Tensor:
    """Return the ℓp norm, without the overflow of a high power."""
    largest = vector.abs().max().clamp(min=1e-300)
    result: Tensor = largest * (vector / largest).norm(p)
    return result
