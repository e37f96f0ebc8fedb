"""Time `predict` and the exact solvers beside their rivals, and show how far the answers differ."""

import math
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from scipy.special import expit
from tqdm import tqdm

from smd import interpolate, kernel_ridge, max_margin
from smd.experiments.bench.benchmarks import finish, time_contenders
from smd.experiments.bench.measure import describe
from smd.experiments.bench.rivals import Solver, interpolators, plain_risk, ridge_refits, separators
from smd.experiments.checks import as_list, as_numbers, choose_device
from smd.experiments.report import Report
from smd.kernels import InnerProduct
from smd.memory import require_memory
from smd.potentials import Lp
from smd.theory import (
    Classification,
    Data,
    Gaussian,
    LabelledData,
    Problem,
    Rademacher,
    SparseGaussian,
    Spectrum,
    predict,
)
from smd.theory.priors.base import Array

_PROBLEMS = {
    "sparse": Problem(0.3, 0.3, SparseGaussian(0.3)),
    "rademacher": Problem(0.7, 0.3, Rademacher()),
    "bilevel": Problem(0.5, 0.7, Gaussian(), Spectrum([4.0, 0.1], weights=[0.3, 0.7])),
}
_SHAPES = {
    "interpolate": [[600, 2000], [100, 300], [50, 5000], [450, 500]],
    "regress": [[600, 2000], [100, 300], [5000, 200]],
    "margin": [[500, 1500], [100, 300], [50, 3000], [400, 300], [5000, 30]],
    "kernel": [[100, 10], [500, 50], [2000, 50], [4000, 784]],
}


def run_theory(config: DictConfig, report: Report) -> None:
    """Time one point of a risk curve. The answer is the risk."""

    def risk(problem: Problem, p: float) -> float:
        return predict(problem, Lp(p)).risk

    benchmarks = []
    for (name, problem), p in tqdm(list(product(_PROBLEMS.items(), chosen_norms(config))), unit="case"):
        contenders = {"smd": partial(risk, problem, p), "quad + brentq": partial(plain_risk, problem, p)}
        benchmarks.append(time_contenders(name, p, contenders, config.rounds))
    finish(report, benchmarks, describe(torch.device("cpu")))


def run_interpolate(config: DictConfig, report: Report) -> None:
    """Time one interpolator. The answer is its norm."""

    def draw(m: int, n: int) -> Data:
        if m >= n:
            raise ValueError(f"Each of shapes must be [samples,weights] with fewer samples, got {[m, n]}.")
        return Problem(m / n, 0.3, SparseGaussian(0.3)).sample(n)

    def norm(weights: Array, p: float, *_: Array) -> float:
        return float(np.linalg.norm(weights, p))

    _time_solvers(config, report, interpolate, interpolators, draw, norm)


def run_margin(config: DictConfig, report: Report) -> None:
    """Time one maximum-margin classifier. The answer is its margin."""

    def draw(m: int, n: int) -> LabelledData:
        return Classification(n / m, link=expit if m <= 1.5 * n else lambda score: score > 0).sample(n)

    def margin(weights: Array, p: float, X: Array, y: Array) -> float:
        return float((y * (X @ weights)).min() / np.linalg.norm(weights, p))

    _time_solvers(config, report, max_margin, separators, draw, margin)


def run_kernel(config: DictConfig, report: Report) -> None:
    """Time a path of ridges, with predictions on 200 samples. The answer is their norm."""
    if not find_spec("sklearn"):
        raise ValueError("The rival is scikit-learn. Install it, as the extra smd-torch[bench] does.")
    device, ridges = choose_device(config.device), np.geomspace(1e-4, 10, 20)

    def ours(X: Array, y: Array, Z: Array, ridges: Array) -> Array:
        fit = kernel_ridge(torch.as_tensor(X, device=device), y, InnerProduct(), ridges)
        return fit.predict(Z).cpu().numpy()

    def norm(solver: Callable[..., Array], *data: Array) -> float:
        return float(np.linalg.norm(solver(*data, ridges)))

    benchmarks = []
    for n, d in tqdm(chosen_shapes(config), unit="case"):
        rng = np.random.default_rng(n)
        data = [rng.standard_normal(shape) for shape in ((n, d), (n,), (200, d))]
        contenders = {"smd": partial(norm, ours, *data), "KernelRidge": partial(norm, ridge_refits, *data)}
        benchmarks.append(time_contenders(f"{n} x {d}", None, contenders, config.rounds))
    finish(report, benchmarks, describe(device))


def _time_solvers(
    config: DictConfig,
    report: Report,
    solver: Callable[..., Any],
    rivals: Callable[[float], dict[str, Solver]],
    draw: Callable[[int, int], Data | LabelledData],
    answer: Callable[..., float],
) -> None:
    """Benchmark at each shape and norm, from arrays on the host to weights on the host."""
    device, norms = choose_device(config.device), chosen_norms(config)
    if missing := [p for p in norms if not rivals(p)]:
        raise ValueError(f"The rival at p={missing[0]:g} is CVXPY. Install it, or pass norms=[1,inf].")

    def ours(p: float, *data: Array) -> Any:
        return solver(*(torch.as_tensor(x, device=device) for x in data), Lp(p)).weights.cpu().numpy()

    def solved(solver: Solver, p: float, X: Array, y: Array) -> float:
        return answer(solver(X, y), p, X, y)

    benchmarks = []
    for data, p in tqdm(list(product([draw(*shape) for shape in chosen_shapes(config)], norms)), unit="case"):
        X, y = data.X.numpy(), data.y.numpy()
        solvers: dict[str, Solver] = {"smd": partial(ours, p), **rivals(p)}
        contenders = {who: partial(solved, solver, p, X, y) for who, solver in solvers.items()}
        benchmarks.append(time_contenders(f"{len(X)} x {X.shape[1]}", p, contenders, config.rounds))
        report.save("running", races=[asdict(benchmark) for benchmark in benchmarks])
    finish(report, benchmarks, describe(device))


def chosen_norms(config: DictConfig) -> list[float]:
    """Return the p of each case."""
    return [Lp(p).p for p in as_numbers(config, "norms")]


def chosen_shapes(config: DictConfig) -> list[list[int]]:
    """Return the samples and features of each case, if they fit in memory."""
    shapes = _SHAPES[config.suite] if config.shapes is None else as_list(config, "shapes")
    for shape in shapes:
        if np.shape(shape) != (2,) or not all(type(x) is int and x > 0 for x in shape):
            raise ValueError(f"Each of shapes must be [samples,weights], got {shape}.")
        square = shape[0] if config.suite == "kernel" else min(shape)
        require_memory(f"The shape {shape}", 8 * (4 * math.prod(shape) + 2 * square**2))
    return shapes
