"""The proximal map η, which takes a weight's effective observation V to the fitted weight."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from smd.potentials import Potential
from smd.potentials.base import derivative
from smd.theory._quadrature.channel import Edges
from smd.theory._quadrature.levels import Levels
from smd.theory.priors.base import Array, Indices

_MOST_KNOTS = 10_000  # over all levels; beyond that it is faster to find those that matter


class Shrinkage:
    """η = prox_ψ(·; θ/Λ²) at each level. Arrays of points have a row for each entry of `level`.

    A point on the graph of ψ′ is a weight w and a dual z, and η takes v = w + z·θ/Λ² to w. Such
    points mark η's kinks for every θ.
    """

    def __init__(self, potential: Potential, levels: Levels) -> None:
        self.potential, self._variances = potential, levels.variances

    @staticmethod
    def of(potential: Potential, levels: Levels) -> "Shrinkage":
        """Return the map for any potential."""
        return (Clip if potential.homogeneous_degree() == math.inf else Shrinkage)(potential, levels)

    def __call__(self, v: Array, level: Indices, theta: float) -> Array:
        """Return η(v)."""
        steps = theta / self._variances
        step = float(steps[0]) if len(steps) == 1 else torch.from_numpy(steps[level, None])
        return _numpy(self._at(level).prox(torch.from_numpy(v), step))

    def drift(self, v: Array, w: Array, slopes: Array) -> Array:
        """Return the derivative of η in log θ, given η and its slopes at v."""
        return (w - v) * slopes

    def source(self, w: Array, level: Indices, theta: float) -> Array:
        """Return the v that η takes to w, which is infinite if there is none."""
        low, high = self._at(level).domain
        v = w + theta / self._variances[level, None] * self._mirror(w, level)
        return np.where(w <= low, -math.inf, np.where(w >= high, math.inf, v))

    def jacobian(self, w: Array, level: Indices, theta: float) -> Array:
        """Return the derivative of `source`."""
        curvature = _numpy(derivative(self._at(level).mirror, torch.from_numpy(w)))
        return 1 + theta / self._variances[level, None] * curvature

    def graph(self, v: Array, w: Array, level: Indices, theta: float) -> Array:
        """Return the rows w and z of the points on the graph for flat arrays v and η(v)."""
        return np.stack([w, (v - w) * self._variances[level] / theta])

    def cuts(self, graph: Array, level: Indices, theta: float) -> Edges:
        """Return the v for points on the graph."""
        return Edges(level, graph[0] + theta / self._variances[level] * graph[1])

    def guess(self, sizes: Array, shares: Array, delta: float) -> float:
        """Return a log θ at which η shrinks each level's V, of these sizes, by about δ."""
        below, above = self._mirror(np.outer(delta * sizes, [-1, 1]), np.arange(len(sizes))).T
        log_theta = shares @ np.log(2 * (1 - delta) * sizes * self._variances / (above - below))
        return float(log_theta) if np.isfinite(log_theta) else 0.0

    @cached_property
    def corners(self) -> tuple[Array, Indices]:
        """The points where kinks are likely, with their levels: a table's knots, or either side of zero."""
        level = np.arange(len(self._variances))
        knots = self._at(level).mirror_knots()
        if knots and (count := knots[0].shape[-1]) * len(level) <= _MOST_KNOTS:
            graph = np.stack([x.reshape(-1, count).expand(len(level), -1).numpy() for x in knots])
        else:
            weights = np.tile([-1e-300, 1e-300], (len(level), 1))
            graph = np.stack([0 * weights, self._mirror(weights, level).round(100)])
        return graph.reshape(2, -1), level.repeat(graph.shape[2])

    def _mirror(self, w: Array, level: Indices) -> Array:
        return _numpy(self._at(level).mirror(torch.from_numpy(w)))

    def _at(self, level: Indices) -> Potential:
        return self.potential.bind(self._variances[level, None]) if self.potential.unbound else self.potential


class Clip(Shrinkage):
    """The maximum norm is not a sum. It clips the weights of all levels at one size, which is 1/θ here."""

    def __call__(self, v: Array, level: Indices, theta: float) -> Array:
        return v.clip(-1 / theta, 1 / theta)

    def drift(self, v: Array, w: Array, slopes: Array) -> Array:
        return w * (slopes - 1)

    def source(self, w: Array, level: Indices, theta: float) -> Array:
        return np.where(np.abs(w) > 1 / theta, np.copysign(math.inf, w), w)

    def jacobian(self, w: Array, level: Indices, theta: float) -> Array:
        return np.ones_like(w)

    def graph(self, v: Array, w: Array, level: Indices, theta: float) -> Array:
        return np.stack([w * theta, (v - w) * theta])

    def cuts(self, graph: Array, level: Indices, theta: float) -> Edges:
        return Edges(level, graph.sum(axis=0) / theta)

    def guess(self, sizes: Array, shares: Array, delta: float) -> float:
        return -float(shares @ np.log(1.4 * delta * sizes))

    @cached_property
    def corners(self) -> tuple[Array, Indices]:
        level = np.arange(len(self._variances))
        return np.tile([[-1.0, 1.0], [0.0, 0.0]], len(level)), level.repeat(2)


def _numpy(tensor: Tensor) -> Array:
    return tensor.detach().numpy()
