"""A map over δ and σ of where the paper's bound is attained, and of what ψ* gains."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
from matplotlib.colors import PowerNorm
from scipy.optimize import minimize_scalar
from tqdm import tqdm

from smd.experiments.checks import require_counts, require_number
from smd.experiments.comparison import Comparison
from smd.experiments.drawing import panels
from smd.experiments.linear.study import Study
from smd.potentials import Lp
from smd.theory import Problem, lower_bound, predict

_MAPS = {
    "fisher": "The paper's bound, below ψ*",
    "l2": "ψ*, below $\\ell_2$",
    "best_lp": "ψ*, below the best $\\ell_p$",
}


def run(study: Study) -> list[Comparison]:
    """Map the theory for each panel. Simulations check it at the configured δ and σ, with the best ℓp."""
    require_counts(study.config, "resolution")
    require_number(study.config, "resolution", 1, 1000)  # a million points take hours
    settings = [
        replace(setting, potentials=[*setting.potentials, round(best_lp(setting.problem)[0], 2)])
        for setting in study.settings
    ]
    comparisons = [runs.risk() for runs in study.simulate(settings)]

    count, rows = max(study.config.resolution, 2), study.by_panel()
    deltas, sigmas = (np.arange(count) + 0.5) / count, np.geomspace(0.02, 2, count)
    title = "Differences in excess risk. The paper's bound is attained outside the hatching; × is simulated."
    figure, grid = panels(len(rows), len(_MAPS), title, sharex=True, sharey=True)
    study.extras["map"] = []
    for row, (name, in_panel) in zip(grid, rows.items(), strict=True):
        cells = [
            {"panel": name, **_cell(replace(in_panel[0].problem, delta=delta, sigma=sigma))}
            for sigma, delta in tqdm(list(product(sigmas, deltas)), desc=name, unit="point")
        ]
        study.extras["map"] += cells
        maps = {key: np.array([cell[key] for cell in cells]).reshape(count, count) for key in cells[0]}
        for axes, (key, text) in zip(row, _MAPS.items(), strict=True):
            low, high = np.sort(np.stack([maps[key], maps["bound"]]) - maps["sigma"] ** 2, axis=0)
            shares = 100 * (1 - low / high)
            mesh = axes.pcolormesh(deltas, sigmas, shares, norm=PowerNorm(0.4, 0, 100), shading="gouraud")
            axes.plot(
                [s.problem.delta for s in in_panel], [s.problem.sigma for s in in_panel], "x", color="red"
            )
            axes.set(yscale="log", title=text if row[0] is grid[0, 0] else "")
            axes.grid(False)
        row[0].contourf(deltas, sigmas, maps["log_concave"], [-1, 0.5], colors="none", hatches=["//"])
        row[0].contour(deltas, sigmas, maps["log_concave"], [0.5], colors="white", linewidths=1)
        row[0].set_ylabel(f"{name}\nσ", parse_math=False)
    for axes in grid[-1]:
        axes.set_xlabel("δ (samples per weight)")
    figure.colorbar(mesh, ax=list(grid.flat), label="% of the larger", ticks=[0, 1, 5, 10, 25, 50, 100])
    study.report.figure("map", figure)
    return comparisons


def best_lp(problem: Problem) -> tuple[float, float]:
    """Return the p with the least risk, and that risk."""

    def exponent(reciprocal: float) -> float:
        return 1 / reciprocal if reciprocal > 1e-3 else math.inf

    def risk(reciprocal: float) -> float:
        return predict(problem, Lp(exponent(reciprocal))).risk

    grid = np.linspace(0, 1, 7)
    risks = [risk(reciprocal) for reciprocal in grid]
    best = int(np.argmin(risks))
    found = minimize_scalar(
        risk, bounds=(grid[max(best - 1, 0)], grid[min(best + 1, 6)]), options={"xatol": 5e-3}
    )
    least, reciprocal = min((found.fun, found.x), (risks[best], grid[best]))
    return exponent(float(reciprocal)), float(least)


def _cell(problem: Problem) -> dict[str, float]:
    bound, (p, least) = lower_bound(problem), best_lp(problem)
    return {
        "delta": problem.delta,
        "sigma": problem.sigma,
        "bound": bound.risk,
        "fisher": bound.fisher,
        "log_concave": bound.log_concave,
        "l2": predict(problem, Lp(2)).risk,
        "best_lp": least,
        "best_p": p,
    }
