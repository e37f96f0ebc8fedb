"""How the commands' figures look."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike, NDArray

from smd.experiments.comparison import Comparison

_COLOURS = {"optimal": "black", "l1.5": "C0", "l2": "C1", "l3": "C2", "l1": "C3", "linf": "C4"}


def panels(rows: int, columns: int, title: str, **sharing: Any) -> tuple[Figure, NDArray[Any]]:
    """Return a figure and its matrix of axes."""
    size = (7, 4.4) if rows == columns == 1 else (max(7, 3.9 * columns), 0.6 + 3.1 * rows)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, fontsize=11, parse_math=False)
    grid: NDArray[Any] = figure.subplots(rows, columns, squeeze=False, **sharing)
    for axes in grid.flat:
        axes.grid(alpha=0.3)
    return figure, grid


def as_accuracy_axis(axes: Axes, name: Literal["x", "y"]) -> None:
    """Label an axis of shares in percent, and end it at 0 and 100%. Call this after drawing."""
    axis, set_limits = (axes.xaxis, axes.set_xlim) if name == "x" else (axes.yaxis, axes.set_ylim)
    low, high = axis.get_view_interval()
    set_limits(max(low, 0), min(high, 1))
    axis.set_major_formatter(PercentFormatter(1))
    for line in axes.lines:
        line.set_clip_on(False)  # so that a point at 100% shows whole


def label(name: str) -> str:
    """Return a potential's name as a legend shows it."""
    return "ψ*" if name == "optimal" else r"$\ell_{" + name[1:].replace("inf", r"\infty") + "}$"


def colour(name: str, names: Sequence[str]) -> str:
    """Return the colour of one of these potentials. The usual ones have theirs in every figure."""
    others = [other for other in dict.fromkeys(names) if other not in _COLOURS]
    return _COLOURS.get(name) or f"C{5 + others.index(name)}"


def by_potential(comparisons: Sequence[Comparison], **labels: object) -> dict[str, list[Comparison]]:
    """Return the comparisons that have these labels, grouped by potential."""
    groups: dict[str, list[Comparison]] = {}
    for comparison in comparisons:
        if labels.items() <= comparison.labels.items():
            groups.setdefault(comparison.labels["potential"], []).append(comparison)
    return groups


def points(
    axes: Axes, x: ArrayLike, comparisons: Sequence[Comparison], less: float = 0.0, **style: Any
) -> None:
    """Draw the means with their standard errors, and cross those whose runs did not all converge."""
    means = np.array([comparison.mean - less for comparison in comparisons])
    errors = [comparison.standard_error for comparison in comparisons]
    axes.errorbar(x, means, yerr=errors, fmt="o", markersize=4, capsize=3, **style)
    if any(failed := [comparison.converged < comparison.runs for comparison in comparisons]):
        axes.plot(np.asarray(x)[failed], means[failed], "rx", markersize=12, label="not converged")
