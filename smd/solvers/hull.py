"""The point of the rows' convex hull with the least ℓq norm, for 1 ≤ q ≤ ∞, by a barrier method.

That norm is the maximum margin, and the norm's gradient there is the classifier. The norm is smoothed
as far as the barrier is from its end: |z| becomes √(z² + ε²), and a large q is approached from below.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from smd.solvers.cholesky import factorise, solve
from smd.solvers.interior import longest

_STEPS = 1000
_LAST_GAP = 1e-11


def nearest_point(rows: Tensor, q: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield ever better weights, and the rows' shares λ."""
    m, n = rows.shape
    shares = 1 / rows.norm(dim=1)
    shares, ones = shares / shares.sum(), torch.ones_like(shares)
    barrier = float(norm(shares @ rows, q)) / m
    slack, signs = barrier / shares, None
    for _ in range(_STEPS):
        if not (z := shares @ rows).any():
            yield z, shares
            return
        gap = min(m * barrier / float(norm(z, q)), 1)
        power, blur = min(q, 2 + 4 / gap), 10 * gap * z.norm() / math.sqrt(n)
        sizes = z.hypot(blur)
        total = norm(sizes, power)
        heights, own_signs = (sizes / total) ** (power - 1), z / sizes
        # Below q = 2, the weights' own estimate of the signs keeps Newton's step from overshooting a zero.
        signs = own_signs if signs is None or power >= 2 else signs
        slopes = heights / sizes * (1 + (power - 2) * signs * own_signs)

        descent = barrier / shares - rows @ (heights * own_signs)
        factor = factorise(rows, slopes, slack / shares)
        free, along = solve(factor, descent - descent @ shares), solve(factor, ones)
        change = free - along * (free.sum() / along.sum())
        z_change, decrement = change @ rows, float((descent - descent @ shares) @ change)
        weights = heights * own_signs + slopes * z_change
        yield weights, shares

        step = float((0.99 * longest(shares, change)).clamp(max=1))
        while step > 1e-9:
            rise = norm((z + step * z_change).hypot(blur), power) - total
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
        if not decrement > 3 * m * barrier:
            if gap < _LAST_GAP:
                return
            barrier /= 5


def norm(vector: Tensor, p: float) -> Tensor:
    """Return the ℓp norm, without the overflow of a high power."""
    largest = vector.abs().max().clamp(min=1e-300)
    result: Tensor = largest * (vector / largest).norm(p)
    return result
