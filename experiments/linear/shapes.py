"""The shapes of ψ* and of its mirror map. This is the paper's Figure 3."""

import torch
from matplotlib.axes import Axes

from smd.experiments.comparison import Comparison
from smd.experiments.drawing import colour, label, panels
from smd.experiments.linear.study import Study
from smd.potentials import Potential
from smd.theory import Problem, optimal_potential

_DASHES = ("-", "--", "-.", ":")


def run(study: Study) -> list[Comparison]:
    """Draw ψ* for each problem of a panel, beside the other potentials. Their risks are the comparisons."""
    comparisons = [runs.risk() for runs in study.simulate(study.settings)]
    columns = study.by_panel()
    figure, grid = panels(
        2, len(columns), "The optimal potential, scaled to 1 at the right edge", sharex="col"
    )
    for column, (name, settings) in zip(grid.T, columns.items(), strict=True):
        first = settings[0].problem
        named = {other: potential for other, potential in settings[0].named.items() if other != "optimal"}
        for other, potential in named.items():
            _draw(column, first, potential, color=colour(other, list(named)), linewidth=1, label=label(other))
        for number, problem in enumerate(dict.fromkeys(setting.problem for setting in settings)):
            text, dashes = f"ψ*, δ = {problem.delta:g}, σ = {problem.sigma:g}", _DASHES[number % len(_DASHES)]
            _draw(column, problem, optimal_potential(problem), color="black", linestyle=dashes, label=text)
        column[0].set_title(name, fontsize=10, parse_math=False)
        column[0].set(ylabel="ψ(w)", ylim=(-0.03, 1.4))
        column[0].legend(fontsize=8, loc="upper center")
        column[1].set(xlabel="w", ylabel="ψ′(w)")
    study.report.figure("shapes", figure)
    return comparisons


def _draw(column: list[Axes], problem: Problem, potential: Potential, **style: object) -> None:
    """Draw a potential out to twice the true weights' size, at the eigenvalue nearest to the mean."""
    levels = problem.levels
    w = torch.linspace(-2, 2, 801, dtype=torch.float64) * float(levels.shares @ levels.second_moments) ** 0.5
    middle = levels.variances[abs(levels.variances - levels.shares @ levels.variances).argmin()]
    bound = potential.bind(middle)
    values = bound.value(w)
    for axes, curve in zip(column, (values, bound.mirror(w)), strict=True):
        axes.plot(w, curve / values[-1], **style)  # type: ignore[arg-type]
