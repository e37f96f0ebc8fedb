"""The limit of the maximum-ℓp-margin classifier.

The system of Liang and Sur (2020) is for ℓ1, in unknowns c₁, c₂, s and κ. For any p its weights are a
multiple of η(V), for the effective observation V and the prox η of the regression theory. With P = E[Λ²B²],

    along = E[Λ²·B·η] / √P      across² = E[Λ²η²] − along²      c = c₁/c₂ = along / across

and R = max(0, k − c·T − Z₂) for k = κ/c₂, homogeneity leaves three equations, in k, η's θ and V's noise:

    k·E[R] / P(R > 0) = E[Λ²·η·(V − η)] / across²
    along + across·E[R·T] / P(R > 0) = √P
    ratio = noise·P(R > 0)² / (across²·E[R²])
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import root

from smd.potentials import Lp
from smd.potentials.lp import require_norm
from smd.theory._quadrature.channel import Channel, Edges
from smd.theory._quadrature.levels import Levels, settle
from smd.theory.classification.problem import Classification
from smd.theory.priors.base import Array
from smd.theory.regression.shrinkage import Shrinkage
from smd.theory.regression.system import falling_root

_GRADES = 2.0 ** np.arange(3, -22, -1)
_SOLVED = 1e-8


@dataclass(frozen=True)
class MarginPrediction:
    """What the maximum-margin classifier tends to, as the n features and the samples grow at a fixed ratio.

    Attributes:
        margin: κ*, the limit of n^(1/p − 1/2) times the ℓp margin.
        error: The probability that it misclassifies a new sample.
        angle: The cosine between its weights and the true ones, in Σ's inner product.
        bayes_error: The error of the true weights.
        active: The share of its weights that are not zero, which is 1 unless p is.
        support: The share of the samples that lie on the margin.
        threshold: The ratio above which the data are separable.
    """

    margin: float
    error: float
    angle: float
    bayes_error: float
    active: float
    support: float
    threshold: float


def predict_margin(problem: Classification, potential: Lp) -> MarginPrediction:
    """Return the limit of what `max_margin` finds on draws of a problem, for p from 1 to ∞.

    Raises:
        ValueError: If the ratio is below the threshold, so that the data are not separable.
        RuntimeError: If the solver has not converged.

    Examples:
        >>> found = predict_margin(Classification(ratio=2.0, strength=1.0), Lp(1))
        >>> round(found.margin, 4), round(found.error, 4)
        (1.7179, 0.4682)
    """
    if not isinstance(problem, Classification):
        raise TypeError(f"predict_margin needs a Classification, got {type(problem).__name__}.")
    require_norm(potential)
    if problem.ratio <= problem.threshold:
        raise ValueError(
            f"The data are not separable at ratio={problem.ratio:g}. "
            f"That takes more than {problem.threshold:.6g} features a sample."
        )
    systems: list[_System] = []

    def solve(levels: Levels) -> float:
        systems.append(_System(problem, potential, levels))
        with np.errstate(all="ignore"):  # a wild step may overflow, and is then caught as unconverged
            return systems[-1].solve(systems[-2].point if systems[1:] else np.zeros(2)).margin

    settle(problem.levels, solve)
    return systems[-1].prediction


class _System:
    """The equations on one rule for the spectrum. A point is the noise and θ, as logarithms of guesses."""

    prediction: MarginPrediction
    point: Array

    def __init__(self, problem: Classification, potential: Lp, levels: Levels) -> None:
        self._problem, self._p, self._levels = problem, potential.p, levels
        self._shrinkage, self._log_k = Shrinkage.of(potential, levels), 0.0
        _, mean, correlation, _ = problem.labels.hinge(1.0, 0.0)
        self._noise_per_ratio = levels.power * (mean / correlation) ** 2

    def solve(self, start: Array) -> MarginPrediction:
        """Solve at the problem's ratio or, failing that, follow the solution there from an easy one."""
        problem, self.point = self._problem, start
        if self._reaches(problem.ratio):
            return self.prediction
        done, stride, self.point = 0.0, 0.5, np.zeros(2)
        easy = self._reaches(problem.threshold + 1)
        while easy and stride > 1e-4:
            share = min(done + stride, 1)
            if not self._reaches(problem.threshold + (problem.ratio - problem.threshold) ** share):
                stride /= 2
            elif share == 1:
                return self.prediction
            else:
                done, stride = share, 1.5 * stride
        raise RuntimeError(f"The margin's system has not converged at p={self._p:g} for {problem}.")

    def _reaches(self, ratio: float) -> bool:
        """Solve at a ratio by Powell's method from the present point, and return whether it converged."""
        options: Any = {"xtol": 1e-12, "factor": 1.0, "maxfev": 60}

        def misses(step: Array) -> Array:
            return self._residuals(self.point + step, ratio)

        step = root(misses, np.zeros(2), options=options).x
        if solved := bool(np.abs(misses(step)).max() < _SOLVED):
            self.point = self.point + step
        return solved

    def _residuals(self, point: Array, ratio: float) -> Array:
        """Return the residuals of the last two equations, and store the point's `prediction`."""
        levels, labels = self._levels, self._problem.labels
        log_noise, shrink = np.clip(point, -60, 60)
        noise = self._noise_per_ratio * ratio * math.exp(log_noise)
        sizes = np.sqrt(levels.second_moments + noise / levels.variances)
        unit, usual = np.exp(np.log([sizes, levels.variances]) @ levels.shares)
        # η works in units of the weights' size. A high power's θ would overflow, so there the unit moves.
        if self._p < 3:
            theta = usual * math.exp(shrink) / 2
        else:
            unit, theta = unit * math.exp(-shrink / 2) / 2, usual if self._p < math.inf else 1.0
        channel = Channel(levels, noise, *(Edges(at, unit * v) for at, v in self._cuts(sizes / unit, theta)))
        v, variances = channel.v, levels.variances[channel.level, None]
        w = unit * self._shrinkage(v / unit, channel.level, theta)
        if not (largest := np.abs(w).max()) > 0:
            return np.array([1.0, -100.0])  # every weight is zero, as for an endless ratio

        along = channel.mean(variances * w * (v + channel.tau**2 * channel.score)) / math.sqrt(levels.power)
        across = np.sqrt(channel.mean(variances * w**2) - along**2)
        pull, c = channel.mean(variances * w * (v - w)) / across**2, along / across
        if not np.isfinite([pull, c]).all():
            return np.array([-1.0, -100.0])

        def slack(log_k: float) -> float:
            share, mean, _, _ = labels.hinge(math.exp(log_k), c)
            return float(np.log(max(pull, 1e-300) * share / mean) - log_k)

        self._log_k = falling_root(slack, self._log_k, -80, 80, 1e-14)
        share, _, correlation, square = labels.hinge(k := math.exp(self._log_k), c)
        norm = largest * channel.mean(np.abs(w / largest) ** self._p) ** (1 / self._p)
        active = channel.mean(w[:, 5:6] != 0) if self._p == 1 else 1.0
        self.prediction = MarginPrediction(
            margin=float(k * across / norm),
            error=labels.error(c),
            angle=float(c / math.hypot(c, 1)),
            bayes_error=labels.bayes_error,
            active=active,
            support=share,
            threshold=self._problem.threshold,
        )
        aligned = (along + across * correlation / share) / math.sqrt(levels.power)
        found_ratio = noise * (share / across) ** 2 / square
        # The factor keeps the first from fading as the estimate nears the truth.
        return np.arcsinh([(1 - aligned) * (1 + c**2), np.log(ratio / found_ratio)])

    def _cuts(self, sizes: Array, theta: float) -> list[Edges]:
        """Cut at η's kinks. A power has none, but needs cuts that are graded in both η(v) and v − η(v)."""
        if self._p in (1, 2, math.inf):
            return [self._shrinkage.cuts(*self._shrinkage.corners, theta)]
        graded, steps = np.outer(sizes, _GRADES), theta / self._levels.variances[:, None]
        weights = np.hstack([graded, (graded / steps) ** (1 / (self._p - 1))])
        v = (weights + steps * weights ** (self._p - 1)).ravel()
        level = np.arange(len(sizes)).repeat(weights.shape[1])
        return [Edges(level, v), Edges(level, -v)]
