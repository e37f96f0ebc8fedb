"""The exact classifier's margin and error against the ratio, over their limits (Liang and Sur, 2020)."""

from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
from tqdm import tqdm

from smd.experiments.comparison import Comparison
from smd.experiments.drawing import by_potential, colour, label, panels, points
from smd.experiments.margin.shared import Setup, classifier
from smd.potentials import Lp
from smd.theory import Classification, predict_margin

RATIO = "features per sample"
_MEASURES = {"margin": "margin × n^(1/p − 1/2)", "error": "test error", "angle": "cosine with the truth"}


def run(setup: Setup) -> list[Comparison]:
    """Draw a panel for each measure."""
    comparisons = []
    for problem, (name, potential) in tqdm(list(product(setup.problems, setup.potentials.items())), "limits"):
        comparisons += _simulate(setup, problem, name, potential)

    title = f"Theory (lines) and max_margin (points, ± standard error): {setup.config.samples} samples"
    figure, grid = panels(1, len(_MEASURES), title)
    first, groups = setup.problems[0], by_potential(comparisons)
    family = curve_through(setup)
    for name, potential in setup.potentials.items():
        predictions, shade = (
            [predict_margin(member, potential) for member in family],
            colour(name, list(groups)),
        )
        for axes, (measure, text) in zip(grid.flat, _MEASURES.items(), strict=True):
            axes.plot(
                [member.ratio for member in family], [getattr(x, measure) for x in predictions], color=shade
            )
            simulated = [comparison for comparison in groups[name] if comparison.measure == measure]
            points(
                axes,
                [comparison.labels["ratio"] for comparison in simulated],
                simulated,
                color=shade,
                label=label(name),
            )
            axes.set(xlabel=RATIO, ylabel=text)
    grid[0, 0].axvline(first.threshold, color="grey", linestyle=":", label="separable from here")
    grid[0, 0].legend(fontsize=8)
    grid[0, 1].set_title(f"Bayes error {first.bayes_error:.3f}", fontsize=10)
    setup.report.figure("margin", figure)
    return comparisons


def curve_through(setup: Setup) -> list[Classification]:
    """Return problems from near the threshold to just past the largest ratio."""
    first, last = setup.problems[0], setup.problems[-1]
    nearest = min(first.ratio - first.threshold, 0.01 * last.ratio)
    ratios = first.threshold + np.geomspace(nearest, 1.05 * last.ratio - first.threshold, 30)
    return [replace(first, ratio=ratio) for ratio in ratios]


def _simulate(setup: Setup, problem: Classification, name: str, potential: Lp) -> list[Comparison]:
    """Solve each draw. One that happens not to be separable has a margin of 0, and no other measure."""
    found: dict[str, list[float]] = defaultdict(list)
    for data in setup.draws(problem):
        n = len(data.beta)
        if not (best := classifier(data, potential)):
            found["margin"].append(0.0)
            continue
        found["margin"].append(best.margin * n ** (1 / potential.p - 0.5))
        found["error"].append(data.error(best.weights))
        found["angle"].append(data.angle(best.weights))
        if potential.p == 1:
            found["active"].append(int(best.weights.count_nonzero()) / n)
    predicted, labels = predict_margin(problem, potential), {"ratio": problem.ratio, "potential": name}
    notes = {"separable": len(found.get("error", []))}
    notes = notes if notes["separable"] < setup.config.seeds else {}
    return [
        Comparison(labels, measure, values, getattr(predicted, measure), len(values), dict(notes))
        for measure, values in found.items()
    ]
