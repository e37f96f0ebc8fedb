"""Risk against δ: simulated points over the predicted curves and the bounds. This is the paper's Figure 2."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from smd.experiments.comparison import Comparison
from smd.experiments.drawing import by_potential, colour, label, panels, points
from smd.experiments.linear.study import Setting, Study
from smd.theory import lower_bound, predict


def run(study: Study) -> list[Comparison]:
    """Draw a column for each panel, and a row for each σ and n."""
    comparisons = []
    for runs in study.simulate(study.settings):
        comparisons.append(runs.risk())
        comparisons[-1].notes["bound"] = lower_bound(runs.setting.problem).risk

    columns = study.by_panel()
    rows = {
        name: list(dict.fromkeys((s.problem.sigma, s.n) for s in in_panel))
        for name, in_panel in columns.items()
    }
    title = f"Theory (lines) and simulation (points, ± standard error): {study.method}"
    figure, grid = panels(max(map(len, rows.values())), len(columns), title)
    for column, (name, settings) in zip(grid.T, columns.items(), strict=True):
        for axes, (sigma, n) in zip(column, rows[name], strict=False):
            in_panel = [setting for setting in settings if (setting.problem.sigma, setting.n) == (sigma, n)]
            _draw(
                axes, in_panel, by_potential(comparisons, panel=name, sigma=sigma, n=n), study.config.excess
            )
            axes.set_title(f"{name}, σ = {sigma:g}", fontsize=10, parse_math=False)
        column[0].legend(fontsize=8, ncols=2)
    study.report.figure("risk", figure)
    return comparisons


def _draw(axes: Axes, settings: list[Setting], groups: dict[str, list[Comparison]], excess: bool) -> None:
    problem, measured = settings[0].problem, [setting.problem.delta for setting in settings]
    low, high = min(measured), max(measured)
    deltas = np.linspace(max(low - 0.08, low / 2), min(high + 0.08, (2 * high + 1) / 3), 50)
    family, less = [replace(problem, delta=delta) for delta in deltas], problem.sigma**2 * excess
    named = settings[0].named
    for name, potential in named.items():
        style = {"color": colour(name, list(named)), "label": label(name)}
        if name != "optimal":
            risks = [predict(member, potential).risk - less for member in family]
            axes.plot(deltas, risks, color=style["color"], label=None if name in groups else style["label"])
        if simulated := groups.get(name):
            points(axes, [comparison.labels["delta"] for comparison in simulated], simulated, less, **style)
    bounds = [lower_bound(member) for member in family]
    axes.plot(deltas, [bound.risk - less for bound in bounds], "k--", label="tight bound")
    axes.plot(deltas, [bound.fisher - less for bound in bounds], ":", color="grey", label="paper's bound")
    axes.set(xlabel="δ (samples per weight)", ylabel="excess risk" if excess else "risk")
    if excess and problem.sigma:
        axes.set_yscale("log")
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 1.5, 2, 3, 4, 5, 7)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_formatter=NullFormatter(),
        )
