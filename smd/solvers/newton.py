"""Interpolation with any potential, by the proximal-point method (Rockafellar, 1976) with Newton steps.

The potential gains the term |w − centre|² / 2t, as `proximal.py` describes. The centre follows the weights
and t grows, which takes the added term to zero.
"""

import math
from collections.abc import Iterator

import torch

from smd.potentials import Potential
from smd.solvers.candidates import Candidate
from smd.solvers.cholesky import factorise, solve
from smd.solvers.equations import Equations
from smd.solvers.hull import norm
from smd.solvers.proximal import fenchel_gap, line_search, minimiser, prox_slopes, typical_step
from smd.solvers.rank import PROMISED

_STEPS = 1000
_ENDLESS = 1e30
# t is a multiple of the weights' size over the duals'. Past the last, rounding in t·z would show.
_FIRST_BOOST, _GROWTH, _LAST_BOOST = 3.0, 10.0, 1e7
_SETTLED = 0.03  # the centre moves once the residual is this share of the distance to it


def least_potential(equations: Equations, potential: Potential) -> Iterator[Candidate]:
    """Yield the iterates that minimise Σ ψ(w) under the equations, one for each Newton step."""
    rows, labels = equations.rows, equations.labels
    argmin = minimiser(potential, equations.shortest)
    centre, multipliers, boost = argmin, torch.zeros_like(labels), _FIRST_BOOST
    yield Candidate(argmin, multipliers, 0.0)

    size, scale = (equations.shortest - argmin).square().mean().sqrt(), (labels - rows @ argmin).norm()
    t = boost * typical_step(potential, argmin, size)
    v, weights, settled, least = centre, argmin, math.inf, potential.value(argmin)
    residual = math.inf
    for _ in range(_STEPS):
        misfit, slopes = labels - rows @ weights, prox_slopes(potential, t, v, weights, size)
        # At a kink the slope is zero, and too many of those would leave the equations singular.
        floor = 1e-6 * (misfit.norm() / scale).clamp(1e-10, 1) * slopes.mean() + 1e-30
        change = solve(factorise(rows, t * (slopes + floor)), misfit)
        step, weights = line_search(potential, t, v, weights, change @ rows, float(change @ misfit))
        if (step == 0 and centre is weights) or (step > _ENDLESS and potential.domain != Potential.domain):
            return  # rounding has stopped it, or the dual function has no top as nothing fits the data
        multipliers = multipliers + step * change
        dual = multipliers @ rows
        misfit, subgradient = labels - rows @ weights, dual - (weights - centre) / t
        shrink, fenchel = fenchel_gap(potential, weights, subgradient, dual)
        # A formula for ψ may cancel near its minimum, where the slopes still tell how far it has risen.
        rise = (potential.value(weights) - least).sum().maximum(subgradient @ (weights - argmin) / 1e3)
        yield Candidate(weights, shrink * multipliers, float((fenchel + (multipliers @ misfit).abs()) / rise))

        reach, previous, residual = (weights - argmin).norm(), residual, float(misfit.norm() / scale)
        # A weight at an end of the domain has a dual of any size, which grows whenever t shrinks.
        inside = (weights > potential.domain[0]) & (weights < potential.domain[1])
        unit, before = float(reach / norm(dual * inside if inside.any() else dual, 2)), t
        if residual < min(_SETTLED * (weights - centre).norm() / reach, max(settled / 2, 1e-8)):
            centre, boost, settled = weights, min(_GROWTH * boost, _LAST_BOOST), residual
            t = boost * unit
        elif step == 0 or previous / 2 < residual < PROMISED:  # only rounding is left, which grows with t
            centre = weights
        elif t > 10 * boost * unit > 0:
            t = boost * unit
        v = centre + t * dual
        if t != before or centre is weights:
            weights = potential.prox(v, t).flatten()
