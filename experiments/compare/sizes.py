"""Accuracy against the size of the saved model, for every method."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from smd.experiments.compare.rows import Row
from smd.experiments.drawing import as_accuracy_axis

Point = tuple[float, float]  # bytes, and test accuracy

_SHOWN = 0.12  # of accuracy below the best: a model that compression has ruined would flatten the rest
_COLOURS = [*colormaps["tab20"](range(0, 20, 2)), *colormaps["tab20"](range(1, 20, 2))]
_MARKERS = "osD^vP<>X*"


def accuracy_by_size(rows: list[Row]) -> Figure | None:
    """Return the figure, or None if no run has recorded a size."""
    trained: dict[tuple[str, str], list[Point]] = defaultdict(list)
    for row in rows:
        if point := _mean(run.results | run.results.get("size", {}) for run in row.chosen.scored):
            trained[_method(row) if row.target else row.name, row.conditions].append(point)
    if not trained:
        return None
    figure = Figure(figsize=(9.5, max(4.8, 0.23 * len(trained) + 1)), layout="constrained")
    axes, handles = figure.subplots(), []
    dense = {(row.name, row.conditions): row for row in rows if not row.target}
    for number, key in enumerate(sorted(trained, key=lambda key: (key in dense, key))):
        colour = _COLOURS[number % len(_COLOURS)]
        if key in dense:
            handles.append(_afterwards(axes, dense[key], trained[key][0], colour))
        else:
            marker = _MARKERS[number % len(_MARKERS)]
            handles += axes.plot(
                *zip(*sorted(trained[key]), strict=True),
                color=colour,
                marker=marker,
                markersize=7,
                linewidth=2,
                zorder=3,
            )
        handles[-1].set_label(f"{key[0]} ({key[1]})" if key[1] else key[0])
    accuracies = [accuracy for points in trained.values() for _, accuracy in points]
    axes.set(
        xscale="log", ylim=(min(min(accuracies), max(accuracies) - _SHOWN) - 0.01, max(accuracies) + 0.01)
    )
    axes.set(xlabel="size of the saved model", ylabel="test accuracy")
    axes.set_title("Thick: trained to a target. Thin: pruned (•) or rounded (×) after training", fontsize=10)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=EngFormatter("B"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    as_accuracy_axis(axes, "y")
    for line in axes.lines:
        line.set_clip_on(True)
    axes.grid(alpha=0.3)
    legend = axes.legend(handles, ["x"] * len(handles), loc="center left", bbox_to_anchor=(1, 0.5))
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False, fontsize=9)
    return figure


def _method(row: Row) -> str:
    """Return a row's name without the level that it trains to."""
    return " ".join(word for word in row.name.split() if not word.startswith(("share=", "bits=")))


def _afterwards(axes: Axes, row: Row, dense: Point, colour: Any) -> Line2D:
    style = {"color": colour, "linewidth": 0.7, "markersize": 5}
    for point in _levels(row, "bits"):
        axes.plot(*point, "x", **style)
    return axes.plot(*zip(*sorted([dense, *_levels(row, "pruned")]), strict=True), ".-", **style)[0]


def _levels(row: Row, kind: str) -> list[Point]:
    measured = [run.results.get(kind, {}) for run in row.chosen.scored]
    points = (_mean(run.get(level, {}) for run in measured) for level in sorted(set().union(*measured)))
    return list(filter(None, points))


def _mean(results: Iterable[dict[str, Any]]) -> Point | None:
    sized = [result for result in results if "bytes" in result]
    return (
        (fmean(result["bytes"] for result in sized), fmean(result["test_accuracy"] for result in sized))
        if sized
        else None
    )
