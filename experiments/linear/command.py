"""Train at each δ and with each potential, and report the measured risk beside the predicted one."""

import math
from dataclasses import asdict, replace
from typing import Never

import numpy as np
import torch
from hydra.utils import instantiate
from omegaconf import DictConfig
from torch import Tensor
from tqdm import tqdm

from smd.experiments.command import as_list, choose_potential, command, require_counts, require_number
from smd.experiments.linear.fit import fit
from smd.experiments.linear.results import HEADER, Point, plot
from smd.experiments.report import Report
from smd.potentials import Potential
from smd.theory import Data, Problem, lower_bound, predict

_LOG_EVERY = 50
_MOST_FEATURES = 2**29  # 4 GiB, and as much again while they are stacked


@command("linear")
def main(config: DictConfig, report: Report) -> None:
    """Run `smd-linear`."""
    require_counts(config, "n", "seeds", "max_steps")
    require_number(config, "seed", 0)
    require_number(config, "momentum", 0, 1)
    require_number(config, "tolerance", 0, 1)
    prior, entries = instantiate(config.problem.prior), as_list(config, "potentials")
    problems = [
        Problem(float(d), float(config.problem.sigma), prior) for d in as_list(config.problem, "delta")
    ]
    if config.seeds * max(problem.delta for problem in problems) * config.n**2 > _MOST_FEATURES:
        raise ValueError(f"The features of {config.seeds} seeds at n={config.n} pass the limit of 4 GiB.")
    potentials = [[choose_potential(entry, problem) for entry in entries] for problem in problems]

    points = []
    with tqdm(total=len(problems) * len(entries), unit="fit") as progress:
        for problem, named in zip(problems, potentials, strict=True):
            # Every potential sees the same draws, so their differences are surer than the error bars say.
            stream = (int(config.seed), round(problem.delta * config.n))
            draws = [problem.sample(config.n, (*stream, run)) for run in range(config.seeds)]
            for name, potential in named:
                progress.set_description(f"delta={problem.delta:g} {name}")
                points.append(_measure(config, report, progress, problem, draws, name, potential))
                progress.update()

    report.table("risk", HEADER, [point.row() for point in points])
    report.figure("risk", plot(points, *_curves(problems, entries), _title(config, problems[0])))
    converged = all(point.converged == point.runs for point in points)
    report.finish("finished" if converged else "not_converged", points=[asdict(point) for point in points])


def _measure(
    config: DictConfig,
    report: Report,
    progress: "tqdm[Never]",
    problem: Problem,
    draws: list[Data],
    name: str,
    potential: Potential,
) -> Point:
    tag = f"{name}/delta={problem.delta:g}"

    def log(step: int, residuals: Tensor) -> None:
        if step % _LOG_EVERY == 0:
            worst = residuals.max()
            report.events.add_scalar(f"log10_residual/{tag}", worst.log10(), step)
            progress.set_postfix(step=step, residual=f"{worst:.0e}", refresh=step % (10 * _LOG_EVERY) == 0)

    trained = fit(
        torch.stack([data.X for data in draws]),
        torch.stack([data.y for data in draws]),
        potential,
        momentum=config.momentum,
        tolerance=config.tolerance,
        max_steps=config.max_steps,
        on_step=log,
    )
    # Runs that did not converge count too: leaving them out would bias the mean unseen.
    risks = [data.risk(weights) for data, weights in zip(draws, trained.weights, strict=True)]
    point = Point(
        delta=problem.delta,
        potential=name,
        risk=float(np.mean(risks)),
        standard_error=float(np.std(risks, ddof=1)) / math.sqrt(len(risks)) if len(risks) > 1 else math.nan,
        predicted=predict(problem, potential).risk,
        bound=lower_bound(problem).risk,
        runs=len(draws),
        converged=int(trained.converged.sum()),
        steps=trained.steps,
    )
    report.events.add_scalar(f"risk/{tag}", point.risk, point.steps)
    return point


def _curves(
    problems: list[Problem], entries: list[float | str]
) -> tuple[list[float], dict[str, list[float]]]:
    """Return a range of δ around the measured ones, and over it the bound and each ℓp's prediction."""
    measured = [problem.delta for problem in problems]
    low, high = min(measured), max(measured)
    deltas = np.linspace(max(low - 0.08, low / 2), min(high + 0.08, (1 + high) / 2), 40).tolist()
    family = [replace(problems[0], delta=delta) for delta in deltas]
    curves = {"optimal": [lower_bound(problem).risk for problem in family]}
    for name, potential in (choose_potential(entry, problems[0]) for entry in entries if entry != "optimal"):
        curves[name] = [predict(problem, potential).risk for problem in family]
    return deltas, curves


def _title(config: DictConfig, problem: Problem) -> str:
    return (
        f"{type(problem.prior).__name__} prior, σ = {problem.sigma:g}, n = {config.n}, {config.seeds} seeds"
    )
