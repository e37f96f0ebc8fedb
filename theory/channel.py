"""The noisy view V = B + τH of a true weight, over which every expectation of the theory is taken."""

import math

import numpy as np
from scipy.special import softmax

from smd.theory.priors import Array
from smd.theory.problem import Problem

_REACH = 9.0  # standard deviations
# Integrands have kinks in unknown places, and the error falls with the square of the panel's width.
_PANELS = 1200
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


class Channel:
    """Quadrature for V at risk α², where τ = α/√δ. Like B, V is a mixture of Gaussians.

    Attributes:
        v: The increasing nodes.
        mass: The probability of each node.
        score: The derivative of V's log density at each node, ξ.
        signal: E[B | V] at each node.
        doubt: E[Var(B | V)], the error of the best estimate of B.
    """

    def __init__(self, problem: Problem, risk: float) -> None:
        prior, noise = problem.prior, risk / problem.delta
        variances = (prior.stds**2 + noise)[:, None]
        edges = _edges(prior.means, np.sqrt(variances[:, 0]))
        halves = np.diff(edges)[:, None] / 2
        self.v: Array = (edges[:-1, None] + halves * (1 + _NODES)).ravel()

        offsets = self.v - prior.means[:, None]
        logs = np.log(prior.weights[:, None] / np.sqrt(2 * math.pi * variances)) - offsets**2 / (
            2 * variances
        )
        self.mass: Array = np.exp(logs).sum(axis=0) * (halves * _WEIGHTS).ravel()
        posterior, scores = softmax(logs, axis=0), -offsets / variances
        self.score: Array = (posterior * scores).sum(axis=0)
        self.signal: Array = self.v + noise * self.score  # Tweedie's formula
        between = self.mass @ (posterior * (noise * (scores - self.score)) ** 2).sum(axis=0)
        self.doubt = float(between + prior.weights @ (prior.stds**2 * noise / variances[:, 0]))


def _edges(means: Array, stds: Array) -> Array:
    """Cover each component with panels to suit its width, leaving out those that a narrower one covers."""
    grids = means[:, None] + stds[:, None] * np.linspace(-_REACH, _REACH, _PANELS + 1)
    edges: Array = np.empty(0)
    for grid in grids[np.argsort(-stds)]:
        edges = np.concatenate([edges[edges < grid[0]], grid, edges[edges > grid[-1]]])
    return edges
