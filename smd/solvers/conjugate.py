"""A well-conditioned elastic net, by nonlinear conjugate gradients on its dual, which factorise nothing.

The quadratic term makes the dual function smooth: the weights are the soft threshold of Xᵀ·ν, and the
gradient is y − X·w − λ·ν. The directions are Polak and Ribière's (1969).
"""

from torch import Tensor

from smd.solvers.active_set import Coefficients
from smd.solvers.candidates import Candidate
from smd.solvers.objective import Objective

_AIM = 1e-13  # the gap
_ITERATIONS, _LINE_STEPS = 120, 8
_GRACE = 15  # iterations in which the non-zero weights may settle, before the pace counts


def conjugate_gradients(
    objective: Objective, coefficients: Coefficients, narrow: Tensor, multipliers: Tensor
) -> Candidate:
    """Return the minimiser or, if convergence is too slow, the last iterate.

    Reading the rows is nearly all of the time, so the increments use `narrow`, their copy in float32. The
    start and the gap are in float64.
    """
    (rows, labels, _, penalty, _), (l1, l2) = objective, coefficients
    low, slopes, dual = -l1, 1 / l2, multipliers @ rows
    weights = (dual - dual.clamp(low, l1)) * slopes
    rounding, direction, before = _AIM * float(labels @ labels), None, None
    residuals = labels.addmv(rows, weights, alpha=-1)
    for done in range(_ITERATIONS + 1):
        gradient = residuals.sub(multipliers, alpha=penalty)
        size = float(gradient @ gradient)
        pace = _AIM ** ((done - _GRACE) / (_ITERATIONS - _GRACE))
        least = max(penalty * float(weights @ dual), rounding)  # at most twice the penalty's term
        if size <= _AIM * least or (done > _GRACE and not size < pace * least) or done == _ITERATIONS:
            break
        if direction is not None and before is not None:
            share = max(size - float(gradient @ before[0]), 0) / before[1]
            direction = gradient.add(direction, alpha=share)
        if direction is None or not (ascent := float(gradient @ direction)) > 0:
            direction, ascent = gradient, size
        before, image = (gradient, size), (direction.float() @ narrow).double()
        # Along a line the dual function is piecewise quadratic, and Newton's method finds its top.
        curvature, bends = penalty * float(direction @ direction), image * image * slopes
        step, rate, moved = 0.0, ascent, weights
        for _ in range(_LINE_STEPS):
            step += rate / (curvature + float(bends @ moved.sign().abs_()))
            shifted = dual.add(image, alpha=step)
            moved = (shifted - shifted.clamp(low, l1)).mul_(slopes)
            rate = ascent - step * curvature - float(image @ (moved - weights))
            if abs(rate) < 0.1 * ascent:
                break
        residuals -= narrow @ (moved - weights).float()
        multipliers, dual, weights = multipliers.add(direction, alpha=step), shifted, moved
    return objective.certify(weights, labels - rows @ weights, multipliers, multipliers @ rows, dual)
