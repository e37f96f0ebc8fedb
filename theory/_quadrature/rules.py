"""Quadrature rules over a large spectrum. `fineness` sets their number of nodes."""

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.linalg import eigh_tridiagonal

from smd.theory.priors.base import Array, Indices

_SMOOTH = 1e-6  # the share by which a parameter may miss the polynomial through the chosen ones


def gauss_rule(variances: Array, shares: Array, fineness: int, base: int = 1) -> tuple[Array, Array]:
    """Return the Gauss rule in the logarithm (Golub and Welsch, 1969), unless it would save little."""
    logs = np.log(variances)
    width = logs[-1] - logs[0]
    size = round(fineness * (base + 0.6 * width))
    if len(variances) <= 2 * size:
        return variances, shares
    total = shares.sum()
    before, vector = np.zeros_like(logs), np.sqrt(shares / total)
    diagonal, beside = [], [0.0]
    for _ in range(size):
        diagonal.append(vector @ (logs * vector))
        following = (logs - diagonal[-1]) * vector - beside[-1] * before
        beside.append(float(np.linalg.norm(following)))
        if beside[-1] < 1e-9:
            break  # the rest differ only by rounding
        before, vector = vector, following / beside[-1]
    nodes, vectors = eigh_tridiagonal(np.array(diagonal), np.array(beside[1:-1]))
    return np.exp(nodes).clip(variances[0], variances[-1]), total * vectors[0] ** 2


def subset_rule(variances: Array, shares: Array, parameters: Array, fineness: int) -> tuple[Indices, Array]:
    """Return the places and shares of a few of the eigenvalues, which each have a row of parameters.

    A prior is known only at the eigenvalues, so the rule takes those nearest to Gauss's nodes. It holds
    only if the polynomial through their parameters meets all the others. Otherwise the interval is halved,
    which closes in on a step or an outlier.
    """
    nodes, _ = gauss_rule(variances, shares, fineness, base=2)
    if len(nodes) == len(variances):
        return np.arange(len(variances)), shares
    logs = np.log(variances)
    chosen = np.unique(np.searchsorted((logs[1:] + logs[:-1]) / 2, np.log(nodes)))
    basis = chebvander(np.interp(logs, logs[[0, -1]], [-1, 1]), len(chosen) - 1)
    interpolation = basis @ np.linalg.pinv(basis[chosen])  # from values at the chosen to values at all
    weights = shares @ interpolation
    if (weights > 0).all() and np.allclose(
        interpolation @ parameters[chosen], parameters, rtol=_SMOOTH, atol=0
    ):
        return chosen, weights
    half = len(variances) // 2
    low, high = (
        subset_rule(variances[part], shares[part], parameters[part], fineness)
        for part in (slice(half), slice(half, None))
    )
    return np.concatenate([low[0], half + high[0]]), np.concatenate([low[1], high[1]])
