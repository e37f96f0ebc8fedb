"""Multiple descent: the interpolant's risk against the dimension, beside the theoretical rate."""

import math
from typing import Any

import numpy as np
import torch
from hydra.utils import instantiate
from matplotlib.figure import Figure
from omegaconf import DictConfig
from tqdm import tqdm

from smd import kernel_ridge
from smd.experiments.checks import as_count, as_list, require_counts, require_number
from smd.experiments.comparison import Comparison
from smd.experiments.drawing import panels, points
from smd.experiments.report import Report
from smd.kernels import Kernel
from smd.memory import require_memory
from smd.theory import Descent, kernel_descent, kernel_rate

_NOISE_DRAWS, _TEST_SAMPLES, _ANCHORS = 16, 500, 8


def run(
    config: DictConfig, report: Report, kernel: Kernel, device: torch.device
) -> tuple[list[Comparison], dict[str, Any]]:
    """Return the risk at each dimension, and where the theory puts the peaks."""
    require_counts(config, "degrees", "points")
    require_number(config, "problem.sigma", 0)
    require_number(config, "problem.std", 1e-3)
    marks = [kernel_descent(config.n, degree) for degree in range(1, config.degrees + 1)]
    dimensions, comparisons = _dimensions(config, marks), []
    numbers = 2 * (config.n + _TEST_SAMPLES) * dimensions[-1] + 2 * config.n**2
    require_memory(f"n={config.n} in {dimensions[-1]:,} dimensions", 8 * numbers, device)
    for d in tqdm(dimensions, unit="dimension"):
        risks = [_risk(config, kernel, device, d, run) for run in range(config.seeds)]
        rate = {"rate": kernel_rate(math.log(d) / math.log(config.n))} if 1 < d <= config.n else {}
        comparisons.append(Comparison({"dimension": d}, "excess_risk", risks, math.nan, len(risks), rate))
        report.events.add_scalar("excess_risk", comparisons[-1].mean, d)
    report.figure("descent", _plot(config, comparisons, marks))
    return comparisons, {"peaks": [mark.finite_peak for mark in marks]}


def _dimensions(config: DictConfig, marks: list[Descent]) -> list[int]:
    if config.dimensions is not None:
        return sorted({as_count("Each of dimensions", d) for d in as_list(config, "dimensions")})
    grid = np.geomspace(max(0.75 * marks[-1].finite_peak, 1), 2 * config.n, config.points)
    return sorted({max(1, round(d)) for d in (*grid, *(mark.finite_peak for mark in marks))})


def _risk(config: DictConfig, kernel: Kernel, device: torch.device, d: int, run: int) -> float:
    """Return the squared distance from the target, on new samples and over several draws of the noise.

    The target is Σ ρⱼ·k(x, zⱼ) for a few random zⱼ and signs ρⱼ, over their number.
    """
    rng, n = np.random.default_rng([int(config.seed), d, run]), config.n
    entries = instantiate(config.problem.prior).standardised_sample((n + _TEST_SAMPLES + _ANCHORS) * d, rng)
    samples = torch.from_numpy(entries).to(device).view(-1, d)
    samples, anchors = samples.mul_(config.problem.std).split([n + _TEST_SAMPLES, _ANCHORS])
    signs, noise = rng.choice([-1.0, 1.0], (_ANCHORS, 1)), rng.standard_normal((n, _NOISE_DRAWS))
    target = kernel(samples, anchors) @ samples.new_tensor(signs) / _ANCHORS
    fit = kernel_ridge(samples[:n], target[:n] + config.problem.sigma * samples.new_tensor(noise), kernel)
    return float((fit.predict(samples[n:]) - target[n:]).square().mean())


def _plot(config: DictConfig, comparisons: list[Comparison], marks: list[Descent]) -> Figure:
    n, dimensions = config.n, [comparison.labels["dimension"] for comparison in comparisons]
    figure, grid = panels(2, 1, f"Minimum-norm interpolation of {n:,} samples", sharex=True)
    risk, rate = grid.flat
    risk.plot(dimensions, [comparison.mean for comparison in comparisons], color="C0", linewidth=1)
    points(risk, dimensions, comparisons, color="C0", label="simulation, ± standard error")
    for degree, mark in enumerate(marks, start=1):
        for axes in (risk, rate):
            axes.axvline(
                mark.finite_peak, color="grey", linestyle=":", label="C(d + i, i) = n" * (degree == 1)
            )
        risk.annotate(
            f" i = {degree}", (mark.finite_peak, 0.02), xycoords=("data", "axes fraction"), fontsize=8
        )
    risk.set(xscale="log", yscale="log", ylabel="excess risk")
    risk.legend(fontsize=8)
    alphas = np.linspace(math.log(max(min(dimensions[0], marks[-1].valley), 1.1)) / math.log(n), 1, 1000)
    rate.plot(n**alphas, [n ** -kernel_rate(alpha) for alpha in alphas], color="black")
    rate.set(
        xlabel="dimension d", yscale="log", ylabel=r"the limit's rate $n^{-\beta}$, with peaks at $d^i = n$"
    )
    return figure
