"""The normalised margins of AdaBoost and of SMD, on their way to the maximum."""

from itertools import islice
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter
from tqdm import tqdm

from smd import max_margin
from smd.experiments.drawing import colour, label, panels
from smd.experiments.margin.learners import adaboost, mirror_descent
from smd.experiments.margin.shared import Setup, classifier
from smd.potentials import Lp


def run(setup: Setup) -> list[dict[str, Any]]:
    """Train on a draw at the middle ratio, and return the share of the maximum that each has reached."""
    config, problem = setup.config, setup.problems[len(setup.problems) // 2]
    if not (data := next((draw for draw in setup.draws(problem) if classifier(draw, Lp(2))), None)):
        raise ValueError(
            f"No draw at ratio {problem.ratio:g} is separable. Use more samples, or a larger ratio."
        )
    rows = data.y[:, None] * data.X
    runs = [("AdaBoost", "l1", Lp(1), adaboost(rows.numpy(), config.shrinkage), config.rounds)]
    runs += [
        ("SMD", name, potential, mirror_descent(rows, potential, config.loss), config.steps + 1)
        for name, potential in setup.potentials.items()
        if potential.invertible
    ]
    title = f"Normalised margins at ratio {problem.ratio:g}. SMD is on the {config.loss} loss"
    figure, grid = panels(1, 2, title)
    records = []
    for algorithm, name, potential, iterates, count in tqdm(runs, "convergence"):
        best, logged = max_margin(data.X, data.y, potential).margin, set(np.geomspace(1, count, 150).round())
        curve = {
            step: float(margins.min() / np.linalg.norm(weights, potential.p) / best)
            for step, (weights, margins) in enumerate(islice(iterates, count), start=1)
            if step in logged and weights.any()
        }
        for step, share in curve.items():
            setup.report.events.add_scalar(f"share_of_max_margin/{algorithm}/{name}", share, step)
        style = {"color": colour(name, ["l1", *setup.potentials]), "label": f"{algorithm}, {label(name)}"}
        grid[0, 0].semilogx(list(curve), list(curve.values()), **style)
        grid[0, 1].loglog(list(curve), [1 - share for share in curve.values()], **style)
        records.append(
            {"algorithm": algorithm, "potential": name, "steps": count, "share": curve.get(count, np.nan)}
        )
    grid[0, 0].set(xlabel="step", ylabel="share of the maximum margin", ylim=(-0.5, 1.05))
    grid[0, 0].yaxis.set_major_formatter(PercentFormatter(1))
    grid[0, 1].set(xlabel="step", ylabel="share still missing")
    grid[0, 1].legend(fontsize=8)
    setup.report.figure("convergence", figure)
    cells = [[record["algorithm"], record["potential"], f"{record['share']:.2%}"] for record in records]
    setup.report.table("convergence", ("algorithm", "potential", "share of the maximum margin"), cells)
    return records
