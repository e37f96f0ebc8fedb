"""System (6) by brute force: bisection for the prox, and an even grid for each Gaussian component."""

import math

import numpy as np


def prox(v, theta, level, p):
    if p == math.inf:
        return v.clip(-1 / theta, 1 / theta)
    size, t = np.abs(v), theta / level
    if p == 1:
        return np.sign(v) * np.maximum(size - t, 0)
    with np.errstate(over="ignore"):
        half = w = np.minimum(size, (size / t) ** (1 / (p - 1))) / 2
    for _ in range(44):
        half = half / 2
        w = w + np.where(w + t * w ** (p - 1) < size, half, -half)
    return np.sign(v) * w


def gaps(problem, p, log_risk, log_theta, points, penalty):
    g = np.linspace(-8, 8, points)
    mass = np.exp(-(g**2) / 2) / np.exp(-(g**2) / 2).sum()
    slope, risk = penalty / math.exp(log_theta), problem.sigma**2
    for level, share in zip(problem.spectrum.values, problem.spectrum.weights, strict=True):
        prior = problem.prior(level) if callable(problem.prior) else problem.prior
        for weight, mean, std in zip(prior.weights, prior.means, prior.stds, strict=True):
            noise = math.exp(log_risk) / problem.delta / level
            width = math.sqrt(std**2 + noise)
            w = prox(mean + width * g, math.exp(log_theta), level, p)
            slope += share * weight * mass @ ((w - w[points // 2]) * g) / width
            errors = (w - mean - std**2 * g / width) ** 2 + std**2 * noise / width**2
            risk += share * weight * level * mass @ errors
    return np.array([slope / problem.delta - 1, risk / math.exp(log_risk) - 1])


def error_of(prediction, problem, p, points=20_001, penalty=0.0):
    """Return the relative correction that a Newton step on the brute-force system makes to the risk."""
    at = np.log([prediction.risk, prediction.alpha / prediction.u / math.sqrt(problem.delta)])
    here, *moved = (
        gaps(problem, p, *(at + step), points, penalty) for step in ([0, 0], [1e-4, 0], [0, 1e-4])
    )
    return abs(np.linalg.solve((np.array(moved) - here).T / 1e-4, here)[0])
