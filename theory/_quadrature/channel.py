"""The effective observation V = B + τH of a true weight, over which the theory takes every expectation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_jacobi

from smd.theory._quadrature.levels import Levels
from smd.theory.priors.base import Array, Indices

_REACH = 9.5  # standard deviations
_ORDER = 12

# Lobatto's nodes include a panel's ends, so no kink can hide between an end and the first node.
_TOP = legendre.Legendre.basis(_ORDER - 1)
_NODES = np.concatenate([[-1], roots_jacobi(_ORDER - 2, 1, 1)[0], [1]])
_WEIGHTS = 2 / (_ORDER * (_ORDER - 1) * _TOP(_NODES) ** 2)
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1))
_TO_SLOPES = (legendre.legvander(_NODES, _ORDER - 2) @ legendre.legder(_TO_SERIES)).T


class Edges(NamedTuple):
    """Points `v` on the axes of the levels with the numbers in `level`."""

    level: Indices
    v: Array


class Channel:
    """Quadrature for V at each level, where Λ²τ² = `noise`, which the theory sets to α²/δ.

    The panels resolve V's density. An integrand with kinks needs `cuts` there, which `roughness` finds.
    Arrays have a row for each panel, in order of level and then of v.

    Attributes:
        level: Each panel's level.
        tau: Its τ, as a column.
        v: The nodes.
        mass: Their probabilities, which include the level's share.
        score: The derivative of V's log density at each node, ξ.
        curvature: The density's second derivative over the density.
    """

    def __init__(self, levels: Levels, noise: float, *cuts: Edges, parts: int = 1) -> None:
        self.levels, taus = levels, levels.taus(noise)
        self.level, starts, widths = _panels(levels, taus, cuts, parts)
        self.tau: Array = taus[self.level, None]
        self._halves = widths[:, None] / 2
        self.v: Array = starts[:, None] + self._halves * (1 + _NODES)
        blur = np.empty((3, *self.v.shape))
        for prior, rows in levels.rows_by_prior(self.level, _ORDER):
            blur[:, rows] = prior.blur(self.v[rows], self.tau[rows])
        self.mass: Array = blur[0] * (levels.shares[self.level, None] * self._halves * _WEIGHTS)
        self.score: Array = blur[1]
        self.curvature: Array = blur[2]

    def mean(self, values: Array) -> float:
        """Return the expectation of a function given at the nodes."""
        return float((self.mass * values).sum())

    def rows_by_level(self) -> list[slice]:
        """Return each level's panels."""
        ends = np.searchsorted(self.level, np.arange(self.level[-1] + 2)).tolist()
        return list(map(slice, ends, ends[1:]))

    def slopes(self, values: Array) -> Array:
        """Return the derivative in v of a function that is smooth within each panel."""
        slopes: Array = (values - values[:, :1]) @ _TO_SLOPES / self._halves
        return slopes

    def roughness(self, values: Array) -> Array:
        """Return how far a function is from a polynomial on each panel."""
        return np.asarray(np.abs(values @ _TO_SERIES[-2:].T).sum(axis=1))

    def splits(self, excess: Array) -> tuple[Indices, Indices]:
        """Return the nodes at which to cut the panels, given each one's error over the allowed error."""
        urgency = np.array([math.inf, 100, 1e4, 1, 1e4, 1, 1e4, 1e4, 1, 1e4, 100, math.inf])
        rows, columns = np.nonzero(excess[:, None] > urgency)
        return rows, columns


def _panels(levels: Levels, taus: Array, cuts: tuple[Edges, ...], parts: int) -> tuple[Indices, Array, Array]:
    """Return each panel's level, start and width."""
    found = []
    lowest, highest = np.empty((2, len(levels)))
    for prior, run in levels.runs:
        # Edges are multiples of a power of two, so bumps that overlap share them, and zero is one.
        centres, widths = prior.bumps(taus[run, None])
        steps = np.exp2(np.floor(np.log2(2 * widths))) / parts
        first, last = (
            np.floor((centres - _REACH * widths) / steps),
            np.ceil((centres + _REACH * widths) / steps),
        )
        grid = np.minimum(first[..., None] + np.arange((last - first).max() + 1), last[..., None])
        grid = (grid * steps[..., None]).reshape(len(widths), -1)
        lowest[run], highest[run] = grid.min(axis=1), grid.max(axis=1)
        found.append(Edges(np.arange(run.start, run.stop).repeat(grid.shape[1]), grid.ravel()))
    found += [Edges(level, np.fmin(np.fmax(v, lowest[level]), highest[level])) for level, v in cuts]
    level, v = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((v, level))
    level, v = level[order], v[order]
    widths = v[1:] - v[:-1]
    kept = (level[1:] == level[:-1]) & (widths > 0)
    return level[:-1][kept], v[:-1][kept], widths[kept]
