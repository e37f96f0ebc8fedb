"""Risk against δ through δ = 1: the peak of double descent, and how the best penalty removes it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from scipy.optimize import minimize_scalar
from tqdm import tqdm

from smd import regress
from smd.experiments.checks import choose_potential
from smd.experiments.comparison import Comparison
from smd.experiments.drawing import by_potential, colour, label, panels, points
from smd.experiments.linear.study import Runs, Setting, Study
from smd.potentials import Lp, Potential
from smd.theory import Problem, lower_bound, optimal_potential, predict

_LEAST_SQUARES = "least squares"
_TITLES = {"none": "No penalty", "best": "The best penalty"}
_CURVE_POINTS = 24
_NEAREST = 0.01  # to δ = 1, where the risk without a penalty is infinite


class Method(NamedTuple):
    """A potential by its name, and its penalty."""

    name: str
    potential: Potential
    penalty: float


def run(study: Study) -> list[Comparison]:
    """Draw a row for each panel, σ and n, without a penalty on the left and with the best on the right."""
    if study.config.solver != "interpolate":
        raise ValueError("The double_descent experiment finds its fits exactly, so it takes no solver=smd.")
    if not all(setting.problem.sigma for setting in study.settings):
        raise ValueError("Without noise there is no peak for a penalty to remove, so sigma must be positive.")
    comparisons = [
        comparison
        for setting in tqdm(study.settings, unit="delta")
        for comparison in _simulate(study, setting)
    ]

    rows: dict[tuple[str, float, int], list[Setting]] = {}
    for setting in study.settings:
        rows.setdefault((setting.panel, setting.problem.sigma, setting.n), []).append(setting)
    title = f"Theory (lines) and regress (points, ± standard error): {study.config.seeds} seeds"
    figure, grid = panels(len(rows), len(_TITLES), title, sharey="row")
    for row, ((panel, sigma, n), settings) in zip(grid, rows.items(), strict=True):
        for axes, (kind, heading) in zip(row, _TITLES.items(), strict=True):
            groups = by_potential(comparisons, panel=panel, sigma=sigma, n=n, penalty=kind)
            _draw(axes, settings, kind, groups, sigma**2 * study.config.excess)
            axes.set_title(f"{heading}\n{panel}, σ = {sigma:g}, n = {n}", fontsize=10, parse_math=False)
        row[0].set_ylabel("excess risk" if study.config.excess else "risk")
    study.report.figure("double_descent", figure)
    return comparisons


def best_penalty(problem: Problem, potential: Potential) -> float:
    """Return the penalty with the least predicted risk, by Brent's method on its logarithm."""

    def risk(logarithm: float) -> float:
        return predict(problem, potential, math.exp(logarithm)).risk

    centre = 2 * math.log(problem.sigma)  # σ² is best for ψ*, and for ℓ2 under a prior of variance 1
    found = minimize_scalar(risk, bounds=(centre - 7, centre + 7), method="bounded", options={"xatol": 0.02})
    return math.exp(found.x)


def _methods(problem: Problem, entries: list[float | str], kind: str) -> Iterator[Method]:
    """Yield each potential with its penalty. From δ = 1 up, all unpenalised fits are least squares."""
    if kind == "none" and problem.delta >= 1:
        yield from [Method(_LEAST_SQUARES, Lp(2), 0.0)] * (problem.delta > 1)
        return
    for entry in entries:
        if kind == "best" and entry == "optimal":
            yield Method("optimal", *optimal_potential(problem, penalised=True))
        else:
            name, potential = choose_potential(entry, problem)
            yield Method(name, potential, best_penalty(problem, potential) if kind == "best" else 0.0)


def _simulate(study: Study, setting: Setting) -> Iterator[Comparison]:
    draws = study.draws(setting)
    for kind in _TITLES:
        for name, potential, penalty in _methods(setting.problem, setting.potentials, kind):
            weights = [
                regress(data.X, data.y, potential.bind(data.variances), penalty).weights for data in draws
            ]
            runs = Runs(setting, name, potential, draws, weights, len(draws), {"lambda": penalty}, penalty)
            yield runs.risk(penalty=kind)


def _draw(
    axes: Axes, settings: list[Setting], kind: str, groups: dict[str, list[Comparison]], less: float
) -> None:
    measured = [setting.problem.delta for setting in settings]
    low, high = 0.8 * min(measured), 1.1 * max(measured)
    # The distances from δ = 1 are spaced geometrically, as the peak is steep.
    distances = np.geomspace(_NEAREST, 1, _CURVE_POINTS) if kind == "none" else np.empty(0)
    evenly = [delta for delta in np.linspace(low, high, _CURVE_POINTS) if abs(delta - 1) > _NEAREST]
    deltas = np.unique([*evenly, *(1 - distances), *(1 + distances)])
    family = [replace(settings[0].problem, delta=delta) for delta in deltas if low <= delta <= high]
    curves: dict[str, list[tuple[float, float]]] = {}
    for problem in family:
        for name, potential, penalty in _methods(problem, settings[0].potentials, kind):
            curves.setdefault(name, []).append(
                (problem.delta, predict(problem, potential, penalty).risk - less)
            )
    for name, curve in curves.items():
        shade, legend = (
            ("grey", name) if name == _LEAST_SQUARES else (colour(name, list(curves)), label(name))
        )
        axes.plot(*zip(*curve, strict=True), color=shade, label=legend)
        if simulated := groups.get(name):
            points(
                axes, [comparison.labels["delta"] for comparison in simulated], simulated, less, color=shade
            )
    if kind == "best":
        risks = [lower_bound(problem, penalised=True).posterior_mean - less for problem in family]
        axes.plot([problem.delta for problem in family], risks, ":", color="grey", label="posterior mean")
    axes.set(xlabel="δ (samples per weight)", yscale="log")
    axes.yaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    axes.legend(fontsize=8)
