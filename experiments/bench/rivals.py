"""The usual ways to predict a risk and to find an interpolator, which share no code with ours."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.integrate import IntegrationWarning, quad
from scipy.optimize import brentq, linprog

from smd.theory import GaussianMixture, Problem
from smd.theory.prior import Array


def plain_risk(problem: Problem, p: float) -> float:
    """Return the ℓp risk for a Gaussian mixture, by SciPy's `quad` inside two nested `brentq`.

    The integrands are scalar Python, and the tolerances are as loose as an error of 1e-5 allows.
    """
    prior, delta = problem.prior, problem.delta
    assert isinstance(prior, GaussianMixture)
    parts = [
        (share * weight, level, mean, std**2)
        for level, share in zip(
            problem.spectrum.values.tolist(), problem.spectrum.weights.tolist(), strict=True
        )
        for weight, mean, std in zip(
            prior.weights.tolist(), prior.means.tolist(), prior.stds.tolist(), strict=True
        )
    ]

    def expect(slope: bool, risk: float, log_theta: float) -> float:
        def integrand(g: float, level: float, mean: float, variance: float) -> float:
            noise = risk / delta / level
            width = math.sqrt(variance + noise)
            w = _prox(mean + width * g, math.exp(log_theta), level, p)
            error = (w - mean - variance * g / width) ** 2 + variance * noise / width**2
            return (w * g / width if slope else level * error) * math.exp(-g * g / 2)

        terms = (
            share * quad(integrand, -8, 8, tuple(rest), epsabs=1e-6, epsrel=1e-6)[0] for share, *rest in parts
        )
        return sum(terms) / math.sqrt(2 * math.pi)

    def gap(risk: float) -> float:
        reach = 12 if p == math.inf else 6 + 3 * p
        log_theta = brentq(lambda x: expect(True, risk, x) - delta, -reach, reach, xtol=1e-6)
        return problem.sigma**2 + expect(False, risk, log_theta) - risk

    with warnings.catch_warnings(action="ignore", category=IntegrationWarning):
        return float(brentq(gap, problem.noise_floor, 5 * problem.typical_risk, rtol=1e-6))


def _prox(v: float, theta: float, level: float, p: float) -> float:
    size, t = abs(v), theta / level
    if p == math.inf:
        w = min(size, 1 / theta)
    elif p == 1:
        w = max(size - t, 0)
    elif p == 2:
        w = size / (1 + t)
    else:
        w = brentq(lambda w: w + t * w ** (p - 1) - size, 0, size, xtol=1e-9) if size else 0
    return math.copysign(w, v)


def interpolators(p: float) -> dict[str, Callable[[Array, Array], Array]]:
    """Return the installed solvers that can minimise the ℓp norm, as functions of X and y."""
    found: dict[str, Callable[[Array, Array], Array]] = {}
    if find_spec("cvxpy"):
        found["Clarabel"] = partial(_clarabel, p)
    if p in (1, math.inf):
        found |= {f"HiGHS {kind}": partial(_highs, p, f"highs-{kind}") for kind in ("ipm", "ds")}
    return found


def _clarabel(p: float, X: Array, y: Array) -> Array:
    import cvxpy

    w = cvxpy.Variable(X.shape[1])
    with warnings.catch_warnings(action="ignore"):  # it remarks on how it writes a p-norm
        cvxpy.Problem(cvxpy.Minimize(cvxpy.norm(w, p)), [X @ w == y]).solve(solver="CLARABEL")
    return np.asarray(w.value)


def _highs(p: float, method: str, X: Array, y: Array) -> Array:
    n, solve = X.shape[1], partial(linprog, method=method)
    if p == 1:
        parts = np.asarray(solve(np.ones(2 * n), A_eq=np.hstack([X, -X]), b_eq=y).x)
        return np.asarray(parts[:n] - parts[n:])
    # Finding the largest s with X·u = s·y and |u| ≤ 1 takes only bounds, which suits HiGHS best.
    bounds = [(-1.0, 1.0)] * n + [(0.0, math.inf)]
    found = np.asarray(solve(-np.eye(1, n + 1, n)[0], A_eq=np.c_[X, -y], b_eq=0 * y, bounds=bounds).x)
    return np.asarray(found[:n] / found[n])
