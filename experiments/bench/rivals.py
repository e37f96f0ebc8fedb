"""The usual ways to do the theory's and the solvers' jobs, which share no code with ours."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.integrate import IntegrationWarning, quad
from scipy.optimize import brentq, linprog

from smd.theory import GaussianMixture, Problem
from smd.theory.priors.base import Array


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


Solver = Callable[[Array, Array], Array]


def interpolators(p: float) -> dict[str, Solver]:
    """Return the installed solvers that can minimise the ℓp norm with X·w = y, as functions of X and y."""
    return _solvers(p, exact=True)


def separators(p: float) -> dict[str, Solver]:
    """Return those that can minimise it with y·X·w ≥ 1."""
    return _solvers(p, exact=False)


def _solvers(p: float, exact: bool) -> dict[str, Solver]:
    found: dict[str, Solver] = {}
    if find_spec("cvxpy"):
        found["Clarabel"] = partial(_clarabel, p, exact)
    if p in (1, math.inf):
        found |= {f"HiGHS {kind}": partial(_highs, p, exact, f"highs-{kind}") for kind in ("ipm", "ds")}
    return found


def _clarabel(p: float, exact: bool, X: Array, y: Array) -> Array:
    import cvxpy

    w = cvxpy.Variable(X.shape[1])
    with warnings.catch_warnings(action="ignore"):  # it remarks on how it writes a p-norm
        fits = X @ w == y if exact else (y[:, None] * X) @ w >= 1
        cvxpy.Problem(cvxpy.Minimize(cvxpy.norm(w, p)), [fits]).solve(solver="CLARABEL")
    return _or_nan(w.value, X.shape[1])


def _highs(p: float, exact: bool, method: Any, X: Array, y: Array) -> Array:
    def solve(costs: Array, rows: Array, sides: Array, bounds: Any) -> Array:
        fits: Any = (
            {"A_eq": rows, "b_eq": sides} if exact else {"A_ub": -y[:, None] * rows, "b_ub": -y * sides}
        )
        return _or_nan(linprog(costs, **fits, bounds=bounds, method=method).x, len(costs))

    n = X.shape[1]
    if p == 1:
        parts = solve(np.ones(2 * n), np.hstack([X, -X]), y, (0, None))
        return parts[:n] - parts[n:]
    # Finding the largest s with X·u = s·y and |u| ≤ 1 takes only bounds, which suits HiGHS best.
    found = solve(-np.eye(1, n + 1, n)[0], np.c_[X, -y], 0 * y, [(-1.0, 1.0)] * n + [(0.0, math.inf)])
    return np.asarray(found[:n] / found[n])


def _or_nan(solution: Array | None, length: int) -> Array:
    return np.full(length, math.nan) if solution is None else solution


def ridge_refits(X: Array, y: Array, Z: Array, ridges: Array) -> Array:
    """Return scikit-learn's predictions at Z for exp(x·z/d) and each ridge. All share one Gram matrix."""
    from sklearn.kernel_ridge import KernelRidge

    gram, new = (np.exp(samples / X.shape[1] @ X.T) for samples in (X, Z))
    return np.stack([KernelRidge(x, kernel="precomputed").fit(gram, y).predict(new) for x in ridges.tolist()])


def penalised_clarabel(p: float, penalty: float, X: Array, y: Array) -> Array:
    """Return the minimiser of |y − X·w|² / 2 + penalty·Σ |w|^p / p, as a path of one."""
    import cvxpy

    w = cvxpy.Variable(X.shape[1])
    with warnings.catch_warnings(action="ignore"):  # it remarks on how it writes a power
        total = cvxpy.sum(cvxpy.power(cvxpy.abs(w), p)) / p
        cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(X @ w - y) / 2 + penalty * total)).solve(
            solver="CLARABEL"
        )
    return _or_nan(w.value, X.shape[1])[None]


PathSolver = Callable[[Array, float, float, Array, Array], Array]


def coordinate_descents() -> dict[str, PathSolver]:
    """Return the installed solvers for the elastic net.

    Each takes the factors on Σ |w|, the share that those have of both factors, a tolerance, X and y. It
    returns a row of weights for each factor.
    """
    solvers = {"sklearn": ("scikit-learn", _scikit_learn), "skglm": ("skglm", _skglm)}
    return dict(named for module, named in solvers.items() if find_spec(module))


def _scikit_learn(penalties: Array, l1_ratio: float, tolerance: float, X: Array, y: Array) -> Array:
    from sklearn.linear_model import ElasticNet, enet_path

    alphas, options = (
        penalties / l1_ratio / len(X),
        {"l1_ratio": l1_ratio, "tol": tolerance, "max_iter": 10**5},
    )
    if len(alphas) > 1:
        return np.asarray(enet_path(X, y, alphas=alphas, **options)[1].T)
    return np.asarray(ElasticNet(alphas[0], fit_intercept=False, **options).fit(X, y).coef_[None])


def _skglm(penalties: Array, l1_ratio: float, tolerance: float, X: Array, y: Array) -> Array:
    from skglm import ElasticNet

    alphas = penalties / l1_ratio / len(X)
    with warnings.catch_warnings(action="ignore"):  # Numba remarks on the layout of its arrays
        model = ElasticNet(alphas[0], l1_ratio, fit_intercept=False, tol=tolerance, max_iter=500)
        if len(alphas) > 1:
            return np.asarray(model.path(np.asfortranarray(X), y, alphas)[1].T)
        return np.asarray(model.fit(X, y).coef_[None])


def elastic_net_gap(X: Array, y: Array, l1_ratio: float, penalty: float, weights: Array) -> float:
    """Return the duality gap as a share of the objective, with the multipliers that the residuals give."""
    ridge, residuals = penalty * (1 / l1_ratio - 1), y - X @ weights
    primal = (residuals @ residuals + ridge * weights @ weights) / 2 + penalty * np.abs(weights).sum()
    products = np.abs(residuals @ X)
    if ridge:
        shrink, conjugate = 1.0, np.square(np.maximum(products - penalty, 0)).sum() / (2 * ridge)
    else:
        shrink, conjugate = penalty / max(penalty, products.max()), 0.0
    return float(1 - (shrink * residuals @ (y - shrink * residuals / 2) - conjugate) / primal)
