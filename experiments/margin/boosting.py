"""AdaBoost fits sooner and more sparsely with more features a sample (Liang and Sur, 2020)."""

import math
from itertools import islice

import numpy as np
from tqdm import tqdm

from smd.experiments.comparison import Comparison
from smd.experiments.drawing import colour, panels, points
from smd.experiments.margin.learners import adaboost
from smd.experiments.margin.limits import RATIO, curve_through
from smd.experiments.margin.shared import Setup
from smd.potentials import Lp
from smd.theory import Classification, predict_margin


def run(setup: Setup, exact: list[Comparison]) -> list[Comparison]:
    """Draw the rounds to a training error of 0 and the features used by then, beside the `exact` ones."""
    pairs = [_boost(setup, problem) for problem in tqdm(setup.problems, "boosting")]
    rounds, used = ([pair[i] for pair in pairs] for i in range(2))
    ratios = [problem.ratio for problem in setup.problems]
    family = [member for member in curve_through(setup) if member.ratio > 0.8 * ratios[0]]
    grid_ratios, limits = (
        np.array([member.ratio for member in family]),
        [predict_margin(x, Lp(1)) for x in family],
    )

    figure, grid = panels(1, 2, f"AdaBoost until it fits {setup.config.samples} samples")
    shape = grid_ratios / np.array([limit.margin for limit in limits]) ** 2
    factor = rounds[-1].mean / np.interp(ratios[-1], grid_ratios, shape)
    grid[0, 0].plot(
        grid_ratios, factor * shape, color=colour("l1", []), label="1 / margin², through the last point"
    )
    points(grid[0, 0], ratios, rounds, color="black", label="AdaBoost")
    grid[0, 0].set(xlabel=RATIO, ylabel="rounds", yscale="log")
    grid[0, 1].plot(grid_ratios, [limit.active for limit in limits], color=colour("l1", []), label="theory")
    if active := [comparison for comparison in exact if comparison.measure == "active"]:
        points(
            grid[0, 1],
            [x.labels["ratio"] for x in active],
            active,
            color=colour("l1", []),
            label="max_margin",
        )
    points(grid[0, 1], ratios, used, color="black", label="AdaBoost")
    grid[0, 1].set(xlabel=RATIO, ylabel="share of the features in use", ylim=(0, None))
    for axes in grid.flat:
        axes.legend(fontsize=8)
    setup.report.figure("boosting", figure)
    return rounds + used


def _boost(setup: Setup, problem: Classification) -> tuple[Comparison, Comparison]:
    counts, shares, fitted = [], [], 0
    for data in setup.draws(problem):
        rounds = islice(
            adaboost((data.y[:, None] * data.X).numpy(), setup.config.shrinkage), setup.config.rounds
        )
        for count, (weights, margins) in enumerate(rounds, start=1):
            if (fits := margins.min() > 0) or count == setup.config.rounds:
                counts.append(count)
                shares.append(np.count_nonzero(weights) / len(weights))
                fitted += bool(fits)
                break
    labels = {"ratio": problem.ratio, "potential": "AdaBoost"}
    return Comparison(labels, "rounds", counts, math.nan, fitted), Comparison(
        labels, "active", shares, math.nan, fitted
    )
