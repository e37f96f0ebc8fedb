"""The results of `smd-linear`, as rows of a table and as a plot."""

import math
from dataclasses import dataclass

from matplotlib.figure import Figure

HEADER = ("delta", "potential", "measured risk", "predicted", "bound", "off by", "steps", "converged")


@dataclass(frozen=True)
class Point:
    """The runs of one potential at one δ."""

    delta: float
    potential: str
    risk: float
    standard_error: float
    predicted: float
    bound: float
    runs: int
    converged: int
    steps: int

    def row(self) -> list[str]:
        """Return the cells under HEADER."""
        spread = 0 < self.standard_error < math.inf
        return [
            f"{self.delta:g}",
            self.potential,
            f"{self.risk:.4f}" + (f" +- {self.standard_error:.4f}" if spread else ""),
            f"{self.predicted:.4f}",
            f"{self.bound:.4f}",
            f"{(self.risk - self.predicted) / self.standard_error:+.1f} SE" if spread else "",
            str(self.steps),
            "all" if self.converged == self.runs else f"NO: only {self.converged} of {self.runs}",
        ]


def plot(points: list[Point], deltas: list[float], curves: dict[str, list[float]], title: str) -> Figure:
    """Draw the measured risks over the predicted curves, where the curve of "optimal" is the bound."""
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    names = list(dict.fromkeys(point.potential for point in points))
    colours = {name: f"C{number}" for number, name in enumerate(names)} | {"optimal": "black"}
    for name, risks in curves.items():
        if name == "optimal":
            axes.plot(deltas, risks, "--", color="black", label="bound over convex potentials")
        else:
            axes.plot(deltas, risks, color=colours[name])
    for name in names:
        own = [point for point in points if point.potential == name]
        axes.errorbar(
            [point.delta for point in own],
            [point.risk for point in own],
            yerr=[point.standard_error for point in own],
            fmt="o",
            markersize=4,
            capsize=3,
            color=colours[name],
            label="ψ*" if name == "optimal" else rf"$\ell_{{{name[1:]}}}$",
        )
    if failed := [point for point in points if point.converged < point.runs]:
        axes.plot(
            [p.delta for p in failed], [p.risk for p in failed], "rx", markersize=12, label="not converged"
        )
    axes.set(xlabel="δ (samples per weight)", ylabel="risk")
    axes.set_title(f"SMD (points, ± standard error) and theory (lines)\n{title}", fontsize=11)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
