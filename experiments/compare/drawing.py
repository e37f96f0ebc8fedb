"""The comparison as figures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from smd.experiments.compare.intervals import estimate
from smd.experiments.compare.rows import Row
from smd.experiments.compare.sizes import accuracy_by_size
from smd.experiments.drawing import as_accuracy_axis

_LINES = ("-", "--", ":", "-.")
_FEWEST_SEEDS = 3  # for drawing an interval: that of two is 13 times their range, and would fill the plot


def figures(rows: list[Row]) -> Iterator[tuple[str, Figure]]:
    """Yield, by name, each figure for which the rows have data."""
    rows = [row for row in rows if row.chosen.scored]
    styles = [{"color": f"C{i % 10}", "linestyle": _LINES[i // 10 % 4]} for i in range(len(rows))]
    drawn = {
        "figure1": _accuracy(rows, styles) if rows else None,
        "histograms": _histograms(rows, styles),
        "pruning": _compression(rows, styles, "pruned", "weights pruned"),
        "bits": _compression(rows, styles, "bits", "bits a weight"),
        "sizes": accuracy_by_size(rows),
    }
    for name, figure in drawn.items():
        if figure:
            names = [{row.chosen.runs[0].names[key] for row in rows} for key in ("model", "data", "recipe")]
            shared = dict.fromkeys(distinct.pop() for distinct in names if len(distinct) == 1)
            figure.suptitle(", ".join(shared), parse_math=False)
            yield name, figure


def _accuracy(rows: list[Row], styles: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(7, min(1.5 + 0.35 * len(rows), 60)), layout="constrained")
    axes = figure.subplots()
    for place, (row, style) in enumerate(zip(rows, styles, strict=True)):
        values = row.chosen.accuracies("test")
        mean, low, high = _mean_and_span(values)
        reach = [[mean - low], [high - mean]] if len(values) >= _FEWEST_SEEDS else None
        axes.errorbar(mean, place, xerr=reach, marker="|", markersize=14, capsize=3, color=style["color"])
        axes.plot(values, [place] * len(values), "o", alpha=0.5, markersize=5, color=style["color"])
    axes.set_yticks(range(len(rows)), [row.label for row in rows], parse_math=False)
    intervals = any(len(row.chosen.scored) >= _FEWEST_SEEDS for row in rows)
    label = "test accuracy: each seed, and the mean" + "'s 95% interval" * intervals
    axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    as_accuracy_axis(axes, "x")
    axes.grid(alpha=0.3)
    return figure


def _histograms(rows: list[Row], styles: list[dict[str, Any]]) -> Figure | None:
    figure, axes = _panel()
    lines = []
    for row, style in zip(rows, styles, strict=True):
        if found := [run.results["histogram"] for run in row.chosen.scored if "histogram" in run.results]:
            shares = np.mean([histogram["shares"] for histogram in found], axis=0)
            edges = np.linspace(-found[0]["reach"], found[0]["reach"], len(shares) + 1)
            lines.append((axes.stairs(shares / np.diff(edges), edges, baseline=None, **style), row.label))
    axes.set(xlabel="weight over its tensor's root mean square", ylabel="density")
    axes.set(yscale="log", ylim=(1e-3, 12))
    return _with_legend(figure, lines)


def _compression(rows: list[Row], styles: list[dict[str, Any]], kind: str, label: str) -> Figure | None:
    """Plot the levels evenly, after the weights as trained and from the mildest on."""
    figure, axes = _panel()
    found = {level for row in rows for run in row.chosen.scored for level in run.results.get(kind, {})}
    levels, lines = sorted(found, key=float, reverse=kind == "bits"), []
    for row, style in zip(rows, styles, strict=True):
        seeds = [row.chosen.accuracies("test", (kind, level)) for level in levels]
        if any(seeds):
            seeds.insert(0, row.chosen.accuracies("test"))
            points = [(place, *_mean_and_span(values)) for place, values in enumerate(seeds) if values]
            places, means, lows, highs = np.array(points).T
            lines.append((axes.plot(places, means, marker="o", markersize=4, **style)[0], row.label))
            axes.fill_between(places, lows, highs, alpha=0.15, color=style["color"], linewidth=0)
    ticks = [f"{100 * float(level):g}%" if kind == "pruned" else level for level in levels]
    axes.set_xticks(range(len(levels) + 1), ["as trained", *ticks])
    axes.set(xlabel=label, ylabel="test accuracy")
    as_accuracy_axis(axes, "y")
    return _with_legend(figure, lines)


def _mean_and_span(values: list[float]) -> tuple[float, float, float]:
    """Return the mean, and the ends of its interval within 0 to 1 or, with too few seeds, of their range."""
    mean, margin = estimate(values) or (np.nan, None)
    if margin is None or len(values) < _FEWEST_SEEDS:
        return mean, min(values, default=mean), max(values, default=mean)
    return mean, max(mean - margin, 0), min(mean + margin, 1)


def _panel() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.grid(alpha=0.3)
    return figure, axes


def _with_legend(figure: Figure, lines: list[tuple[Any, str]]) -> Figure | None:
    if not lines:
        return None
    legend = figure.legend([line for line, _ in lines], ["x"] * len(lines), loc="outside right center")
    for text, (_, label) in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False, fontsize=9)  # as given: a leading underscore would hide it
    figure.set_size_inches(6.5 + 0.07 * max(len(label) for _, label in lines), max(4, 0.22 * len(lines)))
    return figure
