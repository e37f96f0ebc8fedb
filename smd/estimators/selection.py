"""The choice of a potential and a penalty for one target, checked by leave-one-out residuals."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from smd.potentials import Lp, Potential
from smd.solvers.errors import NoEstimateError, NotConvergedError
from smd.solvers.proximal import minimiser, typical_step
from smd.solvers.regression import regress
from smd.theory.inference.design import Design
from smd.theory.inference.learning import learn_penalty
from smd.theory.inference.message_passing import MessagePassing
from smd.theory.priors.base import Array

_SIGNIFICANT = 2.0  # standard errors
_PER_DECADE, _FINER = 5, 41  # ridge penalties in the first search, and between the neighbours of its best
_PATIENCE, _MOST_PENALTIES = 8, 100  # along a path, in each direction


class Fit(NamedTuple):
    """A fit to standardised features, with each sample's squared leave-one-out residual or else NaN."""

    potential: Potential
    penalty: float
    weights: Array
    losses: Array

    @property
    def risk(self) -> float:
        """The leave-one-out estimate of the test error."""
        return float(self.losses.mean())


def solve(
    design: Design, labels: Array, potential: Potential, penalty: float, start: Array | None = None
) -> Fit:
    """Return the exact fit for a potential and a penalty."""
    fit = regress(design.features, labels, potential, penalty, intercept=True, start=start)
    try:
        losses = fit.leave_one_out_residuals.square().numpy()
    except NoEstimateError:
        losses = np.full(design.m, math.nan)
    return Fit(potential, penalty, fit.weights.numpy(), losses)


def learn(design: Design, labels: Array) -> Fit:
    """Return the fit with the learned ψ* and penalty, unless ridge is better by leave-one-out.

    A penalty from the marginal likelihood varies less than one tuned by leave-one-out, which also flatters
    its own choice. So the tuned ridge has to win clearly, unless message passing has not settled.
    """
    passing = MessagePassing(design, labels)
    learned, belief = learn_penalty(passing), passing.ridge_belief
    fits = [_best_ridge(design, labels, np.array([belief.noise / belief.variance]))]
    with suppress(NotConvergedError):
        fits.append(solve(design, labels, learned.potential, learned.penalty, learned.weights))
    best, tuned = min(fits, key=_ranking), _tuned_ridge(design, labels)
    gains = best.losses - tuned.losses
    margin = _SIGNIFICANT * gains.std() / math.sqrt(design.m) if learned.settled else 0.0
    return tuned if gains.mean() > margin else best


def tune(design: Design, labels: Array, potential: Potential) -> Fit:
    """Return the fit with the least leave-one-out error, on a path of penalties in both directions."""
    ridge = _tuned_ridge(design, labels)
    if potential.is_euclidean():
        return ridge._replace(potential=potential)
    # The path starts where the potential pulls on weights of ridge's size as hard as ridge does.
    argmin = minimiser(potential, torch.from_numpy(ridge.weights))
    size = torch.tensor(max(np.abs(ridge.weights).max(), 1e-9 * labels.std()))
    best = solve(design, labels, potential, ridge.penalty * typical_step(potential, argmin, size))
    factor = 2 ** (max(potential.homogeneous_degree() or 2, 1.5) / 4)  # a higher power needs a longer stride
    for stride in (factor, 1 / factor):
        fit, idle = best, 0
        for _ in range(_MOST_PENALTIES):
            try:
                before, fit = fit, solve(design, labels, potential, fit.penalty * stride, fit.weights)
            except NotConvergedError:
                break  # the path has run into rounding
            # Going down, a kink holds every weight at the minimum for a while, which is no sign of the end.
            waiting = stride < 1 and np.array_equal(fit.weights, before.weights)
            improved = _ranking(fit) < _ranking(best) * (1 - 1e-4) or _ranking(best) == math.inf
            idle = 0 if improved or waiting else idle + 1
            best = min(best, fit, key=_ranking)
            if idle == _PATIENCE:
                break
    return best


def constant(design: Design, labels: Array, potential: Potential, penalty: float) -> Fit:
    """Return the fit of the intercept alone, for when the labels or all the features are constant."""
    return Fit(potential, penalty, np.zeros(design.n), (labels / (1 - 1 / design.m)) ** 2)


def _tuned_ridge(design: Design, labels: Array) -> Fit:
    rough = _best_ridge(design, labels, design.penalties(_PER_DECADE)).penalty
    return _best_ridge(design, labels, rough * np.logspace(-1 / _PER_DECADE, 1 / _PER_DECADE, _FINER))


def _best_ridge(design: Design, labels: Array, penalties: Array) -> Fit:
    losses = design.ridge_leave_one_out(labels, penalties) ** 2
    best = losses.mean(axis=0).argmin()
    return Fit(Lp(2), float(penalties[best]), design.ridge(labels, penalties[best]), losses[:, best])


def _ranking(fit: Fit) -> float:
    return math.inf if math.isnan(fit.risk) else fit.risk
