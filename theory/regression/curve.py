"""From a densely sampled mirror map to a small table that is strictly increasing both ways."""

import numpy as np

from smd.theory.priors.base import Array

_ERRORS = (1e-5, 1e-3)  # in the dual at a given v, as a share of the duals' spread


class Curve:
    """The graph of ψ′ on which the weight v − step·z has the dual z.

    Args:
        v: Increasing points.
        duals: Their duals, which do not decrease.
        mass: Their probabilities, up to a factor.
        step: The prox's step.
        delta: The problem's δ. An error costs more risk when it is small.
    """

    def __init__(self, v: Array, duals: Array, mass: Array, step: float, delta: float) -> None:
        # In these units the curve's typical slope is 1. Without noise, atoms can make the weights constant.
        dual_unit = _std(duals, mass)
        weight_unit = max(_std(v - step * duals, mass), 1e-3 * _std(v, mass))
        self._units = np.array([[weight_unit], [dual_unit]])

        # Build outwards from a knot at the minimum, which a symmetric prior then has at exactly 0.
        duals = np.where(np.abs(duals) < 1e-6 * dual_unit, 0, duals / dual_unit)
        below, above = np.flatnonzero(duals < 0)[-1], np.flatnonzero(duals > 0)[0]
        centre = np.interp(0, duals[[below, above]], v[[below, above]])
        self._centre = np.array([[centre if abs(centre) > 1e-9 * _std(v, mass) else 0.0], [0.0]])
        points, gap = np.stack([v, duals]), 1e-6 * (v[above] - v[below])
        self._halves = [
            np.hstack([self._centre, half])
            for half in (points[:, v < self._centre[0] - gap][:, ::-1], points[:, v > self._centre[0] + gap])
        ]
        self._to_graph = np.array([[1 / weight_unit, -step * dual_unit / weight_unit], [0, 1]])
        self._delta = delta

    def knots(self, floor: float) -> Array:
        """Return rows of weights and duals, with each piece's slope between `floor` and its reciprocal.

        A problem that needs a low floor is as sensitive to the chords, so there are more of those.
        """
        error = float(np.clip(floor / 3, *_ERRORS)) * self._delta**0.5
        pieces = (self._to_graph @ np.abs(np.diff(_simplify(half, error))) for half in self._halves)
        lower, upper = (np.cumsum(np.maximum(piece, floor * piece[::-1]), axis=1) for piece in pieces)
        return np.asarray(self._centre + self._units * np.hstack([-lower[:, ::-1], np.zeros((2, 1)), upper]))


def _std(values: Array, mass: Array) -> float:
    return float(np.sqrt(np.average((values - np.average(values, weights=mass)) ** 2, weights=mass)))


def _simplify(curve: Array, error: float) -> Array:
    """Return the few points of a 2 × n curve whose chords stay within a height of it (Douglas–Peucker).

    A small table stays in the processor's cache.
    """
    x, y = curve
    knots, pending = [0], [len(x) - 1]
    while pending:
        first, last = knots[-1], pending[-1]
        dx, dy = x[first : last + 1] - x[first], y[first : last + 1] - y[first]
        heights = np.abs(dy - dx * (dy[-1] / dx[-1]))
        if heights[worst := int(heights.argmax())] > error:
            pending.append(first + worst)
        else:
            knots.append(pending.pop())
    return curve[:, knots]
